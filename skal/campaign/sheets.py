"""Write rows to a spreadsheet, and read the answers back."""

import csv
import io
import re
import zipfile
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from skal.campaign.typed import match_class

_HEADER = ("row", "label")
_MAX_CELL_LENGTH = 32_767
_FORMULA_STARTS = ("=", "+", "-", "@")
#: Digits, perhaps in groups of three. "1.000" may be 1 or 1000, so it does not match.
_ROW_NUMBER = re.compile(r"'?(?!\d+[.,]000$)(\d+|\d{1,3}(?:[.,'\s]\d{3})+)(?:[.,]00?)?")
_MAX_LISTED_PROBLEMS = 20


def write_sheet(path: Path, rows: np.ndarray, shown: pd.DataFrame) -> None:
    """Write the row numbers, an empty label column and what is to be shown."""
    names = [f"{name} (data)" if _word(name) in _HEADER else name for name in shown]
    lines = [[*_HEADER, *names]]
    lines += [
        [row, None, *cells] for row, cells in zip(rows.tolist(), shown.values, strict=True)
    ]
    lines = [[_as_cell(value) for value in line] for line in lines]
    if path.exists():
        raise FileExistsError(f"{path} exists and may hold answers; choose another name.")
    if _is_workbook(path):
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        for cell in (cell for line in book.active for cell in line):
            if isinstance(cell.value, str):
                cell.data_type = "s"  # openpyxl takes a leading "=" for a formula
        book.active.freeze_panes = "C2"
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.writer(
                file,
                "excel-tab" if path.suffix == ".tsv" else "excel",
                quoting=csv.QUOTE_NONNUMERIC,
            )
            writer.writerows([_defuse(value) for value in line] for line in lines)


def read_sheet(
    path: Path, classes: list[Any], n_rows: int, encoding: str
) -> dict[int, Any]:
    """Return the label of each answered row, or say what is wrong with which."""
    answers: dict[int, Any] = {}
    problems = []
    for line, row_cell, typed in _answer_cells(path, encoding):
        number = _ROW_NUMBER.fullmatch(str(row_cell).strip())
        if number is None or (row := int(re.sub(r"\D", "", number[1]))) >= n_rows:
            problems.append(f"line {line}: {row_cell!r} is no row of the pool")
        elif (label := match_class(typed, classes)) is None:
            problems.append(f"line {line}, row {row}: {typed!r} is no known class")
        elif answers.setdefault(row, label) != label:
            problems.append(
                f"line {line}, row {row}: an earlier line says {answers[row]!r}"
            )
    if problems:
        raise ValueError(
            f"Nothing from {path} was stored. The classes are {classes}; "
            f"add_class adds one. Lines to mend ({len(problems)}):\n"
            + "\n".join(problems[:_MAX_LISTED_PROBLEMS])
        )
    return answers


def _answer_cells(path: Path, encoding: str) -> list[tuple[int, Any, Any]]:
    """Return the line number, the row cell and the label cell of each filled line."""
    cells, has_header = [], False
    for table in _read_workbook(path) if _is_workbook(path) else _read_csv(path, encoding):
        places = None
        for number, line in enumerate(table, start=1):
            if _is_header(line):
                words, has_header = list(map(_word, line)), True
                if any(words.count(name) > 1 for name in _HEADER):
                    raise ValueError(
                        f"{path}, line {number}: two columns 'row' or 'label'."
                    )
                places = [words.index(name) for name in _HEADER]
            elif places is not None:
                row, typed = (line[i] if i < len(line) else None for i in places)
                if _word(typed):
                    cells.append((number, row, typed))
    if not has_header:
        raise ValueError(
            f"{path} has no line with the headings 'row' and 'label'. If it is not in "
            f"{encoding}, pass its encoding."
        )
    return cells


def _read_workbook(path: Path) -> list[list[Any]]:
    if not zipfile.is_zipfile(io.BytesIO(path.read_bytes())):
        raise ValueError(f"{path} is not an XLSX workbook.")
    return [list(sheet.values) for sheet in openpyxl.load_workbook(path, data_only=True)]


def _read_csv(path: Path, encoding: str) -> list[list[Any]]:
    # Only two columns are read, so a stray byte in the others must not cost the file.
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


def _is_workbook(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise ValueError(f"A spreadsheet must be a .csv or an .xlsx file; got {path.name}.")
    return path.suffix.lower() == ".xlsx"


def _is_header(line: Any) -> bool:
    return set(_HEADER) <= set(map(_word, line))


def _word(cell: Any) -> str:
    return "" if cell is None else str(cell).strip().casefold()


def _as_cell(value: Any) -> Any:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, Real) and np.isfinite(float(value)):
        return value
    return ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", str(value))[
        :_MAX_CELL_LENGTH
    ]


def _defuse(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
