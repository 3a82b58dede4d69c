"""Greedy k-center selection."""

from typing import Any

import numpy as np

from skal.strategies.base import Strategy
from skal.strategies.distances import nearest_squared_distance, squared_distances
from skal.strategies.pool import Pool

_SHORTLIST = 512


class Coreset(Strategy):
    """Choose, one by one, the row farthest from all chosen so far (`"coreset"`).

    Needs no labels: with none, only the first pick is random.

    References
    ----------
    Sener and Savarese, "Active learning for convolutional neural networks: a
    core-set approach", ICLR 2018.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Coreset
    >>> learner = ActiveLearner(strategy=Coreset())
    """

    needs = ("embeddings",)

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Run the exact greedy rule, with one pass over the pool for many picks."""
        points = pool.embeddings
        picks = [] if len(pool.taken) else [rng.choice(pool.candidates)]
        centers = picks or pool.taken
        distance = np.full(points.shape[0], np.inf, dtype=points.dtype)
        while len(picks) < n:
            to_centers = nearest_squared_distance(points, points[centers])
            np.minimum(distance, to_centers, out=distance)
            distance[picks] = -np.inf
            size = min(_SHORTLIST, len(pool.candidates) - len(picks))
            shortlist = pool.top(distance, size, rng)
            order = _greedy(points[shortlist], distance[shortlist], n - len(picks))
            centers = shortlist[order]
            picks = [*picks, *centers]
        return np.array(picks)


def _greedy(points: Any, distance: np.ndarray, n: int) -> list[int]:
    """Pick from the farthest points for as long as none outside them could win."""
    bound = distance.min()  # distances only shrink, so no other point exceeds this
    between = squared_distances(points, points)
    picks: list[int] = []
    while len(picks) < n and distance[best := int(distance.argmax())] >= bound:
        picks.append(best)
        np.minimum(distance, between[:, best], out=distance)
        distance[best] = -np.inf
    return picks
