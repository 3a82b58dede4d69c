"""Draw the trade-off that a decision settled."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from skal._plotting import axes
from skal.data import Estimator


@dataclass(frozen=True)
class DecisionDisplay:
    """The precision and recall expected for a class, with the chosen point on the curve.

    Make one with `from_estimator`. It needs matplotlib.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    line_ : matplotlib Line2D
        The curve.
    point_ : matplotlib ErrorbarContainer
        The chosen point; without subgroups, with its 90% intervals.

    See Also
    --------
    skal.decision.Decision : Holds the figures that it draws.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from skal import ActiveLearner, DecisionDisplay
    >>> X, y = make_classification(2000, weights=[0.9], random_state=0)
    >>> display = DecisionDisplay.from_estimator(ActiveLearner().fit(X, y))
    >>> display.ax_.get_title()
    'Class 1'
    """

    ax_: Any
    figure_: Any
    line_: Any
    point_: Any

    @classmethod
    def from_estimator(
        cls, estimator: Estimator, label: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw the trade-off of a fitted estimator whose decision was tuned.

        Parameters
        ----------
        estimator : ActiveLearner, REDUCRSelector or TunedDecisionClassifier
            The fitted estimator.
        label : class label, default=None
            The class; None is the objective's, or else the rarest.
        ax : matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        DecisionDisplay
            What was drawn.
        """
        check_is_fitted(estimator)
        if (decision := estimator.decision_).expected is None:
            raise ValueError(
                "The decision was not tuned, so there is no trade-off to draw."
            )
        target = None if decision.target is None else decision.classes[decision.target]
        if label is None and (label := target) is None:
            label = decision.expected.groupby("class")["size"].sum().idxmin()
        if label not in decision.classes.tolist():
            raise ValueError(
                f"{label!r} is none of the classes {decision.classes.tolist()}."
            )
        curve = decision.tradeoff[decision.tradeoff["class"] == label]
        groups = decision.expected[decision.expected["class"] == label]

        ax, chosen, bars = axes(ax), curve[curve.is_chosen], {}
        (line,) = ax.plot(curve.recall, curve.precision, label="Expected at other factors")
        if len(groups) == 1 and len(chosen):
            for key, rate in ("xerr", "recall"), ("yerr", "precision"):
                ends = groups[[f"{rate}_low", f"{rate}_high"]].to_numpy().T
                bars[key] = abs(ends - groups[rate].to_numpy())
        name = "Chosen, with 90% intervals" if bars else "Chosen"
        point = ax.errorbar(
            chosen.recall, chosen.precision, **bars, fmt="o", capsize=3, label=name
        )
        if label == target and (floored := getattr(decision.objective, "floored", None)):
            draw = ax.axvline if floored == "recall" else ax.axhline
            draw(decision.objective.value, color="grey", linestyle="--", label="Floor")
        ax.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
        ax.set_title(f"Class {label}", parse_math=False)
        ax.legend()
        return cls(ax, ax.figure, line, point)
