"""The numbers by which a campaign's file knows rows, whatever their order in X."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from skal.campaign.ids import RowIds
from skal.campaign.store import Store


class RowKeys:
    """Translates between keys and positions, within a transaction.

    Without ids a key is a position. With ids, a row gets its key when it is first
    asked for or told, so that opening a file does not read the whole pool's ids.
    """

    def __init__(self, store: Store, ids: RowIds) -> None:
        self.store, self.ids = store, ids
        self._positions: dict[int, int] = {}

    def count(self) -> int:
        """Return the number of keys; they run from 0."""
        if self.ids.are_given:
            return self.store.n_ids()
        return max(self.ids.n_rows, self.store.header().n_rows)

    def of(self, positions: np.ndarray) -> list[int]:
        """Return the keys of rows, and give one to those that have none."""
        if not self.ids.are_given:
            return positions.tolist()
        keys = self.store.keys_of(self.ids.texts(positions))
        self._positions.update(zip(keys, positions.tolist(), strict=True))
        return keys

    def positions(self, keys: Iterable[int]) -> np.ndarray:
        """Return the positions of rows; -1 for those that are not in this pool."""
        keys = list(keys)
        if not self.ids.are_given:
            positions = np.array(keys, dtype=np.intp)
            return np.where(positions < self.ids.n_rows, positions, -1)
        if new := [key for key in keys if key not in self._positions]:
            found = self.ids.find(self.store.ids_of(new))
            self._positions.update(zip(new, found.tolist(), strict=True))
        return np.array([self._positions[key] for key in keys], dtype=np.intp)

    def present(self, keys: Iterable[int]) -> np.ndarray:
        """Return the positions of those rows that are in this pool, each once."""
        positions = self.positions(dict.fromkeys(keys))
        return positions[positions >= 0]

    def names(self, keys: Iterable[int]) -> list[Any]:
        """Return what the user calls these rows, also if they have left the pool."""
        keys = list(keys)
        if not self.ids.are_given:
            return keys
        positions = self.positions(keys)
        names, absent = self.ids.values[positions].tolist(), np.flatnonzero(positions < 0)
        for place, text in zip(
            absent, self.store.ids_of([keys[place] for place in absent]), strict=True
        ):
            names[place] = int(text) if self.ids.are_integers and text.isdecimal() else text
        return names
