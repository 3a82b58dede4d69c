"""Encoded rows by key: the most recent in memory, and all of them in a folder."""

import hashlib
import os
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

FILE_NAME = "skal-encodings.sqlite"
#: Room for some 300,000 rows of either default model.
_MAX_BYTES = 2**29
_ENTRY_BYTES = 200  # a key, and Python's own records
_LOCK_SECONDS = 60

#: Rows are kept as their float32 bytes, which no caller can change.
Found = dict[bytes, bytes]


def digest(*parts: Any) -> bytes:
    """Return a checksum of some buffers."""
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.digest()


class RecentRows:
    """Forgets the rows that were used longest ago, to stay within `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.n_bytes = max_bytes, 0
        self._rows: OrderedDict[bytes, bytes] = OrderedDict()
        # Also keeps two threads from encoding the same item, or sharing a tokenizer.
        self._lock = threading.Lock()

    def get(self, keys: list[bytes], compute: Callable[[list[bytes]], Found]) -> Found:
        """Return the rows of distinct keys, computing those that are not here."""
        with self._lock:
            if missing := [key for key in keys if key not in self._rows]:
                new = compute(missing)
                self._rows.update(new)
                self.n_bytes += sum(len(row) + _ENTRY_BYTES for row in new.values())
            for key in keys:
                self._rows.move_to_end(key)
            found = {key: self._rows[key] for key in keys}
            while self.n_bytes > self.max_bytes:
                self.n_bytes -= len(self._rows.popitem(last=False)[1]) + _ENTRY_BYTES
            return found


RECENT = RecentRows(_MAX_BYTES)


def encode_once(
    items: Mapping[bytes, Any],
    encode: Callable[[list[Any]], Iterable[np.ndarray]],
    folder: str | os.PathLike[str] | None,
) -> Found:
    """Return each item's row, from the folder, from memory, or else from `encode`."""

    def compute(keys: list[bytes]) -> Found:
        rows = encode([items[key] for key in keys])
        return {key: row.tobytes() for key, row in zip(keys, rows, strict=True)}

    if folder is None:
        return RECENT.get(list(items), compute)
    with closing(_connect(Path(folder).expanduser())) as store, store:
        marks = ",".join("?" * len(items))
        found = dict(store.execute(f"SELECT * FROM rows WHERE key IN ({marks})", [*items]))
        if new := RECENT.get([key for key in items if key not in found], compute):
            store.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", new.items())
    return found | new


def _connect(folder: Path) -> sqlite3.Connection:
    folder.mkdir(parents=True, exist_ok=True)
    store = sqlite3.connect(folder / FILE_NAME, timeout=_LOCK_SECONDS)
    store.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, row BLOB)")
    return store
