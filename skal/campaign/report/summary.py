"""A campaign's report, with its counts and how well people agree; and its predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from skal.active import ActiveLearner, Report
from skal.active.history import describe_round
from skal.campaign.assignments import Assignments
from skal.campaign.ids import RowIds
from skal.campaign.report.assessment import Assessment
from skal.campaign.report.audit import weigh_audits
from skal.campaign.report.refits import Refits
from skal.campaign.storage.journal import Journal
from skal.campaign.storage.store import ANYONE
from skal.data import Labels, map_rows
from skal.data.alignment import index_of
from skal.data.target import class_codes


def make_report(assignments: Assignments, refits: Refits, confidence: float) -> Report:
    """Describe the campaign as it is at one moment."""
    journal = assignments.journal
    with journal.current() as tally:
        labels, keys = journal.snapshot(), journal.keys
        counts = describe_round(0, labels, refits.run.data.subgroups)
        pending = assignments.pending_by_person()
        unsure = [row for row, by in tally.unsure.items() if by and row not in tally.final]
        return Report(
            n_labels=len(labels),
            n_pending=len(assignments.pending()),
            n_skipped=len(assignments.skipped()),
            n_absent=len(tally.labels) - len(labels),
            budget_left=max(0, assignments.budget - len(assignments.spent())),
            pending_counts={by: len(rows) for by, rows in pending.items() if by != ANYONE},
            class_counts=counts["class_counts"],
            group_counts=counts["group_counts"],
            unseen_classes=[c for c, count in counts["class_counts"].items() if not count],
            disagreements=_disagreements(journal),
            ties=journal.ids.values[keys.present(tally.ties())],
            unsure=journal.ids.values[keys.present(unsure)],
            agreement=agreement_by_pair(tally.votes.values()),
            alpha=krippendorff_alpha(tally.votes.values()),
            _estimates=Assessment(
                refits,
                labels,
                _audit_sample(journal, labels),
                journal.ids.values,
                confidence,
            ),
        )


def tabulate_predictions(model: ActiveLearner, ids: RowIds) -> pd.DataFrame:
    """Return the id, label, prediction and probability of each row of the pool."""
    predicted, probability = map_rows(model.predict, ids.X), np.full(ids.n_rows, np.nan)
    for method in "predict_calibrated_proba", "predict_proba":
        if hasattr(model, method):
            proba = map_rows(getattr(model, method), ids.X)
            probability = proba[
                np.arange(ids.n_rows), class_codes(model.classes_, predicted)
            ]
            break
    labels = pd.Series(model.labels_, model.labeled_indices_)
    if labels.dtype.kind in "biu":  # or the gaps would make floats of them
        labels = labels.convert_dtypes()
    table = pd.DataFrame(
        {
            "id": ids.values,
            "label": labels.reindex(range(ids.n_rows)),
            "prediction": predicted,
            "probability": probability,
        }
    )
    return table if index_of(ids.X) is None else table.set_axis(ids.X.index)


def _disagreements(journal: Journal) -> pd.DataFrame:
    with journal.current() as tally:
        answers = journal.log().query("action == 'answer'")
        meant = [tally.meant[entry] for entry in tally.entries if entry.action == "answer"]
    today: Any = pd.Series(meant, answers.index, object)
    differs = today.groupby(answers.row).transform("nunique") > 1
    return answers[differs].drop(columns=["action", "new_label"]).infer_objects()


def _audit_sample(journal: Journal, labels: Labels) -> pd.DataFrame:
    audits = journal.store.audits()
    audits["row"] = journal.keys.positions(audits.row.tolist())
    return weigh_audits(audits, audits.row.isin(labels.rows).to_numpy())


def agreement_by_pair(votes: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return the shared rows, the share agreed on and Cohen's kappa of each two people."""
    shared = defaultdict(list)
    for answers in votes:
        for first, second in combinations(sorted(answers), 2):
            shared[first, second].append((answers[first], answers[second]))
    table = []
    for pair, answers_of_pair in sorted(shared.items()):
        n_rows = len(answers_of_pair)
        agreed = sum(one == other for one, other in answers_of_pair) / n_rows
        ones, others = map(Counter, zip(*answers_of_pair, strict=True))
        by_chance = sum(ones[label] * others[label] for label in ones) / n_rows**2
        table.append([*pair, n_rows, agreed, _beyond_chance(agreed, by_chance)])
    return pd.DataFrame(table, columns=["person", "other", "n_rows", "agreed", "kappa"])


def krippendorff_alpha(votes: Iterable[dict[str, Any]]) -> float:
    """Return the agreement of all people beyond chance; NaN if there is none to measure."""
    rows = [Counter(answers.values()) for answers in votes if len(answers) > 1]
    if not rows:
        return np.nan
    totals = sum(rows, Counter())
    agreed = sum(row.total() * _share_of_equal_pairs(row) for row in rows) / totals.total()
    return _beyond_chance(agreed, _share_of_equal_pairs(totals))


def _share_of_equal_pairs(counts: Counter[Any]) -> float:
    return sum(n * (n - 1) for n in counts.values()) / counts.total() / (counts.total() - 1)


def _beyond_chance(agreed: float, by_chance: float) -> float:
    return (agreed - by_chance) / (1 - by_chance) if by_chance < 1 else np.nan
