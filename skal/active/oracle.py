"""Buy one batch of labels from an oracle, keeping all that was paid for."""

import reprlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from skal.data import Labels, Rows
from skal.data.alignment import by_position, check_answers
from skal.data.target import as_column, fold_answers

Oracle = Callable[[np.ndarray], Any]


def buy(
    oracle: Oracle, rows: np.ndarray, X: Rows, labels: Labels
) -> tuple[Labels, BaseException | None]:
    """Return the labels with each usable answer added, and what went wrong, if anything."""
    reply = oracle(rows.copy())
    if (keyed := by_position(reply, rows, X)) is not None:
        reply = _in_order(keyed, rows.tolist())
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
    given = dict(zip(rows.tolist(), answers, strict=False))
    spelled = fold_answers(answers, {label: label for label in labels.classes.tolist()})
    labels, refused = labels.with_answers(dict(zip(given, spelled, strict=True)))
    if not labels.is_closed:
        _warn_of_respelling(answers, spelled)
    if error is None and refused:
        error = ValueError(
            f"The oracle's answers for the rows {list(refused)} are missing or no valid "
            f"class: {reprlib.repr([given[row] for row in refused])}. The classes are "
            f"{labels.classes.tolist()}. Its other answers are kept."
        )
    return labels, error


def _warn_of_respelling(answers: list[Any], spelled: list[Any]) -> None:
    """Say so if case was ignored: only the user knows that "A" and "a" are one class."""
    pairs = zip(answers, spelled, strict=True)
    changed = {a: b for a, b in pairs if isinstance(b, str) and a.split() != b.split()}
    if changed:
        warnings.warn(
            f"The oracle's answers were read as {changed}. If case tells your classes "
            "apart, list them in classes=.",
            stacklevel=2,
        )


def _in_order(answers: Mapping[Any, Any], rows: list[int]) -> list[Any]:
    if not set(answers) <= set(rows):
        raise ValueError(
            f"The keys of the oracle's dict must be among the positions {rows}. Its "
            f"answers were not stored: {answers}."
        )
    return [answers.get(row) for row in rows]
