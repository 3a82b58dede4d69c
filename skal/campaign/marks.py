"""The text on each line of a sheet, and in each task, that names its handout and row.

It starts with a letter, so no spreadsheet takes it for a number or a date.
"""

import re
from typing import Any

import numpy as np

from skal.campaign.journal import Journal

MARK_FIELD = "skal_key"
_MARK = re.compile(r"skal-([0-9a-f]{12})-(\d{1,18})")


def hand_out(journal: Journal, rows: np.ndarray, person: str | None) -> list[str]:
    """Record that rows are given out, and return a mark for each."""
    with journal.current(write=True):
        token = journal.store.add_handout(person, journal.ids.are_given)
        return [f"skal-{token}-{key}" for key in journal.keys.of(rows)]


def read_mark(text: Any) -> tuple[str, int] | None:
    """Return the token of the handout and the key of the row, if this is a mark."""
    found = _MARK.fullmatch(str(text).strip().lower())
    return None if found is None else (found[1], int(found[2]))
