"""Cover the pool, or the part of it that the model is unsure of."""

import heapq
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from skal._sklearn import Interval
from skal.data import check_memory
from skal.data.distances import Points
from skal.strategies.base import Strategy
from skal.strategies.pool import Pool, top_two_gap


class MaxHerding(Strategy):
    """Choose the rows that add most to a kernel cover of the pool (`"maxherding"`).

    Needs no labels. Embeddings are scaled to unit length.

    Parameters
    ----------
    max_rows : int, default=4096
        The kernel is built on a random sample of this many available rows, or of
        twice the batch if that is more. Memory grows with its square.

    See Also
    --------
    UHerding : Also reads the model's doubt.
    TypiClust : Takes typical rows cluster by cluster.

    References
    ----------
    Bae, Noh and Sutherland, "Generalized coverage for more robust low-budget
    active learning", ECCV 2024.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import MaxHerding
    >>> learner = ActiveLearner(strategy=MaxHerding(), budget=20)
    """

    needs: tuple[str, ...] = ("embeddings",)
    _parameter_constraints = {"max_rows": [Interval(Integral, 2, None, closed="left")]}

    def __init__(self, max_rows: int = 4096) -> None:
        self.max_rows = max_rows

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Run the greedy rule, lazily: a row's gain can only fall."""
        rows = rng.permutation(pool.sample(max(self.max_rows, 2 * n), rng))
        check_memory(4 * len(rows) ** 2, f"A kernel on {len(rows):,} rows")
        embeddings = pool.embeddings_of(np.concatenate([rows, pool.taken]))
        # Without a numeric form, reading all embeddings raises the error that says so.
        unit = normalize(pool.embeddings if embeddings is None else embeddings)
        unit = unit.astype(np.float32, copy=False)
        points, centers = Points(unit[: len(rows)]), unit[len(rows) :]
        cover, bandwidth = np.zeros(len(rows), dtype=np.float32), 1.0
        if len(pool.taken):
            bandwidth = self._bandwidth(centers)
            cover = np.exp(-points.nearest_of(centers) / bandwidth)
        kernel = points.mutual()
        np.exp(np.multiply(kernel, -1 / bandwidth, out=kernel), out=kernel)
        return rows[greedy_cover(kernel, cover, self._weights(pool, rows), n)]

    def _bandwidth(self, centers: Any) -> float:
        return 1.0

    def _weights(self, pool: Pool, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), dtype=np.float32)


class UHerding(MaxHerding):
    """Cover the rows that the model is unsure of (`"uherding"`).

    Starts as `MaxHerding`. The kernel narrows as labels come closer together, so
    the rule turns into margin sampling. Unlike in the paper, the probabilities
    are not temperature-scaled first.

    Parameters
    ----------
    max_rows : int, default=4096
        The kernel is built on a random sample of this many available rows, or of
        twice the batch if that is more. Memory grows with its square.

    See Also
    --------
    MaxHerding : The cover alone.
    Auto : Turns to minorities once the classes have labels.

    References
    ----------
    Bae, Oliveira and Sutherland, "Uncertainty herding: one active learning method
    for all label budgets", ICLR 2025.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import UHerding
    >>> learner = ActiveLearner(strategy=UHerding(), budget=50)
    """

    needs = ("scores", "embeddings")

    @property
    def cold_start(self) -> Strategy:
        """Cover the whole pool."""
        return MaxHerding(self.max_rows)

    def _bandwidth(self, centers: Any) -> float:
        between = Points(centers[: self.max_rows]).mutual()
        return float(between[between > 1e-5].min(initial=1))  # less is rounding error

    def _weights(self, pool: Pool, rows: np.ndarray) -> np.ndarray:
        return (1 - top_two_gap(pool.proba_of(rows))[1]).astype(np.float32)


def greedy_cover(
    kernel: np.ndarray, cover: np.ndarray, weights: np.ndarray, n: int
) -> list[int]:
    """Pick `n` rows, each adding most to the weighted sum of the cover."""

    def gain(row: int) -> float:
        return float(np.maximum(kernel[row] - cover, 0) @ weights)

    bounds = [(-gain(row), row) for row in range(len(kernel))]
    heapq.heapify(bounds)
    picks: list[int] = []
    while len(picks) < n:
        row = heapq.heappop(bounds)[1]
        fresh = (-gain(row), row)
        if bounds and fresh > bounds[0]:
            heapq.heappush(bounds, fresh)
        else:
            picks.append(row)
            np.maximum(cover, kernel[row], out=cover)
    return picks
