"""A campaign's state in SQLite. docs/campaign-file.md describes the format."""

import json
import os
import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skal.campaign.storage.schema import APPLICATION_ID, FORMAT, upgrade
from skal.campaign.storage.tally import Entry

#: The person of a row that was asked for without a name.
ANYONE = ""
_LOCK_WAIT_SECONDS = 60
_TURN_WAIT_SECONDS = 3600


class Header(NamedTuple):
    """What a file knows about itself and its pool."""

    token: str
    first_format: int
    has_ids: bool
    #: The size and checksum of the pool when it was last opened without ids.
    n_rows: int
    fingerprint: str | None
    #: JSON, from which the refusal of a pool without ids can tell what changed.
    outline: str | None


class KnownPool(NamedTuple):
    """Rows with ids, as they were when they were last seen."""

    #: Equal for an unchanged pool, which then needs no comparison.
    digest: str
    ids: list[str]
    #: The names of the columns behind each column of `checksums`.
    parts: list[list[str]]
    checksums: np.ndarray


class Handout(NamedTuple):
    """A sheet, or a batch of tasks, that was given out."""

    number: int
    token: str
    person: str | None
    has_ids: bool


class Assignment(NamedTuple):
    """A row that was given to a person."""

    row: int
    person: str


class Store:
    """Reads and writes one campaign file, or a database in memory if `path` is None.

    All other methods belong within a `transaction`, and the first of them is `upgrade`.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._lock, self._turn = threading.RLock(), threading.Lock()
        self.is_in_memory = path is None
        #: Called after a transaction has failed, before another can start.
        self.on_rollback: Callable[[], None] = lambda: None
        self.name = (
            ":memory:" if path is None else os.path.abspath(os.path.expanduser(path))
        )
        try:
            self._db = sqlite3.connect(
                self.name, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.OperationalError as error:
            raise OSError(
                f"Cannot open {self.name}: {error}. Does its folder exist?"
            ) from error
        try:
            with self.transaction(write=False):
                self._read_format()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Let go of the file."""
        self._db.close()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Make a block all or nothing; a writing one shuts out other writers."""
        with self._lock:
            if self._db.in_transaction:  # a step within a larger block
                yield
                return
            try:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                self._db.commit()
            except BaseException:
                self._db.rollback()
                self.on_rollback()
                raise

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Let one thread and process at a time into a slow block, while answers go on."""
        name = self.name if self.is_in_memory else f"{self.name}.lock"
        with self._turn, closing(sqlite3.connect(name, _TURN_WAIT_SECONDS)) as lock:
            lock.execute("BEGIN EXCLUSIVE")  # unlike a marker file, it ends with a crash
            yield

    def upgrade(self) -> None:
        """Make the tables of a new file, or migrate those of an old one."""
        if (found := self._read_format()) < FORMAT:
            upgrade(self._db, found)

    def header(self) -> Header:
        """Return what the file knows about itself and its pool."""
        return Header(*self._db.execute("SELECT * FROM campaign").fetchone())

    def set_header(self, header: Header) -> None:
        """Note a change of pool."""
        if header != self.header():
            query = (
                "UPDATE campaign SET (has_ids, n_rows, fingerprint, outline) = (?, ?, ?, ?)"
            )
            self._db.execute(query, header[2:])

    def last_digest(self) -> str | None:
        """Return that of the pool with ids that was opened last."""
        return self._value("SELECT (SELECT digest FROM pools ORDER BY id DESC)")

    def pools(self) -> list[KnownPool]:
        """Return what is remembered of rows with ids; each is in one pool at most."""
        pools = []
        for _, digest, *texts, blob in self._db.execute("SELECT * FROM pools ORDER BY id"):
            ids, parts = map(json.loads, texts)
            checksums = np.frombuffer(blob, "<u4").reshape(len(ids), len(parts))
            pools.append(KnownPool(digest, ids, parts, checksums))
        return pools

    def set_pools(self, pools: list[KnownPool]) -> None:
        """Replace what is remembered of rows with ids; the latest pool comes last."""
        self._db.execute("DELETE FROM pools")
        for digest, ids, parts, checksums in pools:
            blob = checksums.astype("<u4").tobytes()
            self._db.execute(
                "INSERT INTO pools VALUES (NULL, ?, ?, ?, ?)",
                (digest, json.dumps(ids), json.dumps(parts), blob),
            )

    def add_ids(self, ids: list[str]) -> None:
        """Give the next keys to new ids."""
        numbered = enumerate(map(json.dumps, ids), start=self.n_ids())
        self._db.executemany("INSERT INTO ids VALUES (?, ?)", numbered)

    def keys_of(self, ids: list[str]) -> list[int]:
        """Return the key of each id, new or not."""
        query = "SELECT MAX(row) FROM ids WHERE id = ?"  # MAX gives NULL for a new id
        keys = {text: self._value(query, json.dumps(text)) for text in ids}
        new = [text for text, key in keys.items() if key is None]
        keys.update((text, key) for key, text in enumerate(new, start=self.n_ids()))
        self.add_ids(new)
        return [keys[text] for text in ids]

    def ids_of(self, keys: list[int]) -> list[str]:
        """Return the id of each key."""
        query = "SELECT id FROM ids WHERE row = ?"
        return [json.loads(self._value(query, key)) for key in keys]

    def n_ids(self) -> int:
        """Return the number of ids that have a key."""
        return self._value("SELECT COALESCE(MAX(row) + 1, 0) FROM ids")

    def entries(self, start: int) -> Iterator[Entry]:
        """Yield the log, without its first `start` entries."""
        query = "SELECT * FROM log WHERE id > ? ORDER BY id"
        for _, action, row, label, new, *rest in self._db.execute(query, (start,)):
            yield Entry(
                action, row, label and json.loads(label), new and json.loads(new), *rest
            )

    def add_entries(self, entries: Iterable[Entry]) -> None:
        """Append to the log."""
        self._db.executemany(
            "INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(*e[:2], _as_json(e.label), _as_json(e.new_label), *e[4:]) for e in entries],
        )

    def assignments(self, *states: str) -> list[Assignment]:
        """Return those that are "pending", "skipped" or "closed", oldest first."""
        slots = ", ".join("?" * len(states))
        query = f"SELECT row, person FROM assignments WHERE state IN ({slots}) ORDER BY id"
        return list(map(Assignment._make, self._db.execute(query, states)))

    def set_assignments(self, pairs: Iterable[tuple[int, str]], state: str) -> None:
        """Mark rows as "pending" or "skipped", each for a person."""
        query = "REPLACE INTO assignments (row, person, state) VALUES (?, ?, ?)"
        self._db.executemany(query, [(*pair, state) for pair in pairs])

    def close_assignments(
        self, rows: Iterable[int], person: str | None = None, state: str | None = None
    ) -> None:
        """Close the assignments of some rows: all, or those of a person or in a state."""
        self._db.executemany(
            "UPDATE assignments SET state = 'closed' WHERE row = ? "
            "AND person = COALESCE(?, person) AND state = COALESCE(?, state)",
            [(row, person, state) for row in rows],
        )

    def handouts(self) -> dict[str, Handout]:
        """Return all that was given out, by token."""
        found = map(Handout._make, self._db.execute("SELECT * FROM handouts"))
        return {handout.token: handout for handout in found}

    def keyless_rows(self) -> set[int]:
        """Return the rows that may be in sheets of format 1, which have no keys."""
        return {row for (row,) in self._db.execute("SELECT row FROM keyless")}

    def add_handout(self, person: str | None, has_ids: bool) -> str:
        """Record a new sheet or batch of tasks, and return its token."""
        token = secrets.token_hex(6)  # not seeded, as two campaigns may share a seed
        query = "INSERT INTO handouts VALUES (NULL, ?, ?, ?)"
        self._db.execute(query, (token, person, has_ids))
        return token

    def audits(self) -> pd.DataFrame:
        """Return every row that an audit drew."""
        return pd.read_sql("SELECT * FROM audits ORDER BY draw, row", self._db, dtype=int)

    def add_audit(self, drawn: pd.DataFrame) -> None:
        """Record one draw: `row`, `stratum`, `stratum_size` and `was_labeled`."""
        draw = self._value("SELECT COALESCE(MAX(draw) + 1, 0) FROM audits")
        values = [(draw, *entry) for entry in drawn.to_numpy(int).tolist()]
        self._db.executemany("INSERT INTO audits VALUES (?, ?, ?, ?, ?)", values)

    def _value(self, query: str, *parameters: Any) -> Any:
        return self._db.execute(query, parameters).fetchone()[0]

    def _read_format(self) -> int:
        """Return the file's format, 0 if it is new, or refuse it."""
        name, pragmas = self.name, ("application_id", "user_version", "schema_version")
        try:
            mark, found, n_changes = (self._value(f"PRAGMA {key}") for key in pragmas)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise
            raise ValueError(f"{name} is not a skal campaign: {error}.") from error
        # SQLite takes a file of one byte for an empty one.
        is_one_byte = os.path.isfile(name) and os.path.getsize(name) == 1
        if is_one_byte or (mark != APPLICATION_ID and (mark or found or n_changes)):
            raise ValueError(f"{name} is not a skal campaign: it lacks the mark of one.")
        if found > FORMAT:
            raise ValueError(
                f"{name} has campaign format {found}, newer than the {FORMAT} that "
                "this skal reads. Upgrade skal."
            )
        return found


def _as_json(label: Any) -> str | None:
    return None if label is None else json.dumps(label)
