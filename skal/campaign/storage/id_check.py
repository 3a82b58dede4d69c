"""Tell ids that stay with their rows from ids that only count the rows of one export.

The file remembers a few checksums for each row, each over a *part* of its columns. A
correction changes one part of a row; a row that moves takes all of them to another id.
"""

import json
import re
import reprlib
import zlib
from itertools import chain, compress

import numpy as np
import pandas as pd

from skal.campaign.display import rows_as_frame
from skal.campaign.ids import RowIds, as_text
from skal.campaign.storage.checksums import fingerprint, hash_parts, hash_rows, join_hashes
from skal.campaign.storage.store import KnownPool, Store
from skal.data import Rows, map_rows, take_rows
from skal.data.containers import input_of, is_lazy, spread_positions

_N_SAMPLED, _N_PARTS = 100, 7
#: Many more would pass the size that SQLite allows for one record.
_MAX_REMEMBERED = 10_000_000
#: A part that has lost more of its values was rewritten, and says nothing about order.
_MAX_CORRECTED_SHARE = 0.1
#: In a table of few distinct rows, corrections make some rows equal others by chance.
_MAX_CHANCE_SHARE = 0.25
#: Under ids that are no count, so many rows may have been swapped as a correction.
_MAX_SWAPPED = 2
_ONE_NUMBER = re.compile(r"\D*(\d{1,15})(?:\.0)?\D*")


class IdCheck:
    """Compares a pool with those that a file remembers.

    The more its ids look like a count, the less evidence it takes to refuse them.
    """

    def __init__(self, ids: RowIds) -> None:
        self.ids, n_rows = ids, ids.n_rows
        sample = spread_positions(n_rows, _N_SAMPLED)
        numbers = _numbers_in(ids.texts(sample))
        #: Whether the ids could be a count that was then shuffled, or lost some rows.
        self.may_count = numbers.max() <= 2 * n_rows and pd.Index(numbers).is_unique
        #: Whether they count the rows as those lie now.
        self.do_count = self.may_count and np.ptp(numbers - sample) == 0

        is_whole = self.may_count and not is_lazy(ids.X)
        self.rows = spread_positions(n_rows, _MAX_REMEMBERED) if is_whole else sample
        self._parts = _deal_columns(take_rows(ids.X, sample), ids.texts(sample))
        X = ids.X if len(self.rows) == n_rows else take_rows(ids.X, self.rows)
        self._fingerprint = fingerprint(X, len(self.rows))
        self._of_all_rows: dict[str, np.ndarray] = {}

    def run(self, store: Store, is_trusted: bool) -> None:
        """Refuse a pool whose rows may have moved to other ids; else remember it."""
        texts = self.ids.texts(self.rows)
        names = "\x1f".join(chain(*self._parts, texts)).encode(errors="replace")
        digest = f"{self._fingerprint},names:{zlib.crc32(names):08x}"
        if self._fingerprint == "random" or digest == store.last_digest():
            return
        pools = []
        for old in store.pools() or _witnesses_of_format_2(store):
            rows = self.ids.find(old.ids)
            doubt = "" if is_trusted else self._doubt(old, rows)
            if doubt:
                raise ValueError(
                    f"Labels in {store.name} could land on the wrong rows: {doubt}. If the "
                    "ids only count the rows of an export, as a default index does, give "
                    "each row the id that it had before. If each id still names the same "
                    "thing, open the campaign once with trust_ids=True."
                )
            is_absent = rows < 0
            if is_absent.any():  # they may return
                absent = list(compress(old.ids, is_absent))
                pools.append(old._replace(ids=absent, checksums=old.checksums[is_absent]))
        checksums = self._checksums(self._parts, self.rows)
        store.set_pools([*pools, KnownPool(digest, texts, self._parts, checksums)])

    def _checksums(self, parts: list[list[str]], rows: np.ndarray) -> np.ndarray:
        X, key = self.ids.X, json.dumps(parts)
        is_one_column = [""] in parts and not is_lazy(X)  # as a matrix is in format 2

        def of_block(block: Rows) -> np.ndarray:
            hashes = hash_parts(block if is_one_column else _as_columns(block), parts)
            return hashes.astype(np.uint32)

        if 2 * len(rows) <= self.ids.n_rows:
            return map_rows(of_block, X, rows)
        if key not in self._of_all_rows:
            self._of_all_rows[key] = map_rows(of_block, X)
        return self._of_all_rows[key][rows]

    def _doubt(self, old: KnownPool, rows: np.ndarray) -> str:
        """Say why the ids of an old pool, now at `rows`, may have left their rows."""
        X, is_here = self.ids.X, rows >= 0
        if not is_here.any():
            return ""
        rows, then, absent = rows[is_here], old.checksums[is_here], old.checksums[~is_here]
        has_shrunk = self.do_count and len(absent) > 0
        n_changed = np.sum((self._checksums(old.parts, rows) != then).any(axis=1))
        if n_changed <= (0 if self.may_count else _MAX_SWAPPED) and not has_shrunk:
            return ""
        read = np.union1d(rows, self.rows) if is_lazy(X) else np.arange(self.ids.n_rows)
        change = _Change(
            then, absent, self._checksums(old.parts, read), np.searchsorted(read, rows)
        )

        n_apart, n_still_apart = change.count_distinct()
        n_needed = n_apart if self.do_count else min(n_apart, 2)
        if self.may_count and n_still_apart < n_needed:
            lost = list(chain(*compress(old.parts, change.is_rewritten)))
            what = f"the columns {reprlib.repr(lost)}" if any(lost) else "many rows"
            return f"{what} have changed, so skal cannot tell whether rows moved"
        if self._have_moved(change):
            return f"rows have turned up under other ids{self._see(rows[change.is_mixed])}"
        # One cell is a correction, but for the last row, whose id a new row may inherit.
        is_new = 2 * change.n_differing > change.is_kept.sum()
        n_unlike = change.n_differing + change.is_rewritten.sum()
        is_new &= (n_unlike > 1) | (rows == rows.max())
        if self.do_count and is_new.any():
            see = self._see(rows[is_new])
            return f"skal cannot tell whether rows were corrected or replaced{see}"
        return ""

    def _have_moved(self, change: "_Change") -> bool:
        if self.do_count:
            return len(change.moved) > 0
        if self.may_count:
            is_likely = change.is_traced | (change.is_mixed & (change.n_differing > 1))
            return bool(is_likely.any() or change.is_mixed.mean() > _MAX_CHANCE_SHARE)
        n_changed = np.sum(change.n_differing > 0)
        return bool(change.is_traced.sum() > max(_MAX_SWAPPED, n_changed / 2))

    def _see(self, rows: np.ndarray) -> str:
        return f" (see the ids {self.ids.values[rows[:3]].tolist()})" if len(rows) else ""


class _Change:
    """What became of the rows `then`, whose ids are now at `places` in a `pool`.

    Those that are `absent` have lost their ids. All are checksums, a column a part.
    """

    def __init__(
        self, then: np.ndarray, absent: np.ndarray, pool: np.ndarray, places: np.ndarray
    ) -> None:
        self._then, differs = then, pool[places] != then
        n_lost = [
            np.sum(~_is_in(old[is_other], new))
            for old, new, is_other in zip(then.T, pool.T, differs.T, strict=True)
        ]
        self.is_rewritten = np.greater(n_lost, max(1, _MAX_CORRECTED_SHARE * len(then)))
        self.is_kept = ~self.is_rewritten
        # Columns that count the rows stay with the ids, wherever the rows go.
        self.is_kept[0] &= differs[:, 0].any()
        self.n_differing = differs[:, self.is_kept].sum(axis=1)

        before, gone, after = (
            join_hashes(c[:, self.is_kept]) for c in (then, absent, pool)
        )
        is_changed, is_open = self.n_differing > 0, np.ones(len(pool), dtype=bool)
        is_open[places[~is_changed]] = False
        is_open[-1] |= len(absent) > 0  # among equal rows, a deletion shows only there
        lost = np.append(before[is_changed], gone)
        #: The contents that one id has lost and another has gained.
        self.moved = lost[_is_in(lost, after[is_open])]
        found, counts = np.unique(after[_is_in(after, self.moved)], return_counts=True)
        pairs = np.column_stack([before, after[places]])
        #: Which rows lost or gained such contents, and which did so with unique ones.
        self.is_mixed = is_changed & _is_in(pairs, self.moved).any(axis=1)
        self.is_traced = is_changed & _is_in(pairs, found[counts == 1]).any(axis=1)

    def count_distinct(self) -> list[int]:
        """Return how many of the old rows differ, with and without the rewritten parts."""
        masks = self.is_kept | self.is_rewritten, self.is_kept
        return [len(pd.unique(join_hashes(self._then[:, mask]))) for mask in masks]


def _is_in(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Do what `np.isin` does, many times faster for a million checksums."""
    return pd.Index(values.ravel()).isin(others).reshape(values.shape)


def _numbers_in(texts: list[str]) -> np.ndarray:
    """Return the one number in each text, as in "7.0" or "row 7"; NaN if there is none."""
    matches = map(_ONE_NUMBER.fullmatch, texts)
    return np.array([float(found[1]) if found else np.nan for found in matches])


def _deal_columns(sample: Rows, ids: list[str]) -> list[list[str]]:
    """Return the columns of each part. The first has those that count as the ids do."""
    sample = _as_columns(sample)
    names, table = list(hash_rows(sample)[1]), rows_as_frame(sample, np.arange(len(ids)))

    def is_counter(column: pd.Series) -> bool:
        texts = [as_text(cell) if np.isscalar(cell) else "" for cell in column]
        if not all(text.isdecimal() for text in texts):
            return texts == ids
        return np.ptp(_numbers_in(texts) - _numbers_in(ids)) == 0

    counters = [name for name in names if name in table and is_counter(table[name])]
    others = np.array([name for name in names if name not in counters], dtype=object)
    parts = [part.tolist() for part in np.array_split(others, _N_PARTS)]
    return [counters, *filter(None, parts)]


def _as_columns(block: Rows) -> Rows:
    """Read a Dataset's rows, and give names to the first columns of a matrix."""
    if is_lazy(block):
        return [input_of(block[row]) for row in range(len(block))]
    if not (isinstance(block, np.ndarray) and block.ndim == 2):
        return block
    named = {str(place): column for place, column in enumerate(block.T[: _N_PARTS - 1])}
    rest = block[:, len(named) :]
    return named | ({f"{len(named)} and up": rest} if rest.size else {})


def _witnesses_of_format_2(store: Store) -> list[KnownPool]:
    """Return the few rows that format 2 remembered, with all their columns in one part."""
    stored = json.loads(store.header().outline or "{}")
    if "witnesses" not in stored:
        return []
    hashes = np.array([(0, value) for value in stored["witnesses"].values()], np.uint64)
    parts: list[list[str]] = [[], stored["columns"]]
    return [KnownPool("", list(stored["witnesses"]), parts, hashes.astype(np.uint32))]
