"""Read the class from what a person types."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

from skal.campaign.shown import as_plain_text
from skal.data.target import folded

#: "1,000" and "1.000" may be 1 or 1000, so they do not match.
_NUMBER = re.compile(r"[+-]?(?![1-9]\d{0,2}[.,]\d{3}$)\d+(?:[.,]\d+)?")
_UNSURE = ("unsure", "?")


def match_class(typed: Any, spellings: dict[Any, Any]) -> Any:
    """Return the label of the one name that an answer stands for; else None.

    Beyond case and spaces, this undoes what a spreadsheet does to numbers and signs.
    """
    # A cell that holds the number 1.1 may have been typed as 1.10.
    is_number = isinstance(typed, Real) and not isinstance(typed, bool)
    forms: list[Callable[[Any], Any]] = [str, _stripped, folded, _loosely, _as_number]
    for form in forms[-1:] if is_number else forms:
        if (key := form(typed)) is not None:
            found = {label for name, label in spellings.items() if form(name) == key}
            if found:
                return found.pop() if len(found) == 1 else None
    return match_class(str(typed), spellings) if is_number else None


def is_unsure(typed: Any) -> bool:
    """Tell whether an answer that is no class says that the person does not know."""
    return _loosely(typed) in _UNSURE


def unsure_word(classes: list[Any]) -> str:
    """Return the way to say "unsure" that is not itself a class."""
    return _UNSURE[any(_loosely(label) == _UNSURE[0] for label in classes)]


def lookalikes(spellings: dict[Any, Any]) -> dict[float | None, list[Any]]:
    """Return, by number, the names of several classes that spreadsheets turn into it."""
    names = defaultdict(list)
    for name in spellings:
        with suppress(ValueError):
            names[float(_loosely(name).replace(",", "."))].append(name)
    return {
        number: alike
        for number, alike in names.items()
        if len({spellings[name] for name in alike}) > 1
    }


def as_saved_number(cell: Any) -> float | None:
    """Return the number in a cell, if it is spelled as programs save one: 1.1, not 1.10."""
    text = _stripped(cell).replace(",", ".")
    with suppress(ValueError):
        if text in (str(number := float(text)), f"{number:.15g}"):
            return number
    return None


def _as_number(value: Any) -> Decimal | None:
    """Return the number that a spreadsheet would make of a value, if any."""
    if (text := _loosely(value)) in ("true", "false"):
        return Decimal(text == "true")
    is_plain = isinstance(value, float) and re.fullmatch(r"-?\d+\.\d+", text)
    return Decimal(text.replace(",", ".")) if is_plain or _NUMBER.fullmatch(text) else None


def _stripped(value: Any) -> str:
    return str(value).strip()


def _loosely(value: Any) -> str:
    text = folded(unicodedata.normalize("NFKC", as_plain_text(value)))
    return text.removeprefix("'").replace("\N{MINUS SIGN}", "-")
