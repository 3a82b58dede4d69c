"""Find the answered lines of a spreadsheet, however it was saved."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import openpyxl

from skal.campaign.marks import MARK_FIELD, read_mark

#: The headings that skal reads. A sheet names its rows under one of the first two.
HEADINGS = ("row", "id", "label", MARK_FIELD)
_MAX_MEGABYTES, _MAX_UNPACKED_MEGABYTES = 100, 200
_LAST_XLSX_LINE = 2**20
#: Digits, perhaps in groups of three. "1.000" may be 1 or 1000, so it does not match.
_ROW_NUMBER = re.compile(r"'?(?!\d+[.,]000$)(\d+|\d{1,3}(?:[.,'\s]\d{3})+)(?:[.,]00?)?")


class Line(NamedTuple):
    """A line with an answer: its number, and its cells under each of `HEADINGS`."""

    number: int
    cells: dict[str, Any]


def read_lines(path: Path, encoding: str) -> list[Line]:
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
        advice = "" if is_workbook(path) else f" {advise_on_encoding(encoding)}"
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


def advise_on_encoding(encoding: str) -> str:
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


def as_position(cell: Any) -> int | None:
    """Return the row number in a cell, if there is one."""
    number = _ROW_NUMBER.fullmatch(str(cell).strip())
    return None if number is None else int(re.sub(r"\D", "", number[1]))


def _answered_lines(table: Iterable[Sequence[Any]], where: str) -> list[Line] | None:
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
            lines.append(Line(number, cells))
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
    return as_position(cells.get("row")) is None and not _has_mark(line)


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


def _read_workbook(file: BinaryIO, path: Path) -> list[list[Line] | None]:
    tables = []
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # or all lines are filled up to the farthest cell
            table = sheet.iter_rows(max_row=_LAST_XLSX_LINE, values_only=True)
            tables.append(_answered_lines(table, f"{path}, tab {sheet.title!r}"))
    return tables


def _read_csv(path: Path, encoding: str) -> list[list[Line] | None]:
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
