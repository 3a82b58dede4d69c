"""Fit a Pipeline's first steps once on the pool, and keep what they make of it."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import joblib
import numpy as np
import pandas as pd
import psutil
from sklearn.frozen import FrozenEstimator

from skal.data import (
    Estimator,
    Rows,
    as_rows,
    clone_estimator,
    count_rows,
    row_blocks,
    take_rows,
)
from skal.data.containers import (
    RowView,
    container,
    join_rows,
    on_host,
    source_rows,
    spread_positions,
    spread_rows,
)
from skal.models.label_free import is_label_free, leaves

# A larger pool is fitted on a sample of this many rows or cells.
_MAX_FIT_ROWS, _MAX_FIT_CELLS = 2**17, 2**26
#: These keep their training rows and compare every new row with them.
_QUADRATIC = {"Isomap", "KernelPCA", "KNNImputer", "LocallyLinearEmbedding"}
_MAX_QUADRATIC_ROWS = 2000
#: Numbers are cheap to transform again, so no more than this is spent on keeping them.
_MAX_NUMERIC_BYTES = 2**29
_PROBE_ROWS, _TRIAL_ROWS = 32, 256


class FeaturePool:
    """Raw rows, beside the output of each `PoolSteps` that has read them."""

    def __init__(self, source: Rows) -> None:
        self.source = source
        self.outputs: dict[str, Rows] = {}
        #: The size of one transformed row, by which the pool is cut into blocks.
        self.row_cells = container(source).row_cells

    def __sizeof__(self) -> int:  # Dask sends an argument once only if it looks large
        return 8 * len(self) * self.row_cells

    def __len__(self) -> int:
        return count_rows(self.source)

    def __getitem__(self, row: int) -> Rows:
        return take_rows(self.source, np.array([row]))


@dataclass(frozen=True)
class PoolSteps:
    """The leading steps of a Pipeline, fitted without labels."""

    steps: list[Estimator] = field(default_factory=list)
    #: Names their output in a `FeaturePool`, on another process too.
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def transform(self, X: Rows) -> Rows:
        """Return the steps' output; from memory, for rows of a pool that they have read."""
        pool = X.base if isinstance(X, RowView) else X
        if isinstance(pool, FeaturePool):
            if (output := pool.outputs.get(self.key)) is not None:
                return output if X is pool else take_rows(output, X.rows)
            X = source_rows(X)
        for step in self.steps:
            X = step.transform(X)
        return X

    def open(self, X: Rows, output: Rows = None) -> Rows:
        """Return X with the steps' output kept, unless that would take too much memory."""
        if not self.steps or isinstance(getattr(X, "base", None), FeaturePool):
            return X
        pool = X if isinstance(X, FeaturePool) else FeaturePool(X)
        if output is None and self.key not in pool.outputs:
            first = self._transform_rows(pool, slice(0, min(len(pool), _PROBE_ROWS)))
            pool.row_cells = max(pool.row_cells, container(first).row_cells)
            if _row_bytes(first) * len(pool) > _memory_for(pool.source):
                return pool
            output = join_rows(
                *(self._transform_rows(pool, rows) for rows in row_blocks(pool))
            )
        output = pool.outputs.setdefault(self.key, output)
        pool.row_cells = max(pool.row_cells, container(output).row_cells)
        return pool

    def _transform_rows(self, pool: FeaturePool, rows: slice) -> Rows:
        return _kept(self.transform(take_rows(pool.source, rows)))


def fit_pool_steps(
    steps: list[Estimator], X: Rows, n_steps: int | str
) -> tuple[PoolSteps, Rows]:
    """Fit the first `n_steps`, or all that are label-free; also return X opened."""
    steps = (
        list(takewhile(is_label_free, steps))
        if isinstance(n_steps, str)
        else steps[:n_steps]
    )
    if not steps:
        return PoolSteps(), X
    raw = source_rows(X) if isinstance(X, FeaturePool) else X
    rows = _rows_to_fit(steps, raw)
    is_whole = len(rows) == count_rows(raw)
    output, n_fitted = raw if is_whole else take_rows(raw, rows), 0
    for step in steps:
        probe = spread_rows(output, int(np.clip(len(rows) // 50, 1, _PROBE_ROWS)))
        transformed = _kept(fit_transform(step, output, None))
        # A step that answers differently twice, as augmentation does, is left to each fit.
        if n_steps == "auto" and not _is_repeatable(step, probe):
            break
        output, n_fitted = transformed, n_fitted + 1
    shared = PoolSteps(steps[:n_fitted])
    return shared, shared.open(X, output if is_whole else None)


def fit_transform(step: Estimator, X: Rows, y: np.ndarray | None) -> Rows:
    """Fit one step and return its output, as a Pipeline does."""
    if isinstance(step, FrozenEstimator):
        return step.transform(X)
    if hasattr(step, "fit_transform"):
        return step.fit_transform(X, y)
    return step.fit(X, y).transform(X)


def _kept(output: Any) -> Rows:
    return as_rows(list(output) if isinstance(output, Iterator) else output)


def _is_repeatable(step: Estimator, probe: Rows) -> bool:
    first, second = (_kept(step.transform(probe)) for _ in range(2))
    return joblib.hash(_values(first)) == joblib.hash(_values(second))


def _values(X: Rows) -> Any:
    if isinstance(X, Mapping):
        return {name: _values(part) for name, part in X.items()}
    if not hasattr(X, "__array__"):
        return X
    array = np.asarray(on_host(X))
    return array.tolist() if array.dtype == object else array


def _rows_to_fit(steps: list[Estimator], X: Rows) -> np.ndarray:
    """Return all positions or, of a huge pool, a sample that has every category."""
    names = {type(leaf).__name__ for step in steps for leaf in leaves(step)}
    limit = min(_MAX_FIT_ROWS, _MAX_FIT_CELLS // _widest_row(steps, X) + 1)
    rows = spread_positions(
        count_rows(X), _MAX_QUADRATIC_ROWS if names & _QUADRATIC else limit
    )
    if len(rows) == count_rows(X) or not names & {"OneHotEncoder", "OrdinalEncoder"}:
        return rows
    firsts = [rows]
    for column in container(X).columns():
        if len(pd.unique(column[rows])) < len(rows) / 2:  # or it is no set of categories
            firsts.append(np.flatnonzero(~pd.Series(column).duplicated()))
    return np.unique(np.concatenate(firsts))


def _widest_row(steps: list[Estimator], X: Rows) -> int:
    """Return the most cells in a row, before or after a step; tried on large pools only."""
    widest, rows = container(X).row_cells, spread_rows(X, _TRIAL_ROWS)
    if count_rows(X) >= 50 * _TRIAL_ROWS:
        with suppress(Exception):  # from too few rows, or raised again by the real fit
            for step in clone_estimator(steps):
                widest = max(
                    widest, container(rows := fit_transform(step, rows, None)).row_cells
                )
    return widest


def _memory_for(X: Rows) -> float:
    is_numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
    share = psutil.virtual_memory().total / 4
    return min(share, _MAX_NUMERIC_BYTES) if is_numeric else share


def _row_bytes(X: Rows) -> int:
    return container(X).row_cells * (X.itemsize if isinstance(X, np.ndarray) else 8)
