"""Score rows by models that did not train on them; and what happens when a fit fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from skal.data import Dataset, Rows, count_rows, take_rows
from skal.data.containers import spread_positions
from skal.data.folds import NO_FOLD
from skal.models.adapter import ClassifierAdapter

# More than common settings of neighbours, inner folds and decompositions ask for.
_AMPLE_ROWS, _AMPLE_PER_CLASS = 1000, 20

Fitted = TypeVar("Fitted")


class RefitError(ValueError):
    """A model fits the labels, but fails on a part of them or on other rows.

    The labels are paid for, so the caller goes on without that step, and notes the error.
    """


@contextmanager
def refitting() -> Iterator[None]:
    """Turn any error of the user's model into a `RefitError`."""
    try:
        yield
    except RefitError:
        raise
    except Exception as error:
        raise RefitError(error) from error


@dataclass(frozen=True)
class CrossFit(Generic[Fitted]):
    """For each fold, the model that was fitted without it."""

    models: dict[int, Fitted]

    def apply(
        self,
        function: Callable[[Fitted, np.ndarray], np.ndarray],
        folds: np.ndarray,
        otherwise: Any = None,
    ) -> np.ndarray:
        """Join `function(model, places)` over the places in `folds` of each model's fold.

        Places of a fold that has no model go to the model `otherwise`.
        """
        results = None
        for fold in np.unique(folds).tolist():
            places = np.flatnonzero(folds == fold)
            with refitting():
                part = function(self.models.get(fold, otherwise), places)
            if len(places) == len(folds):
                return part
            if results is None:
                results = np.empty((len(folds), *part.shape[1:]), part.dtype)
            results[places] = part
        assert results is not None
        return results


def cross_fit(
    fit: Callable[[Any], Fitted], data: Any, folds: np.ndarray, only: Any = None
) -> CrossFit[Fitted]:
    """Call `fit` on `data` without each fold in turn, or without `only` these folds.

    `data` is a `Dataset` or `Labels`, whose `take` slices the metadata too.
    """
    left_out = np.setdiff1d(folds if only is None else only, [NO_FOLD]).tolist()
    with refitting():
        return CrossFit({k: fit(data.take(np.flatnonzero(folds != k))) for k in left_out})


def attempt_fit(
    fit: Callable[[], Fitted], model: ClassifierAdapter, X: Rows, rows: np.ndarray
) -> tuple[Fitted | None, str]:
    """Call `fit`, a first fit of `model` on some rows of X; return the result or why not.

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
    try:
        model.fresh(0, classes).fit(Dataset.of(take_rows(X, rows), made_up))
    except Exception:
        return False
    return True
