"""With ids a label stays with its row, whatever happens to the pool."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier

from skal import ActiveLearner, Campaign
from skal.data.containers import RowView
from tests.campaign.helpers import FRAME, TRUTH, filled, start

SHUFFLED = FRAME.sample(frac=1, random_state=0)
CORRECTED = FRAME.copy()
CORRECTED.iloc[12, 2] = 0


@pytest.mark.parametrize(
    "pool",
    [
        SHUFFLED,
        SHUFFLED[:40],
        pd.concat([FRAME[:9].add_prefix("new ", axis=0), SHUFFLED]),
        FRAME.assign(extra=1.0),
        FRAME.assign(x0=FRAME.x0.round()),
    ],
)
def test_the_pool_may_change(pool, tmp_path):
    before = start(path=tmp_path / "c.db")
    told, pending, skipped = before.ask(30), before.ask(8, by="first"), before.ask(5)
    before.tell(told, TRUTH[told])
    before.skip(skipped)

    after = start(pool, path=tmp_path / "c.db")
    present = [row for row in told if row in pool.index]
    assert after.labels == TRUTH[present].to_dict()
    assert list(after.pending_for("first")) == [r for r in pending if r in pool.index]
    assert list(pool.index[after.fit().labeled_indices_]) == present
    assert after.report().n_absent == len(told) - len(present)
    assert list(after.log.row) == list(told)
    assert set(after.ask(100)) == set(pool.index) - {*told, *pending, *skipped}
    assert start(path=tmp_path / "c.db").labels == TRUTH[told].to_dict()


def test_y_and_show_stay_positional(tmp_path):
    campaign = start(SHUFFLED, ["yes"] + [None] * 59)
    assert campaign.labels == {SHUFFLED.index[0]: "yes"}
    rows = campaign.ask(5)
    campaign.write_sheet(tmp_path / "sheet.csv", show=list(SHUFFLED.index))
    sheet = pd.read_csv(tmp_path / "sheet.csv")
    assert list(sheet.id) == list(sheet.data) == list(rows)


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(60)[::-1] * 3,
        [2**70 + row for row in range(60)],
        [uuid.UUID(int=row) for row in range(60)],
        pd.date_range("2024-01-01", periods=60, unit="ns"),
        pd.MultiIndex.from_product([range(30), ["a", "b"]]),
        pl.Series([f"{row:03d}" for row in range(60)]),
    ],
)
def test_ids_of_any_type_come_back_as_they_were_given(ids, tmp_path):
    campaign = start(ids=ids, path=tmp_path / "c.db")
    rows = campaign.ask(6)
    campaign.tell(rows[0], "no")
    campaign.tell(rows[1:3], ["no", "yes"])
    campaign.read_sheet(filled(campaign, tmp_path, "maybe"))
    reopened = start(FRAME[::-1], ids=list(ids)[::-1], path=tmp_path / "c.db")
    assert set(rows) <= set(ids)
    assert reopened.labels == dict(
        zip(rows, ["no", "no", "yes", *["maybe"] * 3], strict=True)
    )


def test_an_id_is_the_same_as_a_number_or_as_text(tmp_path):
    numbers = np.arange(60) * 2
    start(ids=numbers, path=tmp_path / "c.db").tell(14, "yes")
    assert start(ids=numbers.astype(str), path=tmp_path / "c.db").labels == {"14": "yes"}
    assert start(ids=numbers * 1.0, path=tmp_path / "c.db").labels == {14.0: "yes"}


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["a"] * 2 + list(range(58)), r"these repeat: \['a'\]"),
        ([None, *range(59)], r"no value at the positions \[0\]"),
        (range(59), "each of the 60 rows"),
        (SHUFFLED.x0, "another order"),
        (2.0**60 + 1024 * np.arange(60), "digits may be lost"),
    ],
)
def test_bad_ids_are_refused(ids, cause):
    with pytest.raises(ValueError, match=cause):
        start(ids=ids)


def test_positions_and_answers_for_other_rows_are_refused():
    campaign = start(FRAME.reset_index(drop=True), ids=np.arange(60)[::-1])
    by_position = TRUTH.reset_index(drop=True)
    by_id = TRUTH.set_axis(np.arange(60)[::-1])
    for wrong in by_id.loc[[9, 5]], by_id.loc[[3, 4]]:
        with pytest.raises(ValueError, match="for other rows or in another order"):
            campaign.tell([5, 9], wrong)
    with pytest.raises(ValueError, match=r"\['5'\] are not among the pool's ids"):
        start().tell(5, "no")
    campaign.tell([5, 9], by_id.loc[[5, 9]])
    campaign.tell([1, 2], by_position.iloc[[58, 57]])
    part = by_id.reset_index(name="label")[10:12]
    campaign.tell(part["index"], part.label)
    assert campaign.labels == by_id[[5, 9, 1, 2, 49, 48]].to_dict()


def make_pool(kind, n_rows, rng):
    numbers = pd.DataFrame(rng.normal(size=(n_rows, 4))).add_prefix("x")
    letters = pd.DataFrame(rng.choice(list("abcd"), (n_rows, 3))).add_prefix("c")
    texts = pd.DataFrame({"text": [f"ticket {row}" for row in range(n_rows)]})
    return {
        "numbers": numbers,
        "wide": pd.DataFrame(rng.normal(size=(n_rows, 20))).add_prefix("x"),
        "letters": letters,
        "texts": texts,
        "grouped": letters[["c0"]].join(numbers.x0).sort_values("c0", ignore_index=True),
    }[kind]


def open_pool(path, pool, ids, **options):
    learner = ActiveLearner(DummyClassifier(), "random", budget=1.0, random_state=0)
    return Campaign(learner, pool, ids=ids, path=path, **options)


def corrected(pool, rng, n_cells=3):
    pool = pool.copy()
    for row in rng.choice(len(pool) - 1, n_cells, replace=False):
        column = rng.integers(pool.shape[1])
        pool.iloc[row, column] *= 2
    return pool


def rewritten(pool, rng):
    name = rng.choice(pool.columns)
    return pool.assign(**{name: pool[name] * 2})


def swapped(pool, rng):
    order, pair = np.arange(len(pool)), rng.choice(len(pool), 2, replace=False)
    order[pair] = pair[::-1]
    return pool.iloc[order]


def with_new_row(pool, rng):
    new, place = rewritten(pool[:1], rng).set_axis([-1]), rng.integers(len(pool))
    return pd.concat([pool[:place], new, pool[place:]])


#: The index says which row is which, and skal never sees it.
MOVES = [
    lambda pool, rng: pool.sample(frac=1, random_state=rng),
    lambda pool, rng: pool.sort_values(list(pool.columns)),
    lambda pool, rng: pool.drop(rng.choice(pool.index)),
    lambda pool, rng: pool.drop(rng.choice(pool.index[-4:])),
    swapped,
    with_new_row,
]
EDITS = [
    corrected,
    rewritten,
    lambda pool, rng: pool.assign(extra=rng.normal(size=len(pool))),
    lambda pool, rng: pool.iloc[:, ::-1],
    lambda pool, rng: pool.iloc[:, -max(1, pool.shape[1] - 1) :],
]
COUNTS = [
    np.arange,
    lambda n: np.arange(n) + 1,
    lambda n: np.arange(n) + 1.0,
    lambda n: np.arange(n).astype(str),
    lambda n: np.array([f"row {number:04d}" for number in range(1, n + 1)]),
]
KINDS = ["numbers", "wide", "letters", "texts", "grouped"]


def count_strays(path, kind, seed):
    """Export a pool thrice with fresh row numbers; return the labels on other rows."""
    rng = np.random.default_rng(seed)
    pool, count = make_pool(kind, 150, rng), COUNTS[seed % len(COUNTS)]
    with_numbers = (lambda p: p.assign(n=count(len(p)))) if seed % 3 == 0 else pd.DataFrame
    first = open_pool(path, with_numbers(pool), count(150))
    first.tell(count(150), [f"of {row}" for row in pool.index])
    before, n_strays = path.read_bytes(), 0
    for _ in range(3):
        export = pool
        for steps in MOVES, EDITS:
            for step in rng.choice(steps, rng.integers(3), replace=False):
                export = step(export, rng)
        ids = count(len(export))
        try:
            labels = open_pool(path, with_numbers(export), ids).labels
        except ValueError as error:
            if "trust_ids=True" not in str(error) or path.read_bytes() != before:
                raise
            continue
        # Nothing could tell a row from its copy.
        contents = {f"of {row}": values for row, *values in pool.itertuples()}
        for name, row in zip(ids.tolist(), export.index, strict=True):
            own = labels.get(name)
            n_strays += own is not None and contents.get(own) != contents.get(f"of {row}")
        pool, before = export, path.read_bytes()
    return n_strays


@pytest.mark.parametrize("kind", KINDS)
def test_no_mix_of_edits_puts_a_label_on_another_row(kind, tmp_path):
    assert not any(count_strays(tmp_path / f"{seed}.db", kind, seed) for seed in range(8))


@pytest.mark.parametrize("kind", KINDS)
def test_a_real_key_that_counts_takes_reordering_new_columns_and_corrections(
    kind, tmp_path
):
    for seed, count in enumerate(COUNTS):
        rng, path = np.random.default_rng(seed), tmp_path / f"{seed}.db"
        pool = make_pool(kind, 150, rng).set_axis(count(150))
        open_pool(path, pool, pool.index).tell(pool.index, list(map(str, pool.index)))
        for step in corrected, EDITS[2], MOVES[0], corrected, MOVES[2]:
            pool = step(pool, rng)
            labels = open_pool(path, pool, pool.index).labels
            assert labels == {row: str(row) for row in pool.index}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("row", [0, 148])
def test_one_deleted_row_is_refused_under_ids_that_count(kind, row, tmp_path):
    pool = make_pool(kind, 150, np.random.default_rng(0))
    pool = pool.iloc[[*range(149), 148]].reset_index(drop=True)  # it ends in two copies
    open_pool(tmp_path / "c.db", pool, range(150))
    with pytest.raises(ValueError, match="turned up under other ids"):
        open_pool(tmp_path / "c.db", pool.drop(row), range(149))


@pytest.mark.parametrize("kind", ["numbers", "letters"])
@pytest.mark.parametrize("step", [MOVES[0], MOVES[2]])
def test_a_count_that_was_then_shuffled_or_filtered_is_refused(kind, step, tmp_path):
    rng = np.random.default_rng(0)
    pool = make_pool(kind, 150, rng)
    open_pool(tmp_path / "c.db", pool, pool.index)
    export = step(step(pool, rng).reset_index(drop=True), rng)
    with pytest.raises(ValueError, match="turned up under other ids"):
        open_pool(tmp_path / "c.db", export, export.index)


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        sparse.csr_array,
        pl.from_pandas,
        lambda pool: list(map(str, pool.x0)),
        lambda pool: {"a": pool.to_numpy()[:, :2], "b": pool.x2.to_numpy()},
        lambda pool: RowView(pool.to_numpy(), np.arange(len(pool))),
    ],
)
def test_any_container_is_checked(form, tmp_path):
    path, numbers = tmp_path / "c.db", FRAME.index.get_indexer(SHUFFLED.index)
    open_pool(path, form(FRAME), range(60)).tell(12, "yes")
    with pytest.raises(ValueError, match="turned up under other ids"):
        open_pool(path, form(FRAME.drop("r58")), range(59))
    assert open_pool(path, form(CORRECTED), range(60)).labels == {12: "yes"}
    assert open_pool(path, form(SHUFFLED), numbers).labels == {12: "yes"}


@pytest.mark.parametrize(
    "export", [FRAME + 1, pd.concat([FRAME[:59], FRAME[:1] + 1]), FRAME.add_prefix("new ")]
)
def test_what_cannot_be_told_apart_is_refused_until_it_is_confirmed(export, tmp_path):
    open_pool(path := tmp_path / "c.db", FRAME, range(60)).tell(59, "yes")
    with pytest.raises(ValueError, match=r"cannot tell.*trust_ids=True"):
        open_pool(path, export, range(60))
    open_pool(path, export, range(60), trust_ids=True)
    assert open_pool(path, export, range(60)).labels == {59: "yes"}
    with pytest.raises(ValueError, match="turned up under other ids"):
        open_pool(path, export[::-1], range(60))


def test_a_row_that_kept_nothing_is_no_correction(tmp_path):
    open_pool(path := tmp_path / "c.db", FRAME[["x1", "x2"]], range(60))
    with pytest.raises(ValueError, match=r"corrected or replaced \(see the ids \[12\]"):
        open_pool(path, CORRECTED[["x2"]], range(60))


def test_rows_that_left_are_remembered(tmp_path):
    open_pool(path := tmp_path / "c.db", FRAME, range(60)).tell([5, 55], ["no", "yes"])
    open_pool(path, FRAME[:50].assign(extra=1), range(50))
    with pytest.raises(ValueError, match="cannot tell"):
        open_pool(path, pd.concat([FRAME[:50], FRAME[50:] + 1]), range(60))
    assert open_pool(path, FRAME, range(60)).labels == {5: "no", 55: "yes"}


def test_ids_that_are_no_count_take_any_change_but_a_clear_mix_up(tmp_path):
    ids = [uuid.UUID(int=2**100 + row) for row in range(60)]
    open_pool(path := tmp_path / "c.db", FRAME + 1, ids).tell(ids[3], "yes")
    assert open_pool(path, FRAME, ids).labels == {ids[3]: "yes"}
    with pytest.raises(ValueError, match="turned up under other ids"):
        open_pool(path, SHUFFLED, ids)


def test_a_file_takes_ids_with_its_unchanged_pool_and_then_needs_them(tmp_path):
    path = tmp_path / "c.db"
    (plain := start(ids=None, path=path)).tell(3, "yes")
    rows, sheet = plain.ask(4), filled(plain, tmp_path, "no")
    with pytest.raises(ValueError, match="rows were reordered"):
        start(SHUFFLED, path=path)
    start(path=path)
    (named := start(SHUFFLED, path=path)).read_sheet(sheet)
    assert named.labels == {"r3": "yes"} | {f"r{row}": "no" for row in rows}
    with pytest.raises(ValueError, match="Pass ids="):
        start(ids=None, path=path)
    with pytest.warns(UserWarning, match="Are these the same ids"):
        start(FRAME.add_prefix("other ", axis=0), path=path)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (FRAME, SHUFFLED, "its rows were reordered"),
        (FRAME, CORRECTED, r"within row 12, in the columns \['x2'\]"),
        (FRAME, FRAME.assign(age=1), r"gained the columns \['age'\]"),
        (FRAME, FRAME.drop(columns="x1"), r"lost the columns \['x1'\]"),
        (FRAME, FRAME.iloc[:, ::-1], "its columns were reordered"),
        (FRAME, FRAME[:50], "pool of 60 rows; X has 50"),
        (FRAME.to_numpy(), SHUFFLED.to_numpy(), "its rows were reordered"),
        (sparse.csr_array(FRAME), sparse.csr_array(CORRECTED), "within row 12"),
    ],
)
def test_without_ids_a_refusal_names_the_change(before, after, cause, tmp_path):
    start(before, ids=None, path=tmp_path / "c.db")
    with pytest.raises(ValueError, match=f"{cause}.*ids="):
        start(after, ids=None, path=tmp_path / "c.db")


def test_a_filtered_default_index_of_a_new_export_is_refused(tmp_path):
    def export(frame):
        return frame.reset_index(drop=True).query("x0 > -1")

    assert np.diff(export(FRAME).index).max() > 1
    start(export(FRAME), path=tmp_path / "c.db").close()
    with pytest.raises(ValueError, match="under other ids"):
        start(export(SHUFFLED), path=tmp_path / "c.db")


def test_integer_ids_may_have_edited_rows_that_equal_others(tmp_path):
    counts = pd.DataFrame({"visits": np.arange(60.0)}, 3 * np.arange(60))
    start(counts, path=tmp_path / "c.db").tell(3, "yes")
    assert start(counts + 50, path=tmp_path / "c.db").labels == {3: "yes"}


def test_columns_that_are_indexed_by_id_in_another_order_are_refused(tmp_path):
    pool, column = FRAME.reset_index(drop=True), TRUTH[::-1]
    campaign = start(pool, TRUTH[:5].reindex(FRAME.index), ids=FRAME.index)
    for call in (
        lambda: start(pool, column, ids=FRAME.index),
        lambda: Campaign(campaign.learner, pool, ids=FRAME.index, subgroups=column),
        lambda: campaign.write_sheet(tmp_path / "sheet.csv", show=column),
        lambda: Campaign(campaign.learner, pool, ids=FRAME.index, subgroups=[column] * 2),
        lambda: Campaign(campaign.learner, pool, ids=FRAME.index, groups=column),
        lambda: campaign.ask(among=column == "yes"),
        lambda: campaign.write_sheet(tmp_path / "sheet.csv", show={"truth": column}),
        lambda: start(pool, column.rename({"r7": "gone"}), ids=FRAME.index),
    ):
        with pytest.raises(ValueError, match="in another order than X"):
            call()


@pytest.mark.parametrize("ids", [None, SHUFFLED.index])
def test_a_default_index_beside_a_shuffled_pool_is_refused(ids, tmp_path):
    pool = FRAME.reset_index(drop=True).sample(frac=1, random_state=0)
    campaign, column = start(pool, ids=ids), TRUTH.reset_index(drop=True)
    for call in (
        lambda: start(pool, column, ids=ids),
        lambda: start(pool, ids=pd.Series(FRAME.index)),
        lambda: Campaign(campaign.learner, pool, ids=ids, groups=column),
        lambda: campaign.ask(among=column == "yes"),
        lambda: campaign.write_sheet(tmp_path / "sheet.csv", show={"truth": column}),
    ):
        with pytest.raises(ValueError, match=r"index of X in another order.*to_numpy"):
            call()
    assert list(start(pool, column.to_numpy(), ids=ids).labels.values()) == list(column)


def test_without_ids_labels_of_a_shuffled_index_are_refused():
    pool = FRAME.reset_index(drop=True)
    start(pool, ids=None).tell(pool.index[:2], ["no", "no"])
    campaign = start(pool[::-1], ids=None)
    with pytest.raises(ValueError, match="labels from its index"):
        campaign.tell(campaign.X.index[:2], ["no", "no"])
    with pytest.raises(ValueError, match="labels from its index"):
        campaign.ask(among=campaign.X.index[:9])


@pytest.mark.filterwarnings("ignore:.*inplace")
def test_sorting_the_frame_in_place_leaves_an_open_campaign_as_it_was(tmp_path):
    campaign = start(pool := FRAME.copy())
    pool.sort_values("x1", inplace=True)
    campaign.ask(9)
    sheet = pd.read_csv(filled(campaign, tmp_path, "yes"))
    np.testing.assert_allclose(sheet.x0, FRAME.x0[sheet.id])


def test_beside_an_array_the_index_of_the_ids_shows_the_order():
    table = SHUFFLED.assign(id=np.arange(60), y=TRUTH).set_axis(np.arange(60)[::-1])
    X = table[FRAME.columns].to_numpy()
    campaign = start(X, table.y, ids=table.id)
    assert list(campaign.labels.values()) == table.y.tolist()
    with pytest.raises(ValueError, match="in another order than X"):
        start(X, table.y.sample(frac=1, random_state=0).add_prefix(""), ids=table.id)
    with pytest.raises(ValueError, match=r"y.loc\[ids.index\]"):
        start(X, table.y.sort_index(), ids=table.id)
    with pytest.raises(ValueError, match="another order"):
        campaign.tell([5, 2], table.y[table.id.isin([5, 2])])
