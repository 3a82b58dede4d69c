"""Rows that stand for the population, and the confusion that a decision makes on them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, logit, ndtri, stdtrit

from skal.data import Dataset, sum_by

# The calibration's error is a curve over the logit of a class's probability: a shift for
# all rows and for each subgroup, a tilt, and a bump at each knot. These are the standard
# deviations of their Gaussian priors, in logits; the scoreboard checks coverage.
_KNOTS = np.linspace(-7.5, 7.5, 7)
_SHIFT, _SUBGROUP_SHIFT, _TILT, _BUMP = 2.0, 0.5, 0.5, 1.0
_TINY = 1e-12


@dataclass
class Evidence:
    """A weighted sample of the population, with what is known of each row's class."""

    #: Estimated class probabilities, or one-hot labels.
    proba: np.ndarray
    #: How many rows of the population each row stands for.
    weights: np.ndarray
    subgroups: np.ndarray
    #: The labels in each subgroup × class cell.
    label_counts: np.ndarray
    #: The model's classes, and all that are known.
    classes: np.ndarray
    known_classes: np.ndarray
    #: The first so many rows calibrated the probabilities; None if all are real labels.
    n_calibrated: int | None = None
    #: The `sample_weight` of an average row, which `weights` count as 1.
    unit: float = 1.0
    #: How many labels tell as much as one, where they come in groups or have weights.
    design_effect: float = 1.0
    #: The mean `sample_weight` of each class.
    class_weights: Any = 1.0
    _errors: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _costs: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def mass(self) -> np.ndarray:
        """How many rows of each class a row stands for."""
        return self.proba * self.weights[:, None]

    @cached_property
    def support(self) -> np.ndarray:
        """The mass of each subgroup × class cell."""
        return self.by_subgroup(self.mass)

    def by_subgroup(self, values: np.ndarray) -> np.ndarray:
        """Return the column sums of `values` within each subgroup."""
        return sum_by(self.subgroups, values, len(self.label_counts))

    def row_costs(self, costs: np.ndarray) -> np.ndarray:
        """Return the expected cost of giving each row each class."""
        if (key := costs.tobytes()) not in self._costs:
            places = np.searchsorted(self.known_classes, self.classes)
            self._costs = {key: self.mass @ costs[np.ix_(places, places)]}
        return self._costs[key]

    def calibration_errors(self, label: int) -> np.ndarray:
        """Return E, such that a class's mass is off by E ε for standard normal ε.

        With the curve's basis B scaled to its prior and V = p (1 − p), Laplace's
        approximation gives its coefficients the precision I + Bᵀ V B over the labelled
        rows. If that is L Lᵀ, then E = weights · V · B L⁻ᵀ.
        """
        if self.n_calibrated is None:
            return np.zeros((len(self.proba), 1))
        if label not in self._errors:
            p, labeled = self.proba[:, label], slice(self.n_calibrated)
            basis, variance = self._basis(p), (p * (1 - p))[:, None]
            information = basis[labeled].T @ (variance * basis)[labeled]
            precision = np.eye(basis.shape[1]) + information / self.design_effect
            whitened = basis @ np.linalg.inv(np.linalg.cholesky(precision)).T
            self._errors = {label: self.weights[:, None] * variance * whitened}
        return self._errors[label]

    def _basis(self, proba: np.ndarray) -> np.ndarray:
        z = logit(proba).clip(_KNOTS[0], _KNOTS[-1])[:, None]
        bumps = np.maximum(0, 1 - np.abs(z - _KNOTS) / (_KNOTS[1] - _KNOTS[0]))
        members = np.eye(len(self.label_counts))[self.subgroups]
        return np.hstack(
            [_SHIFT + 0 * z, _TILT * z, _BUMP * bumps, _SUBGROUP_SHIFT * members]
        )


class Outcome:
    """The expected confusion of one decision; see `skal.objectives.Confusion`."""

    def __init__(self, evidence: Evidence, predictions: np.ndarray) -> None:
        self.evidence = evidence
        self.predictions = predictions
        self.classes, self.known_classes = evidence.classes, evidence.known_classes
        self.label_counts, self.support = evidence.label_counts, evidence.support
        self.class_rows = self.support.sum(axis=0) / evidence.class_weights

    def tally(self, values: np.ndarray) -> np.ndarray:
        """Sum by subgroup and predicted class a value for each row, or row and class."""
        cells = self.evidence.subgroups * len(self.classes) + self.predictions
        own = pick(values, np.arange(len(values)), self.predictions)
        return np.bincount(cells, own, self.support.size).reshape(self.support.shape)

    @cached_property
    def hits(self) -> np.ndarray:
        """The rows that belong to a class and are given it."""
        return self.tally(self.evidence.mass)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The rows that are given each class."""
        return self.tally(self.evidence.weights)

    @cached_property
    def matrix(self) -> np.ndarray:
        """True against predicted class, over all subgroups and all known classes."""
        seen = np.stack(
            [self.tally(true).sum(axis=-2) for true in self.evidence.mass.T], -2
        )
        places = self.known_classes[:, None] == self.classes
        return places @ seen.clip(min=0) @ places.T

    def cost(self, costs: np.ndarray) -> np.ndarray:
        """Return the sum of `matrix` times `costs`, without building it."""
        return self.tally(self.evidence.row_costs(costs)).sum(axis=(-2, -1))

    def rate(self, name: str, label: int, quantile: float | None = None) -> np.ndarray:
        """Return a class's "recall" or "precision", or a quantile of its uncertainty."""
        if quantile is not None:
            return self.bound(name, label, quantile, pooled=True)[..., 0]
        total = self.support if name == "recall" else self.predicted
        return self.hits[..., label].sum(axis=-1) / (total[..., label].sum(axis=-1) + _TINY)

    def bound(self, name: str, label: int, quantile: Any, *, pooled: bool) -> np.ndarray:
        """Return a quantile of a rate in each subgroup or, if `pooled`, in all as one.

        The rate r = hits / total gets the Beta(n r + ½, n (1 − r) + ½) of n real labels,
        for the n that matches its variance. That has a part from the calibration, by the
        delta method, and parts from the number of rows and of labels.
        """

        def of_class(by_subgroup: np.ndarray) -> np.ndarray:
            """Take (…, subgroup, k) to the same, or to (…, 1, k) if pooled."""
            return by_subgroup.sum(axis=-2, keepdims=True) if pooled else by_subgroup

        def summed(values: np.ndarray) -> np.ndarray:
            """Sum each column of row values over the rows that are given the class."""
            return of_class(np.stack([self.tally(v)[..., label] for v in values.T], -1))

        evidence, is_recall = self.evidence, name == "recall"
        weights, mass = evidence.weights[:, None], evidence.mass[:, [label]]
        hits = summed(mass)
        total = of_class(self.support[:, [label]]) if is_recall else summed(weights)
        rate = (hits / (total := total.clip(min=_TINY))).clip(0, 1)
        if evidence.n_calibrated is None:  # Kish's effective sample size
            squares = (
                of_class(evidence.by_subgroup(weights * mass))
                if is_recall
                else summed(weights**2)
            )
            n = total**2 / (squares + _TINY) / evidence.design_effect
            if is_recall:  # fewer where a class's rows are one group
                n = np.minimum(n, of_class(self.label_counts[:, [label]]))
        else:
            errors = evidence.calibration_errors(label)
            shifts = summed(errors)
            if is_recall:  # the class's size moves with its hits
                shifts = shifts - rate * of_class(evidence.by_subgroup(errors))
            variance = np.square(shifts / total).sum(axis=-1, keepdims=True)
            spread = rate * (1 - rate) + _TINY
            n_labels = of_class(self.label_counts[:, [label]]) / evidence.design_effect
            # No rate is surer than its class's labels allow.
            n = 1 / (variance / spread + 1 / total + 1 / (n_labels + 1))
        n, rate = n[..., 0], rate[..., 0]
        return betaincinv(n * rate + 0.5, n * (1 - rate) + 0.5, quantile)


def design_effect(residuals: np.ndarray, labeled: Dataset) -> float:
    """Return how much groups and weights raise the variance of a mean of the residuals.

    That is Kish's design effect, from the variance of the sums within each group. Few
    groups tell that variance poorly, for which Student's t makes up.
    """
    sums = residuals * labeled.relative_weights[:, None]
    independent = np.vdot(sums, residuals)
    if labeled.groups is not None:
        sums = sum_by(pd.factorize(labeled.groups)[0], sums)
        n_free = max(1, len(sums) - 1)
        sums *= np.sqrt(len(sums) / n_free) * stdtrit(n_free, 0.95) / ndtri(0.95)
    return max(1.0, float(np.vdot(sums, sums) / (independent + _TINY)))


def pick(values: np.ndarray, rows: np.ndarray, classes: Any) -> np.ndarray:
    """Return the rows' values: for these classes, if `values` has a column a class."""
    return values[rows] if values.ndim == 1 else values[rows, classes]
