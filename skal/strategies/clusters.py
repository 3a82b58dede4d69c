"""k-means at a cost that grows only linearly with the pool."""

import warnings
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from skal.data import draw_seed, row_blocks
from skal.data.containers import as_dense
from skal.data.distances import Points
from skal.data.threads import one_thread
from skal.strategies.seeding import draw_far_rows

_FEW_CLUSTERS = 200
_MIN_SAMPLE = 4096
_SAMPLE_PER_CLUSTER = 30
_LLOYD_STEPS = 10
_MAX_WIDTH, _REDUCED_WIDTH = 256, 64


def find_clusters(X: Any, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Return each row's cluster, from a k-means that is fitted on a sample."""
    points, blocks = Points(X), row_blocks(X)
    size = min(len(points), max(_MIN_SAMPLE, _SAMPLE_PER_CLUSTER * n_clusters))
    sample = np.sort(rng.choice(len(points), size, replace=False))
    if X.shape[1] > _MAX_WIDTH:
        probe = points[sample[:: max(1, size // _MIN_SAMPLE)]]
        directions = randomized_svd(
            probe, _REDUCED_WIDTH, n_iter=1, random_state=draw_seed(rng)
        )[2].T
        points = Points(np.vstack([points[rows] @ directions for rows in blocks]))

    # Idle BLAS threads spin, and would take cores from those of k-means.
    with one_thread("blas"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # from duplicate rows
        fitted = as_dense(points[sample])
        seeds = fitted[_draw_seeds(fitted, n_clusters, rng)]
        kmeans = KMeans(n_clusters, init=seeds, max_iter=_LLOYD_STEPS).fit(fitted)
        return np.concatenate([kmeans.predict(as_dense(points[rows])) for rows in blocks])


def _draw_seeds(points: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return k-means++ seeds; for few clusters, scikit-learn's surer and slower ones."""
    if n <= _FEW_CLUSTERS:
        return kmeans_plusplus(points, n, random_state=draw_seed(rng))[1]
    space = Points(points)
    distance = space.nearest(rng.integers(len(points), size=1))
    return draw_far_rows(space, distance, np.ones(len(points)), n, rng)
