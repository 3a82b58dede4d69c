"""Buy one batch of labels from an oracle, keeping all that was paid for."""

import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skal.active.ledger import Ledger
from skal.models.labels import as_column, as_labels, check_order

Oracle = Callable[[np.ndarray], Any]


def buy(oracle: Oracle, rows: np.ndarray, ledger: Ledger) -> None:
    """Ask the oracle about `rows`, and record each usable answer before any error."""
    reply = oracle(rows.copy())
    check_order(reply, rows)
    if isinstance(reply, Iterator):
        answers = []
        try:
            for answer in reply:
                answers.append(answer)
        except BaseException:
            _record(rows, answers, ledger)
            raise
    else:
        answers = np.atleast_1d(as_column(reply).squeeze()).tolist()

    if len(answers) != len(rows):
        if isinstance(reply, Iterator) and len(answers) < len(rows):
            _record(rows, answers, ledger)  # yielded in order, so their rows are known
        raise ValueError(
            f"The oracle must give one label a row, but gave {len(answers)} for the "
            f"{len(rows)} rows {rows.tolist()}: {answers}."
        )
    if refused := _record(rows, answers, ledger):
        raise ValueError(
            f"The oracle's answers for the rows {list(refused)} are missing or no valid "
            f"class: {reprlib.repr(list(refused.values()))}. The classes are "
            f"{ledger.classes.tolist()}. Its other answers are kept."
        )


def _record(rows: np.ndarray, answers: list[Any], ledger: Ledger) -> dict[int, Any]:
    """Record the answers that are labels, and return the others by row."""
    by_row = dict(zip(rows.tolist(), answers, strict=False))
    refused = ledger.admit(by_row)
    kept = {row: answer for row, answer in by_row.items() if row not in refused}
    labels = as_labels(np.array(list(kept.values()), dtype=object))
    ledger.add(np.array(list(kept), dtype=np.intp), labels)
    return refused
