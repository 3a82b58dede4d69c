"""What people see in Label Studio: the data of tasks, and the config that lays it out."""

import base64
import html
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from skal.campaign.pictures import image_columns, is_address, thumbnails
from skal.campaign.shown import as_plain_text, rows_as_frame
from skal.data import Rows

#: The name of the config's list of classes.
CONTROL = "label"
_TAGS = {"image": "Image", "text": "Text", "table": "HyperText"}
_HIDDEN = "display: none"
_IMAGE_SIDE = 640
_MAX_UNFILTERED_CLASSES = 20


def task_data(show: Rows, rows: np.ndarray) -> list[dict[str, Any]]:
    """Return each row as its images, and its one text or a table of its other columns."""
    shown, images = rows_as_frame(show, rows), image_columns(show)
    fields: dict[str, list[Any]] = {
        f"image_{place}" if place else "image": _image_sources(shown[name])
        for place, name in enumerate(images)
    }
    rest = shown.drop(columns=images)
    if rest.shape[1] == 1:
        fields["text"] = [_as_shown(value) for value in rest.iloc[:, 0]]
    elif rest.shape[1]:
        fields["table"] = [_as_table(rest.columns, row) for row in rest.to_numpy()]
    if not fields:
        raise ValueError(
            "People could not read the rows of X. Pass show=, with a text, an image or a "
            "table row for each."
        )
    return [
        dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
    ]


def make_config(mark: str, fields: list[str], classes: list[Any]) -> str:
    """Return a config that shows these fields of a task above a choice of classes."""
    view = ElementTree.Element("View", className=mark)
    for name in fields:
        tag = ElementTree.SubElement(
            view, _TAGS[name.partition("_")[0]], name=name, value=f"${name}"
        )
        if tag.tag == "Image":
            tag.attrib |= {"maxWidth": f"{_IMAGE_SIDE}px", "zoomControl": "true"}
        elif tag.tag == "HyperText":
            tag.set("inline", "true")
    if len(classes) > _MAX_UNFILTERED_CLASSES:
        ElementTree.SubElement(view, "Filter", name="filter", toName=CONTROL, minlength="1")
    options = {"choice": "single-radio", "showInline": "true", "required": "true"}
    ElementTree.SubElement(view, "Choices", options, name=CONTROL, toName=fields[0])
    return with_classes(ElementTree.tostring(view, "unicode"), classes, [])


def with_classes(config: str, classes: list[Any], retired: list[Any]) -> str:
    """Offer today's classes, and leave the rest of a config as its users made it.

    Former classes are hidden, as Label Studio keeps any that an annotation names.
    """
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    view = ElementTree.fromstring(config, parser)
    if (choices := view.find(f".//Choices[@name='{CONTROL}']")) is None:
        raise ValueError(
            f"The project's labelling config has lost its Choices named {CONTROL!r}, "
            "through which skal offers the classes. Put it back."
        )
    before = ElementTree.tostring(view)
    offered = {choice.get("value"): choice for choice in choices.iter("Choice")}
    for text in map(choice_text, retired):
        if text in offered:
            offered[text].set("style", _HIDDEN)
    for text in filter(str.strip, map(choice_text, classes)):
        if text not in offered:
            ElementTree.SubElement(choices, "Choice", value=text)
        elif offered[text].get("style") == _HIDDEN:
            del offered[text].attrib["style"]
    if ElementTree.tostring(view) == before:
        return config
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")


def choice_text(label: Any) -> str:
    """Return a class as it is offered.

    In a config, "$" starts the name of a task's field, unless unseen joiners enclose it.
    """
    return as_plain_text(label).replace("$", "\N{WORD JOINER}$\N{WORD JOINER}")


def check_fields(config: str, fields: list[str]) -> None:
    """Refuse tasks that lack what the project shows."""
    shown = re.findall(rf'value="\$((?:{"|".join(_TAGS)})(?:_\d+)?)"', config)
    if missing := [name for name in shown if name not in fields]:
        raise ValueError(
            f"The project shows each row as {missing}, but these rows are {fields}. Pass "
            "the same kind of show= in every call."
        )


def _as_shown(value: Any) -> str:
    is_number = isinstance(value, float) and pd.notna(value)
    return f"{value:.12g}" if is_number else as_plain_text(value)


def _as_table(names: Any, values: Any) -> str:
    """Return a row as HTML. Label Studio's own tag would sort it, and show ten cells."""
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
