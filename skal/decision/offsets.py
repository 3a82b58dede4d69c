"""Shift a decision so that the worst group does well, at little cost to the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skal.data import sum_by

#: Recalls within about this much of the lowest count as worst too: all are estimates.
_SOFTNESS = 0.04
#: An estimated recall is marked down by this much over the root of its label count.
_CAUTION = 0.5
#: What a point of accuracy is worth, in points of worst recall.
_ACCURACY_WEIGHT = 1.4
_MAX_SWEEPS = 10
_MIN_GAIN = 5e-4
_MIN_CELL_ROWS = 5
#: A class tries predicting these multiples of the rows that it now predicts.
_GROWTH = np.exp(np.sinh(np.linspace(-5, 5, 41)) / 25)


@dataclass
class Evidence:
    """Rows that stand for the population, and what is believed of their classes.

    Attributes
    ----------
    mass : ndarray of shape (n_rows, n_classes)
        How many rows of each class a row stands for: its weight times its label,
        one-hot, or times its class probabilities.
    subgroups : ndarray of shape (n_rows,)
        The subgroup of each row.
    label_counts : ndarray of shape (n_subgroups, n_classes)
        The real labels behind these beliefs.
    by_recall : bool
        Whether the average beside the worst is mean recall, rather than accuracy.
    """

    mass: np.ndarray
    subgroups: np.ndarray
    label_counts: np.ndarray
    by_recall: bool = False

    @cached_property
    def totals(self) -> np.ndarray:
        """The mass of each subgroup × class cell."""
        return sum_by(self.subgroups, self.mass, len(self.label_counts))

    def hits(self, predicted: np.ndarray) -> np.ndarray:
        """Return the mass that is predicted correctly in each cell, flattened."""
        cells = self.subgroups * self.mass.shape[1] + predicted
        correct = self.mass[np.arange(len(predicted)), predicted]
        return np.bincount(cells, correct, self.label_counts.size)

    def merit(self, hits: np.ndarray) -> np.ndarray:
        """Return worst recall plus the average, along the last axis of `hits`."""
        totals, counts = self.totals.ravel(), self.label_counts.ravel()
        exists = (totals > 0) & ((counts > 0) | (totals >= _MIN_CELL_ROWS))
        recall = hits[..., exists] / totals[exists]
        cautious = recall - _CAUTION / np.sqrt(counts[exists] + 1)
        worst = -_SOFTNESS * np.log(np.exp(-cautious / _SOFTNESS).sum(axis=-1))
        if self.by_recall:
            return worst + recall.mean(axis=-1)
        return worst + _ACCURACY_WEIGHT * hits.sum(axis=-1) / totals.sum()


def offsets_with_fallback(
    logits: np.ndarray, evidence: Evidence, per_subgroup: bool
) -> np.ndarray:
    """Return the offsets that all rows share, behind a row for each subgroup if asked."""
    shared = tune_offsets(logits, evidence)
    if not per_subgroup:
        return shared
    own = tune_offsets(logits, evidence, per_subgroup=True)
    own[~evidence.label_counts.any(axis=1)] = shared
    return np.vstack([own, shared])


def tune_offsets(
    logits: np.ndarray, evidence: Evidence, *, per_subgroup: bool = False
) -> np.ndarray:
    """Return offsets for calibrated logits: a row for each subgroup, or one for all.

    Starts from the class-balanced decision, and moves one offset at a time while
    that raises `evidence.merit`. So weak classes are lifted, not all levelled.
    """
    totals = evidence.totals if per_subgroup else evidence.totals.sum(0, keepdims=True)
    part = evidence.subgroups if per_subgroup else np.zeros(len(logits), dtype=np.intp)
    offsets = -np.log(totals + 1)
    predicted = (logits + offsets[part]).argmax(axis=1)
    members = [np.flatnonzero(part == index) for index in range(len(offsets))]
    merit = evidence.merit(evidence.hits(predicted))
    for _ in range(_MAX_SWEEPS):
        for rows, row_offsets in zip(members, offsets, strict=True):
            for label in range(logits.shape[1] if len(rows) else 0):
                _move(label, row_offsets, rows, predicted, logits, evidence)
        before, merit = merit, evidence.merit(evidence.hits(predicted))
        if merit - before < _MIN_GAIN:
            break
    return offsets - offsets.mean(axis=1, keepdims=True)


def _move(
    label: int,
    offsets: np.ndarray,
    rows: np.ndarray,
    predicted: np.ndarray,
    logits: np.ndarray,
    evidence: Evidence,
) -> None:
    """Set the best offset for one class on `rows`; update `predicted` to match."""
    rival = predicted[rows]
    is_won = rival == label
    others = logits[rows[is_won]] + offsets
    others[:, label] = -np.inf
    rival[is_won] = others.argmax(axis=1)
    # The class wins a row once its offset exceeds the row's price.
    price = logits[rows, rival] + offsets[rival] - logits[rows, label]
    trials = _trial_offsets(price, int(is_won.sum()), offsets[label])

    predicted[rows] = rival
    n_cells, n_classes = evidence.label_counts.size, len(offsets)
    start = np.searchsorted(trials, price, side="right") * n_cells
    start += evidence.subgroups[rows] * n_classes
    size = (len(trials) + 1) * n_cells
    change = np.bincount(start + label, evidence.mass[rows, label], size)
    change -= np.bincount(start + rival, evidence.mass[rows, rival], size)
    hits = evidence.hits(predicted) + change.reshape(-1, n_cells)[:-1].cumsum(axis=0)

    # Among equals, stay near the calibrated decision.
    merit = evidence.merit(hits) - 1e-9 * np.abs(trials - offsets[label])
    offsets[label] = trials[merit.argmax()]
    predicted[rows[price < offsets[label]]] = label


def _trial_offsets(price: np.ndarray, n_won: int, current: float) -> np.ndarray:
    """Return sorted offsets that win more or fewer rows, each midway between prices."""
    ordered = np.sort(price)
    steps = np.flatnonzero(np.diff(ordered) > 1e-9)
    if not len(steps):
        return np.array([current])
    nearest = np.searchsorted(steps, max(n_won, 1) * _GROWTH - 1)
    cuts = steps[np.minimum(nearest, len(steps) - 1)]
    return np.unique(np.append((ordered[cuts] + ordered[cuts + 1]) / 2, current))
