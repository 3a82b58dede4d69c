"""Squared Euclidean distances by matrix products, dense or sparse."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from skal.models import row_blocks


def inner_products(A: Any, B: Any) -> np.ndarray:
    """Return the dense matrix of products between the rows of A and of B."""
    return safe_sparse_dot(A, B.T, dense_output=True)


def squared_distances(A: Any, B: Any) -> np.ndarray:
    """Return the squared distance from each row of A to each row of B."""
    partial, norms = _split_distances(A, B)
    partial += norms
    return np.maximum(partial, 0, out=partial).T


def nearest_squared_distance(points: Any, centers: Any) -> np.ndarray:
    """Return each point's squared distance to the nearest center, block by block."""
    nearest = np.empty(points.shape[0], dtype=points.dtype)
    for rows in row_blocks(points, width=8 * centers.shape[0]):
        partial, norms = _split_distances(points[rows], centers)
        nearest[rows] = partial.min(axis=0) + norms
    return np.maximum(nearest, 0, out=nearest)


def _split_distances(A: Any, B: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return ‖b‖² - 2 b·a, with a row for each b, and the ‖a‖² that completes it."""
    if not sparse.issparse(A):  # far from the origin, the terms would cancel to noise
        origin = B[0]
        A, B = A - origin, B - origin
    partial = inner_products(-2 * B, A)
    partial += row_norms(B, squared=True)[:, None]
    return partial, row_norms(A, squared=True)
