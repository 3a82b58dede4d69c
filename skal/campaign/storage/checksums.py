"""Checksums of a pool. Files hold them, so they must never change.

A *fingerprint* tells whether a pool changed, and an *outline* where. Values count, not
their containers: a frame whose integers became floats when it grew has the checksums
that it had.
"""

import json
import reprlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skal.data import Rows, count_rows, map_rows, row_blocks, take_rows
from skal.data.containers import Frame, is_frame, is_lazy, on_host

_LAZY_ROWS = 64
_MAX_SPANS = 1000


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
        yield "lengths", _as_doubles(np.diff(block.indptr))
        yield "columns", _as_doubles(block.indices)
        yield "numbers", _as_doubles(block.data)
    elif is_frame(block):
        columns = [values for _, values in _frame_columns(block)]
        numbers = [values for values in columns if isinstance(values, np.ndarray)]
        texts = [values for values in columns if isinstance(values, list)]
        if numbers:
            yield "numbers", _as_doubles(np.array(numbers).T)
        if texts:
            yield "text", _as_bytes(v for row in zip(*texts, strict=True) for v in row)
    elif not hasattr(block, "shape"):
        yield "text", _as_bytes(block)
    elif np.asarray(block).dtype.kind in "biuf":
        yield "numbers", _as_doubles(np.asarray(block))
    else:
        yield "text", _as_bytes(np.asarray(block).ravel())


def _frame_columns(X: Rows) -> Iterator[tuple[Any, np.ndarray | list[Any]]]:
    """Yield each column's name and values: an array of numbers, or else a list."""
    for column in Frame(X).frame.iter_columns():
        if column.dtype.is_numeric() or column.dtype == nw.Boolean:
            yield column.name, column.cast(nw.Float64).to_numpy()
        else:
            yield column.name, column.to_list()


def _as_doubles(values: np.ndarray) -> np.ndarray:
    """Return numbers in one form, whatever their type."""
    doubles = np.ascontiguousarray(values, dtype="<f8")
    is_nan = np.isnan(doubles)  # NaN has many bit patterns
    return np.where(is_nan, np.nan, doubles) if is_nan.any() else doubles


def _as_bytes(values: Any) -> bytes:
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
            return str(zlib.crc32(_as_doubles(array).tobytes()))
        except (TypeError, ValueError):  # it holds more than numbers
            return _as_text(array.ravel().tolist())
    return str(value)


def outline(X: Rows) -> str:
    """Return, as JSON, checksums of each column, the set of rows and spans of rows."""
    return json.dumps(_outline(X, count_rows(X)))


def describe_change(stored: str | None, X: Rows, n_rows: int) -> str:
    """Say how the first `n_rows` of X differ from the pool of an outline, if known."""
    if stored is None or is_lazy(X):
        return ""
    old, new = json.loads(stored), _outline(X, n_rows)
    causes = []
    for verb, one, other in ("gained", new, old), ("lost", old, new):
        names = [name for name in one["columns"] if name not in other["columns"]]
        if names:
            causes.append(f"it {verb} the columns {reprlib.repr(names)}")
    if causes:
        return " and ".join(causes)
    if list(old["columns"]) != list(new["columns"]):
        return "its columns were reordered"
    spans = np.flatnonzero(np.not_equal(old["spans"], new["spans"]))
    if not len(spans):
        return "its columns changed their type"
    if old["rows"] == new["rows"]:
        return "its rows were reordered"
    starts = [*_span_starts(n_rows), n_rows]
    first, last = starts[spans[0]], starts[spans[-1] + 1] - 1
    where = f"row {first}" if first == last else f"rows {first} to {last}"
    names = [name for name, own in new["columns"].items() if own != old["columns"][name]]
    if any(names):
        where += f", in the columns {reprlib.repr(names)}"
    return f"it differs within {where}"


def hash_rows(X: Rows) -> tuple[np.ndarray, dict[str, int]]:
    """Return a checksum of each row, and one of each column."""
    rows, by_column = np.zeros(count_rows(X), dtype=np.uint64), {}
    weights = _weights(np.arange(len(rows)))
    for name, cells in _hash_cells(X):
        rows += _with_name(cells, name)
        by_column[name] = int(cells @ weights)
    return rows, by_column


def hash_parts(X: Rows, parts: list[list[str]]) -> np.ndarray:
    """Return a checksum of each row over each list of columns; a lost column adds 0."""
    hashes = np.zeros((len(parts), count_rows(X)), dtype=np.uint64)
    places = {name: place for place, part in enumerate(parts) for name in part}
    for name, cells in _hash_cells(X):
        if name in places:
            hashes[places[name]] += _with_name(cells, name)
    return hashes.T


def join_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return one checksum for each row of several."""
    return hashes @ _weights(np.arange(hashes.shape[1]))


def _outline(X: Rows, n_rows: int) -> dict[str, Any]:
    rows, columns = hash_rows(
        X if n_rows == count_rows(X) else take_rows(X, slice(0, n_rows))
    )
    in_order = rows * _weights(np.arange(n_rows))
    spans = np.add.reduceat(in_order, _span_starts(n_rows)).astype(np.uint32)
    return {"columns": columns, "rows": int(rows.sum()), "spans": spans.tolist()}


def _span_starts(n_rows: int) -> range:
    return range(0, n_rows, -(-n_rows // _MAX_SPANS))


def _hash_cells(X: Rows, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield the checksums of each named column; an array or a list is one column."""
    if isinstance(X, Mapping):
        for key in sorted(X):
            yield from _hash_cells(X[key], str(key))
    elif is_frame(X):
        for key, values in _frame_columns(X):
            is_numeric = isinstance(values, np.ndarray)
            yield f"{name}{key}", _bits(values) if is_numeric else _hash_block(values)
    elif not is_lazy(X):
        yield name, map_rows(_hash_block, X)


def _hash_block(block: Rows) -> np.ndarray:
    block = on_host(block)
    if sparse.issparse(block):
        cells = block.tocoo()
        hashes = np.zeros(cells.shape[0], dtype=np.uint64)
        np.add.at(hashes, cells.row, _bits(cells.data) * _weights(cells.col))
        return hashes
    if hasattr(block, "shape"):
        array = np.asarray(block)
        if array.dtype.kind in "biuf":
            return join_hashes(_bits(array).reshape(len(array), -1))
        block = array.tolist()
    return np.fromiter((zlib.crc32(_as_bytes([row])) for row in block), dtype=np.uint64)


def _with_name(cells: np.ndarray, name: str) -> np.ndarray:
    return pd.util.hash_array(cells + np.uint64(zlib.crc32(_as_bytes([name]))))


def _bits(numbers: Any) -> np.ndarray:
    bits = _as_doubles(numbers).view("<u8")
    return bits ^ (bits >> 32)  # round numbers differ in their high bits only


def _weights(places: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(places.astype(np.uint64)) | 1
