"""The rows on which references are fitted and the model is judged."""

from numbers import Integral

import numpy as np

from skal.data import Cells, Dataset
from skal.data.folds import count_up_to, find_copies
from skal.data.target import class_codes

_AUTO_SHARE = 0.25
_MAX_ROWS = 10_000
#: Enough to measure a recall to within two points.
_ENOUGH_PER_CELL = 750
#: Half the usual share, for a cell whose rows the model would otherwise train on.
_LEAN_SHARE = 0.125
#: With fewer rows, a recall near 80% has a standard error of over four points.
_MIN_PER_CELL = 100
#: Most models fit so many rows within a second, so a better decision is worth more fits.
_CHEAP_FIT_ROWS = 2000
#: Keeping a larger share of the rows than this leaves too few to set aside.
_MAX_FRACTION = 0.9


class Holdout:
    """Sets rows aside, cell by cell, from one data set or from a stream.

    The copies of a row go together. A cell that would have no row here lends some,
    which stay candidates for training.
    """

    def __init__(self, cells: Cells, size: float | str, fraction: float) -> None:
        self.cells, self.size, self.fraction = cells, size, fraction
        self.data: Dataset | None = None
        self.is_given = False
        self.counts, self.population = np.zeros((2, len(cells)), dtype=np.intp)
        self._checksums = np.empty(0, dtype=np.int64)

    @property
    def held(self) -> Dataset:
        """The rows, once there are any."""
        assert self.data is not None
        return self.data

    @property
    def is_crowded(self) -> bool:
        """Whether `fraction` leaves too few rows to set aside."""
        return not self.is_given and self.fraction > _MAX_FRACTION

    def give(self, data: Dataset) -> None:
        """Use the user's own rows, and set none aside from now on."""
        self.data, self.is_given, self.counts = data, True, self._count(data)
        self._checksums = self._checksums[:0]

    def split(
        self, data: Dataset, rng: np.random.Generator, *, is_stream: bool
    ) -> np.ndarray:
        """Take this holdout's share of the rows; return the others, shuffled."""
        arrived, cells = self._count(data), self.cells.of(data.y, data.subgroups.codes)
        self.population += arrived
        spare = np.floor((1 - self.fraction) * arrived).astype(np.intp)
        n_wanted = np.clip(self._wanted(is_stream) - self.counts, 0, spare)

        first_copy, checksums = find_copies(data.X)
        is_copy_of_held = np.isin(checksums, self._checksums)  # from an earlier chunk
        # Those come first, or each chunk would bar more values from training.
        lots = rng.random(len(cells)) - is_copy_of_held
        is_taken = count_up_to(lots[first_copy], cells) <= n_wanted[cells]
        is_empty = self.counts + np.bincount(cells[is_taken], minlength=len(spare)) == 0
        is_lent = is_empty[cells] & (count_up_to(lots, cells) <= _ENOUGH_PER_CELL)
        if len(rows := np.flatnonzero(is_taken | is_lent)):
            new = data.take(rows)
            self.data, self.counts = new.after(self.data), self.counts + self._count(new)
            held = checksums[is_taken & (checksums >= 0)]
            self._checksums = np.union1d(self._checksums, held)
        return rng.permutation(np.flatnonzero(~(is_taken | is_copy_of_held)))

    def class_weights(self, classes: np.ndarray) -> np.ndarray:
        """Return how many rows of the population a row of each class here stands for."""
        here, overall = (
            counts.reshape(len(self.cells.classes), -1).sum(axis=1).clip(min=1)
            for counts in (self.counts, self.population)
        )
        weights = np.ones(len(here)) if self.is_given else overall / here
        return weights[class_codes(self.cells.classes, classes)]

    def _count(self, data: Dataset) -> np.ndarray:
        return self.cells.count(data.y, data.subgroups.codes).ravel()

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
            wanted = np.minimum(wanted, _enough(population))
        return wanted.astype(np.intp)


class LeanHoldout(Holdout):
    """Spares the rare cells: takes an eighth of them or, if that is too few, shares all.

    Shared rows stay candidates, so those that are kept must be scored out of fold.
    """

    #: The positions of the holdout's rows, if they are shared.
    shared_rows: np.ndarray | None = None

    def split(
        self, data: Dataset, rng: np.random.Generator, *, is_stream: bool
    ) -> np.ndarray:
        """Set rows aside or share them; return the candidates, shuffled."""
        counts = self._count(data)
        is_cheap = self.fraction * counts.sum() <= _CHEAP_FIT_ROWS
        needed = _ENOUGH_PER_CELL if is_cheap else _MIN_PER_CELL
        # A cell that could not give a row even at the usual share lends its rows anyway.
        is_short = (self._lean(counts) < needed) & (_AUTO_SHARE * counts >= 1)
        if not (self.is_crowded or (self._is_auto and is_short.any())):
            return super().split(data, rng, is_stream=is_stream)
        cells = self.cells.of(data.y, data.subgroups.codes)
        is_held = count_up_to(rng.random(len(cells)), cells) <= _enough(counts)[cells]
        self.shared_rows = np.flatnonzero(is_held)
        self.data = data.take(self.shared_rows)
        self.counts, self.population = self._count(self.data), counts
        return rng.permutation(len(cells))

    @property
    def _is_auto(self) -> bool:
        return self.size == "auto" and not self.is_given

    def _wanted(self, is_stream: bool) -> np.ndarray:
        return self._lean(self.population) if self._is_auto else super()._wanted(is_stream)

    def _lean(self, counts: np.ndarray) -> np.ndarray:
        """Return the usual share of a cell with rows to spare, and less of the others."""
        n_cells, enough = np.count_nonzero(counts), _enough(counts)
        to_spare = counts - self.fraction * counts.sum() / n_cells
        least = np.minimum(_LEAN_SHARE * counts, enough)
        # Rather than cost three more fits, a cell gives the minimum if it keeps as many.
        minimum = np.where(counts >= 2 * _MIN_PER_CELL, _MIN_PER_CELL, 0)
        usual = np.maximum(_AUTO_SHARE * counts, minimum)
        most = np.minimum(usual, np.maximum(enough, _MAX_ROWS / n_cells))
        return to_spare.clip(least, most).astype(np.intp)


def _enough(population: np.ndarray) -> np.ndarray:
    """Return the rows of each cell beyond which a holdout gains little."""
    return np.maximum(_MAX_ROWS * population / population.sum(), _ENOUGH_PER_CELL)
