"""Typical rows from clusters that have few labels."""

from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from skal._sklearn import Interval
from skal.data.distances import Points
from skal.strategies.base import Strategy
from skal.strategies.clusters import find_clusters
from skal.strategies.pool import Pool

_MAX_TINY_CLUSTER = 5
_MAX_MEMBERS = 2048


class TypiClust(Strategy):
    """Choose the densest row of each cluster with few labels (`"typiclust"`).

    Needs no labels, and suits very small budgets on good embeddings. Clusters of
    five rows or fewer are used last.

    For speed, k-means takes ten steps on a sample of 30 rows a cluster, and on the 64
    leading directions of embeddings wider than 256. In a cluster of over 2,048
    available rows, density is measured on a random 2,048 of them.

    Parameters
    ----------
    n_neighbors : int, default=20
        Density is the inverse mean squared distance to this many neighbours.
    max_clusters : int, default=500
        There is a cluster for each label, this batch included, up to this number.

    See Also
    --------
    MaxHerding : A cover that needs no clustering.

    References
    ----------
    Hacohen, Dekel and Weinshall, "Active learning on a budget: opposite
    strategies suit high and low budgets", ICML 2022.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import TypiClust
    >>> learner = ActiveLearner(strategy=TypiClust(n_neighbors=10), budget=20)
    """

    needs = ("embeddings",)
    _parameter_constraints = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "max_clusters": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(self, n_neighbors: int = 20, max_clusters: int = 500) -> None:
        self.n_neighbors = n_neighbors
        self.max_clusters = max_clusters

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Cycle through the clusters, fewest labels first and then largest."""
        return np.fromiter(islice(self._cycle(pool, n, rng), n), dtype=np.intp)

    def _cycle(self, pool: Pool, n: int, rng: np.random.Generator) -> Iterator[int]:
        n_clusters = min(len(pool.taken) + n, self.max_clusters)
        cluster = find_clusters(pool.embeddings, n_clusters, rng)
        sizes = np.bincount(cluster, minlength=n_clusters)
        labels = np.bincount(cluster[pool.taken], minlength=n_clusters)
        order = np.lexsort((-sizes, labels))
        is_tiny = sizes[order] <= _MAX_TINY_CLUSTER
        cluster[~pool.available] = -1
        for tier in order[~is_tiny], order[is_tiny]:
            while np.isin(cluster, tier).any():
                for current in tier:
                    if len(members := np.flatnonzero(cluster == current)):
                        row = self._most_typical(pool.embeddings, members, rng)
                        cluster[row] = -1
                        yield row

    def _most_typical(
        self, points: Any, members: np.ndarray, rng: np.random.Generator
    ) -> int:
        members = rng.permutation(members)[:_MAX_MEMBERS]  # also breaks ties at random
        k = min(self.n_neighbors, len(members) // 2)
        between = Points(points[members]).mutual()
        nearest = np.partition(between, k, axis=1)[:, : k + 1]  # itself included, at 0
        return members[nearest.sum(axis=1).argmin()]
