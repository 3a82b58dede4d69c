"""The names by which a user knows the rows of a pool: ids, or else positions."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd

from skal.data import Rows, count_rows
from skal.data.alignment import check_aligned, check_answers, index_of
from skal.data.target import as_column

_LARGEST_EXACT_FLOAT = 2**53


class RowIds:
    """Translates between ids and positions in X.

    Ids are compared as text, so 7, 7.0 and "7" are one row in whichever form an export
    gives them.
    """

    def __init__(self, ids: Any, X: Rows) -> None:
        self.X, self.n_rows, self.are_given = X, count_rows(X), ids is not None
        self.values = _read_ids(ids, X) if self.are_given else np.arange(self.n_rows)
        #: The pandas indexes that are known to follow the rows of X.
        self._indexes = [index for index in map(index_of, (X, ids)) if index is not None]
        if not self.are_given:
            return
        self._texts = pd.Index(_as_texts(self.values), dtype=object)
        if not self._texts.is_unique:
            repeated = self._texts[self._texts.duplicated()].unique().tolist()
            raise ValueError(
                f"ids must be distinct, but these repeat: {reprlib.repr(repeated)}."
            )

    @property
    def are_integers(self) -> bool:
        """Whether the ids are whole numbers, as positions and a default index are."""
        return self.values.dtype.kind in "iu"

    def texts(self, positions: np.ndarray) -> list[str]:
        """Return the ids of some rows in the form that a file keeps."""
        return self._texts[positions].tolist()

    def find(self, texts: list[str]) -> np.ndarray:
        """Return the positions of these ids; -1 for those that the pool lacks."""
        return self._texts.get_indexer(pd.Index(texts, dtype=object))

    def positions(self, rows: Any) -> np.ndarray:
        """Return the positions of the row or rows that a user names."""
        if not self.are_given:
            self._refuse_index_labels(rows)
            return self._check_positions(np.atleast_1d(rows))
        is_one_tuple = isinstance(rows, tuple) and isinstance(self.values[0], tuple)
        is_many = pd.api.types.is_list_like(rows) and not is_one_tuple
        texts = [as_text(row) for row in (rows if is_many else [rows])]
        positions = self.find(texts)
        if (positions < 0).any():
            unknown = [texts[place] for place in np.flatnonzero(positions < 0)]
            raise ValueError(
                f"This campaign knows its rows by id, and {reprlib.repr(unknown)} are "
                "not among the pool's ids."
            )
        return positions

    def mask(self, among: Any) -> np.ndarray:
        """Return a mask over the pool, from such a mask or from the names of rows."""
        column = as_column(among)
        if pd.api.types.infer_dtype(column.ravel(), skipna=True) != "boolean":
            if len(column.ravel()) == self.n_rows > 2 and set(column.ravel()) <= {0, 1}:
                raise ValueError(
                    "among must be rows or a boolean mask, not one of 0 and 1."
                )
            return np.isin(np.arange(self.n_rows), self.positions(among))
        self.check_column(among, "among")
        if column.shape != (self.n_rows,):
            raise ValueError(
                f"among is a mask of shape {column.shape}; the pool has {self.n_rows} rows."
            )
        return np.where(pd.isna(column), False, column).astype(bool)

    def check_column(self, values: Any, name: str) -> None:
        """Refuse a value for each row whose index shows that it is in another order."""
        check_aligned(values, self.X, name)
        if self.are_given:
            self._check_beside_ids(values, name)

    def check_answers(self, answers: Any, rows: Any, positions: np.ndarray) -> None:
        """Refuse answers whose pandas index shows that they are for other rows."""
        if not self.are_given:
            check_answers(answers, positions, self.X)
        elif index_of(answers) is not None:
            own, found = answers.index, self.find(_as_texts(answers.index.to_numpy()))
            asked = [index[positions] for index in self._indexes] or [pd.Index(positions)]
            harmless = [*asked, pd.RangeIndex(len(own))]
            harmless += [rows.index] if isinstance(rows, pd.Series) else []
            if np.array_equal(found, positions) or any(map(own.equals, harmless)):
                return
            if (found >= 0).all() or any(own.isin(index).all() for index in asked):
                raise ValueError(
                    "By their index, these answers are for other rows or in another "
                    "order. Look them up by id, as y.loc[rows], or, if they are in the "
                    "order of the rows already, add .to_numpy(). They were not stored. "
                    f"By their index, they are {answers.to_dict()}."
                )

    def _check_beside_ids(self, values: Any, name: str) -> None:
        """Refuse an index that holds the ids, or is that of the ids, in another order."""
        is_several = isinstance(values, list) and len(values) != self.n_rows
        if is_several or isinstance(values, dict):
            for part in values if is_several else values.values():
                self._check_beside_ids(part, name)
        own = index_of(values)
        if own is None or any(map(own.equals, self._indexes)):
            return
        found = self.find(_as_texts(own.to_numpy()))
        is_by_id = (found >= 0).mean() > 0.5 and not own.equals(pd.RangeIndex(len(own)))
        if not is_by_id:
            for index in self._indexes:
                check_aligned(values, pd.DataFrame(index=index), name, "ids")
        elif (found != np.arange(len(own)))[found >= 0].any():
            raise ValueError(
                f"By its index, {name} is in another order than X. If that index holds "
                f"the ids, pass {name}.reindex(ids); if {name} does follow X, "
                f"{name}.to_numpy()."
            )

    def _refuse_index_labels(self, rows: Any) -> None:
        index = index_of(self.X)
        if index is None or not (isinstance(rows, pd.Index) and rows.isin(index).all()):
            return
        if not np.array_equal(index.get_indexer_for(rows), rows):
            raise ValueError(
                "Without ids=, rows are positions in X, but these look like labels from "
                "its index. Pass X.index.get_indexer(rows) or, if they are positions, "
                "rows.to_numpy()."
            )

    def _check_positions(self, positions: np.ndarray) -> np.ndarray:
        if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iu"):
            raise ValueError(
                f"Without ids=, rows are integer positions in X; got {positions.dtype}."
            )
        outside = positions[(positions < 0) | (positions >= self.n_rows)]
        if len(outside):
            raise ValueError(f"The rows {outside} are not in a pool of {self.n_rows}.")
        return positions.astype(np.intp)


def as_text(value: Any) -> str:
    """Return the form in which an id is compared. Files hold it: it must never change."""
    if isinstance(value, tuple):
        return " | ".join(map(as_text, value))
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _as_texts(values: np.ndarray) -> Any:
    if pd.api.types.infer_dtype(values) == "string":
        return values
    if values.dtype.kind in "iu":
        return list(map(str, values.tolist()))
    return [as_text(value) for value in values]


def _read_ids(ids: Any, X: Rows) -> np.ndarray:
    if isinstance(ids, str):
        raise TypeError(f"ids takes a value for each row, such as ids=frame[{ids!r}].")
    check_aligned(ids, X, "ids")
    values = np.fromiter(ids, object) if isinstance(ids, list | tuple) else np.array(ids)
    if values.shape != (count_rows(X),):
        raise ValueError(
            f"ids must hold one value for each of the {count_rows(X)} rows of X; got "
            f"shape {values.shape}."
        )
    gaps = np.flatnonzero(pd.isna(values))
    if len(gaps):
        raise ValueError(f"ids has no value at the positions {gaps}.")
    kind = pd.api.types.infer_dtype(values)
    if kind == "floating" and np.abs(values).max() >= _LARGEST_EXACT_FLOAT:
        raise ValueError(
            "ids holds floats too long to be exact, so digits may be lost already. Read "
            "that column as text, with dtype=str."
        )
    if values.dtype.kind == "M":  # or tolist would give nanoseconds
        return pd.Index(values).to_numpy(object)
    return pd.Index(values.tolist()).to_numpy() if kind == "integer" else values
