"""Exact k-means++ seeding, with one pass over the rows for many picks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from skal.strategies.distances import squared_distances

_MAX_PROPOSALS = 512
_BLOCK_CELLS = 2**19

#: Gives the squared distances from some rows (first axis) to others (second axis).
Distances = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]


def draw_far_rows(
    between: Distances,
    distance: np.ndarray,
    weights: np.ndarray,
    n: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw `n` rows in turn, by weight × least squared distance to those before.

    `distance` holds each row's squared distance to what was chosen earlier, and is
    overwritten. A row of weight 0 is never drawn.
    """
    weights = weights.copy()
    picks = np.empty(0, dtype=np.intp)
    while len(picks) < n:
        chances = distance * weights
        if total := chances.sum():
            size = min(4 * (n - len(picks)), _MAX_PROPOSALS)
            chances /= total
            proposals = rng.choice(len(chances), size, p=chances)
            new = _accept(proposals, distance[proposals], between, rng)
        else:  # only copies of chosen rows are left
            new = rng.choice(np.flatnonzero(weights), n - len(picks), replace=False)
        picks = np.concatenate([picks, new])
        weights[new] = 0
        if len(picks) < n:
            shrink_distances(distance, between, new)
    return picks[:n]


def draw_far_points(
    points: Any, distance: np.ndarray, weights: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Do as `draw_far_rows` with the Euclidean distances between `points`."""

    def between(a: np.ndarray, b: np.ndarray | slice) -> np.ndarray:
        return squared_distances(points[b], points[a]).T

    return draw_far_rows(between, distance.astype(np.float64), weights, n, rng)


def shrink_distances(distance: np.ndarray, between: Distances, new: np.ndarray) -> None:
    """Lower each row's `distance` in place to its distance from the nearest new row."""
    for rows in gen_batches(len(distance), max(256, _BLOCK_CELLS // len(new))):
        np.minimum(distance[rows], between(new, rows).min(axis=0), out=distance[rows])


def _accept(
    proposals: np.ndarray, stale: np.ndarray, between: Distances, rng: np.random.Generator
) -> np.ndarray:
    """Keep each proposal with probability current distance / stale distance.

    A row proposed by its stale distance is then drawn by its current one.
    """
    thresholds = stale * rng.random(len(stale))
    mutual = between(proposals, proposals)
    mutual[proposals[:, None] == proposals] = 0
    current, accepted = stale, []
    for i, row in enumerate(proposals):
        if current[i] > thresholds[i]:
            accepted.append(row)
            current = np.minimum(current, mutual[i])
    return np.array(accepted, dtype=np.intp)
