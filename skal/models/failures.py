"""The one policy for a fit that fails."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from skal.data import Rows, TrainingSet, count_rows, take_rows
from skal.data.rows import spread_positions
from skal.models.adapter import ClassifierAdapter

# More than common settings of neighbours, inner folds and decompositions ask for.
_AMPLE_ROWS, _AMPLE_PER_CLASS = 1000, 20

Fitted = TypeVar("Fitted")


def attempt_fit(
    fit: Callable[[], Fitted], model: ClassifierAdapter, X: Rows, rows: np.ndarray
) -> tuple[Fitted | None, str]:
    """Call `fit`, which fits `model` on some rows of X; return the result or why not.

    After an error the model is tried once with ample made-up labels. If that fails too,
    buying more cannot help, and the error is raised.
    """
    try:
        return fit(), ""
    except Exception as error:
        if not _works_on_ample_labels(model, X, rows):
            raise
        return None, str(error)


def _works_on_ample_labels(model: ClassifierAdapter, X: Rows, failed: np.ndarray) -> bool:
    classes = model.known_classes if len(model.known_classes) > 1 else np.arange(2)
    size = max(_AMPLE_ROWS, _AMPLE_PER_CLASS * len(classes))
    # With the rows that failed, or the trial would miss an error in one of them.
    rows = np.append(failed, np.resize(spread_positions(count_rows(X), size), size))
    made_up = np.random.default_rng(0).permutation(np.resize(classes, len(rows)))
    trial = TrainingSet(take_rows(X, rows), made_up, np.zeros_like(rows))
    try:
        model.fresh(0, classes).fit(trial)
    except Exception:
        return False
    return True
