"""Find the row and the class that an answer means, whether it was told or typed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from skal.campaign.display import as_plain_text
from skal.campaign.storage.journal import Journal
from skal.campaign.storage.tally import Entry
from skal.data.target import as_column, find_gaps, fold_answers, folded

#: "1,000" and "1.000" may be 1 or 1000, so they do not match.
_NUMBER = re.compile(r"[+-]?(?![1-9]\d{0,2}[.,]\d{3}$)\d+(?:[.,]\d+)?")
_UNSURE = ("unsure", "?")
#: A *mark*, on each line of a sheet and in each task, names its handout and its row. It
#: starts with a letter, so no spreadsheet takes it for a number or a date.
MARK_FIELD = "skal_key"
_MARK = re.compile(r"skal-([0-9a-f]{12})-(\d{1,18})")


def read_told(journal: Journal, rows: Any, labels: Any, by: str | None) -> list[Entry]:
    """Return an entry for each row that is given a label, within a writing transaction."""
    positions, column = journal.ids.positions(rows), np.atleast_1d(as_column(labels))
    if column.shape not in (positions.shape, (len(positions), 1)):
        raise ValueError(
            f"There are {len(positions)} rows, but labels of shape {column.shape}."
        )
    journal.ids.check_answers(labels, rows, positions)
    column = column.ravel()
    is_given = ~find_gaps(column)
    given = [
        v.item() if isinstance(v, np.generic) else v for v in column[is_given].tolist()
    ]
    answers: dict[int, Any] = {}
    for key, text, label in zip(
        journal.keys.of(positions[is_given]),
        given,
        fold_answers(given, journal.spellings()),
        strict=True,
    ):
        if label is None:
            raise ValueError(
                f"Nothing was stored: {text!r} could be any of several classes. Spell it "
                "exactly, or join them with merge_classes."
            )
        if answers.setdefault(key, label) != label:
            name = journal.keys.names([key])[0]
            raise ValueError(f"Row {name!r} is given two labels in one call.")
    return [Entry("answer", *answer, by=by, source="tell") for answer in answers.items()]


def hand_out(journal: Journal, rows: np.ndarray, person: str | None) -> list[str]:
    """Record that rows are given out, and return a mark for each."""
    with journal.current(write=True):
        token = journal.store.add_handout(person, journal.ids.are_given)
        return [f"skal-{token}-{key}" for key in journal.keys.of(rows)]


def read_mark(text: Any) -> tuple[str, int] | None:
    """Return the token of the handout and the key of the row, if this is a mark."""
    found = _MARK.fullmatch(str(text).strip().lower())
    return None if found is None else (found[1], int(found[2]))


def match_class(typed: Any, spellings: dict[Any, Any]) -> Any:
    """Return the label of the one class that an answer stands for; else None."""
    return spellings.get(match_name(typed, spellings))


def match_name(typed: Any, spellings: dict[Any, Any]) -> Any:
    """Return the name, perhaps a former one, that an answer uses; None unless it is clear.

    Beyond case and spaces, this undoes what a spreadsheet does to numbers and signs. The
    log keeps this name and not its class, as `add_class` may part the two again.
    """
    # A cell that holds the number 1.1 may have been typed as 1.10.
    is_number = isinstance(typed, Real) and not isinstance(typed, bool)
    forms: list[Callable[[Any], Any]] = [str, _stripped, folded, _loosely, _as_number]
    for form in forms[-1:] if is_number else forms:
        key = form(typed)
        names = [] if key is None else [name for name in spellings if form(name) == key]
        if names:
            return names[-1] if len({spellings[name] for name in names}) == 1 else None
    return match_name(str(typed), spellings) if is_number else None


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
        number = float(text)
        if text in (str(number), f"{number:.15g}"):
            return number
    return None


def _as_number(value: Any) -> Decimal | None:
    """Return the number that a spreadsheet would make of a value, if any."""
    text = _loosely(value)
    if text in ("true", "false"):
        return Decimal(text == "true")
    is_plain = isinstance(value, float) and re.fullmatch(r"-?\d+\.\d+", text)
    return Decimal(text.replace(",", ".")) if is_plain or _NUMBER.fullmatch(text) else None


def _stripped(value: Any) -> str:
    return str(value).strip()


def _loosely(value: Any) -> str:
    text = folded(unicodedata.normalize("NFKC", as_plain_text(value)))
    return text.removeprefix("'").replace("\N{MINUS SIGN}", "-")
