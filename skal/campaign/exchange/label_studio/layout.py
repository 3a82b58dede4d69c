"""What people see in Label Studio: the data of tasks, and the config that lays it out."""

import base64
import html
import re
from collections.abc import Collection
from decimal import Decimal
from itertools import count
from numbers import Integral, Real
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from skal.campaign.display import (
    as_plain_text,
    image_columns,
    is_address,
    rows_as_frame,
    thumbnails,
)
from skal.campaign.exchange.answers import MARK_FIELD
from skal.campaign.exchange.label_studio.choices import CONTROL
from skal.data import Rows

ROW_FIELD, NOTE_FIELD = "row", "skal_note"
#: The fields that a task's page shows. Projects of skal 0.2 show "table", which is HTML.
_PAGE_FIELD = r"image|image_\d+|text|summary|table"
_IMAGE_SIDE = 640
_MAX_UNFILTERED_CLASSES = 20
#: A browser rounds larger integers.
_MAX_EXACT_NUMBER = 2**53
#: Keeps the choices in sight below a long row, and lines up the values of a summary.
_STYLE = """
    .skal-choices {
      position: sticky; bottom: 0; z-index: 10; max-height: 40vh; overflow-y: auto;
      --paper: var(--color-neutral-background, white);
      background: var(--paper); box-shadow: 0 1em var(--paper); border-top: 1px solid gray;
    }
    .skal-summary span {
      display: inline-block; white-space: pre-wrap; padding: 2px 0 2px 12em;
      text-indent: -12em; tab-size: 12em;
    }
  """


def page_fields(show: Rows) -> list[str]:
    """Return the fields that a new project shows: images, and a text or a summary."""
    return list(_page(*_split(show, np.arange(1))))


def task_data(show: Rows, rows: np.ndarray, config: str) -> list[dict[str, Any]]:
    """Return what a project's page shows of each row, and its columns for the task list."""
    images, rest = _split(show, rows)
    shown = re.findall(rf'value="\$({_PAGE_FIELD})"', config)
    fields = _page(images, rest, as_html="table" in shown)
    if rest.shape[1] > 1:
        for name, column in rest.items():
            field = _field_name(name, [*fields, ROW_FIELD, NOTE_FIELD, MARK_FIELD])
            fields[field] = [_as_sortable(value) for value in column]
    if missing := [name for name in shown if name not in fields]:
        raise ValueError(
            f"The project shows each row as {missing}, but these rows are "
            f"{page_fields(show)}. Pass the same kind of show= in every call."
        )
    return [
        dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
    ]


def make_config(mark: str, fields: list[str], n_classes: int) -> str:
    """Return a config that shows these fields above an empty list of classes."""
    view = ElementTree.Element("View", className=mark)
    ElementTree.SubElement(view, "Style").text = _STYLE
    for name in fields:
        box = ElementTree.SubElement(view, "View", className=f"skal-{name}")
        tag = ElementTree.SubElement(box, "Text", name=name, value=f"${name}")
        if name.startswith("image"):
            tag.tag = "Image"
            tag.attrib |= {"maxWidth": f"{_IMAGE_SIDE}px", "zoomControl": "true"}
    footer = ElementTree.SubElement(view, "View", className="skal-choices")
    if n_classes > _MAX_UNFILTERED_CLASSES:
        ElementTree.SubElement(
            footer, "Filter", name="filter", toName=CONTROL, minlength="1"
        )
    options = {"choice": "single-radio", "showInline": "true", "required": "true"}
    ElementTree.SubElement(footer, "Choices", options, name=CONTROL, toName=fields[0])
    return ElementTree.tostring(view, "unicode")


def _split(show: Rows, rows: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows' images, and their other columns."""
    shown, images = rows_as_frame(show, rows), image_columns(show)
    if shown.columns.empty:
        raise ValueError(
            "People could not read the rows of X. Pass show=, with a text, an image or a "
            "table row for each."
        )
    return shown[images], shown.drop(columns=images)


def _page(
    images: pd.DataFrame, rest: pd.DataFrame, as_html: bool = False
) -> dict[str, list[Any]]:
    fields = {
        f"image_{place}" if place else "image": _image_sources(images[name])
        for place, name in enumerate(images)
    }
    if rest.shape[1] == 1:
        fields["text"] = [_as_shown(value) for value in rest.iloc[:, 0]]
    elif rest.shape[1]:
        name, join = ("table", _as_html) if as_html else ("summary", _as_lines)
        fields[name] = [join(rest.columns, row) for row in rest.to_numpy()]
    return fields


def _field_name(column: Any, taken: Collection[str]) -> str:
    """Return a free name by which the server can sort.

    It reads punctuation and "__" as a path into a task, and a number as an index.
    """
    words = re.findall(r"[0-9A-Za-z\x80-\U0010ffff]+", as_plain_text(column))
    name = "_".join(words if any(map(str.isalpha, "".join(words))) else ["column", *words])
    numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(field for field in numbered if field not in taken)


def _as_shown(value: Any) -> str:
    is_number = isinstance(value, float) and pd.notna(value)
    return f"{value:.12g}" if is_number else as_plain_text(value)


def _as_sortable(value: Any) -> float | str | None:
    """Keep a number a number, so that 9 comes before 10, and a gap a gap."""
    text = _as_shown(value)
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    if text and is_number and abs(value) < _MAX_EXACT_NUMBER:
        return int(value) if isinstance(value, Integral) else float(f"{float(value):.12g}")
    return text or None


def _as_lines(names: Any, values: Any) -> str:
    """Return a row as text. Label Studio's Table would sort it, and show ten cells."""
    indented = ("\n\t".join(_as_shown(value).splitlines()) for value in values)
    return "\n".join(map("{}:\t{}".format, map(_as_shown, names), indented))


def _as_html(names: Any, values: Any) -> str:
    line = (
        '<tr><th style="text-align: left; vertical-align: top; padding: 2px 1em 2px 0">{}'
        '</th><td style="white-space: pre-wrap">{}</td></tr>'
    )
    cells = ([html.escape(_as_shown(cell)) for cell in part] for part in (names, values))
    return f"<table>{''.join(map(line.format, *cells))}</table>"


def _image_sources(column: pd.Series) -> list[str]:
    """Put each image into its task, so that the server needs no access to any folder."""
    sources = [as_plain_text(value) if is_address(value) else "" for value in column]
    for place, jpeg in enumerate(thumbnails(column, _IMAGE_SIDE)):
        if jpeg is not None:
            sources[place] = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return sources
