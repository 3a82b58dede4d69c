"""With ids a label stays with its row, whatever happens to the pool."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skal import Campaign
from tests.campaigns import FRAME, TRUTH, filled, start

SHUFFLED = FRAME.sample(frac=1, random_state=0)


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


def test_a_sheet_finds_its_rows_after_they_moved_or_left(tmp_path):
    campaign = start(path=tmp_path / "c.db")
    rows, sheet = campaign.ask(30), filled(campaign, tmp_path, TRUTH)
    start(SHUFFLED[:20], path=tmp_path / "c.db").read_sheet(sheet)
    assert campaign.labels == TRUTH[rows].to_dict()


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


def test_a_default_index_that_stays_while_rows_move_is_refused(tmp_path):
    path = tmp_path / "c.db"
    start(FRAME.reset_index(drop=True), path=path).tell(50, "yes")
    for moved in SHUFFLED, FRAME.drop("r20").assign(extra=1):
        with pytest.raises(ValueError, match="turned up under other ids"):
            start(moved.reset_index(drop=True), path=path)
    with pytest.warns(UserWarning, match="cannot tell whether they moved"):
        rounded = start(FRAME.reset_index(drop=True).round(), path=path)
    assert rounded.labels == {50: "yes"}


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


CORRECTED = FRAME.copy()
CORRECTED.iloc[12, 2] = 0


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
        lambda: campaign.ask(among=column == "yes"),
        lambda: campaign.write_sheet(tmp_path / "sheet.csv", show={"truth": column}),
        lambda: start(pool, column.rename({"r7": "gone"}), ids=FRAME.index),
    ):
        with pytest.raises(ValueError, match="in another order than X"):
            call()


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
    with pytest.raises(ValueError, match="another order"):
        campaign.tell([5, 2], table.y[table.id.isin([5, 2])])
