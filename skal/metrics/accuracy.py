"""Accuracy for each class × subgroup cell, and for the worst of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels

from skal.metrics.subgroups import read_subgroups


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

    Examples
    --------
    >>> from skal.metrics import worst_group_accuracy
    >>> worst_group_accuracy([0, 0, 1, 1], [0, 0, 1, 0], ["f", "m", "f", "m"])
    0.0
    """
    cells = _count_cells(y_true, y_pred, subgroups, sample_weight)
    present = cells.support > 0
    return float(np.min(cells.correct[present] / cells.support[present]))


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
    cells = _count_cells(y_true, y_pred, subgroups, None)
    report = pd.DataFrame(
        {
            "class": np.repeat(cells.classes, len(cells.subgroups)),
            "subgroup": cells.subgroups * len(cells.classes),
            "support": cells.support,
            **_rate_columns("recall", cells.correct, cells.support, confidence),
            **_rate_columns("precision", cells.correct, cells.predicted, confidence),
        }
    )
    return report.drop(columns="subgroup") if subgroups is None else report


@dataclass(frozen=True)
class _Cells:
    """Counts for each cell, class by class."""

    classes: np.ndarray
    subgroups: list[Any]
    support: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray


def _count_cells(y_true: Any, y_pred: Any, subgroups: Any, weights: Any) -> _Cells:
    check_consistent_length(y_true, y_pred, weights)
    y_true, y_pred = _as_labels(y_true, "y_true"), _as_labels(y_pred, "y_pred")
    if isinstance(subgroups, str):
        raise ValueError(
            f"A metric sees no X: pass the values, as subgroups=X[{subgroups!r}]."
        )
    groups = read_subgroups(subgroups, len(y_true))
    classes = unique_labels(pd.unique(y_true), pd.unique(y_pred))
    class_index, width = pd.Index(classes), len(groups.names)
    true_cell = class_index.get_indexer(y_true.astype(classes.dtype)) * width
    predicted_cell = class_index.get_indexer(y_pred.astype(classes.dtype)) * width

    def count(cell: np.ndarray, row_weights: Any) -> np.ndarray:
        return np.bincount(cell + groups.codes, row_weights, len(classes) * width)

    hits = (true_cell == predicted_cell) * (1 if weights is None else np.asarray(weights))
    return _Cells(
        classes,
        groups.names,
        support=count(true_cell, weights),
        predicted=count(predicted_cell, weights),
        correct=count(true_cell, hits),
    )


def _as_labels(y: Any, name: str) -> np.ndarray:
    if len(y) == 0:
        raise ValueError(f"{name} has no rows.")
    labels = column_or_1d(
        np.asarray(y, dtype=object if isinstance(y, list) else None), input_name=name
    )
    if pd.isna(labels).any():
        raise ValueError(f"{name} has missing labels; score only the labelled rows.")
    if labels.dtype == object and not isinstance(labels[0], str):
        return np.array(labels.tolist())
    return labels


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
