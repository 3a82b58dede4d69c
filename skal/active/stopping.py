"""Rules that end a run before its budget is spent."""

from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import cohen_kappa_score

from skal._sklearn import Interval


@dataclass(frozen=True)
class Progress:
    """What a `stopping` callable is told after each round that has a model.

    Attributes
    ----------
    history : list of dict
        The rows of `history_` so far.
    estimator : estimator
        The querying model, fitted without balancing on all labels so far.
    predictions : list of ndarray
        Each round's predictions on one random sample of up to 10,000 pool rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skal import ActiveLearner
    >>> def five_of_each(progress):
    ...     return min(progress.history[-1]["class_counts"].values()) >= 5
    >>> learner = ActiveLearner(stopping=five_of_each, random_state=0)
    >>> learner.fit(*load_iris(return_X_y=True)).termination_condition_
    'stopping'
    """

    history: list[dict[str, Any]]
    estimator: Any
    predictions: list[np.ndarray]


class StablePredictions(BaseEstimator):
    """Stop once predictions on the pool have settled (`stopping="stable"`).

    Agreement between successive rounds is Cohen's kappa, taken for each class
    against the rest. So a rare class must settle too, and a model that never
    predicts a class that it has labels for has not settled.

    Parameters
    ----------
    agreement : float, default=0.97
        The kappa that every class must reach.
    n_rounds : int, default=3
        The number of rounds in a row for which it must do so.

    See Also
    --------
    skal.active.Progress : What a stopping rule of your own is told.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skal import ActiveLearner, StablePredictions
    >>> X, y = make_blobs(1000, centers=2, random_state=1)
    >>> learner = ActiveLearner(budget=500, stopping=StablePredictions(), random_state=0)
    >>> len(learner.fit(X, y).labels_)
    200
    """

    _parameter_constraints = {
        "agreement": [Interval(Real, 0, 1, closed="right")],
        "n_rounds": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(self, agreement: float = 0.97, n_rounds: int = 3) -> None:
        self.agreement = agreement
        self.n_rounds = n_rounds

    def __call__(self, progress: Progress) -> bool:
        """Tell whether the last rounds all agreed."""
        recent = progress.predictions[-self.n_rounds - 1 :]
        return len(recent) > self.n_rounds and all(
            self._agree(before == label, after == label)
            for before, after in pairwise(recent)
            for label, count in progress.history[-1]["class_counts"].items()
            if count
        )

    def _agree(self, before: np.ndarray, after: np.ndarray) -> bool:
        is_constant = after.all() or not after.any()
        return not is_constant and cohen_kappa_score(before, after) >= self.agreement
