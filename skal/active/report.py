"""What a campaign can say about its labels, its people and its model."""

import base64
import html
import io
import reprlib
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from skal._plotting import axes

_N_SHOWN_SUSPECTS = 5


class Advice(NamedTuple):
    """Whether more labels are likely to help, and why."""

    go_on: bool
    reason: str


class _Estimates(Protocol):
    """The parts of a report that take fits, and so wait until they are read."""

    @property
    def audit(self) -> pd.DataFrame | None: ...
    @property
    def suspects(self) -> pd.DataFrame | None: ...
    @property
    def trend(self) -> pd.DataFrame: ...
    @property
    def advice(self) -> Advice: ...


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The state of a campaign, from `Campaign.report`. Print it, or show it in a notebook.

    Attributes
    ----------
    n_labels, n_pending, n_skipped : int
        Numbers of rows in the pool.
    n_absent : int
        Labelled rows that have left the pool.
    budget_left : int
        The budget less the rows that are labelled or pending.
    pending_counts : dict
        The number of rows that each person has yet to answer.
    class_counts, group_counts : dict
        Labels by class, and by (class, subgroup).
    unseen_classes : list
        Known classes with no label yet.
    disagreements : DataFrame
        The log's answers for the rows that have had different ones.
    ties, unsure : ndarray
        The rows whose votes are tied, and those that someone was unsure of. `tell`
        settles either.
    agreement : DataFrame
        For each `person` and `other`: the `n_rows` that both answered, the share that
        they `agreed` on, and Cohen's `kappa`.
    alpha : float
        Krippendorff's alpha over all people: 1 is full agreement and 0 is chance. NaN
        until rows have several answers.

    See Also
    --------
    skal.Campaign.report : Makes one.

    Examples
    --------
    >>> from skal import ActiveLearner, Campaign
    >>> campaign = Campaign(ActiveLearner(classes=["no", "yes"]), [[0.1], [0.2], [0.9]])
    >>> campaign.tell([0], ["no"])
    >>> report = campaign.report()
    >>> report.unseen_classes, report.go_on
    (['yes'], True)
    """

    n_labels: int
    n_pending: int
    n_skipped: int
    n_absent: int
    budget_left: int
    pending_counts: dict[str, int]
    class_counts: dict[Any, int]
    group_counts: dict[Any, int]
    unseen_classes: list[Any]
    disagreements: pd.DataFrame
    ties: np.ndarray
    unsure: np.ndarray
    agreement: pd.DataFrame
    alpha: float
    _estimates: _Estimates

    @property
    def audit(self) -> pd.DataFrame | None:
        """How the model of `Campaign.fit` does on rows that it has not seen.

        For each class: `n_audited`, and `recall` and `precision` with `_low` and `_high`
        bounds. None until an audit has been answered and a model can be fitted.
        """
        return self._estimates.audit

    @property
    def suspects(self) -> pd.DataFrame | None:
        """All labels, the one most likely wrong first.

        Each `row` and `label`, with the `probability` that models fitted on other labels
        give it, and the class that they find `likeliest`. None if the labels are too few
        or the model has no scores.
        """
        return self._estimates.suspects

    @property
    def trend(self) -> pd.DataFrame:
        """The model after each fifth of the labels.

        `n_labels`; since the step before, the share of predictions that `changed` and
        their `stability`, the lowest kappa of a class against the rest; and the audit's
        `mean_recall` and `worst_recall`, the latter with `_low` and `_high` bounds.
        """
        return self._estimates.trend

    @property
    def go_on(self) -> bool:
        """Whether more labels are likely to improve the model."""
        return self._estimates.advice.go_on

    @property
    def advice(self) -> str:
        """`go_on` in words, with its reason."""
        verdict = "Go on labelling" if self.go_on else "More labels will add little"
        return f"{verdict}: {self._estimates.advice.reason}."

    def plot(self, ax: Any = None) -> Any:
        """Draw the `trend`: once its lines are flat, more labels add little.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        matplotlib Axes
            Those drawn on.
        """
        if len(trend := self.trend) < 2:
            raise ValueError(f"{self.n_labels} labels are too few to draw a trend.")
        ax, x = axes(ax), trend.n_labels
        ax.plot(x, trend.stability, "o-", label="Stability of predictions (lowest kappa)")
        if trend.mean_recall.notna().any():
            ax.plot(x, trend.mean_recall, "s-", label="Audit: mean recall")
            (line,) = ax.plot(x, trend.worst_recall, "^-", label="Audit: worst recall")
            bounds = trend.worst_recall_low, trend.worst_recall_high
            ax.fill_between(x, *bounds, color=line.get_color(), alpha=0.15, lw=0)
        ax.set(xlabel="Labels", ylim=(min(0, trend.stability.min()), 1.03), xticks=x)
        ax.set_title(self.advice.partition(":")[0])
        ax.legend(loc="lower right")
        return ax

    def __repr__(self) -> str:
        parts = self._parts()
        return "\n".join(
            p if isinstance(p, str) else p.to_string(index=False) for p in parts
        )

    def _repr_html_(self) -> str:
        parts = [
            f"<p>{html.escape(part)}</p>"
            if isinstance(part, str)
            else part.to_html(index=False, border=0)
            for part in self._parts()
        ]
        if len(self.trend) > 1 and find_spec("matplotlib"):
            parts.append(f'<img alt="The trend" src="data:image/png;base64,{self._png()}">')
        # These classes keep a notebook from reading "$" in a label as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _png(self) -> str:
        from matplotlib.figure import Figure

        figure, png = Figure((6, 3.5), layout="constrained"), io.BytesIO()
        self.plot(figure.subplots())
        figure.savefig(png, format="png")
        return base64.b64encode(png.getvalue()).decode()

    def _parts(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [
            f"{self.n_labels} labelled, {self.n_pending} pending, "
            f"{self.n_skipped} skipped; {self.budget_left} left in the budget",
            f"Labels by class: {self.class_counts}",
        ]
        facts = {
            "Labels by group": self.group_counts != self.class_counts and self.group_counts,
            "Classes not yet seen": self.unseen_classes,
            "Labels of rows that have left the pool": self.n_absent,
            "Pending by person": {by: n for by, n in self.pending_counts.items() if n},
            "Rows with answers that disagree": _listed(self.disagreements.row.unique()),
            "Rows with tied votes": _listed(self.ties),
            "Rows that someone was unsure of": _listed(self.unsure),
        }
        parts += [f"{title}: {fact}" for title, fact in facts.items() if fact]
        if len(self.agreement):
            parts += [f"Agreement between people (alpha {self.alpha:.2f}):"]
            parts += [self.agreement.round(2)]
        if self.audit is None:
            parts += [
                "No estimate of quality yet: that takes answers to ask(n, audit=True), "
                "and a few labels of each class."
            ]
        else:
            parts += ["Quality, from the audit:", self.audit.round(2).reset_index()]
        if self.suspects is not None:
            doubted = self.suspects.query("label != likeliest").head(_N_SHOWN_SUSPECTS)
            if len(doubted):
                parts += ["Labels most likely wrong:", doubted.round({"probability": 2})]
        return [*parts, self.advice]


def _listed(rows: Any) -> str:
    return f"{len(rows)}, {reprlib.repr(rows.tolist())}" if len(rows) else ""
