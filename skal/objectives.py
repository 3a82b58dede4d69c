"""What a decision is tuned for: from a confusion matrix to a number to maximise."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from skal._sklearn import Interval, StrOptions
from skal.data import Subgroups

__all__ = ["Cost", "MinPrecision", "MinRecall", "WorstGroup"]

#: Recalls within about this much of the lowest count as worst too: all are estimates.
_SOFTNESS = 0.04
#: One standard error of a rate near ½, times the root of the labels behind it.
_CAUTION = 0.5
# A class with under three labels may be a slip of the hand. It counts as served once its
# share of the predictions is four times its share of the labels, so one label in 300 takes
# about 1% of the rows, as it does in a class-weighted fit.
_TRUSTED_LABELS, _ALLOWANCE = 3, 4
#: Labels count as at least this many there, so one never takes over 4% or so.
_FEWEST_LABELS = 100
_TINY = 1e-12


class Confusion(Protocol):
    """Expected counts under one decision or, along a first axis, under several.

    The last two axes are the subgroup and the class.
    """

    #: The classes that the model predicts, and all that are known.
    classes: np.ndarray
    known_classes: np.ndarray

    @property
    def label_counts(self) -> np.ndarray:
        """The real labels behind the estimates."""

    @property
    def support(self) -> np.ndarray:
        """The rows that belong to each class."""

    @property
    def class_rows(self) -> np.ndarray:
        """The same over all subgroups, whatever the rows' weights."""

    @property
    def predicted(self) -> np.ndarray:
        """The rows that are given each class."""

    @property
    def hits(self) -> np.ndarray:
        """The rows that belong to a class and are given it."""

    @property
    def matrix(self) -> np.ndarray:
        """True against predicted class, over all subgroups and all known classes."""

    def cost(self, costs: np.ndarray) -> np.ndarray:
        """Return the sum of `matrix` times `costs`, without building it."""

    def rate(self, name: str, label: int, quantile: float | None = None) -> np.ndarray:
        """Return a class's "recall" or "precision", or a quantile of its uncertainty."""


class Objective(BaseEstimator, ABC):
    """Base class of the objectives."""

    #: Whether the subgroups matter to it.
    reads_subgroups = False
    #: Whether it makes a promise, for which a cautious estimate of the pool is better.
    has_floor = False

    @abstractmethod
    def merit(self, confusion: Confusion) -> np.ndarray:
        """Return a number for each decision; higher is better."""

    def tells_apart(self, subgroups: Subgroups) -> bool:
        """Tell whether there are several subgroups, and they matter to it."""
        return self.reads_subgroups and len(subgroups.names) > 1

    def check(self) -> None:
        """Refuse what cannot work, whatever the classes."""

    def check_classes(self, classes: np.ndarray, seen: np.ndarray) -> None:
        """Refuse classes that do not suit; only those `seen` can be predicted."""

    def target(self, confusion: Confusion) -> int | None:
        """Return the position of the one class that it is about, if there is one."""
        return None

    def shortfall(self, confusion: Confusion) -> str:
        """Say which promise the decision cannot keep, if any."""
        return ""


class WorstGroup(Objective):
    """The recall of the worst group, plus a multiple of the average (`"worst_group"`).

    Groups with under three labels count little: such a class is lifted only until its
    share of the predictions is about four times its share of the labels.

    Parameters
    ----------
    accuracy_weight : float, default=1.1
        What a point of the average is worth, in points of the worst recall. With 0, all
        groups are levelled, whatever it costs. The default keeps the average at
        about that of a class-weighted fit on the benchmark tables.
    average : {"accuracy", "recall"}, default="accuracy"
        Whether that average is over the rows, or over the groups.

    See Also
    --------
    skal.metrics.worst_group_accuracy : Measures the worst group on a test set.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.objectives import WorstGroup
    >>> learner = ActiveLearner(objective=WorstGroup(accuracy_weight=0.5))
    """

    reads_subgroups = True
    _parameter_constraints = {
        "accuracy_weight": [Interval(Real, 0, None, closed="left")],
        "average": [StrOptions({"accuracy", "recall"})],
    }

    def __init__(self, accuracy_weight: float = 1.1, average: str = "accuracy") -> None:
        self.accuracy_weight = accuracy_weight
        self.average = average

    def merit(self, confusion: Confusion) -> np.ndarray:
        """Return softmin(recall − its standard error) + accuracy_weight × the average."""
        counts, support = confusion.label_counts, confusion.support
        by_cell, is_trusted = confusion.hits / (support + _TINY), _are_trusted(counts)
        # A class with no trusted cell is one group. Other cells with few labels may be out
        # of any shared threshold's reach, so they only add a little.
        is_pooled = counts.any(axis=0) & ~is_trusted.any(axis=0)
        recall = np.concatenate(
            [by_cell[..., is_trusted], _served(confusion)[..., is_pooled]], -1
        )
        n_labels = np.append(counts[is_trusted], counts.sum(axis=0)[is_pooled])
        worth = _ALLOWANCE * counts * ~(is_trusted | is_pooled) / counts.sum()

        cautious = recall - _CAUTION / np.sqrt(n_labels + 1)
        worst = -_SOFTNESS * np.log(np.exp(-cautious / _SOFTNESS).mean(axis=-1))
        accuracy = confusion.hits.sum(axis=(-2, -1)) / support.sum()
        average = recall.clip(max=1).mean(axis=-1) if self.average == "recall" else accuracy
        return worst + self.accuracy_weight * average + np.tensordot(by_cell, worth)


class _Accuracy(Objective):
    def merit(self, confusion: Confusion) -> np.ndarray:
        return confusion.hits.sum(axis=(-2, -1)) / confusion.support.sum()


class _BalancedAccuracy(Objective):
    def merit(self, confusion: Confusion) -> np.ndarray:
        has_labels = confusion.label_counts.any(axis=0)
        return _served(confusion)[..., has_labels].clip(max=1).mean(axis=-1)


class _MacroF1(Objective):
    def merit(self, confusion: Confusion) -> np.ndarray:
        return _f1(confusion).mean(axis=-1)


class _OfOneClass(Objective):
    label: Any = None

    def check_classes(self, classes: np.ndarray, seen: np.ndarray) -> None:
        if self.label is not None and self.label not in seen.tolist():
            raise ValueError(f"{self!r} is about none of the classes {seen.tolist()}.")

    def target(self, confusion: Confusion) -> int:
        if self.label is not None:
            return confusion.classes.tolist().index(self.label)
        is_trusted = _are_trusted(confusion.label_counts.sum(axis=0))
        if len(is_trusted) > 2:  # a stray label must not become the class that matters
            return int(np.where(is_trusted, confusion.class_rows, np.inf).argmin())
        return int(confusion.class_rows.argmin())


class _F1(_OfOneClass):
    def merit(self, confusion: Confusion) -> np.ndarray:
        return _f1(confusion)[..., self.target(confusion)]


class _Floor(_OfOneClass):
    #: The rate that has a floor, and the one that is raised as far as the floor allows.
    floored: str
    raised: str
    has_floor = True

    _parameter_constraints = {
        "value": [Interval(Real, 0, 1, closed="right")],
        "confidence": [Interval(Real, 0, 1, closed="neither")],
    }

    def __init__(self, value: float, label: Any = None, confidence: float = 0.8) -> None:
        self.value = value
        self.label = label
        self.confidence = confidence

    def merit(self, confusion: Confusion) -> np.ndarray:
        """Rank decisions that hold the floor by the other rate, and others by the bound."""
        bound = self._bound(confusion)
        other = confusion.rate(self.raised, self.target(confusion))
        return np.where(bound >= self.value, 1 + other, bound)

    def shortfall(self, confusion: Confusion) -> str:
        """Say how high a floor would have held, if this one does not."""
        if (bound := float(self._bound(confusion))) >= self.value:
            return ""
        label = confusion.classes.tolist()[self.target(confusion)]
        return (
            f"A {self.floored} of {self.value:g} on the class {label!r} cannot be reached "
            f"with confidence {self.confidence:g}. The decision gives the most that can, "
            f"{bound:.2f}. More labels or a better model may raise it."
        )

    def _bound(self, confusion: Confusion) -> np.ndarray:
        return confusion.rate(self.floored, self.target(confusion), 1 - self.confidence)


class MinPrecision(_Floor):
    """The highest recall on a class at which its precision stays above a floor.

    A floor that cannot be reached gives a warning and the most precise decision.

    Parameters
    ----------
    value : float
        The floor, between 0 and 1.
    label : class label, default=None
        The class; None is the rarest.
    confidence : float, default=0.8
        How sure to be of the floor, given the uncertainty of the calibration. More
        confidence costs recall; 0.5 aims at the floor itself.

    See Also
    --------
    MinRecall : A floor on recall instead.
    Cost : A price for each kind of error.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.objectives import MinPrecision
    >>> learner = ActiveLearner(objective=MinPrecision(0.5, label="fraud"))
    """

    floored, raised = "precision", "recall"


class MinRecall(_Floor):
    """The highest precision on a class at which its recall stays above a floor.

    A floor that cannot be reached gives a warning and the decision of highest recall.

    Parameters
    ----------
    value : float
        The floor, between 0 and 1.
    label : class label, default=None
        The class; None is the rarest.
    confidence : float, default=0.8
        How sure to be of the floor, given the uncertainty of the calibration. More
        confidence costs precision; 0.5 aims at the floor itself.

    See Also
    --------
    MinPrecision : A floor on precision instead.
    Cost : A price for each kind of error.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.objectives import MinRecall
    >>> learner = ActiveLearner(objective=MinRecall(0.9))
    """

    floored, raised = "recall", "precision"


class Cost(Objective):
    """The lowest expected cost.

    Parameters
    ----------
    matrix : array-like of shape (n_classes, n_classes)
        ``matrix[i][j]`` is the cost of predicting class j for a row of class i, with the
        classes in sorted order, as in `sklearn.metrics.confusion_matrix`. A pandas frame
        may name the classes in its index or columns instead, in any order.

    See Also
    --------
    MinPrecision : A floor, where errors have no known price.

    Examples
    --------
    A miss of class 1 costs ten false alarms:

    >>> from skal import ActiveLearner
    >>> from skal.objectives import Cost
    >>> learner = ActiveLearner(objective=Cost([[0, 1], [10, 0]]))
    """

    _parameter_constraints = {"matrix": ["array-like"]}

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def check(self) -> None:
        """Refuse a matrix that is not square, or not finite."""
        costs = np.asarray(self.matrix, dtype=float)
        if costs.shape != costs.shape[:1] * 2 or not np.isfinite(costs).all():
            raise ValueError(
                f"Cost needs a square matrix of finite numbers; got {self.matrix}."
            )

    def check_classes(self, classes: np.ndarray, seen: np.ndarray) -> None:
        """Refuse a matrix for another number of classes, or for classes of other names."""
        if len(self.matrix) != len(classes):
            raise ValueError(
                f"Cost needs a row and a column for each of {classes.tolist()}; "
                f"got {len(self.matrix)}."
            )
        axes = getattr(self.matrix, "axes", ())
        is_named = any(axis.tolist() != list(range(len(axis))) for axis in axes)
        if is_named and not self._orders(classes):
            raise ValueError(
                f"The index or the columns of Cost's frame must be {classes.tolist()}, in "
                f"any order; got {[axis.tolist() for axis in axes]}."
            )

    def merit(self, confusion: Confusion) -> np.ndarray:
        """Return minus the total cost."""
        costs = np.asarray(self.matrix, dtype=float)
        if orders := self._orders(confusion.known_classes):
            costs = costs[np.ix_(orders[0], orders[-1])]  # one named axis orders both
        return -confusion.cost(costs)

    def _orders(self, classes: np.ndarray) -> list[list[int]]:
        """Return where the classes are, on each axis of a frame that names them."""
        names, axes = as_names(classes), map(as_names, getattr(self.matrix, "axes", ()))
        return [list(map(own.index, names)) for own in axes if set(own) == set(names)]


class _Function(Objective):
    def __init__(self, function: Callable[[np.ndarray], float]) -> None:
        self.function = function

    def check(self) -> None:
        try:
            if isinstance(self.function, type):
                raise TypeError("it is a class, so call it first")
            inspect.signature(self.function).bind(None)
        except TypeError as error:
            raise ValueError(
                f"objective={self.function!r} must take one confusion matrix: {error}."
            ) from error

    def check_classes(self, classes: np.ndarray, seen: np.ndarray) -> None:
        try:
            self._value(1 + np.eye(len(classes)))
        except Exception as error:
            raise ValueError(
                f"objective fails on a matrix of {len(classes)} classes: {error!r}"
            ) from error

    def merit(self, confusion: Confusion) -> np.ndarray:
        return np.vectorize(self._value, [float], signature="(n,n)->()")(confusion.matrix)

    def _value(self, matrix: np.ndarray) -> float:
        # Some of the decisions that are tried never predict a class, so rates are 0 / 0.
        with np.errstate(divide="ignore", invalid="ignore"), suppress(ZeroDivisionError):
            if not np.isnan(value := float(self.function(matrix))):
                return value
        return -np.inf


#: The class behind each string that `objective` accepts.
OBJECTIVES: dict[str, type[Objective]] = {
    "worst_group": WorstGroup,
    "accuracy": _Accuracy,
    "balanced_accuracy": _BalancedAccuracy,
    "f1": _F1,
    "f1_macro": _MacroF1,
}


def as_objective(objective: Any) -> Objective:
    """Return the object for a name, a function of a confusion matrix, or an objective."""
    if isinstance(objective, str):
        return OBJECTIVES[objective]()
    return objective if isinstance(objective, Objective) else _Function(objective)


def as_names(labels: Any) -> list[str]:
    """Return labels as text, in which 1, 1.0 and a CSV file's heading "1" are alike."""
    return [str(label).removesuffix(".0") for label in labels]


def _are_trusted(label_counts: np.ndarray) -> np.ndarray:
    return label_counts >= min(_TRUSTED_LABELS, label_counts.max())


def _served(confusion: Confusion) -> np.ndarray:
    """Return each class's recall or, if it has few labels, how much of its allowance."""
    counts, support = confusion.label_counts.sum(axis=0), confusion.support.sum(axis=0)
    recall = confusion.hits.sum(axis=-2) / (support + _TINY)
    if (is_trusted := _are_trusted(counts)).all():
        return recall
    allowance = _ALLOWANCE * counts / max(_FEWEST_LABELS, counts.sum()) * support.sum()
    used = confusion.predicted.sum(axis=-2) / (allowance + _TINY)
    return np.where(is_trusted, recall, np.maximum(recall, used.clip(max=2)))


def _f1(confusion: Confusion) -> np.ndarray:
    sizes = confusion.support.sum(axis=0) + confusion.predicted.sum(axis=-2)
    return 2 * confusion.hits.sum(axis=-2) / (sizes + _TINY)
