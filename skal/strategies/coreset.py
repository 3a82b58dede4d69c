"""Greedy k-center selection."""

import numpy as np

from skal.data.distances import Points
from skal.strategies.base import Strategy
from skal.strategies.pool import Pool

_MAX_SHORTLIST = 512
_MIN_PROBE = 256
_FIRST_CENTERS = 32


class Coreset(Strategy):
    """Choose, one by one, the row farthest from all chosen so far (`"coreset"`).

    Needs no labels: with none, only the first pick is random.

    See Also
    --------
    MaxHerding : Covers dense places rather than outliers.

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
        """Run the exact greedy rule, measuring only the rows that could be farthest."""
        points = Points(pool.embeddings)
        picks = [] if len(pool.taken) else [rng.choice(pool.candidates)]
        cover = _Cover(points, rng.permutation(picks or pool.taken))
        while n_left := n - len(picks):
            shortlist = cover.farthest(pool, n_left, rng)
            between = points.between(shortlist, shortlist)
            new = shortlist[_greedy(between, cover.bound[shortlist], n_left)]
            cover.add(new)
            picks.extend(new)
        return np.array(picks)


class _Cover:
    """Bounds each row's squared distance to the centers by that to the first few."""

    def __init__(self, points: Points, centers: np.ndarray) -> None:
        self.points, self.centers = points, centers
        self.bound = points.nearest(centers[:_FIRST_CENTERS])
        self.bound[centers] = -np.inf
        self.n_measured = np.full(len(points), min(len(centers), _FIRST_CENTERS))

    def farthest(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return the farthest available rows, about `n` or more, with exact bounds."""
        n = min(n, _MAX_SHORTLIST)
        # The exact distances of a few likely rows set a level that most others miss.
        likely = pool.top(self.bound, min(4 * n + _MIN_PROBE, len(pool.candidates)), rng)
        self._tighten(likely, -np.inf)
        level = np.sort(self.bound[likely])[-n]
        self._tighten(np.flatnonzero(self.bound >= level), level)
        best = pool.top(self.bound, min(_MAX_SHORTLIST, len(pool.candidates)), rng)
        return best[self.bound[best] >= level]

    def add(self, centers: np.ndarray) -> None:
        self.centers = np.concatenate([self.centers, centers])
        self.bound[centers] = -np.inf

    def _tighten(self, rows: np.ndarray, level: float) -> None:
        """Measure more centers, until each bound is exact or falls under `level`."""
        while (start := self.n_measured[rows].min()) < len(self.centers):
            stop = min(len(self.centers), 4 * start + _FIRST_CENTERS)
            behind = rows[self.n_measured[rows] == start]
            nearest = self.points.nearest(self.centers[start:stop], behind)
            self.bound[behind] = np.minimum(self.bound[behind], nearest)
            self.n_measured[behind] = stop
            rows = rows[self.bound[rows] >= level]


def _greedy(between: np.ndarray, distance: np.ndarray, n: int) -> list[int]:
    """Pick from the farthest points for as long as none outside them could win."""
    bound = distance.min()  # distances only shrink, so no other point exceeds this
    picks: list[int] = []
    while len(picks) < n and distance[best := int(distance.argmax())] >= bound:
        picks.append(best)
        np.minimum(distance, between[best], out=distance)
        distance[best] = -np.inf
    return picks
