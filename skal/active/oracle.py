"""Buy one batch of labels from an oracle, keeping all that was paid for."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from skal.data import Labels, Rows
from skal.data.alignment import check_answers
from skal.data.target import as_column

Oracle = Callable[[np.ndarray], Any]


def buy(
    oracle: Oracle, rows: np.ndarray, X: Rows, labels: Labels
) -> tuple[Labels, BaseException | None]:
    """Return the labels with each usable answer added, and what went wrong, if anything."""
    if isinstance(reply := oracle(rows.copy()), Mapping):
        reply = _in_order(reply, rows.tolist())
    check_answers(reply, rows, X)
    answers: list[Any] = []
    error: BaseException | None = None
    if is_yielded := isinstance(reply, Iterator):
        try:
            answers.extend(reply)
        except BaseException as raised:
            error = raised
    else:
        answers = np.atleast_1d(as_column(reply).squeeze()).tolist()

    if error is None and len(answers) != len(rows):
        error = ValueError(
            f"The oracle must give one label a row, but gave {len(answers)} for the "
            f"{len(rows)} rows {rows.tolist()}: {answers}."
        )
        if not is_yielded or len(answers) > len(rows):  # so their rows are unknown
            return labels, error
    labels, refused = labels.with_answers(dict(zip(rows.tolist(), answers, strict=False)))
    if error is None and refused:
        error = ValueError(
            f"The oracle's answers for the rows {list(refused)} are missing or no valid "
            f"class: {reprlib.repr(list(refused.values()))}. The classes are "
            f"{labels.classes.tolist()}. Its other answers are kept."
        )
    return labels, error


def _in_order(answers: Mapping[Any, Any], rows: list[int]) -> list[Any]:
    if not set(answers) <= set(rows):
        raise ValueError(
            f"The keys of the oracle's dict must be among the positions {rows}. Its "
            f"answers were not stored: {answers}."
        )
    return [answers.get(row) for row in rows]
