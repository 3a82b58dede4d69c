"""A campaign's labels and classes, kept in step with the log in its store."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from skal.campaign.ids import RowIds
from skal.campaign.storage.store import ANYONE, Store
from skal.campaign.storage.tally import Entry, Tally
from skal.data import Labels, distinct
from skal.data.target import as_column, as_labels

_MAX_LISTED = 20


class DisagreementWarning(UserWarning):
    """An answer changed the label of its row, or differs from one that it cannot change."""


class Journal:
    """Follows and extends the log, which other processes may be adding to.

    Those may have another pool: rows that this one lacks are passed over here.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, ids: RowIds, declared: Labels
    ) -> None:
        self.ids, self.declared, self._tally = ids, declared, Tally()
        self.store = Store(path)
        self.store.on_rollback = self._forget
        self.keys = RowKeys(self.store, ids)

    @contextmanager
    def current(self, *, write: bool = False) -> Iterator[Tally]:
        """Open a transaction, and yield the tally of the whole log; only to be read."""
        with self.store.transaction(write=write):
            for entry in self.store.entries(len(self._tally.entries)):
                self._tally.add(entry)
            yield self._tally

    def classes(self) -> Labels:
        """Return an empty set of labels that knows all of today's classes."""
        with self.current() as tally:
            declared = map(tally.resolve, self.declared.classes.tolist())
            known = [*declared, *tally.added_classes, *set(tally.labels.values())]
        known = [label for label in known if label is not None]
        classes = distinct(as_labels(as_column(known), "classes"))
        return replace(self.declared, values=classes[:0], classes=classes)

    def spellings(self) -> dict[Any, Any]:
        """Return the label for each name that an answer may use, former ones included."""
        with self.current() as tally:
            former = {
                old: old if new is None else new for old, new in tally.retired.items()
            }
            return former | {label: label for label in self.classes().classes.tolist()}

    def snapshot(self) -> Labels:
        """Return the labels of this pool as they are now, in order of first answer."""
        with self.current() as tally:
            empty, rows = self.classes(), self.keys.positions(tally.labels)
            values = np.array(list(tally.labels.values()), dtype=empty.classes.dtype)
        return empty.with_rows(rows[rows >= 0], values[rows >= 0])

    def log(self) -> pd.DataFrame:
        """Return the answers and the changes to them, with rows as the user knows them."""
        with self.current() as tally:
            log = pd.DataFrame(tally.entries, columns=Entry._fields, dtype=object)
            log = log.assign(applied=np.array(tally.applied, dtype=bool))
            keys = log.row.dropna().unique()
            names = dict(zip(keys, self.keys.names(keys), strict=True))
        log["row"] = pd.Series([names.get(key) for key in log.row], dtype=object)
        log["time"] = pd.to_datetime(log.time, utc=True, format="ISO8601")
        columns = ["row", "label", "time", "by", "applied", "action", "source", "new_label"]
        log = log.loc[log.action != "add_class", columns].reset_index(drop=True)
        complete = log.columns[log.notna().all()]  # a gap would turn integers into floats
        return log.assign(**log[complete].infer_objects())

    def record(self, answers: list[Entry]) -> dict[Any, Any]:
        """Check and log answers, and return the labels that are new or changed."""
        with self.current(write=True) as tally:
            answers = [answer for answer in answers if not tally.is_repeat(answer)]
            self._check_classes(answers, tally)
            before = {answer.row: tally.labels.get(answer.row) for answer in answers}
            entries = self._append(answers)
            self._close_assignments(entries, tally)
            self._warn_of_changes(before, tally)
            self._warn_of_unheard(entries, tally)
            changed = [row for row, old in before.items() if tally.labels.get(row) != old]
            labels = [tally.labels[row] for row in changed]
            return dict(zip(self.keys.names(changed), labels, strict=True))

    def withdraw(self, positions: np.ndarray, by: str | None) -> None:
        """Take back the labels of rows, with all votes for them."""
        with self.current(write=True) as tally:
            rows = list(dict.fromkeys(self.keys.of(positions)))
            if bare := [row for row in rows if row not in tally.labels]:
                raise ValueError(f"The rows {self.keys.names(bare)} have no label.")
            self._append([Entry("withdraw", row, tally.labels[row], by=by) for row in rows])

    def as_class(self, label: Any) -> Any:
        """Return a name in the form that the log keeps, if a class can have it."""
        known = replace(self.classes(), is_closed=False)
        if not known.accepts(label):
            raise ValueError(
                f"{label!r} cannot be a class beside {known.classes.tolist()}."
            )
        return np.asarray(label).item()

    def add_class(self, label: Any) -> None:
        """Make a class known, or known again."""
        with self.current(write=True):
            self._append([Entry("add_class", label=self.as_class(label))])

    def retire_classes(self, labels: list[Any], into: Any, by: str | None) -> None:
        """Give classes another name or, if that is None, remove them."""
        with self.current(write=True) as tally:
            known = self.classes().classes.tolist()
            if unknown := [label for label in labels if label not in known]:
                raise ValueError(f"{unknown} are not among the classes {known}.")
            labels = [label for label in known if label in labels and label != into]
            if tally.resolve(into) not in (into, *labels):
                raise ValueError(
                    f"{into!r} was the name of another class, and sheets that are still "
                    "out may use it. Choose another, or call add_class and merge_classes."
                )
            others = {row: old for row, old in tally.labels.items() if old not in labels}
            action = "remove_class" if into is None else "rename_class"
            self._append([Entry(action, None, label, into, by) for label in labels])
            self._warn_of_changes(others, tally)

    def _forget(self) -> None:
        """Drop what was learnt within a transaction that failed."""
        self._tally, self.keys = Tally(), RowKeys(self.store, self.ids)

    def _append(self, entries: list[Entry]) -> list[Entry]:
        tally, start = self._tally, len(self._tally.entries)
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        for entry in entries:
            entry = entry._replace(time=now)
            tally.add(entry._replace(standing=entry.source and tally.standing_of(entry)))
        self.store.add_entries(tally.entries[start:])
        return tally.entries[start:]

    def _check_classes(self, answers: list[Entry], tally: Tally) -> None:
        # What was written before a class was retired is no mistake; what is told now is.
        given, retired = [a for a in answers if a.action == "answer"], list(tally.retired)
        current = {a.row: a.label for a in given if a.label not in retired}
        known, refused = self.classes().with_answers(current)
        refused |= {
            a.row: a.label for a in given if a.source == "tell" and a.label in retired
        }
        if refused:
            named = dict(zip(self.keys.names(refused), refused.values(), strict=True))
            raise ValueError(
                f"Nothing was stored: the answers {named} (by row) do not belong "
                f"with the classes {known.classes.tolist()}. add_class adds one."
            )

    def _close_assignments(self, entries: list[Entry], tally: Tally) -> None:
        unsure = [e for e in entries if e.action == "unsure"]
        heard = unsure + [e for e in entries if tally.resolve(e.label) is not None]
        self.store.close_assignments([entry.row for entry in heard], ANYONE)
        for by in {entry.by for entry in heard} - {None}:
            self.store.close_assignments([e.row for e in heard if e.by == by], by)
        self.store.set_assignments([(e.row, e.by or ANYONE) for e in unsure], "skipped")
        labelled = [entry.row for entry in heard if entry.row in tally.labels]
        self.store.close_assignments(labelled, state="skipped")

    def _warn_of_changes(self, before: dict[int, Any], tally: Tally) -> None:
        changes = [
            (row, f"had {old!r} and got {tally.labels[row]!r}")
            for row, old in before.items()
            if old is not None and tally.labels[row] != old
        ]
        self._warn(changes, "The new labels count")

    def _warn_of_unheard(self, entries: list[Entry], tally: Tally) -> None:
        """Warn of answers that had no say. One that was outvoted had its say."""
        unheard = []
        for entry in entries:
            label, kept = tally.resolve(entry.label), tally.labels.get(entry.row)
            has_say = entry.standing == "vote" and entry.row not in tally.final
            if entry.action == "answer" and label is None:
                unheard.append((entry.row, f"got {entry.label!r}, which was removed"))
            elif entry.action == "answer" and label != kept and not has_say:
                unheard.append((entry.row, f"had {kept!r} and got {label!r}"))
        self._warn(unheard, "The labels stay as they were")

    def _warn(self, cases: list[tuple[int, str]], outcome: str) -> None:
        if not cases:
            return
        rows, texts = zip(*cases[:_MAX_LISTED], strict=True)
        listed = list(map("row {} {}".format, self.keys.names(rows), texts))
        if len(cases) > len(listed):
            listed.append(f"and {len(cases) - len(listed)} more")
        message = f"Answers disagree: {'; '.join(listed)}. {outcome}; the log has all."
        warnings.warn(message, DisagreementWarning, stacklevel=5)


class RowKeys:
    """Translates between keys and positions, within a transaction.

    Without ids a key is a position. With ids, a row gets its key when it is first
    asked for or told, so that opening a file does not read the whole pool's ids.
    """

    def __init__(self, store: Store, ids: RowIds) -> None:
        self.store, self.ids = store, ids
        self._positions: dict[int, int] = {}

    def count(self) -> int:
        """Return the number of keys; they run from 0."""
        if self.ids.are_given:
            return self.store.n_ids()
        return max(self.ids.n_rows, self.store.header().n_rows)

    def of(self, positions: np.ndarray) -> list[int]:
        """Return the keys of rows, and give one to those that have none."""
        if not self.ids.are_given:
            return positions.tolist()
        keys = self.store.keys_of(self.ids.texts(positions))
        self._positions.update(zip(keys, positions.tolist(), strict=True))
        return keys

    def positions(self, keys: Iterable[int]) -> np.ndarray:
        """Return the positions of rows; -1 for those that are not in this pool."""
        keys = list(keys)
        if not self.ids.are_given:
            positions = np.array(keys, dtype=np.intp)
            return np.where(positions < self.ids.n_rows, positions, -1)
        if new := [key for key in keys if key not in self._positions]:
            found = self.ids.find(self.store.ids_of(new))
            self._positions.update(zip(new, found.tolist(), strict=True))
        return np.array([self._positions[key] for key in keys], dtype=np.intp)

    def present(self, keys: Iterable[int]) -> np.ndarray:
        """Return the positions of those rows that are in this pool, each once."""
        positions = self.positions(dict.fromkeys(keys))
        return positions[positions >= 0]

    def names(self, keys: Iterable[int]) -> list[Any]:
        """Return what the user calls these rows, also if they have left the pool."""
        keys = list(keys)
        if not self.ids.are_given:
            return keys
        positions = self.positions(keys)
        names, absent = self.ids.values[positions].tolist(), np.flatnonzero(positions < 0)
        for place, text in zip(
            absent, self.store.ids_of([keys[place] for place in absent]), strict=True
        ):
            names[place] = int(text) if self.ids.are_integers and text.isdecimal() else text
        return names
