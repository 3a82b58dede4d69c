"""Typical rows from clusters that have few labels."""

import warnings
from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning

from skal._sklearn import Interval
from skal.models import draw_seed, row_blocks
from skal.strategies.base import Strategy
from skal.strategies.distances import Points, inner_products
from skal.strategies.pool import Pool
from skal.strategies.seeding import draw_far_rows

_FEW_CLUSTERS = 50
_MIN_SAMPLE = 4096
_SAMPLE_PER_CLUSTER = 30
_LLOYD_STEPS = 10
_MAX_WIDTH, _REDUCED_WIDTH = 256, 64
_RANK_TOLERANCE = 1e-6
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
        cluster = _cluster(pool.embeddings, n_clusters, rng)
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


def _cluster(points: Any, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Return each row's cluster, from a k-means that is fitted on a sample."""
    size = min(points.shape[0], max(_MIN_SAMPLE, _SAMPLE_PER_CLUSTER * n_clusters))
    sample = np.sort(rng.choice(points.shape[0], size, replace=False))
    if points.shape[1] > _MAX_WIDTH:
        probe = points[sample[:: max(1, size // _MIN_SAMPLE)]]
        points = inner_products(points, _leading_directions(probe, rng))
    space = Points(points)
    fitted = _dense_float32(space[sample])
    kmeans = KMeans(
        n_clusters, init=fitted[_seeds(fitted, n_clusters, rng)], max_iter=_LLOYD_STEPS
    )
    with warnings.catch_warnings():  # duplicate rows may leave clusters empty
        warnings.simplefilter("ignore", ConvergenceWarning)
        kmeans.fit(fitted)
    blocks = row_blocks(points)
    return np.concatenate([kmeans.predict(_dense_float32(space[rows])) for rows in blocks])


def _dense_float32(points: Any) -> np.ndarray:
    dense = points.toarray() if sparse.issparse(points) else points
    return dense.astype(np.float32, copy=False)


def _leading_directions(points: Any, rng: np.random.Generator) -> np.ndarray:
    """Return orthonormal rows along which the points vary most, by subspace iteration."""
    # Unlike TruncatedSVD, this never factors a matrix as wide as the points.
    mix = rng.standard_normal((points.shape[0], _REDUCED_WIDTH), dtype=points.dtype)
    mix = np.linalg.qr(_centered(points @ (points.T @ _centered(mix))))[0]
    directions = points.T @ _centered(mix)
    squares, turn = np.linalg.eigh(directions.T @ directions)
    floor = _RANK_TOLERANCE * squares[-1] or 1
    return (directions @ (turn / np.sqrt(np.maximum(squares, floor)))).T


def _centered(columns: np.ndarray) -> np.ndarray:
    return columns - columns.mean(axis=0)


def _seeds(points: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return k-means++ seeds; for few clusters, scikit-learn's surer and slower ones."""
    if n <= _FEW_CLUSTERS:
        return kmeans_plusplus(points, n, random_state=draw_seed(rng))[1]
    space = Points(points)
    distance = space.nearest(rng.integers(len(points), size=1))
    return draw_far_rows(space, distance, np.ones(len(points)), n, rng)
