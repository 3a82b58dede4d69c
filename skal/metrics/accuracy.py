"""Accuracy for each class × subgroup cell, and for the worst of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import unique_labels

from skal.data import Cells, distinct, read_complete_labels, read_subgroups
from skal.data.alignment import check_aligned


def worst_class_accuracy(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the lowest recall among the classes in `y_true`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True and predicted labels.
    sample_weight : array-like of shape (n_rows,), default=None
        Weights of the rows.

    Returns
    -------
    float
        The accuracy on the class that fares worst.

    See Also
    --------
    worst_group_accuracy : The same for classes within subgroups.

    Examples
    --------
    >>> from skal.metrics import worst_class_accuracy
    >>> worst_class_accuracy([0, 0, 0, 1, 1], [0, 0, 0, 0, 1])
    0.5
    """
    return worst_group_accuracy(y_true, y_pred, sample_weight=sample_weight)


def worst_group_accuracy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    subgroups: Any = None,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the lowest accuracy among the class × subgroup cells.

    A cell with no rows has no accuracy and is left out. Rows with a missing
    subgroup value form a subgroup of their own.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True and predicted labels.
    subgroups : array-like of shape (n_rows,) or (n_rows, n_columns), default=None
        The subgroup of each row. Without it, the groups are the classes.
    sample_weight : array-like of shape (n_rows,), default=None
        Weights of the rows.

    Returns
    -------
    float
        The accuracy on the group that fares worst.

    See Also
    --------
    subgroup_report : Every group's recall and precision.
    make_worst_group_scorer : This metric as a scorer, for searches.

    Examples
    --------
    >>> from skal.metrics import worst_group_accuracy
    >>> worst_group_accuracy([0, 0, 1, 1], [0, 0, 1, 0], ["f", "m", "f", "m"])
    0.0
    """
    counts = _count_outcomes(y_true, y_pred, subgroups, sample_weight)
    present = counts.support > 0
    return float(np.min(counts.correct[present] / counts.support[present]))


def subgroup_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    subgroups: Any = None,
    *,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Tabulate support, recall and precision for each class × subgroup cell.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True and predicted labels.
    subgroups : array-like of shape (n_rows,) or (n_rows, n_columns), default=None
        The subgroup of each row. Without it, the groups are the classes.
    confidence : float, default=0.95
        Level of the exact (Clopper-Pearson) intervals.

    Returns
    -------
    DataFrame
        A row a cell, with the columns `class`, `subgroup` (if given), `support`,
        `recall`, `recall_low`, `recall_high`, `precision`, `precision_low` and
        `precision_high`. Precision is taken within the subgroup. A rate over no
        rows is NaN.

    See Also
    --------
    worst_group_accuracy : The lowest recall in this table.

    Examples
    --------
    >>> from skal.metrics import subgroup_report
    >>> report = subgroup_report([0, 0, 1, 1], [0, 1, 1, 1], ["f", "m", "f", "f"])
    >>> report[["class", "subgroup", "support", "recall"]]
       class subgroup  support  recall
    0      0        f        1     1.0
    1      0        m        1     0.0
    2      1        f        2     1.0
    3      1        m        0     NaN
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1; got {confidence}.")
    counts = _count_outcomes(y_true, y_pred, subgroups, None)
    cells = counts.cells
    report = pd.DataFrame(
        {
            "class": np.repeat(cells.classes, len(cells.subgroups)),
            "subgroup": cells.subgroups * len(cells.classes),
            "support": counts.support,
            **_rate_columns("recall", counts.correct, counts.support, confidence),
            **_rate_columns("precision", counts.correct, counts.predicted, confidence),
        }
    )
    return report.drop(columns="subgroup") if subgroups is None else report


@dataclass(frozen=True)
class _Outcomes:
    """Counts for each cell, class by class."""

    cells: Cells
    support: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray


def _count_outcomes(y_true: Any, y_pred: Any, subgroups: Any, weights: Any) -> _Outcomes:
    check_consistent_length(y_true, y_pred, weights)
    if len(y_true) == 0:
        raise ValueError("y_true has no rows.")
    if isinstance(subgroups, str):
        raise ValueError(
            f"A metric sees no X: pass the values, as subgroups=X[{subgroups!r}]."
        )
    others = {"y_pred": y_pred, "subgroups": subgroups, "sample_weight": weights}
    for name, values in others.items():
        check_aligned(values, y_true, name, "y_true")
    true = read_complete_labels(y_true, y_true, "y_true")
    predicted = read_complete_labels(y_pred, true, "y_pred")
    groups = read_subgroups(subgroups, true, by_name=False)
    cells = Cells(unique_labels(distinct(true), distinct(predicted)), groups.names)
    hits = (true == predicted) * (1 if weights is None else np.asarray(weights))
    return _Outcomes(
        cells,
        support=cells.count(true, groups.codes, weights).ravel(),
        predicted=cells.count(predicted, groups.codes, weights).ravel(),
        correct=cells.count(true, groups.codes, hits).ravel(),
    )


def _rate_columns(
    name: str, hits: np.ndarray, total: np.ndarray, confidence: float
) -> dict[str, np.ndarray]:
    tail = (1 - confidence) / 2
    misses = total - hits
    columns = {
        name: hits / np.maximum(total, 1),
        f"{name}_low": np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0),
        f"{name}_high": np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1),
    }
    return {key: np.where(total > 0, rate, np.nan) for key, rate in columns.items()}
