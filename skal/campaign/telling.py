"""Read the answers that a program hands over: those of `tell`, and `y`."""

from typing import Any

import numpy as np

from skal.campaign.journal import Journal
from skal.campaign.tally import Entry
from skal.data import read_labels
from skal.data.target import as_column, find_gaps, fold_answers


def read_told(journal: Journal, rows: Any, labels: Any, by: str | None) -> list[Entry]:
    """Return an entry for each row that is given a label, within a writing transaction."""
    positions, column = journal.ids.positions(rows), np.atleast_1d(as_column(labels))
    if column.shape not in (positions.shape, (len(positions), 1)):
        raise ValueError(
            f"There are {len(positions)} rows, but labels of shape {column.shape}."
        )
    journal.ids.check_answers(labels, rows, positions)
    is_given = ~find_gaps(column := column.ravel())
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


def read_y(journal: Journal, y: Any) -> list[Entry]:
    """Return an entry for each label in `y`, within a writing transaction."""
    present, labels = read_labels(y, journal.ids.X)
    answers = zip(journal.keys.of(np.flatnonzero(present)), labels.tolist(), strict=True)
    return [Entry("answer", *answer, by="y", source="y") for answer in answers]
