"""Exact k-means++ seeding, with one pass over the rows for many picks."""

from typing import Protocol

import numpy as np

_MAX_PROPOSALS = 512


class Space(Protocol):
    """Rows with squared distances between them."""

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the distances from rows `a` (first axis) to rows `b`."""

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        """Return the distance from every row to the nearest of the rows `centers`."""


def draw_far_rows(
    space: Space,
    distance: np.ndarray,
    weights: np.ndarray,
    n: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw `n` rows in turn, by weight × least squared distance to those before.

    `distance` holds each row's squared distance to what was chosen earlier. A row of
    weight 0 is never drawn.
    """
    distance, weights = distance.astype(np.float64), weights.copy()
    picks = np.empty(0, dtype=np.intp)
    while len(picks) < n:
        chances = distance * weights
        if total := chances.sum():
            size = min(4 * (n - len(picks)), _MAX_PROPOSALS)
            chances /= total
            proposals = rng.choice(len(chances), size, p=chances)
            new = _accept(proposals, distance[proposals], space, rng)
        else:  # only copies of chosen rows are left
            new = rng.choice(np.flatnonzero(weights), n - len(picks), replace=False)
        picks = np.concatenate([picks, new])
        weights[new] = 0
        if len(picks) < n:
            np.minimum(distance, space.nearest(new), out=distance)
    return picks[:n]


def _accept(
    proposals: np.ndarray, stale: np.ndarray, space: Space, rng: np.random.Generator
) -> np.ndarray:
    """Keep each proposal with probability current distance / stale distance.

    A row proposed by its stale distance is then drawn by its current one.
    """
    thresholds = stale * rng.random(len(stale))
    mutual = space.between(proposals, proposals)
    mutual[proposals[:, None] == proposals] = 0
    current, accepted = stale, []
    for i, row in enumerate(proposals):
        if current[i] > thresholds[i]:
            accepted.append(row)
            current = np.minimum(current, mutual[i])
    return np.array(accepted, dtype=np.intp)
