"""Gather what there is to take away from a campaign: its report and its predictions."""

from typing import Any

import numpy as np
import pandas as pd

from skal.active import ActiveLearner, Report
from skal.active.history import describe_round
from skal.campaign.agreement import agreement_by_pair, krippendorff_alpha
from skal.campaign.assessment import Assessment
from skal.campaign.assignments import Assignments
from skal.campaign.audit import weigh_audits
from skal.campaign.ids import RowIds
from skal.campaign.journal import Journal
from skal.campaign.refits import Refits
from skal.campaign.store import ANYONE
from skal.data import Labels, map_rows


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
    methods = ("predict_calibrated_proba", "predict_proba")
    if name := next((name for name in methods if hasattr(model, name)), None):
        proba = map_rows(getattr(model, name), ids.X)
        probability = proba[
            np.arange(ids.n_rows), np.searchsorted(model.classes_, predicted)
        ]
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
    return table.set_axis(ids.X.index) if hasattr(ids.X, "iloc") else table


def _disagreements(journal: Journal) -> pd.DataFrame:
    with journal.current() as tally:
        answers = journal.log().query("action == 'answer'")
        today: Any = pd.Series(map(tally.resolve, answers.label), answers.index, object)
    differs = today.groupby(answers.row).transform("nunique") > 1
    return answers[differs].drop(columns=["action", "new_label"]).infer_objects()


def _audit_sample(journal: Journal, labels: Labels) -> pd.DataFrame:
    audits = journal.store.audits()
    audits["row"] = journal.keys.positions(audits.row.tolist())
    return weigh_audits(audits, audits.row.isin(labels.rows).to_numpy())
