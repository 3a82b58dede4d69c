"""Read the answers in a spreadsheet, however it was saved, or say which lines are wrong."""

import csv
import io
import math
import re
import reprlib
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import openpyxl

from skal.campaign.exchange.answers import (
    MARK_FIELD,
    as_saved_number,
    is_unsure,
    lookalikes,
    match_name,
    read_mark,
)
from skal.campaign.ids import as_text
from skal.campaign.storage.journal import Journal
from skal.campaign.storage.store import Handout
from skal.campaign.storage.tally import Entry, Tally

_MAX_LISTED_PROBLEMS = 20
#: Stands for any sheet without keys, which is older than all that have them.
_UNMARKED = Handout(0, "", None, has_ids=False)
#: The headings that skal reads. A sheet names its rows under one of the first two.
HEADINGS = ("row", "id", "label", MARK_FIELD)
_MAX_MEGABYTES, _MAX_UNPACKED_MEGABYTES = 100, 200
_LAST_XLSX_LINE = 2**20
#: Digits, perhaps in groups of three. "1.000" may be 1 or 1000, so it does not match.
_ROW_NUMBER = re.compile(r"'?(?!\d+[.,]000$)(\d+|\d{1,3}(?:[.,'\s]\d{3})+)(?:[.,]00?)?")


class _Line(NamedTuple):
    """A line with an answer: its number, and its cells under each of `HEADINGS`."""

    number: int
    cells: dict[str, Any]


class _LineError(Exception):
    """One line cannot be read; the others still are, so that all can be reported."""


def read_answers(
    journal: Journal, path: Path, by: str | None, encoding: str
) -> list[Entry]:
    """Return the answers of a sheet, by their sheet's age and new rows first."""
    lines = _read_lines(path, encoding)
    with journal.current() as tally:
        reader = _Reader(journal, tally, path, by)
        problems = reader.read(lines)
        if problems:
            advice = (
                f"The classes are {journal.classes().classes.tolist()}; add_class adds one."
            )
            is_garbled = not all(problem.isascii() for problem in problems)
            if is_garbled and not is_workbook(path):
                advice = f"{_advise_on_encoding(encoding)} {advice}"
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

    def read(self, lines: list[_Line]) -> list[str]:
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
        others = {h.person for h in self.seen if self.by and h.person} - {self.by}
        if others:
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
        label = match_name(typed, self.spellings)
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
        earlier = self.answers.setdefault(answer.origin, answer)
        if self.spellings.get(earlier.label) != self.spellings.get(label):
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
            return _as_position(cell) not in (None, key)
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
        position = _as_position(cell)
        if position is None or position >= n_rows:
            raise _LineError(f"{cell!r} is no row of the pool")
        return position


def _read_lines(path: Path, encoding: str) -> list[_Line]:
    """Return the lines whose label cell is filled."""
    with path.open("rb") as file:
        try:
            check_size(file, path)
            tables = (
                _read_workbook(file, path)
                if is_workbook(path)
                else _read_csv(path, encoding)
            )
        except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
            raise ValueError(f"{path} is not an XLSX workbook: {error}.") from error
    if all(table is None for table in tables):
        advice = "" if is_workbook(path) else f" {_advise_on_encoding(encoding)}"
        raise ValueError(
            f"{path} has no line with the headings 'label' and 'row' or 'id'.{advice}"
        )
    return [line for table in tables for line in table or []]


def check_size(file: BinaryIO, path: Path) -> None:
    """Refuse a spreadsheet that would take very long, or all memory, to read."""
    size, limit, state = file.seek(0, io.SEEK_END), _MAX_MEGABYTES, ""
    if is_workbook(path) and size <= limit * 1e6:
        with zipfile.ZipFile(file) as archive:  # which unpacks no more than it declares
            size = sum(member.file_size for member in archive.infolist())
        limit, state = _MAX_UNPACKED_MEGABYTES, " unpacked"
    if size > limit * 1e6:
        raise ValueError(
            f"{path} takes {size / 1e6:,.0f} MB{state}, and skal reads sheets of up to "
            f"{limit} MB{state}. Put fewer rows, columns or pictures in one sheet."
        )


def _advise_on_encoding(encoding: str) -> str:
    """Return what to do about a CSV file whose text came out garbled."""
    return (
        f"The file was read as {encoding}; if it was saved otherwise, pass encoding=, "
        "such as 'cp1252' or 'utf-16'."
    )


def is_workbook(path: Path) -> bool:
    """Tell an XLSX file from a text file by its name, and refuse any other."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise ValueError(f"A spreadsheet must be a .csv or an .xlsx file; got {path.name}.")
    return path.suffix.lower() == ".xlsx"


def as_word(cell: Any) -> str:
    """Return a cell in the form in which it is compared with a heading."""
    return "" if cell is None else "_".join(str(cell).casefold().split())


def _as_position(cell: Any) -> int | None:
    """Return the row number in a cell, if there is one."""
    number = _ROW_NUMBER.fullmatch(str(cell).strip())
    return None if number is None else int(re.sub(r"\D", "", number[1]))


def _answered_lines(table: Iterable[Sequence[Any]], where: str) -> list[_Line] | None:
    """Return the answered lines of one table; None if it has no headings."""
    lines = []
    places: dict[str, int] = {}
    for number, line in enumerate(table, start=1):
        if not line:
            continue
        cells = {name: line[i] if i < len(line) else None for name, i in places.items()}
        if _is_heading(line, cells):
            places = _find_columns(line, f"{where}, line {number}")
        elif as_word(cells.get("label")):
            lines.append(_Line(number, cells))
        elif not places and _has_mark(line):
            raise ValueError(
                f"{where}, line {number} has no line with the headings 'label' and "
                "'skal_key' above it. Were they renamed, or sorted with the other lines?"
            )
    return lines if places else None


def _is_heading(line: Sequence[Any], cells: dict[str, Any]) -> bool:
    """Tell headings from data in the same words, by its `cells` under those above it."""
    headings = _headings_in(line)
    lacks_key = MARK_FIELD in cells and MARK_FIELD not in headings
    if not headings or lacks_key:
        return False
    return _as_position(cells.get("row")) is None and not _has_mark(line)


def _headings_in(line: Sequence[Any]) -> set[str]:
    found = set(map(as_word, filter(None, line))).intersection(HEADINGS)
    return found if "label" in found and len(found) > 1 else set()


def _has_mark(line: Sequence[Any]) -> bool:
    return any(map(read_mark, filter(None, line)))


def _find_columns(header: Sequence[Any], where: str) -> dict[str, int]:
    words = list(map(as_word, header))
    for name in HEADINGS:
        # Beside `row`, `id` is a column of the user's data.
        if words.count(name) > 1 and not (name == "id" and "row" in words):
            raise ValueError(f"{where}: two columns {name!r}.")
    return {name: words.index(name) for name in HEADINGS if name in words}


def _read_workbook(file: BinaryIO, path: Path) -> list[list[_Line] | None]:
    tables = []
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # or all lines are filled up to the farthest cell
            table = sheet.iter_rows(max_row=_LAST_XLSX_LINE, values_only=True)
            tables.append(_answered_lines(table, f"{path}, tab {sheet.title!r}"))
    return tables


def _read_csv(path: Path, encoding: str) -> list[list[_Line] | None]:
    # Few columns are read, so a stray byte in the others must not cost the file.
    text = path.read_text(encoding, errors="replace")

    def split(text: str, delimiter: str, **options: Any) -> Any:
        lines = io.StringIO(text)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)

    def rank(delimiter: str) -> tuple[bool, int]:
        """Prefer headings with a key, and then the first: a text may hold "id, label"."""
        found = enumerate(map(_headings_in, split(text[: 2**16], delimiter)))
        ranks = [(MARK_FIELD not in words, number) for number, words in found if words]
        return min(ranks, default=(True, len(text)))

    reader = split(text, min(",;\t|", key=rank), strict=True)
    try:
        return [_answered_lines(reader, str(path))]
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error
