"""Checksums of a pool's rows and columns, which tell what changed. Files hold them."""

import json
import reprlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skal.campaign.fingerprint import as_bytes, as_doubles
from skal.data import Rows, count_rows, map_rows, take_rows
from skal.data.containers import is_lazy, on_host

_MAX_SPANS = 1000


def outline(X: Rows) -> str:
    """Return, as JSON, checksums of each column, the set of rows and spans of rows."""
    return json.dumps(_outline(X, count_rows(X)))


def describe_change(stored: str | None, X: Rows, n_rows: int) -> str:
    """Say how the first `n_rows` of X differ from the pool of an outline, if known."""
    if stored is None or is_lazy(X):
        return ""
    old, new = json.loads(stored), _outline(X, n_rows)
    if causes := [
        f"it {verb} the columns {reprlib.repr(names)}"
        for verb, one, other in (("gained", new, old), ("lost", old, new))
        if (names := [name for name in one["columns"] if name not in other["columns"]])
    ]:
        return " and ".join(causes)
    if list(old["columns"]) != list(new["columns"]):
        return "its columns were reordered"
    if not len(spans := np.flatnonzero(np.not_equal(old["spans"], new["spans"]))):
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
    elif nw.dependencies.is_into_dataframe(X):
        for column in nw.from_native(X, eager_only=True).iter_columns():
            if column.dtype.is_numeric() or column.dtype == nw.Boolean:
                yield f"{name}{column.name}", _bits(column.cast(nw.Float64).to_numpy())
            else:
                yield f"{name}{column.name}", _hash_block(column.to_list())
    elif not is_lazy(X):
        yield name, map_rows(_hash_block, X)


def _hash_block(block: Rows) -> np.ndarray:
    if sparse.issparse(block := on_host(block)):
        cells = block.tocoo()
        hashes = np.zeros(cells.shape[0], dtype=np.uint64)
        np.add.at(hashes, cells.row, _bits(cells.data) * _weights(cells.col))
        return hashes
    if hasattr(block, "shape") and (block := np.asarray(block)).dtype.kind in "biuf":
        return join_hashes(_bits(block).reshape(len(block), -1))
    rows = block.tolist() if isinstance(block, np.ndarray) else block
    return np.fromiter((zlib.crc32(as_bytes([row])) for row in rows), dtype=np.uint64)


def _with_name(cells: np.ndarray, name: str) -> np.ndarray:
    return pd.util.hash_array(cells + np.uint64(zlib.crc32(as_bytes([name]))))


def _bits(numbers: np.ndarray) -> np.ndarray:
    bits = as_doubles(numbers).view("<u8")
    return bits ^ (bits >> 32)  # round numbers differ in their high bits only


def _weights(places: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(places.astype(np.uint64)) | 1
