"""Squared Euclidean distances by matrix products, dense or sparse."""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from skal.data.blocks import cached_blocks
from skal.data.containers import as_dense, spread_rows

_PROBED_ROWS = 9
#: Points count as far from the origin at this many times their own spread.
_FAR = 4
_TILE = 500
#: Rows wider than this are taken for texts or embeddings, rather than for a table.
WIDE_COLUMNS = 256
_MAX_DENSE_COLUMNS = 512

Positions = np.ndarray | slice


class Points:
    """The rows of a matrix, which is never copied whole; moved near 0 if far from it."""

    def __init__(self, X: Any) -> None:
        self._X, self._origin = X, _nearby_origin(X)

    def __len__(self) -> int:
        return self._X.shape[0]

    def __getitem__(self, rows: Positions) -> Any:
        return self._moved(self._X[rows])

    @cached_property
    def norms(self) -> np.ndarray:
        """The squared length of each point."""
        if self._origin is None:
            norms = squared_norms(self._X)
        else:
            blocks = cached_blocks(*self._X.shape)
            norms = np.concatenate([squared_norms(self[rows]) for rows in blocks])
        if np.isinf(norms.max()):
            raise ValueError(
                f"Distances between the rows overflow {norms.dtype}. Scale X, or mark "
                "missing values with NaN rather than with a huge number."
            )
        return norms

    def between(self, a: Positions, b: Positions) -> np.ndarray:
        """Return the squared distances from rows `a` (first axis) to rows `b`."""
        distances = inner_products(-2 * self[a], self[b])
        distances += self.norms[a, None]
        distances += self.norms[b]
        return np.maximum(distances, 0, out=distances)

    def mutual(self) -> np.ndarray:
        """Return all squared distances; of many dense points, each pair's only once."""
        if sparse.issparse(self._X) or len(self) <= _TILE:
            return self.between(slice(None), slice(None))
        distances = np.empty((len(self), len(self)), dtype=self.norms.dtype)
        tiles = [slice(start, start + _TILE) for start in range(0, len(self), _TILE)]
        for a, b in combinations_with_replacement(tiles, 2):
            tile = distances[a, b] = self.between(a, b)
            distances[b, a] = tile.T
        return distances

    def nearest(self, centers: Positions, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the squared distance from all or some rows to the nearest of `centers`."""
        return self.nearest_of(self._X[centers], rows)

    def nearest_of(self, vectors: Any, rows: np.ndarray | None = None) -> np.ndarray:
        """Do as `nearest`, for centers that need not be among the points."""
        vectors = self._moved(vectors)
        scaled, norms = -2 * vectors, squared_norms(vectors)[:, None]
        nearest = self.norms.copy() if rows is None else self.norms[rows]
        width = len(norms) if sparse.issparse(vectors) else max(vectors.shape)
        for span in cached_blocks(len(nearest), width):
            partial = inner_products(scaled, self[span if rows is None else rows[span]])
            partial += norms
            nearest[span] += partial.min(axis=0)
        return np.maximum(nearest, 0, out=nearest)

    def _moved(self, vectors: Any) -> Any:
        return vectors if self._origin is None else vectors - self._origin


def comparable(points: Any, rng: np.random.Generator) -> Any:
    """Return points whose distances do not depend on units; at most 512 dense columns."""
    if sparse.issparse(points := dense_if_narrow(points)):
        return points.astype(np.float32)
    if (width := points.shape[1]) > _MAX_DENSE_COLUMNS:
        points = points.take(np.sort(rng.permutation(width)[:_MAX_DENSE_COLUMNS]), axis=1)
    return ((points - points.mean(axis=0)) / column_scales(points)).astype(np.float32)


def dense_if_narrow(points: Any) -> Any:
    """Return a sparse matrix of few columns as an array, so that it can be centred."""
    return as_dense(points) if points.shape[1] <= _MAX_DENSE_COLUMNS else points


def column_scales(points: Any) -> np.ndarray:
    """Return what shrinks each dense column to the median spread; rare flags stay small.

    An embedding's own scale has meaning, so wide rows may keep three times that spread.
    """
    if sparse.issparse(points):
        return np.ones(points.shape[1])
    spread = points.std(axis=0)
    usual = np.median(spread[spread > 0]) if spread.any() else 1
    return np.maximum(spread, usual * (3 if points.shape[1] > WIDE_COLUMNS else 1))


def inner_products(A: Any, B: Any) -> np.ndarray:
    """Return the dense matrix of products between the rows of A and of B."""
    if sparse.issparse(B) and A.shape[0] < B.shape[0]:  # the right side is converted
        return inner_products(B, A).T
    return safe_sparse_dot(A, B.T, dense_output=True)


def squared_norms(X: Any) -> np.ndarray:
    """Return the squared length of each row."""
    is_wide = not sparse.issparse(X) and X.shape[1] > 64
    return np.vecdot(X, X) if is_wide else row_norms(X, squared=True)


def _nearby_origin(X: Any) -> np.ndarray | None:
    """Return a point to measure from, if from 0 the terms would cancel to noise."""
    if sparse.issparse(X):
        return None
    probe = spread_rows(X, _PROBED_ROWS)
    middle = np.sort(probe, axis=0)[len(probe) // 2]
    spread = np.sort(squared_norms(probe - middle))[len(probe) // 2]
    return middle if middle @ middle > _FAR**2 * spread else None
