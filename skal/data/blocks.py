"""Work through a large X block by block, within memory and on several workers."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import psutil
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed

from skal.data.containers import Rows, container, count_rows, take_rows
from skal.data.threads import one_thread

_BLOCK_CELLS = 2**22
_MAX_BLOCK_ROWS = 2**16
_CACHED_CELLS, _MIN_CACHED_ROWS = 2**19, 256


def row_blocks(X: Rows, n_rows: int | None = None) -> list[slice]:
    """Cut X, or `n_rows` rows like its own, into slices small enough to copy."""
    size = min(_MAX_BLOCK_ROWS, max(1, _BLOCK_CELLS // container(X).row_cells))
    return list(gen_batches(n_rows or count_rows(X), size))


def cached_blocks(n_rows: int, width: int) -> list[slice]:
    """Cut rows into slices that stay in the CPU's cache from one pass to the next."""
    size = max(_MIN_CACHED_ROWS, _CACHED_CELLS // width)
    return list(gen_batches(n_rows, size)) if n_rows else []


def by_column(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `scores[rows].T`, laid out so that work on one class runs along memory."""
    columns = np.empty((scores.shape[1], len(rows)), scores.dtype)
    for span in cached_blocks(len(rows), 16 * scores.shape[1]):
        columns[:, span] = scores.take(rows[span], axis=0).T
    return columns


def map_rows(
    function: Callable[[Any], np.ndarray],
    X: Rows,
    rows: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Apply a row-wise function to X, or to some rows of it, and join the results."""
    if rows is not None and 2 * len(rows) > count_rows(X):
        return map_rows(function, X, None, n_jobs)[rows]  # slices beat gathering
    spans = row_blocks(X, n_rows=None if rows is None else len(rows))
    parts = [span if rows is None else rows[span] for span in spans]
    first = function(take_rows(X, parts[0]))
    if len(parts) == 1:
        return first

    shape = (spans[-1].stop, *first.shape[1:])
    check_memory(math.prod(shape) * first.itemsize, f"The model's output of shape {shape}")
    joined = np.empty(shape, first.dtype)
    if n_jobs is None:
        others: Any = (function(take_rows(X, part)) for part in parts[1:])
    else:
        # Tasks get X whole, so that a cluster which already holds it is sent nothing.
        with one_thread():
            others = Parallel(n_jobs, prefer="threads")(
                delayed(_apply)(function, X, part) for part in parts[1:]
            )
    for span, result in zip(spans, chain([first], others), strict=True):
        joined[span] = result
    return joined


def check_memory(n_bytes: float, what: str) -> None:
    """Refuse at once what would otherwise end in swapping or a killed process."""
    if n_bytes > (total := psutil.virtual_memory().total):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:,.1f}. Use fewer rows, or the default strategy or rule."
        )


def _apply(function: Callable[[Any], np.ndarray], X: Rows, rows: Any) -> np.ndarray:
    with one_thread():
        return function(take_rows(X, rows))
