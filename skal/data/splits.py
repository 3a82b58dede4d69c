"""Set rows aside for testing, such that no copy of one is left to train on."""

import zlib
from collections.abc import Mapping

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skal.data.blocks import map_rows
from skal.data.rows import Rows, count_rows, is_lazy, on_host, source_rows
from skal.data.training_set import TrainingSet

# A row with over 2% of the data, and over ten copies, is a common value such as a row of
# zeros. New data will hold it too, so it belongs on both sides of a split.
_COMMON_SHARE, _COMMON_COUNT = 0.02, 10


def find_copies(X: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each row's first copy, and its checksum.

    A common row, or one that is too slow to read, is its own first copy, with checksum -1.
    """
    checksums, positions = _checksums(X), np.arange(count_rows(X))
    values, _ = pd.factorize(checksums)  # numbered as they first appear
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(values), prepend=-1))
    counts = np.bincount(values)
    is_common = counts > max(_COMMON_COUNT, _COMMON_SHARE * len(positions))
    is_alone = is_common[values] | (checksums < 0)
    return np.where(is_alone, positions, firsts[values]), np.where(is_alone, -1, checksums)


def deal_folds(data: TrainingSet, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal each class out over the folds. A class's only row gets -1: no fold."""
    first_copy, _ = find_copies(data.X)
    firsts = np.flatnonzero(first_copy == np.arange(len(first_copy)))
    codes, _ = pd.factorize(data.y[firsts], sort=True)
    order = _order_within(codes, rng.random(len(codes)))
    order = order[np.bincount(codes)[codes[order]] > 1]
    folds = np.full(len(first_copy), -1)
    folds[firsts[order]] = np.arange(len(order)) % n_folds
    return folds[first_copy]


def count_up_to(keys: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return, for each row, how many rows of its cell have a key no higher than its own."""
    return pd.Series(keys).groupby(cells).rank(method="max").to_numpy()


def _order_within(codes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort by code and then by key, several times as fast as `np.lexsort`."""
    order = np.argsort(keys)
    narrow = codes.astype(np.min_scalar_type(codes.max()))  # gets a radix sort
    return order[np.argsort(narrow[order], kind="stable")]


def _checksums(X: Rows) -> np.ndarray:
    if is_lazy(X := source_rows(X)):
        return np.full(len(X), -1)
    if isinstance(X, Mapping):
        parts = np.column_stack([_checksums(part) for part in X.values()])
        return np.where(parts.min(axis=1) < 0, -1, _checksums(parts))
    return map_rows(_checksums_of_block, X)


def _checksums_of_block(block: Rows) -> np.ndarray:
    if sparse.issparse(block):
        block = block.sorted_indices()
        spans = map(slice, block.indptr[:-1], block.indptr[1:])
        rows = (block.indices[s].tobytes() + block.data[s].tobytes() for s in spans)
    elif nw.dependencies.is_into_dataframe(block):
        columns = nw.from_native(block, eager_only=True).iter_columns()
        return _hash_rows(np.column_stack([_hash_column(c.to_numpy()) for c in columns]))
    elif isinstance(block, np.ndarray) and _has_whole_words(block):
        return _hash_rows(block)
    else:
        rows = (_as_bytes(row) for row in on_host(block))
    return np.fromiter(map(zlib.crc32, rows), dtype=np.int64)


def _has_whole_words(block: np.ndarray) -> bool:
    return block.dtype.kind in "iuf" and block.itemsize % 4 == 0


def _hash_rows(block: np.ndarray) -> np.ndarray:
    """Return Σ word × a fixed random number, modulo 2⁶⁴, over each row's 32-bit words."""
    words = np.ascontiguousarray(block).reshape(len(block), -1).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return (np.einsum("ij,j->i", words, factors) >> 1).astype(np.int64)


def _hash_column(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:  # cells may be lists, which have no hash
        values = np.array([repr(value) for value in values], dtype=object)
    return pd.util.hash_array(values)


def _as_bytes(row: Rows) -> bytes:
    if isinstance(row, list | tuple) or (array := np.asarray(row)).dtype == object:
        return ascii(row).encode()
    return array.tobytes()
