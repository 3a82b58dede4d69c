"""Refuse pandas objects whose index shows that their values belong to other rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from skal.data.containers import Rows


def check_aligned(values: Any, X: Rows, name: str, X_name: str = "X") -> None:
    """Refuse a column for all of X, or one of several, with X's index in another order."""
    if (index := index_of(X)) is None:
        return
    if isinstance(values, dict) or (isinstance(values, list) and len(values) != len(index)):
        for part in values.values() if isinstance(values, dict) else values:
            check_aligned(part, X, name, X_name)
    elif (own := index_of(values)) is not None and _permutes(own, index):
        raise ValueError(
            f"{name} has the index of {X_name} in another order, and skal matches rows by "
            f"position. To match by index, pass {name}.loc[{X_name}.index]; by position, "
            f"{name}.to_numpy()."
        )


def check_answers(answers: Any, rows: np.ndarray, X: Rows) -> None:
    """Refuse answers that were looked up by index label, or that came back reordered."""
    if (own := index_of(answers)) is None:
        return
    positions, index = pd.Index(rows), index_of(X)
    names = positions if index is None else index[rows]
    if own.equals(names):
        return
    if own.equals(positions) and pd.api.types.is_integer_dtype(names):
        cause = "look as if they were looked up by index label, as y[rows] does"
    elif any(is_reordered(own, keys) for keys in (positions, names, *_ids(X, rows, own))):
        cause = "are indexed by the same rows in another order"
    else:
        return
    raise ValueError(
        f"Rows are positions in X, but these answers {cause}. Use y.iloc[rows] or, if "
        "the answers are already in the order of the rows, add .to_numpy(). They were "
        f"not stored. By their index, they are {answers.to_dict()}."
    )


def by_position(answers: Any, rows: np.ndarray, X: Rows) -> Mapping[Any, Any] | None:
    """Return answers that name their rows: a dict, or a Series that lacks some of them."""
    if isinstance(answers, Mapping):
        return answers
    if not isinstance(answers, pd.Series) or len(answers) >= len(rows):
        return None
    index, own = index_of(X), answers.index
    names = pd.Index(rows) if index is None else index[rows]
    is_named = names.is_unique and own.is_unique and own.isin(names).all()
    if not is_named or own.equals(pd.RangeIndex(len(own))):
        return None
    return dict(zip(rows[names.get_indexer(own)].tolist(), answers.tolist(), strict=True))


def _ids(X: Rows, rows: np.ndarray, like: pd.Index) -> list[pd.Index]:
    """Return the rows' values in each column by which answers may have been looked up."""
    if not isinstance(X, pd.DataFrame) or isinstance(like, pd.RangeIndex):
        return []
    columns = (column for _, column in X.iloc[rows].items())
    return [pd.Index(c) for c in columns if c.dtype.kind == like.dtype.kind != "f"]


def index_of(values: Any) -> pd.Index | None:
    """Return the pandas index of a Series or frame; None for anything else."""
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def is_reordered(own: pd.Index, other: pd.Index) -> bool:
    """Tell whether `own` permutes `other`. A default index only counts positions."""
    return not own.equals(pd.RangeIndex(len(own))) and _permutes(own, other)


def _permutes(own: pd.Index, other: pd.Index) -> bool:
    if len(own) != len(other) or own.equals(other):
        return False
    return bool(own.isin(other).all() and other.isin(own).all())
