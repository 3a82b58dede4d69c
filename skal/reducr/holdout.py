"""The rows on which the model is judged, and references are fitted."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd

from skal.data import Cells, Dataset
from skal.data.folds import find_bundles, find_copies
from skal.data.target import class_codes

#: The share of each cell to set aside: if references train on it, and if it only judges.
_SHARE, _LEAN_SHARE = 0.25, 0.125
_MAX_ROWS = 10_000
#: Enough to measure a recall to within two points.
_ENOUGH_PER_CELL = 750
#: With fewer rows, a recall near 80% has a standard error of over four points.
_MIN_PER_CELL = 100
#: So few rows are quick to cross-validate, so a holdout must have enough of each cell. On
#: tables that buys 0.7 points of worst class, and cross-validating at all 1.8.
_CHEAP_FIT_ROWS = 2000
#: Keeping a larger share of the rows than this leaves too few to set aside.
_MAX_FRACTION = 0.9


class Split(NamedTuple):
    """What became of the rows of one data set or chunk, as positions in it."""

    #: The rows that may be kept, shuffled.
    candidates: np.ndarray
    #: The rows with which the holdout now ends. Those that it borrowed are candidates too.
    held: np.ndarray
    #: The first row of each row's bundle: its `groups` or else its copies.
    bundles: np.ndarray


class Holdout:
    """Sets whole bundles of rows aside, cell by cell, from one data set or from a stream.

    From a cell that gives no row it borrows some, which can still be trained on.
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

    def give(self, data: Dataset) -> None:
        """Use the user's own rows, and set none aside from now on."""
        self.data, self.is_given, self.counts = data, True, self._count(data)
        self._checksums = self._checksums[:0]

    def split(self, data: Dataset, rng: np.random.Generator, *, is_lean: bool) -> Split:
        """Take a share of rows that are all at hand; less if no reference needs them."""
        bundles, cells = find_bundles(data), self.cells.of(data.y, data.subgroups.codes)
        self.population = counts = self._count(data)
        # The rows of one of the user's groups may tell little more than one of them.
        unit = np.ones(len(counts))
        if data.groups is not None:
            pairs = pd.unique(bundles * len(counts) + cells)
            unit = counts / np.bincount(pairs % len(counts), minlength=len(counts)).clip(1)

        if self.is_given or self.fraction > _MAX_FRACTION:
            wanted = 0 * counts
        elif self.size != "auto":
            wanted = self._as_asked(most=1)
        elif is_lean:
            wanted = self._lean(unit)
        else:
            wanted = np.minimum(_SHARE * counts, self._enough() * unit)
        is_taken = self._choose(wanted, cells, bundles, rng.random(len(data)))
        held = self._add(data, is_taken, cells, rng)
        return Split(rng.permutation(np.flatnonzero(~is_taken)), held, bundles)

    def split_chunk(self, data: Dataset, rng: np.random.Generator) -> Split:
        """Take what the holdout lacks of its share of the stream so far."""
        bundles, checksums = find_copies(data.X)
        cells = self.cells.of(data.y, data.subgroups.codes)
        self.population += self._count(data)
        wanted = np.minimum(self._as_asked(most=0.5), self._enough()) * (not self.is_given)

        # Copies of held rows come first, or each chunk would bar more values from training.
        is_copy = np.isin(checksums, self._checksums)
        lots = rng.random(len(data)) - is_copy
        is_taken = self._choose(wanted - self.counts, cells, bundles, lots)
        held = self._add(data, is_taken, cells, rng)
        new = checksums[is_taken & (checksums >= 0)]
        self._checksums = np.union1d(self._checksums, new)
        return Split(rng.permutation(np.flatnonzero(~(is_taken | is_copy))), held, bundles)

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

    def _enough(self) -> np.ndarray:
        """Return the rows of each cell beyond which a holdout gains little."""
        shares = self.population / self.population.sum()
        return np.maximum(_MAX_ROWS * shares, _ENOUGH_PER_CELL)

    def _as_asked(self, most: float) -> np.ndarray:
        """Return each cell's rows under `size`, which as a count has a share of `most`."""
        if isinstance(self.size, Integral):
            return min(most, self.size / self.population.sum()) * self.population
        return (_SHARE if isinstance(self.size, str) else self.size) * self.population

    def _lean(self, unit: np.ndarray) -> np.ndarray:
        """Return an eighth of each cell; or no rows, where cross-validation does better."""
        counts, n_keep = self.population, self.fraction * self.population.sum()
        least = unit * (_ENOUGH_PER_CELL if n_keep <= _CHEAP_FIT_ROWS else _MIN_PER_CELL)
        wanted = np.minimum(_LEAN_SHARE * counts, self._enough() * unit)
        # A cell that training does not use up gives the least, which saves three fits.
        to_spare = np.minimum(counts - n_keep / np.count_nonzero(counts), counts / 2)
        is_short = (counts > 0) & (np.maximum(wanted, to_spare) < least)
        return 0 * counts if is_short.any() else np.maximum(wanted, least)

    def _choose(
        self, wanted: np.ndarray, cells: np.ndarray, bundles: np.ndarray, lots: np.ndarray
    ) -> np.ndarray:
        """Tell which rows to set aside: whole bundles, in the order of their lots.

        A bundle is taken if the rarest of its cells still wants rows, and if each of them
        is left with its `fraction`.
        """
        if wanted.max() < 1:
            return np.zeros(len(cells), dtype=bool)
        sizes = np.bincount(cells)[cells]
        places = rank_in_cell(lots[bundles], cells)
        rarest = np.full(len(cells), len(cells))
        np.minimum.at(rarest, bundles, sizes)
        is_wanted = (sizes == rarest[bundles]) & (places <= wanted[cells])
        is_needed = places > (1 - self.fraction) * sizes
        is_taken = np.bincount(bundles, is_wanted) > 0
        return (is_taken & (np.bincount(bundles, is_needed) == 0))[bundles]

    def _add(
        self,
        data: Dataset,
        is_taken: np.ndarray,
        cells: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Add the taken rows, and borrow for the cells that have none; return them all."""
        counts = self.counts + np.bincount(cells[is_taken], minlength=len(self.cells))
        lent = np.flatnonzero(counts[cells] == 0)
        places = rank_in_cell(rng.random(len(lent)), cells[lent])
        lent = lent[places <= self._enough()[cells[lent]]]
        rows = np.union1d(np.flatnonzero(is_taken), lent)
        if len(rows):
            new = data.take(rows)
            self.data, self.counts = new.after(self.data), self.counts + self._count(new)
        return rows


def rank_in_cell(lots: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Number the rows of each cell from 1, in the order of their lots."""
    return pd.Series(lots).groupby(cells).rank(method="first").to_numpy()
