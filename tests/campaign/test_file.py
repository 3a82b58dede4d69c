"""A campaign's file: what survives, and what is refused."""

import multiprocessing
import shutil
import sqlite3
import time
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from skal import ActiveLearner, Campaign, DisagreementWarning
from skal.campaign.ids import as_text
from skal.campaign.storage.checksums import fingerprint, outline
from skal.data.containers import RowView, take_rows
from tests.campaign.helpers import DATA
from tests.helpers import make_people, make_people_model, make_table, with_gaps

X, Y = make_table(20_000)
# Children come from a server that has imported skal, so each starts in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def open_campaign(path, pool=X, y=None, ids=None, **settings):
    learner = ActiveLearner(
        **{"strategy": "random", "budget": 1.0, "random_state": 0, **settings}
    )
    return Campaign(learner, pool, y, ids=ids, path=path)


def open_as_exported(path, export, **settings):
    """Open with positions or, in the order of a numbered export, with those as ids."""
    if export is None:
        return open_campaign(path, estimator=LogisticRegression(), **settings)
    ids = np.roll(np.arange(len(X)), export)
    return open_campaign(path, X[ids], ids=ids, estimator=LogisticRegression(), **settings)


def label(path, pipe, n_rounds, export, strategy="random"):
    campaign = open_as_exported(path, export, strategy=strategy)
    pipe.send([])
    for _ in range(n_rounds):
        rows = campaign.ask(3)
        campaign.tell(rows, Y[rows])
        pipe.send(rows.tolist())


def make_format_1(path, n_answers):
    """Return the labels of a new file of format 1 for X, made from the stored one."""
    shutil.copy(DATA / "campaign-format-1.db", path)
    with closing(sqlite3.connect(path)) as db, db:
        for table in "classes", "answers", "requests", "audits":
            db.execute(f"DELETE FROM {table}")
        db.execute(
            "UPDATE pool SET n_rows = ?, fingerprint = ?", (len(X), fingerprint(X, len(X)))
        )
        labels = dict(enumerate(Y[:n_answers].tolist()))
        query = (
            "INSERT INTO answers VALUES (NULL, ?, ?, '2024-01-01T00:00:00+00:00', NULL, 1)"
        )
        db.executemany(query, labels.items())
    return labels


def start_labelling(*args):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=label, args=(args[0], theirs, *args[1:]))
    process.start()
    theirs.close()
    return process, ours


def acknowledged(pipe):
    rows = []
    with pytest.raises(EOFError):  # noqa: PT012
        while True:
            rows += pipe.recv()
    return rows


@pytest.mark.parametrize("has_ids", [False, True])
def test_fifty_kills_lose_no_acknowledged_label(has_ids, tmp_path):
    rng, told, path = np.random.default_rng(0), [], tmp_path / "labels.db"
    for kill in range(50):
        process, pipe = start_labelling(path, 100, kill if has_ids else None)
        pipe.recv()
        told += pipe.recv() if not kill else []  # so that a slow machine stores some too
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        told += acknowledged(pipe)
        labels = open_as_exported(path, 0 if has_ids else None).labels
        assert all(labels[row] == Y[row] for row in told)
        assert len(labels) % 3 == 0  # no tell was stored in part
    assert len(set(told)) == len(told) > 0


def test_fifty_kills_during_a_migration_lose_nothing(tmp_path):
    rng, labels = np.random.default_rng(0), make_format_1(tmp_path / "old.db", 300)
    n_broken_off = 0
    for kill in range(50):
        path = shutil.copy(tmp_path / "old.db", tmp_path / f"{kill}.db")
        journal, export = Path(f"{path}-journal"), None if kill % 5 else 0
        process, pipe = start_labelling(path, 0, export)
        while not journal.exists() and not pipe.poll(0.0002):
            pass
        time.sleep(rng.uniform(0, 0.01 if export is None else 0.05))
        process.kill()
        process.join()
        n_broken_off += journal.exists()
        assert open_as_exported(path, export).labels == labels
    assert n_broken_off


@pytest.mark.parametrize(
    ("n_old", "exports"), [(0, [None, None]), (0, [0, 7]), (30, [None, None]), (30, [0, 0])]
)
def test_two_writers_have_no_duplicate_and_no_loss(n_old, exports, tmp_path):
    path = tmp_path / "labels.db"
    old = make_format_1(path, n_old) if n_old else {}
    # With one seed, both want the same rows whenever they see the same labels.
    writers = [start_labelling(path, 20, export, "margin") for export in exports]
    told = [*old, *(row for _, pipe in writers for row in acknowledged(pipe))]
    campaign = open_as_exported(path, exports[0])
    assert len(set(told)) == len(campaign.log) == 120 + n_old
    assert campaign.labels == {row: Y[row] for row in told}


@pytest.mark.parametrize(
    "labels", [[0, -1], [0.0, 1.0], [True, False], ["1", "'); DROP TABLE answers; --é"]]
)
def test_labels_keep_their_type(labels, tmp_path):
    open_campaign(tmp_path / "labels.db").tell([0, 1], np.array(labels))
    found = list(open_campaign(tmp_path / "labels.db").labels.values())
    assert [(type(v), v) for v in found] == [(type(v), v) for v in labels]


def test_y_on_reopening_never_undoes_a_correction(tmp_path):
    y = with_gaps(20_000, [0, 1], [0, 1])
    with pytest.warns(DisagreementWarning):
        open_campaign(tmp_path / "labels.db", y=y).tell(0, 1)
    campaign = open_campaign(tmp_path / "labels.db", y=y)
    assert (campaign.labels, len(campaign.log)) == ({0: 1, 1: 1}, 3)


FRAME = make_people(60)[0].assign(count=np.arange(60))
TEXTS = [f"text {'x' * row}" for row in range(60)]


@pytest.mark.parametrize(
    "pool",
    [
        X[:60],
        X[:60].tolist(),
        sparse.csr_array(X[:60] * (X[:60] > 0)),
        FRAME,
        pd.DataFrame(X[:60]),
        pl.from_pandas(FRAME),
        TEXTS,
        pd.Series(TEXTS),
        {"a": X[:60], "b": Y[:60]},
        RowView(X, np.arange(60)),
    ],
)
def test_a_fingerprint_sees_order_but_not_later_rows(pool):
    swapped = take_rows(pool, np.r_[:58, 59, 58])
    assert fingerprint(pool, 40) == fingerprint(take_rows(pool, np.arange(40)), 40)
    assert fingerprint(pool, 60) != fingerprint(swapped, 60)


def test_the_pool_may_grow_and_the_learner_change(tmp_path):
    path, model = tmp_path / "labels.db", make_people_model()
    open_campaign(path, FRAME, estimator=model).tell([0, 1], ["low", "high"])
    grown = pd.concat([FRAME, FRAME[:5].assign(count=np.nan, job="pilot")])
    campaign = open_campaign(path, grown, estimator=model, strategy="badge")
    assert sorted(campaign.ask(100)) == list(range(2, 65))
    with pytest.raises(ValueError, match="pool of 65 rows; X has 60"):
        open_campaign(path, FRAME, estimator=model)


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


ONE_CELL_CHANGED = X.copy()
ONE_CELL_CHANGED[12_345, 2] += 1e-9


@pytest.mark.parametrize(
    ("spoil", "pool", "cause"),
    [
        (lambda path: None, X[::-1], "changed or reordered"),
        (lambda path: None, ONE_CELL_CHANGED, "changed or reordered"),
        (lambda path: run_sql(path, "PRAGMA user_version = 4"), X, "format 4, newer"),
        (lambda path: run_sql(path, "PRAGMA application_id = 0"), X, "not a skal campaign"),
        (lambda path: path.write_text("row,label\n" * 50), X, "not a skal campaign"),
        (lambda path: path.write_text("x"), X, "not a skal campaign"),
    ],
)
def test_refusals_leave_the_file_untouched(spoil, pool, cause, tmp_path):
    path = tmp_path / "labels.db"
    open_campaign(path).tell([0], [1])
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=cause):
        open_campaign(path, pool)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


FORMAT_1_POOL = pd.DataFrame(
    {
        "age": [*range(20, 49), np.nan],
        "job": ["cook", "clerk", None] * 10,
        "sex": list("fm") * 15,
    }
)


def test_a_file_of_format_1_opens(tmp_path):
    """Never regenerate this file: it stands for those that users have."""
    path = shutil.copy(DATA / "campaign-format-1.db", tmp_path)
    campaign = open_campaign(path, FORMAT_1_POOL, estimator=make_people_model())
    report = campaign.report()
    assert list(campaign.labels.items())[:4] == [
        (0, "no"),
        (1, "no"),
        (27, "yes"),
        (28, "yes"),
    ]
    assert (report.n_labels, report.n_skipped, len(campaign.pending)) == (10, 1, 2)
    assert list(campaign.log.by[:5]) == ["first"] * 4 + ["second"]
    assert report.unseen_classes == ["unsure"]
    assert list(report.disagreements.label) == ["yes", "no"]
    assert report.audit.n_audited.sum() >= 6


def open_format_1(folder, pool=FORMAT_1_POOL, **options):
    if not (path := folder / "campaign-format-1.db").exists():
        shutil.copy(DATA / path.name, path)
    return open_campaign(path, pool, estimator=make_people_model(), **options)


def test_a_refusal_leaves_a_file_in_format_1(tmp_path):
    with pytest.raises(ValueError, match=r"changed or reordered.*ids="):
        open_format_1(tmp_path, FORMAT_1_POOL[::-1], ids=range(30))
    with pytest.raises(ValueError, match="do not belong"):
        open_format_1(tmp_path, y=with_gaps(30, [9], 1))
    (path,) = tmp_path.iterdir()
    assert path.read_bytes() == (DATA / path.name).read_bytes()


@pytest.mark.filterwarnings("error")
def test_sheets_of_format_1_are_read_after_the_rows_took_ids_and_moved(tmp_path):
    """Never regenerate these sheets: they were written from the file of format 1."""
    pool = FORMAT_1_POOL.add_prefix("p", axis=0)
    open_format_1(tmp_path, pool, ids=pool.index)
    campaign = open_format_1(tmp_path, pool[:10:-1], ids=pool.index[:10:-1])

    book = openpyxl.load_workbook(DATA / "sheet-format-1.xlsx")
    book.active["B2"] = "Yes"
    book.active.append([20, "no"])  # never asked for
    book.save(tmp_path / "filled.xlsx")
    assert campaign.read_sheet(tmp_path / "filled.xlsx") == {"p18": "yes", "p20": "no"}
    text = (DATA / "sheet-format-1.csv").read_text("utf-8")
    (path := tmp_path / "filled.csv").write_text(text.replace('12,""', "12,no"), "utf-8")
    assert campaign.read_sheet(path) == {"p12": "no"}

    path.write_text("row,label\n15,no\n")
    with pytest.warns(DisagreementWarning, match="stay as they were"):
        campaign.read_sheet(path, by="third")
    campaign.assign(["p21", "p22"], "third")  # too late for a sheet without keys
    path.write_text("row,label\n21,no\n22,no\n18,no\n")
    with pytest.raises(ValueError, match="never asked for most"):
        campaign.read_sheet(path)


@pytest.mark.filterwarnings("error")
def test_a_sheet_that_was_read_under_format_1_changes_nothing(tmp_path):
    (campaign := open_format_1(tmp_path)).withdraw(27)
    log, path = campaign.log, tmp_path / "filled.csv"
    path.write_text("row,label\n0,no\n27,yes\n")
    assert campaign.read_sheet(path, by="first") == {}
    assert campaign.log.equals(log)


def test_blank_labels_of_format_1_open_and_can_be_removed(tmp_path):
    path = shutil.copy(DATA / "campaign-format-1-blank.db", tmp_path)
    with pytest.warns(UserWarning, match=r"remove_class\(''\)"):
        campaign = open_campaign(path, np.arange(12.0).reshape(6, 2))
    assert list(campaign.fit().labels_) == ["no", "yes", "", "", "no", "yes"]
    campaign.remove_class("")
    assert sorted(campaign.ask(6)) == [2, 3]


def test_a_file_of_format_2_opens_and_reads_its_sheet(tmp_path):
    """Never regenerate this file or its sheet: they stand for those that users have."""
    pool = FORMAT_1_POOL.add_prefix("p", axis=0)[:0:-1]
    path = shutil.copy(DATA / "campaign-format-2.db", tmp_path)
    campaign = open_campaign(path, pool, ids=pool.index, estimator=make_people_model())
    report = campaign.report()
    assert list(campaign.labels.items())[:5] == [
        ("p1", "no"),
        ("p2", "fraud"),
        ("p3", "fraud"),
        ("p4", "no"),
        ("p8", "fraud"),
    ]
    assert (report.n_labels, report.n_absent, report.n_skipped) == (11, 1, 2)
    assert (list(report.ties), list(report.unsure)) == (["p4"], ["p5"])
    assert report.pending_counts == {"first": 0, "second": 1, "third": 0}
    assert report.unseen_classes == ["spare"]
    assert report.audit.n_audited.sum() >= 6
    assert campaign.read_sheet(DATA / "sheet-format-2.csv") == {"p10": "fraud"}
    assert campaign.log.by.iloc[-1] == "second"


def test_a_file_of_format_2_is_checked_and_gains_the_full_check(tmp_path):
    """Never regenerate this file: its ids count 300 rows, of which it remembers 100."""
    path = Path(shutil.copy(DATA / "campaign-format-2-counted.db", tmp_path))
    pool, ids = np.arange(900.0).reshape(300, 3) % 301, np.arange(300)
    before, corrected = path.read_bytes(), pool.copy()
    corrected[0, 1] = -1
    for export in pool[::-1], pool[::-1] / [1, 1, 7], np.delete(pool, 298, axis=0):
        with pytest.raises(ValueError, match="trust_ids=True"):
            open_campaign(path, export, ids=ids[: len(export)])
    assert path.read_bytes() == before
    assert open_campaign(path, corrected, ids=ids).labels == {1: "no", 2: "yes"}
    with pytest.raises(ValueError, match=r"other ids \(see the ids \[1, 2\]"):
        open_campaign(path, corrected[np.r_[0, 2, 1, 3:300]], ids=ids)


def test_a_file_of_format_3_opens_and_reads_its_sheet(tmp_path):
    """Never regenerate this file or its sheet: they stand for those that users have."""
    path, ids = shutil.copy(DATA / "campaign-format-3.db", tmp_path), np.arange(1, 31)
    options = {"estimator": make_people_model()}
    for export in FORMAT_1_POOL[::-1], FORMAT_1_POOL.iloc[[*range(28), 29, 28]]:
        with pytest.raises(ValueError, match="trust_ids=True"):
            open_campaign(path, export, ids=ids, **options)
    campaign = open_campaign(path, FORMAT_1_POOL[::-1], ids=ids[::-1], **options)
    assert campaign.labels == {30: "no", 1: "fraud", 2: "no"}
    with pytest.warns(UserWarning, match="read before"):
        assert campaign.read_sheet(DATA / "sheet-format-3.csv") == {}
    assert list(campaign.pending) == [3]


def test_ids_and_outlines_never_change():
    ids = [7.0, np.int8(7), ("a", 1), np.datetime64("2024-01-02")]
    assert list(map(as_text, ids)) == ["7", "7", "a | 1", "2024-01-02 00:00:00"]
    pools = FORMAT_1_POOL, np.eye(2), sparse.csr_array(np.eye(2))
    assert [zlib.crc32(outline(pool).encode()) for pool in pools] == [
        1188920783,
        470211346,
        470211346,
    ]


def test_fingerprints_never_change():
    numbers = np.arange(12).reshape(4, 3)
    pools = [
        numbers,
        sparse.csr_array(numbers),
        ["é", None, "", "b"],
        RowView(numbers, np.arange(4)),
    ]
    assert [fingerprint(pool, 4) for pool in pools] == [
        "numbers:f89907f0",
        "columns:c9ccf860,lengths:9b708dc7,numbers:b92f3a13",
        "text:747b1e1a",
        "text:a5cafcff",
    ]
