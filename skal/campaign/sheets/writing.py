"""Write rows to a new spreadsheet."""

import csv
import io
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skal.campaign.journal import Journal
from skal.campaign.marks import MARK_FIELD, hand_out
from skal.campaign.pictures import image_columns
from skal.campaign.sheets.lines import HEADINGS, as_word, check_size, is_workbook
from skal.campaign.sheets.workbook import as_workbook
from skal.campaign.shown import as_plain_text, rows_as_frame
from skal.campaign.typed import lookalikes
from skal.data import Rows

#: What a cell holds, in UTF-16 units, less one for the apostrophe before a formula.
_MAX_CELL_LENGTH = 32_766
#: Spreadsheets keep 15 digits of a number.
_LARGEST_EXACT_INTEGER = 10**15 - 1
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_sheet(
    journal: Journal, path: Path, rows: np.ndarray, show: Rows, person: str | None
) -> None:
    """Write each row's name, an empty label, what is to be shown, and a key."""
    is_xlsx, classes = is_workbook(path), journal.classes().classes.tolist()
    if path.exists():
        raise FileExistsError(f"{path} exists and may hold answers; choose another name.")
    for alike in [] if is_xlsx else lookalikes(journal.spellings()).values():
        if set(alike) & set(classes):
            raise ValueError(
                f"In a CSV file, a spreadsheet turns the classes {alike} into one number. "
                "Write an .xlsx file, which keeps them apart."
            )
    ids, shown = journal.ids, rows_as_frame(show, rows)
    images = shown.filter(items=image_columns(show))
    for name, column in images.items():  # a path is worth reading; pixels are not
        if not any(isinstance(value, str | Path) for value in column):
            del shown[name]
    taken = set(HEADINGS) - (set() if ids.are_given else {"id"})
    names = [f"{name} (data)" if as_word(name) in taken else name for name in shown]

    lines = [["id" if ids.are_given else "row", "label", *names, MARK_FIELD]]
    own = ids.values[rows] if ids.are_integers else ids.texts(rows)
    marks = hand_out(journal, rows, person)
    for name, cells, mark in zip(own, shown.to_numpy(), marks, strict=True):
        lines.append([name, None, *cells, mark])
    lines = [[_as_cell(value) for value in line] for line in lines]
    if is_xlsx:
        content = as_workbook(lines, images, classes)
    else:
        content = _as_csv(lines, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
    check_size(io.BytesIO(content), path)  # before anyone fills it in
    with path.open("xb") as file:
        file.write(content)


def _as_cell(value: Any) -> Any:
    if isinstance(value, np.timedelta64):  # which counts as an integer
        value = pd.Timedelta(value)
    elif isinstance(value, np.number | np.bool):
        value = value.item()
    if isinstance(value, int):
        return value if abs(value) <= _LARGEST_EXACT_INTEGER else str(value)
    if isinstance(value, Real) and np.isfinite(float(value)):
        return float(value)
    return _shortened(as_plain_text(value)) or None


def _shortened(text: str) -> str:
    if len(units := text.encode("utf-16-le")) <= 2 * _MAX_CELL_LENGTH:
        return text
    # At the start too, as a cell shows only that without scrolling.
    mark = f"[cut: the text has {len(text):,} characters]"
    kept = units[: 2 * (_MAX_CELL_LENGTH - 2 * len(mark) - 2)]
    return f"{mark} {kept.decode('utf-16-le', errors='ignore')} {mark}"


def _as_csv(lines: list[list[Any]], dialect: str) -> bytes:
    writer = csv.writer(text := io.StringIO(), dialect, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_defuse(value) for value in line] for line in lines)
    return text.getvalue().encode("utf-8-sig")


def _defuse(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
