"""What was decided: from a fitted model's scores to classes and probabilities."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from skal.data import Estimator, Rows, Subgroups, read_subgroups
from skal.decision.calibration import Calibration
from skal.models import ClassifierAdapter


@dataclass(frozen=True)
class Shift:
    """How a tuned decision moves a model's scores."""

    #: The log of the class factors: a row for each of `subgroups`, and one for all others.
    log_factors: np.ndarray
    #: The inverse temperature of the probabilities that go with the decision.
    slope: float
    #: The subgroups that have their own factors, and the columns of X that name them.
    subgroups: list[Any] | None
    columns: list[Any] | None
    #: Takes the scores of the fit on real labels to the population's class rates.
    calibration: Calibration
    #: If set, probabilities rank rows as that fit does, with these offsets on its logits.
    base_offsets: np.ndarray | None = None

    def log_factors_for(self, X: Rows) -> np.ndarray:
        """Return the log factors of all rows, or of each."""
        if self.subgroups is None:
            return self.log_factors[-1]
        found = read_subgroups(self.columns, X, by_name=True)
        return self.log_factors[found.codes_among(self.subgroups)]


@dataclass(frozen=True, repr=False)
class Decision:
    """The `decision_` of a fitted estimator. Print it for a summary.

    `predict` is the argmax of the probabilities of `estimator_`, or of the softmax of its
    decision values, times `class_factors`.

    Attributes
    ----------
    objective : str, objective or callable
        What the decision was tuned for; None if it was not tuned.
    expected : DataFrame or None
        A row for each class, or class and subgroup: `n_labels`; and its `size` in the
        pool, its `recall` and its `precision`, each with the `_low` and `_high` ends of a
        90% interval. These are estimates, from the calibrated probabilities or from a
        selector's holdout. None if the decision was not tuned.
    tradeoff : DataFrame or None
        The `recall` and `precision` expected for each `class` as its factor varies, and
        which of those points `is_chosen`. `DecisionDisplay` draws it.
    objective_met : bool
        False if a floor could not be reached, or the objective could not be tuned for.
    n_model_labeled : int
        The number of rows on which `estimator_` was trained with skal's own labels.
    second_opinion : {"forest", "neighbors"} or None
        What helped the model to estimate the pool.
    notes : list of str
        What was added or left out on the way, and why.

    See Also
    --------
    skal.DecisionDisplay : Draws its trade-off between precision and recall.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from skal import ActiveLearner
    >>> X, y = make_classification(2000, weights=[0.9], random_state=0)
    >>> learner = ActiveLearner(random_state=0).fit(X, y)
    >>> weighted = learner.estimator_.predict_proba(X) * learner.decision_.class_factors
    >>> bool((weighted.argmax(axis=1) == learner.predict(X)).all())
    True
    """

    model: ClassifierAdapter
    base: ClassifierAdapter
    notes: list[str] = field(default_factory=list)
    shift: Shift | None = None
    objective: Any = None
    expected: pd.DataFrame | None = None
    tradeoff: pd.DataFrame | None = None
    objective_met: bool = True
    n_model_labeled: int = 0
    second_opinion: str | None = None
    pool_subgroups: Subgroups | None = None
    #: The position among `classes` of the one class that the objective is about.
    target: int | None = None

    @classmethod
    def untuned(cls, model: ClassifierAdapter) -> Self:
        """Return the decision that a fitted model makes by itself."""
        return cls(model, model, model.preprocessing.notes)

    @property
    def classes(self) -> np.ndarray:
        """The classes that had labels, which the columns of `class_factors` stand for."""
        return self.model.classes

    @property
    def subgroups(self) -> list[Any] | None:
        """Under "per_group", the subgroups that the rows of `class_factors` stand for."""
        return None if self.shift is None else self.shift.subgroups

    @property
    def class_factors(self) -> np.ndarray:
        """What each class's probability is multiplied by; a row a subgroup if per group."""
        if self.shift is None:
            return np.ones(len(self.classes))
        return np.exp(self.shift.log_factors[0 if self.subgroups is None else slice(-1)])

    @property
    def threshold(self) -> Any:
        """For two classes, the score of `estimator_` above which the second is predicted.

        A probability or, where it has none, a decision value. None for more classes.
        """
        if len(self.classes) != 2:
            return None
        first, second = self.class_factors.T
        return first / (first + second) if self.model.has_proba else np.log(first / second)

    @property
    def base_estimator(self) -> Estimator:
        """The fit on real labels alone; `estimator_` itself unless that was retrained."""
        return self.base.estimator

    def noting(self, *notes: str) -> Self:
        """Return this decision with further notes."""
        return replace(self, notes=[*self.notes, *filter(None, notes)])

    def predict(self, X: Rows) -> np.ndarray:
        """Return the class of each row."""
        if self.shift is None:
            return self.model.predict(X)
        return self.classes[self._shifted(self.shift, X).argmax(axis=1)]

    def proba(self, X: Rows) -> np.ndarray:
        """Return the probabilities behind `predict`, a column for each of `classes`."""
        if self.shift is None:
            return self.model.scores(X)
        return softmax(self.decision_values(X), axis=1)

    def decision_values(self, X: Rows) -> np.ndarray:
        """Return the decision values behind `predict`, a column for each of `classes`."""
        if self.shift is None:
            return self.model.decision_values(X)
        logits = self._shifted(self.shift, X)
        if self.shift.base_offsets is None:
            return np.maximum(logits, np.finfo(np.float32).min)
        ranking = (
            self.shift.calibration.logits(self.base.scores(X)) + self.shift.base_offsets
        )
        return _lifted(ranking, logits.argmax(axis=1))

    def calibrated_proba(self, X: Rows) -> np.ndarray:
        """Return probabilities at the population's class rates."""
        assert self.shift is not None
        return softmax(self.shift.calibration.logits(self.base.scores(X)), axis=1)

    def _shifted(self, shift: Shift, X: Rows) -> np.ndarray:
        logits = self.model.as_logits(self.model.scores(X))
        return shift.slope * (logits + shift.log_factors_for(X))

    def __repr__(self) -> str:
        if self.expected is None:
            return "\n".join(
                [f"Not tuned: {self.model.name} decides by itself.", *self.notes]
            )
        factors = pd.DataFrame(np.atleast_2d(self.class_factors), columns=self.classes)
        lines = [f"Tuned for {getattr(self.objective, '__name__', self.objective)}."]
        if self.subgroups is not None:
            lines += [
                "Class factors:",
                repr(factors.set_axis(map(str, self.subgroups)).round(3)),
            ]
        elif self.threshold is not None:
            score = "probability" if self.model.has_proba else "decision value"
            second = self.classes.tolist()[1]
            lines.append(f"Predicts {second!r} above a {score} of {self.threshold:.3g}.")
        shown = self.expected.filter(["class", "subgroup", "n_labels"])
        if self.subgroups is None and self.threshold is None:
            shown["factor"] = shown["class"].map(factors.iloc[0].map("{:.3g}".format))
        for name, digits in ("size", 0), ("recall", 2), ("precision", 2):
            cell = f"{{:.{digits}f}} ({{:.{digits}f}}-{{:.{digits}f}})".format
            shown[name] = [cell(*row) for row in self.expected.filter(like=name).to_numpy()]
        table = shown.to_string(index=False, max_rows=30)
        return "\n".join([*lines, "Expected, with 90% intervals:", table, *self.notes])


def _lifted(logits: np.ndarray, winners: np.ndarray) -> np.ndarray:
    """Raise each row's winner just above the other classes, where it is not already."""
    rows = np.arange(len(logits))
    lag = logits.max(axis=1) - logits[rows, winners]
    # The last term keeps lifted rows in order.
    logits[rows, winners] += lag + 1e-6 / (1 + lag)
    return logits
