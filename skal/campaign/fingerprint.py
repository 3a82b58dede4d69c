"""A checksum of a pool's values in row order. Stored in files, so it must never change.

Values count, not their containers: a frame whose integers became floats when it grew
has the checksum that it had.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skal.data import row_blocks, take_rows
from skal.data.containers import is_lazy, on_host

_LAZY_ROWS = 64


def fingerprint(X: Any, n_rows: int) -> str:
    """Return the checksum of the first `n_rows` rows of X."""
    if isinstance(X, Mapping):
        return "+".join(fingerprint(X[name], n_rows) for name in sorted(X))
    if is_lazy(X):  # too slow to read whole, and it may augment its rows at random
        rows = np.linspace(0, n_rows - 1, _LAZY_ROWS).astype(int).tolist()
        first, second = (
            fingerprint([_as_text(X[r]) for r in rows], _LAZY_ROWS) for _ in "12"
        )
        return first if first == second else "random"
    sums: dict[str, int] = {}
    for rows in row_blocks(X, n_rows=n_rows):
        for kind, data in _streams(on_host(take_rows(X, rows))):
            sums[kind] = zlib.crc32(data, sums.get(kind, 0))
    return ",".join(f"{kind}:{sums[kind]:08x}" for kind in sorted(sums))


def _streams(block: Any) -> Iterator[tuple[str, Any]]:
    """Yield bytes by kind, such that it does not matter where the blocks are cut."""
    if sparse.issparse(block):
        block = block.copy()
        block.sum_duplicates()
        block.eliminate_zeros()
        yield "lengths", as_doubles(np.diff(block.indptr))
        yield "columns", as_doubles(block.indices)
        yield "numbers", as_doubles(block.data)
    elif nw.dependencies.is_into_dataframe(block):
        numbers, texts = [], []
        for column in nw.from_native(block, eager_only=True).iter_columns():
            if column.dtype.is_numeric() or column.dtype == nw.Boolean:
                numbers.append(column.cast(nw.Float64).to_numpy())
            else:
                texts.append(column.to_list())
        if numbers:
            yield "numbers", as_doubles(np.array(numbers).T)
        if texts:
            yield "text", as_bytes(v for row in zip(*texts, strict=True) for v in row)
    elif hasattr(block, "shape") and (array := np.asarray(block)).dtype.kind in "biuf":
        yield "numbers", as_doubles(array)
    else:
        yield (
            "text",
            as_bytes(np.asarray(block).ravel() if hasattr(block, "shape") else block),
        )


def as_doubles(values: np.ndarray) -> np.ndarray:
    """Return numbers in one form, whatever their type."""
    doubles = np.ascontiguousarray(values, dtype="<f8")
    is_nan = np.isnan(doubles)  # NaN has many bit patterns
    return np.where(is_nan, np.nan, doubles) if is_nan.any() else doubles


def as_bytes(values: Any) -> bytes:
    """Return values of any type as one run of bytes."""
    return "".join(f"{_as_text(value)}\x1f" for value in values).encode(errors="replace")


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return _as_text(list(value.items()))
    if isinstance(value, list | tuple):
        return "\x1e".join(map(_as_text, value))
    if pd.api.types.is_scalar(value):
        return "\x00" if pd.isna(value) else str(value)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(on_host(value))
        try:
            return str(zlib.crc32(as_doubles(array).tobytes()))
        except (TypeError, ValueError):  # it holds more than numbers
            return _as_text(array.ravel().tolist())
    return str(value)
