"""Set rows aside for testing, such that none of their copies or group is trained on."""

import numpy as np
import pandas as pd

from skal.data.blocks import map_rows
from skal.data.containers import Rows, container, source_rows
from skal.data.dataset import Dataset

#: The fold of a row that is always trained on.
NO_FOLD = -1
# A row with over 2% of the data, and over ten copies, is a common value such as a row of
# zeros. New data will hold it too, so it belongs on both sides of a split.
_COMMON_SHARE, _COMMON_COUNT = 0.02, 10


def find_copies(X: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each row's first copy, and its checksum.

    A common row, or one that is too slow to read, is its own first copy, with checksum -1.
    """
    checksums = map_rows(lambda block: container(block).checksums(), source_rows(X))
    first_copy, positions = _first_with_same(checksums), np.arange(len(checksums))
    is_common = np.bincount(first_copy) > max(_COMMON_COUNT, _COMMON_SHARE * len(positions))
    is_alone = is_common[first_copy] | (checksums < 0)
    return np.where(is_alone, positions, first_copy), np.where(is_alone, -1, checksums)


def find_bundles(data: Dataset) -> np.ndarray:
    """Return the first row of each row's bundle: the rows that must not be split up.

    Those are a user's group and, without groups, the copies of a row. A copy in another
    group is a row that new groups hold too.
    """
    return find_copies(data.X)[0] if data.groups is None else _first_with_same(data.groups)


def deal_folds(
    data: Dataset, n_folds: int, rng: np.random.Generator, bundles: np.ndarray | None = None
) -> np.ndarray:
    """Deal each class out over the folds, bundle by bundle.

    A bundle counts for its rarest class. The rows of a class that only one bundle holds
    get `NO_FOLD`, since no fit could do without them.
    """
    bundles = find_bundles(data) if bundles is None else bundles
    codes, classes = pd.factorize(data.y, sort=True)
    n_bundles = np.bincount(pd.unique(bundles * len(classes) + codes) % len(classes))
    is_dealt, by_rarity = n_bundles[codes] > 1, np.argsort(n_bundles, kind="stable")
    ranks = np.full(len(bundles), len(classes))
    np.minimum.at(ranks, bundles[is_dealt], np.argsort(by_rarity)[codes[is_dealt]])

    firsts = np.flatnonzero(ranks < len(classes))
    order = _order_within(by_rarity[ranks[firsts]], rng.random(len(firsts)))
    folds = np.full(len(bundles), NO_FOLD)
    folds[firsts[order]] = np.arange(len(order)) % n_folds
    return np.where(is_dealt, folds[bundles], NO_FOLD)


def _first_with_same(values: np.ndarray) -> np.ndarray:
    codes, _ = pd.factorize(values)  # numbered as they first appear
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes]


def _order_within(codes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort by code and then by key, several times as fast as `np.lexsort`."""
    order = np.argsort(keys)
    narrow = codes.astype(np.min_scalar_type(codes.max(initial=0)))  # gets a radix sort
    return order[np.argsort(narrow[order], kind="stable")]
