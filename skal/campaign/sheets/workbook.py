"""Lay out an XLSX sheet so that it is easy to fill in."""

import io
import math
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.drawing.image import Image
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.utils.units import pixels_to_EMU, pixels_to_points
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from skal.campaign.pictures import thumbnails
from skal.campaign.shown import as_plain_text
from skal.campaign.typed import unsure_word

_TEXT_FORMAT = "@"
_MIN_WIDTH, _MAX_WIDTH = 8, 70  # in characters
_LINE_HEIGHT, _MAX_HEIGHT = 15, 409  # in points
_PICTURE_SIDE, _PICTURE_MARGIN, _CHARACTER_WIDTH = 160, 4, 7  # in pixels
_FIRST_SHOWN = 2


def as_workbook(lines: list[list[Any]], images: pd.DataFrame, classes: list[Any]) -> bytes:
    """Return a workbook of these lines, with pictures beside the label column."""
    pictures = [thumbnails(images[name], _PICTURE_SIDE) for name in images]
    pictures = [column for column in pictures if any(column)]
    header, *body = lines
    lines = [[*header[:_FIRST_SHOWN], *["picture"] * len(pictures), *header[_FIRST_SHOWN:]]]
    lines += [
        [*line[:_FIRST_SHOWN], *[None] * len(pictures), *line[_FIRST_SHOWN:]]
        for line in body
    ]
    choices = [text for label in classes if (text := as_plain_text(label)).strip()]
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
    book.save(content := io.BytesIO())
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
