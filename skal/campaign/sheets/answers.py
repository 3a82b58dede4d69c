"""Turn the lines of a filled sheet into answers, or say what is wrong with which."""

import math
import reprlib
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

from skal.campaign.ids import as_text
from skal.campaign.journal import Journal
from skal.campaign.marks import MARK_FIELD, read_mark
from skal.campaign.sheets.lines import (
    Line,
    advise_on_encoding,
    as_position,
    as_word,
    is_workbook,
    read_lines,
)
from skal.campaign.store import Handout
from skal.campaign.tally import Entry, Tally
from skal.campaign.typed import as_saved_number, is_unsure, lookalikes, match_class

_MAX_LISTED_PROBLEMS = 20
#: Stands for any sheet without keys, which is older than all that have them.
_UNMARKED = Handout(0, "", None, has_ids=False)


class _LineError(Exception):
    """One line cannot be read; the others still are, so that all can be reported."""


def read_answers(
    journal: Journal, path: Path, by: str | None, encoding: str
) -> list[Entry]:
    """Return the answers of a sheet, by their sheet's age and new rows first."""
    lines = read_lines(path, encoding)
    with journal.current() as tally:
        reader = _Reader(journal, tally, path, by)
        problems = reader.read(lines)
        if problems:
            advice = (
                f"The classes are {journal.classes().classes.tolist()}; add_class adds one."
            )
            is_garbled = not all(problem.isascii() for problem in problems)
            if is_garbled and not is_workbook(path):
                advice = f"{advise_on_encoding(encoding)} {advice}"
            raise ValueError(
                f"Nothing from {path} was stored. {advice} Lines to mend "
                f"({len(problems)}):\n" + "\n".join(problems[:_MAX_LISTED_PROBLEMS])
            )
        reader.check_provenance()
        answers = reader.new_versions()
        return sorted(answers, key=lambda a: (a.handout or 0, a.row in tally.labels))


class _Reader:
    def __init__(self, journal: Journal, tally: Tally, path: Path, by: str | None) -> None:
        self.journal, self.tally, self.path, self.by = journal, tally, path, by
        store = journal.store
        self.header, self.handouts = store.header(), store.handouts()
        self.n_keys, self.spellings = journal.keys.count(), journal.spellings()
        self.lookalikes = lookalikes(self.spellings)
        self.answers: dict[Any, Entry] = {}
        self.seen: set[Handout] = set()

    def read(self, lines: list[Line]) -> list[str]:
        """Gather the answers, and return what is wrong with the other lines."""
        problems = []
        for number, cells in lines:
            try:
                handout, key = self._find_row(cells)
            except _LineError as error:
                problems.append(f"line {number}: {error}")
                continue
            try:
                self._add(handout, key, cells["label"])
            except _LineError as error:
                name = self.journal.keys.names([key])[0]
                problems.append(f"line {number}, row {name}: {error}")
        return problems

    def check_provenance(self) -> None:
        """Refuse or report a sheet that may not be what the caller takes it for."""
        if others := {h.person for h in self.seen if self.by and h.person} - {self.by}:
            warnings.warn(
                f"{self.path} was written for {sorted(others)}. Its answers count as "
                f"those of {self.by!r}.",
                stacklevel=4,
            )
        keyless = [answer for answer in self.answers.values() if not answer.handout]
        if all(map(self.tally.is_repeat, keyless)):
            return
        asked = self.journal.store.keyless_rows()
        if 2 * sum(answer.row in asked for answer in keyless) < len(keyless):
            raise ValueError(
                f"Nothing from {self.path} was stored: its answers for the rows "
                f"{reprlib.repr(self.journal.keys.names(a.row for a in keyless))} have no "
                "skal_key, so they may be for another question. Only skal 0.1.0 wrote "
                "sheets without keys, and it never asked for most of these rows. Read a "
                "copy that has the keys or, if the answers do belong here, tell them."
            )

    def new_versions(self) -> list[Entry]:
        """Return the answers of those sheets in the file that were never read like this."""
        sheets = defaultdict(list)
        for answer in self.answers.values():
            sheets[answer.sheet].append(answer)
        new, outdated = [], []
        for answers in sheets.values():
            if self.tally.was_read(answers):
                outdated += [a.row for a in answers if not self.tally.is_repeat(a)]
            else:
                new += answers
        if outdated:
            warnings.warn(
                f"{self.path} is a version that was read before, so it changes nothing. A "
                f"later one differs in the rows {self.journal.keys.names(outdated)}; to go "
                "back to these answers, tell them.",
                stacklevel=4,
            )
        return new

    def _add(self, handout: Handout, key: int, typed: Any) -> None:
        label = match_class(typed, self.spellings)
        answer = Entry(
            "unsure" if label is None else "answer",
            key,
            label,
            by=self.by or handout.person,
            source="sheet",
            handout=handout.number,
        )
        # A workbook knows which of its cells are text; a CSV file does not.
        is_text = isinstance(typed, str) and is_workbook(self.path)
        alike = None if is_text else self.lookalikes.get(as_saved_number(typed))
        if alike and not self.tally.is_repeat(answer):
            raise _LineError(
                f"the number {typed!r} could be any of {alike}; enter it as text in an "
                ".xlsx file, or after an apostrophe"
            )
        if label is None and not is_unsure(typed):
            raise _LineError(f"{typed!r} is no known class")
        if (earlier := self.answers.setdefault(answer.origin, answer)) != answer:
            said = "unsure" if earlier.label is None else earlier.label
            raise _LineError(f"an earlier line says {said!r}")
        self.seen.add(handout)

    def _find_row(self, cells: dict[str, Any]) -> tuple[Handout, int]:
        if not as_word(cells.get(MARK_FIELD)):
            return _UNMARKED, self._find_unmarked_row(cells)
        if (mark := read_mark(cells[MARK_FIELD])) is None:
            raise _LineError(f"{cells[MARK_FIELD]!r} is not a key that skal wrote")
        token, key = mark
        if (handout := self.handouts.get(token)) is None:
            raise ValueError(
                f"{self.path} is another campaign's sheet: this one never wrote it. "
                "Nothing was stored. To use its answers anyway, pass them to tell."
            )
        cell = cells.get("id" if handout.has_ids else "row")
        if key >= self.n_keys or self._names_another_row(cell, key, handout):
            raise _LineError(
                f"{cell!r} is not the row that its skal_key is for. Were only some "
                "columns sorted?"
            )
        return handout, key

    def _names_another_row(self, cell: Any, key: int, handout: Handout) -> bool:
        """Tell a wrong row from an id that a spreadsheet has rounded or reformatted."""
        if not handout.has_ids:
            return as_position(cell) not in (None, key)
        (own,), text = self.journal.store.ids_of([key]), as_text(cell)
        if text == own or self.journal.ids.find([text])[0] < 0:
            return False
        try:
            return not math.isclose(float(text), float(own), rel_tol=1e-14)
        except ValueError:
            return True

    def _find_unmarked_row(self, cells: dict[str, Any]) -> int:
        ids, cell = self.journal.ids, cells.get("row", cells.get("id"))
        # Without a key, nothing shows whether the id 7 was 007, or a long one was rounded.
        if "row" not in cells or (ids.are_given and not self.header.n_rows):
            raise _LineError(f"{cell!r} has no skal_key; pass such answers to tell")
        # A position is its own key, as the file has kept the id of each old position.
        n_rows = self.header.n_rows if ids.are_given else ids.n_rows
        if (position := as_position(cell)) is None or position >= n_rows:
            raise _LineError(f"{cell!r} is no row of the pool")
        return position
