"""The result of `compare`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from skal.evaluation import plots
from skal.evaluation.plots import ComparisonDisplay


@dataclass(frozen=True, repr=False)
class Comparison:
    """Learning curves of several learners, with summaries and plots.

    The plots need matplotlib. Each takes `ax` and returns a `ComparisonDisplay`.

    Attributes
    ----------
    curves : DataFrame
        A row for each `learner`, `repeat` and `n_labels`, with `accuracy`,
        `worst_class_accuracy`, `worst_group_accuracy`, `worst_class_precision` (that of
        the class with the lowest recall), `minority_share` (the smallest group's
        share of the labels, as in `history_`) and any further scores. Scores
        are NaN where a class had too few labels for the estimator. A `REDUCRSelector`
        reads all labels, so its `n_labels` is the number of rows that it kept.
    groups : DataFrame
        For each of those rows and each `group`: its `share` of the labels and its
        test `accuracy`.
    weights : DataFrame
        For each REDUCRSelector: the `weight` of each `group` after `n_selected` rows.

    See Also
    --------
    skal.compare : Makes one.
    ComparisonDisplay : What its plots return.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skal import ActiveLearner, compare
    >>> learners = {name: ActiveLearner(None, name, 30) for name in ("margin", "random")}
    >>> result = compare(learners, *load_iris(return_X_y=True), n_repeats=2, verbose=0)
    >>> result.summary().n_labels.to_dict()
    {'margin': 30, 'random': 30}
    """

    curves: pd.DataFrame
    groups: pd.DataFrame
    weights: pd.DataFrame

    def summary(
        self,
        metric: str = "worst_group_accuracy",
        *,
        baseline: str | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Tabulate each learner at its last point, and against a baseline.

        Parameters
        ----------
        metric : str, default="worst_group_accuracy"
            The column of `curves` to compare by; higher is better.
        baseline : str, default=None
            A learner's name; None is the last learner.
        confidence : float, default=0.95
            Level of the t interval. Repeats share rows, so it shows the noise of the
            splits and picks, not that of the data set.

        Returns
        -------
        DataFrame
            A row a learner: the means of `curves`; `gain`, `gain_low` and `gain_high`,
            paired by repeat with the baseline at the same number of labels, or at its
            nearest; and `labels_to_match`, the first point at which the mean curve
            reaches the baseline's last (NaN if it never does).
        """
        baseline = self._checked(baseline, self.curves, last=True)
        self._check_metric(metric)
        by_learner = _aligned(self.curves).groupby("learner", sort=False)
        rival, table = _curve(by_learner.get_group(baseline), metric), {}
        for name, own in by_learner:
            last = own.groupby("repeat").tail(1).drop(columns="learner").set_index("repeat")
            gains = pd.Series(
                last.at[repeat, metric] - _nearest(rival.loc[repeat], size)
                for repeat, size in last.n_labels.items()
                if repeat in rival.index
            )
            reach = stdtrit(gains.count() - 1, (1 + confidence) / 2) * gains.sem()
            mean_curve = _curve(own, metric).mean()
            table[name] = {
                **last.mean(),
                "n_labels": round(last.n_labels.mean()),
                "gain": gains.mean(),
                "gain_low": gains.mean() - reach,
                "gain_high": gains.mean() + reach,
                "labels_to_match": mean_curve[
                    mean_curve >= rival.mean().iloc[-1]
                ].index.min(),
            }
        return pd.DataFrame.from_dict(table, orient="index").rename_axis("learner")

    def plot(
        self, metric: str = "worst_group_accuracy", *, ax: Any = None
    ) -> ComparisonDisplay:
        """Plot each learner's mean curve, with a band of two standard errors."""
        self._check_metric(metric)
        selectors = self._selectors
        names = {
            name: f"{name} (reads all labels)" if name in selectors else str(name)
            for name in self.curves.learner.unique()
        }
        display = plots.lines(
            _aligned(self.curves), "n_labels", metric, "learner", names, ax
        )
        display.ax_.set(
            xlabel="Training rows" if selectors else "Labels",
            ylabel=metric.replace("_", " ").capitalize(),
        )
        return display

    def plot_labels(
        self, learner: str | None = None, *, max_groups: int = 6, ax: Any = None
    ) -> ComparisonDisplay:
        """Plot each group's share of the labels of one learner; None is the first.

        Of over `max_groups`, those that end on the largest and smallest shares are named.
        A selector gets a bar for each group's share of the rows that it kept.
        """
        name = self._checked(learner, self.groups)
        own = self.groups[self.groups.learner == name]
        names = _extremes(own, "share", max_groups)
        if name in self._selectors:
            display = plots.bars(own, "group", "share", "learner", list(names), ax)
            title = _title_of_part(len(names), own, "largest and smallest")
            display.ax_.set(xlabel="Group", ylabel="Share of the kept rows", title=title)
        else:
            display = plots.lines(own, "n_labels", "share", "group", names, ax)
            display.ax_.set(xlabel="Labels", ylabel="Share of the labels", title=name)
        return display

    def plot_groups(self, *, max_groups: int = 10, ax: Any = None) -> ComparisonDisplay:
        """Plot each learner's accuracy on each group, at its last point.

        Of over `max_groups`, those with the lowest mean over the learners are shown.
        """
        last = self.groups.groupby(["learner", "repeat", "group"]).tail(1)
        means = last.groupby("group", sort=False).accuracy.mean()
        shown = means if len(means) <= max_groups else means.nsmallest(max_groups)
        display = plots.bars(last, "group", "accuracy", "learner", list(shown.index), ax)
        title = _title_of_part(len(shown), last, "weakest")
        display.ax_.set(xlabel="Group", ylabel="Accuracy", title=title)
        return display

    def plot_weights(
        self, learner: str | None = None, *, max_groups: int = 6, ax: Any = None
    ) -> ComparisonDisplay:
        """Plot a REDUCRSelector's weights over time; None is the first.

        Of over `max_groups`, those that end on the largest and smallest weights are named.
        """
        if not self._selectors:
            raise ValueError("Only a REDUCRSelector has weights, and none was compared.")
        name = self._checked(learner, self.weights)
        own = self.weights[self.weights.learner == name]
        names = _extremes(own, "weight", max_groups)
        display = plots.lines(own, "n_selected", "weight", "group", names, ax)
        display.ax_.set(xlabel="Rows selected", ylabel="Weight", title=name)
        return display

    @property
    def _selectors(self) -> set[str]:
        return set(self.weights.get("learner", ()))

    def __repr__(self) -> str:
        return self.summary().round(3).to_string()

    def _checked(self, name: str | None, table: pd.DataFrame, *, last: bool = False) -> str:
        names = table.learner.unique().tolist()
        if name is not None and name not in names:
            raise ValueError(f"{name!r} is none of the learners {names}.")
        return names[-1 if last else 0] if name is None else name

    def _check_metric(self, metric: str) -> None:
        metrics = self.curves.columns[3:].tolist()
        if metric not in metrics:
            raise ValueError(f"metric must be one of {metrics}; got {metric!r}.")


def _aligned(curves: pd.DataFrame) -> pd.DataFrame:
    """Give one size to a point whose repeats differ by a row, as folds do."""
    point = curves.groupby(["learner", "repeat"]).cumcount()
    sizes = curves.n_labels.groupby([curves.learner, point])
    least, most = sizes.transform("min"), sizes.transform("max")
    return curves.assign(n_labels=least.where(most - least <= 1, curves.n_labels))


def _curve(own: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return one learner's metric with a row a repeat and a column a number of labels."""
    return own.pivot_table(metric, "repeat", "n_labels", dropna=False)


def _nearest(curve: pd.Series, size: int) -> float:
    curve = curve.dropna()
    return curve.iloc[np.abs(curve.index - size).argmin()] if len(curve) else np.nan


def _extremes(table: pd.DataFrame, column: str, n_groups: int) -> dict[str, str]:
    """Name the groups that end highest and lowest in a column, from the top down."""
    last = table.groupby(["repeat", "group"]).tail(1)
    ranked = last.groupby("group")[column].mean().sort_values(ascending=False).index
    n_low = n_groups // 2
    kept = ranked.delete(slice(n_groups - n_low, max(0, len(ranked) - n_low)))
    return {group: group for group in kept}


def _title_of_part(n_shown: int, table: pd.DataFrame, which: str) -> str:
    n_groups = table.group.nunique()
    return f"The {n_shown} {which} of {n_groups} groups" if n_shown < n_groups else ""
