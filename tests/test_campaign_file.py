"""A campaign's file: what survives, and what is refused."""

import multiprocessing
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skal import ActiveLearner, Campaign, DisagreementWarning
from skal.campaign.fingerprint import fingerprint
from skal.data.rows import RowView, take_rows
from tests.helpers import make_people, make_people_model, make_table, with_gaps

X, Y = make_table(20_000)
# Children come from a server that has imported skal, so each starts in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def open_campaign(path, pool=X, y=None, **settings):
    learner = ActiveLearner(
        **{"strategy": "random", "budget": 1.0, "random_state": 0, **settings}
    )
    return Campaign(learner, pool, y, path=path)


def label(path, pipe, n_rounds, strategy="random"):
    campaign = open_campaign(path, strategy=strategy)
    pipe.send([])
    for _ in range(n_rounds):
        rows = campaign.ask(3)
        campaign.tell(rows, Y[rows])
        pipe.send(rows.tolist())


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


def test_fifty_kills_lose_no_acknowledged_label(tmp_path):
    rng, told = np.random.default_rng(0), []
    for _ in range(50):
        process, pipe = start_labelling(tmp_path / "labels.db", 100)
        pipe.recv()
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        told += acknowledged(pipe)
        labels = open_campaign(tmp_path / "labels.db").labels
        assert all(labels[row] == Y[row] for row in told)
        assert len(labels) % 3 == 0  # no tell was stored in part
    assert len(set(told)) == len(told) > 0


def test_two_writers_have_no_duplicate_and_no_loss(tmp_path):
    # With one seed, both want the same rows whenever they see the same labels.
    writers = [start_labelling(tmp_path / "labels.db", 40, "margin") for _ in range(2)]
    told = [row for _, pipe in writers for row in acknowledged(pipe)]
    campaign = open_campaign(tmp_path / "labels.db")
    assert len(set(told)) == len(campaign.log) == 240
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
        (lambda path: run_sql(path, "PRAGMA user_version = 2"), X, "format 2, newer"),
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
    path = shutil.copy(Path(__file__).parent / "data" / "campaign-format-1.db", tmp_path)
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
