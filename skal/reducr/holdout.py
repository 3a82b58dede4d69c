"""The rows on which references are fitted and the model is judged."""

from numbers import Integral

import numpy as np

from skal.data import Cells, TrainingSet
from skal.data.splits import count_up_to, find_copies

_AUTO_SHARE = 0.25
_MAX_ROWS = 10_000
#: Enough to measure a recall to within two points.
_ENOUGH_PER_CELL = 750


class Holdout:
    """Sets rows aside, cell by cell, from one data set or from a stream.

    The copies of a row go together. A cell that would have no row here lends some,
    which stay candidates for training.
    """

    def __init__(self, cells: Cells, size: float | str, max_share: float) -> None:
        self.cells, self.size, self.max_share = cells, size, max_share
        self.data: TrainingSet | None = None
        self.is_given = False
        self.counts, self.population = np.zeros((2, len(cells)), dtype=np.intp)
        self._checksums = np.empty(0, dtype=np.int64)

    def give(self, data: TrainingSet) -> None:
        """Use the user's own rows, and set none aside from now on."""
        self.data, self.is_given, self.counts = data, True, self._count(data)
        self._checksums = self._checksums[:0]

    def split(
        self, data: TrainingSet, rng: np.random.Generator, *, is_stream: bool
    ) -> np.ndarray:
        """Take this holdout's share of the rows; return the others, shuffled."""
        arrived, cells = self._count(data), self.cells.of(data.y, data.subgroups)
        self.population += arrived
        spare = np.floor(self.max_share * arrived).astype(np.intp)
        n_wanted = np.clip(self._wanted(is_stream) - self.counts, 0, spare)

        first_copy, checksums = find_copies(data.X)
        is_copy_of_held = np.isin(checksums, self._checksums)  # from an earlier chunk
        lots = rng.random(len(cells))
        is_taken = count_up_to(lots[first_copy], cells) <= n_wanted[cells]
        is_empty = self.counts + np.bincount(cells[is_taken], minlength=len(spare)) == 0
        is_lent = is_empty[cells] & (count_up_to(lots, cells) <= _ENOUGH_PER_CELL)
        if len(rows := np.flatnonzero(is_taken | is_lent)):
            new = data.take(rows)
            self.data, self.counts = new.after(self.data), self.counts + self._count(new)
            held = checksums[is_taken & (checksums >= 0)]
            self._checksums = np.union1d(self._checksums, held)
        return rng.permutation(np.flatnonzero(~(is_taken | is_copy_of_held)))

    def class_weights(self) -> np.ndarray:
        """Return, for each class, how many rows of the population a row here stands for."""
        here, overall = (
            counts.reshape(len(self.cells.classes), -1).sum(axis=1).clip(min=1)
            for counts in (self.counts, self.population)
        )
        return np.ones(len(here)) if self.is_given else overall / here

    def _count(self, data: TrainingSet) -> np.ndarray:
        return self.cells.count(data.y, data.subgroups).ravel()

    def _wanted(self, is_stream: bool) -> np.ndarray:
        """Return how many rows of each cell the holdout should have by now."""
        population, total = self.population, self.population.sum()
        if self.is_given:
            return np.zeros_like(population)
        if isinstance(self.size, Integral):
            share = min(0.5 if is_stream else 1, self.size / total)
            return (share * population).astype(np.intp)
        wanted = (_AUTO_SHARE if isinstance(self.size, str) else self.size) * population
        if is_stream or self.size == "auto":
            cap = np.maximum(_MAX_ROWS * population / total, _ENOUGH_PER_CELL)
            wanted = np.minimum(wanted, cap)
        return wanted.astype(np.intp)
