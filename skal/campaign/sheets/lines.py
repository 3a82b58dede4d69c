"""Find the answered lines of a spreadsheet, however it was saved."""

import csv
import io
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl

from skal.campaign.marks import MARK_FIELD

#: The headings that skal reads. A sheet names its rows under one of the first two.
HEADINGS = ("row", "id", "label", MARK_FIELD)


class Line(NamedTuple):
    """A line with an answer: its number, and its cells under each of `HEADINGS`."""

    number: int
    cells: dict[str, Any]


def read_lines(path: Path, encoding: str) -> list[Line]:
    """Return the lines whose label cell is filled."""
    lines, has_header = [], False
    for table in _read_workbook(path) if is_workbook(path) else _read_csv(path, encoding):
        places = None
        for number, line in enumerate(table, start=1):
            if _is_header(line):
                places, has_header = _find_columns(line, f"{path}, line {number}"), True
            elif places is not None:
                cells = {name: line[i] if i < len(line) else None for name, i in places}
                if as_word(cells["label"]):
                    lines.append(Line(number, cells))
    if not has_header:
        advice = "" if is_workbook(path) else f" {advise_on_encoding(encoding)}"
        raise ValueError(
            f"{path} has no line with the headings 'label' and 'row' or 'id'.{advice}"
        )
    return lines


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


def _is_header(line: Any) -> bool:
    words = set(map(as_word, line))
    return "label" in words and len(words.intersection(HEADINGS)) > 1


def _find_columns(header: Any, where: str) -> list[tuple[str, int]]:
    words = list(map(as_word, header))
    for name in HEADINGS:
        # Beside `row`, `id` is a column of the user's data.
        if words.count(name) > 1 and not (name == "id" and "row" in words):
            raise ValueError(f"{where}: two columns {name!r}.")
    return [(name, words.index(name)) for name in HEADINGS if name in words]


def _read_workbook(path: Path) -> list[list[Any]]:
    if not zipfile.is_zipfile(io.BytesIO(path.read_bytes())):
        raise ValueError(f"{path} is not an XLSX workbook.")
    return [list(sheet.values) for sheet in openpyxl.load_workbook(path, data_only=True)]


def _read_csv(path: Path, encoding: str) -> list[list[Any]]:
    # Few columns are read, so a stray byte in the others must not cost the file.
    text = path.read_text(encoding, errors="replace")
    for delimiter in ",;\t|":
        options: Any = {"delimiter": delimiter, "skipinitialspace": True}
        if any(map(_is_header, csv.reader(io.StringIO(text[: 2**16]), **options))):
            reader = csv.reader(io.StringIO(text), strict=True, **options)
            try:
                return [list(reader)]
            except csv.Error as error:
                raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error
    return []
