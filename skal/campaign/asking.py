"""Hand out new rows: those that the strategy chooses, or an audit's."""

import numpy as np

from skal.active.run import LabelingRun
from skal.campaign.assignments import Assignments, Team
from skal.campaign.audit import draw_audit
from skal.campaign.refits import predict_rows


def ask_strategy(
    run: LabelingRun, assignments: Assignments, n: int, team: Team, among: np.ndarray | None
) -> np.ndarray:
    """Make up to `n` chosen rows pending, and return their positions."""
    journal, handed = assignments.journal, np.empty(0, dtype=np.intp)
    # Choosing can take minutes, so it holds no lock; rows taken meanwhile are replaced.
    while len(handed) < n:
        available, room = assignments.availability(among)
        if not room:
            break
        rows = run.ask(
            journal.snapshot(), min(n - len(handed), room), available, among=among
        )
        with journal.current(write=True):
            available, room = assignments.availability(among)
            rows = rows[available[rows]][:room]
            assignments.deal(rows, team)
        handed = np.concatenate([handed, rows])
    return handed


def ask_audit(run: LabelingRun, assignments: Assignments, n: int, team: Team) -> np.ndarray:
    """Make up to `n` random rows of each predicted class pending, and return them."""
    journal, all_rows = assignments.journal, np.arange(assignments.journal.ids.n_rows)
    labels = journal.snapshot()
    predicted = predict_rows(run, labels, all_rows)
    strata = (
        0 * all_rows if predicted is None else np.searchsorted(labels.classes, predicted)
    )
    with journal.current(write=True) as tally:
        available, room = assignments.availability()
        if not min(n, room):
            return all_rows[:0]
        # Seeded apart from the queries, whose picks would otherwise be drawn again.
        rng = np.random.default_rng(
            [run.seed, len(labels), 1 + len(journal.store.audits())]
        )
        drawn = draw_audit(strata, available, min(n, room), rng)
        rows = drawn.row.to_numpy()
        keys = journal.keys.of(rows)
        was_labeled = [key in tally.labels for key in keys]
        journal.store.add_audit(drawn.assign(row=keys, was_labeled=was_labeled))
        rows = rng.permutation(rows[available[rows]])  # or the order hints at a class
        assignments.deal(rows, team)
    return rows
