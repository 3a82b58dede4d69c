"""What a campaign can say about its labels and its model."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, repr=False)
class Report:
    """The state of a campaign, from `Campaign.report`. Print it for a summary.

    Attributes
    ----------
    n_labels, n_pending, n_skipped : int
        Numbers of rows.
    budget_left : int
        The budget less the labelled and the pending rows.
    class_counts, group_counts : dict
        Labels by class, and by (class, subgroup).
    unseen_classes : list
        Known classes with no label yet.
    disagreements : DataFrame
        The log's entries for the rows that have had different answers.
    audit : DataFrame or None
        For each class: `n_audited`, and `recall` and `precision` with `_low` and
        `_high` bounds. None until an audit has been answered and a model can be fitted.

    Examples
    --------
    >>> from skal import ActiveLearner, Campaign
    >>> campaign = Campaign(ActiveLearner(classes=["no", "yes"]), [[0.1], [0.2], [0.9]])
    >>> campaign.tell([0], ["no"])
    >>> campaign.report().unseen_classes
    ['yes']
    """

    n_labels: int
    n_pending: int
    n_skipped: int
    budget_left: int
    class_counts: dict[Any, int]
    group_counts: dict[Any, int]
    unseen_classes: list[Any]
    disagreements: pd.DataFrame
    audit: pd.DataFrame | None

    def __repr__(self) -> str:
        lines = [
            f"{self.n_labels} labelled, {self.n_pending} pending, "
            f"{self.n_skipped} skipped; {self.budget_left} left in the budget",
            f"Labels by class: {self.class_counts}",
        ]
        if self.group_counts != self.class_counts:
            lines.append(f"Labels by group: {self.group_counts}")
        if self.unseen_classes:
            lines.append(f"Classes not yet seen: {self.unseen_classes}")
        if len(self.disagreements):
            lines.append(
                f"Rows with answers that disagree: {self.disagreements.row.unique()}"
            )
        if self.audit is None:
            lines.append(
                "No estimate of quality yet: spend some budget on ask(n, audit=True)."
            )
        else:
            lines.append(self.audit.round(2).to_string())
        return "\n".join(lines)
