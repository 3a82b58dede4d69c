"""A campaign's state in SQLite. docs/campaign.md describes the format."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"skal")
_LOCK_WAIT_SECONDS = 60
_SCHEMA = (
    "CREATE TABLE pool (n_rows INTEGER NOT NULL, fingerprint TEXT NOT NULL)",
    "CREATE TABLE classes (label TEXT PRIMARY KEY)",
    """CREATE TABLE answers (
        id INTEGER PRIMARY KEY, row INTEGER NOT NULL, label TEXT NOT NULL,
        time TEXT NOT NULL, author TEXT, applied INTEGER NOT NULL)""",
    "CREATE INDEX answers_by_row ON answers (row)",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE, state TEXT NOT NULL)""",
    "CREATE INDEX requests_by_state ON requests (state)",
    """CREATE TABLE audits (
        draw INTEGER NOT NULL, row INTEGER NOT NULL, stratum INTEGER NOT NULL,
        stratum_size INTEGER NOT NULL, was_labeled INTEGER NOT NULL,
        PRIMARY KEY (draw, row))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


class Store:
    """Reads and writes one campaign file, or a database in memory if `path` is None."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._lock = threading.RLock()
        name = ":memory:" if path is None else os.path.abspath(os.path.expanduser(path))
        try:
            self._db = sqlite3.connect(
                name, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot open {name}: {error}. Does its folder exist?") from error
        try:
            self._create_or_check(name)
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
            if self._db.in_transaction:  # a read within a larger block
                yield
                return
            try:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                self._db.commit()
            except BaseException:
                self._db.rollback()
                raise

    def pool(self) -> tuple[int, str] | None:
        """Return the size and fingerprint of the pool, once they are known."""
        return self._db.execute("SELECT n_rows, fingerprint FROM pool").fetchone()

    def set_pool(self, n_rows: int, fingerprint: str) -> None:
        """Note the pool, which may have grown."""
        self._db.execute(
            "REPLACE INTO pool (rowid, n_rows, fingerprint) VALUES (1, ?, ?)",
            (n_rows, fingerprint),
        )

    def classes(self) -> list[Any]:
        """Return the classes that were added."""
        return [
            json.loads(text) for (text,) in self._db.execute("SELECT label FROM classes")
        ]

    def add_classes(self, labels: Iterable[Any]) -> None:
        """Make classes known."""
        values = [(json.dumps(label),) for label in labels]
        self._db.executemany("INSERT OR IGNORE INTO classes VALUES (?)", values)

    def applied_answers(self, after: int) -> list[tuple[int, int, Any]]:
        """Return the id, row and label of the answers that count, from an id on."""
        query = "SELECT id, row, label FROM answers WHERE id > ? AND applied ORDER BY id"
        return [
            (i, row, json.loads(text)) for i, row, text in self._db.execute(query, (after,))
        ]

    def has_answer(self, row: int, label: Any) -> bool:
        """Tell whether the log holds this very answer."""
        answers = self._db.execute("SELECT label FROM answers WHERE row = ?", (row,))
        return any(json.loads(text) == label for (text,) in answers.fetchall())

    def add_answers(
        self, answers: dict[int, Any], by: str | None, *, applied: bool
    ) -> None:
        """Append to the log."""
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self._db.executemany(
            "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?)",
            [(row, json.dumps(label), now, by, applied) for row, label in answers.items()],
        )

    def log(self) -> pd.DataFrame:
        """Return every answer, oldest first."""
        query = "SELECT row, label, time, author, applied FROM answers ORDER BY id"
        columns = ["row", "label", "time", "by", "applied"]
        log = pd.DataFrame(self._db.execute(query).fetchall(), columns=columns)
        return log.assign(
            label=[json.loads(text) for text in log.label],
            time=pd.to_datetime(log.time, utc=True),
            applied=log.applied.astype(bool),
        )

    def rows_in(self, *states: str) -> np.ndarray:
        """Return the rows that are "pending", "skipped" or "closed", oldest first."""
        slots = ", ".join("?" * len(states))
        query = f"SELECT row FROM requests WHERE state IN ({slots}) ORDER BY id"
        found = self._db.execute(query, states)
        return np.array([row for (row,) in found], dtype=np.intp)

    def set_state(self, rows: Iterable[int], state: str) -> None:
        """Mark rows as "pending" or "skipped"."""
        values = [(int(row), state) for row in rows]
        self._db.executemany("REPLACE INTO requests (row, state) VALUES (?, ?)", values)

    def close_requests(self, rows: Iterable[int]) -> None:
        """Mark rows as neither pending nor skipped any more."""
        values = [(int(row),) for row in rows]
        self._db.executemany("UPDATE requests SET state = 'closed' WHERE row = ?", values)

    def audits(self) -> pd.DataFrame:
        """Return every row that an audit drew."""
        return pd.read_sql("SELECT * FROM audits ORDER BY draw, row", self._db)

    def add_audit(self, drawn: pd.DataFrame) -> None:
        """Record one draw: `row`, `stratum`, `stratum_size` and `was_labeled`."""
        (draw,) = self._db.execute(
            "SELECT COALESCE(MAX(draw) + 1, 0) FROM audits"
        ).fetchone()
        values = [(draw, *entry) for entry in drawn.to_numpy(int).tolist()]
        self._db.executemany("INSERT INTO audits VALUES (?, ?, ?, ?, ?)", values)

    def _create_or_check(self, name: str) -> None:
        try:
            with self.transaction(write=False):
                header = self._header()
            # SQLite takes a file of one byte for an empty one.
            if header == (0, 0, 0) and not (
                os.path.isfile(name) and os.path.getsize(name) == 1
            ):
                with self.transaction():  # another process may be doing the same
                    for statement in _SCHEMA if self._header() == header else ():
                        self._db.execute(statement)
                header = self._header()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise
            raise ValueError(f"{name} is not a skal campaign: {error}.") from error
        if header[0] != _APPLICATION_ID:
            raise ValueError(f"{name} is not a skal campaign: it lacks the mark of one.")
        if header[1] > FORMAT:
            raise ValueError(
                f"{name} has campaign format {header[1]}, newer than the {FORMAT} that "
                "this skal reads. Upgrade skal."
            )

    def _header(self) -> tuple[int, ...]:
        names = ("application_id", "user_version", "schema_version")
        return tuple(self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
