"""Write rows to a new spreadsheet that is easy to fill in."""

import csv
import io
import math
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.drawing.image import Image
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.utils.units import pixels_to_EMU, pixels_to_points
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from skal.campaign.display import as_plain_text, image_columns, rows_as_frame, thumbnails
from skal.campaign.exchange.answers import MARK_FIELD, hand_out, lookalikes, unsure_word
from skal.campaign.exchange.sheet_reader import HEADINGS, as_word, check_size, is_workbook
from skal.campaign.storage.journal import Journal
from skal.data import Rows

#: What a cell holds, in UTF-16 units, less one for the apostrophe before a formula.
_MAX_CELL_LENGTH = 32_766
#: Spreadsheets keep 15 digits of a number.
_LARGEST_EXACT_INTEGER = 10**15 - 1
_FORMULA_STARTS = ("=", "+", "-", "@")
_TEXT_FORMAT = "@"
_MIN_WIDTH, _MAX_WIDTH = 8, 70  # in characters
_LINE_HEIGHT, _MAX_HEIGHT = 15, 409  # in points
_PICTURE_SIDE, _PICTURE_MARGIN, _CHARACTER_WIDTH = 160, 4, 7  # in pixels
_FIRST_SHOWN = 2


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
        content = _as_workbook(lines, images, classes)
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
    units = text.encode("utf-16-le")
    if len(units) <= 2 * _MAX_CELL_LENGTH:
        return text
    # At the start too, as a cell shows only that without scrolling.
    mark = f"[cut: the text has {len(text):,} characters]"
    kept = units[: 2 * (_MAX_CELL_LENGTH - 2 * len(mark) - 2)]
    return f"{mark} {kept.decode('utf-16-le', errors='ignore')} {mark}"


def _as_csv(lines: list[list[Any]], dialect: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, dialect, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_defuse(value) for value in line] for line in lines)
    return text.getvalue().encode("utf-8-sig")


def _defuse(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _as_workbook(lines: list[list[Any]], images: pd.DataFrame, classes: list[Any]) -> bytes:
    """Return a workbook of these lines, with pictures beside the label column."""
    pictures = [thumbnails(images[name], _PICTURE_SIDE) for name in images]
    pictures = [column for column in pictures if any(column)]
    header, *body = lines
    lines = [[*header[:_FIRST_SHOWN], *["picture"] * len(pictures), *header[_FIRST_SHOWN:]]]
    lines += [
        [*line[:_FIRST_SHOWN], *[None] * len(pictures), *line[_FIRST_SHOWN:]]
        for line in body
    ]
    choices = [text for text in map(as_plain_text, classes) if text.strip()]
    choices.append(unsure_word(classes))

    book = openpyxl.Workbook()
    sheet, listing = book.active, book.create_sheet("classes")
    sheet.title, sheet.freeze_panes, listing.sheet_state = "rows", "C2", "hidden"
    _fill(sheet, lines)
    _fill(listing, [[choice] for choice in choices])
    _style(sheet)
    _offer_choices(sheet, len(choices), is_strict=bool(classes))
    _fit_to_text(sheet, max(map(len, choices)))
    for place, column in enumerate(pictures, start=_FIRST_SHOWN):
        _add_pictures(sheet, place, column)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _fill(sheet: Worksheet, lines: list[list[Any]]) -> None:
    wrapped = Alignment("left", "top", wrap_text=True)
    for row, line in enumerate(lines, start=1):
        for column, value in enumerate(line, start=1):
            cell = sheet.cell(row, column, value)
            cell.alignment = wrapped
            if isinstance(value, str):
                cell.data_type = "s"  # openpyxl takes a leading "=" for a formula
            elif type(value) is int:
                cell.number_format = "0"  # or a long one shows as 1.2E+11


def _style(sheet: Worksheet) -> None:
    bold = Font(name="Calibri", bold=True)
    grey = Font(name="Calibri", size=8, color="808080")
    to_fill = PatternFill("solid", fgColor="FFF8DC")
    for cell in sheet[1]:
        cell.font = bold
    for _, label, *_, key in sheet.iter_rows(min_row=2):
        label.number_format = _TEXT_FORMAT  # or the class 1.10 would become 1.1
        label.fill, key.font = to_fill, grey
    sheet.auto_filter.ref = sheet.dimensions  # so that sorting moves whole lines


def _offer_choices(sheet: Worksheet, n_choices: int, is_strict: bool) -> None:
    # A range, as a list within the rule holds no commas and only 255 characters.
    rule = DataValidation(
        "list",
        f"classes!$A$1:$A${n_choices}",
        allow_blank=True,
        showErrorMessage=is_strict,
        errorStyle="warning",
        error="This is not one of the classes in the list.",
    )
    rule.add(f"B2:B{max(2, sheet.max_row)}")
    sheet.add_data_validation(rule)


def _fit_to_text(sheet: Worksheet, longest_choice: int) -> None:
    """Set widths and heights, which not every program works out on opening."""
    n_lines = [1] * sheet.max_row
    for column in sheet.iter_cols():
        texts = [f"{c.value:.8g}" if type(c.value) is float else c.value for c in column]
        lengths = [list(map(len, as_plain_text(text).split("\n"))) for text in texts]
        longest = max(*map(max, lengths), longest_choice * (column[0].column == 2))
        width = min(max(longest + 4, _MIN_WIDTH), _MAX_WIDTH)
        sheet.column_dimensions[column[0].column_letter].width = width
        for row, parts in enumerate(lengths):
            needed = sum(max(1, math.ceil(length / (width - 4))) for length in parts)
            n_lines[row] = max(n_lines[row], needed)
    for row, count in enumerate(n_lines, start=1):
        sheet.row_dimensions[row].height = min(count * _LINE_HEIGHT + 3, _MAX_HEIGHT)


def _add_pictures(sheet: Worksheet, column: int, pictures: list[bytes | None]) -> None:
    room = _PICTURE_SIDE + 3 * _PICTURE_MARGIN
    sheet.column_dimensions[get_column_letter(column + 1)].width = (
        room / _CHARACTER_WIDTH + 1
    )
    for row, jpeg in enumerate(pictures, start=1):
        if jpeg is None:
            continue
        image, line = Image(io.BytesIO(jpeg)), sheet.row_dimensions[row + 1]
        line.height = max(line.height, pixels_to_points(image.height + 3 * _PICTURE_MARGIN))
        # With both corners in one cell, a picture moves with its line when that is sorted.
        corners = [
            AnchorMarker(
                column,
                pixels_to_EMU(_PICTURE_MARGIN + x),
                row,
                pixels_to_EMU(_PICTURE_MARGIN + y),
            )
            for x, y in ((0, 0), (image.width, image.height))
        ]
        image.anchor = TwoCellAnchor("twoCell", *corners)
        sheet.add_image(image)
