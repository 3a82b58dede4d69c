"""The rows on which references are fitted and the model is judged."""

from numbers import Integral

import numpy as np

from skal.models import TrainingSet
from skal.models.rows import join_rows
from skal.reducr.priorities import Priorities

_AUTO_SHARE = 0.25
_MAX_ROWS = 10_000
_ENOUGH_PER_CELL = 750


class Holdout:
    """Sets rows aside, cell by cell, from one data set or from a stream.

    A cell that would have no row here lends some, which stay candidates for training.
    """

    def __init__(self, priorities: Priorities, size: float | str, max_share: float) -> None:
        self.priorities, self.size, self.max_share = priorities, size, max_share
        self.data: TrainingSet | None = None
        self.is_given = False
        n_cells = len(priorities.classes) * priorities.n_subgroups
        self.counts = np.zeros(n_cells, dtype=np.intp)
        self.population = np.zeros(n_cells, dtype=np.intp)

    def give(self, data: TrainingSet) -> None:
        """Use the user's own rows, and set none aside from now on."""
        self.data, self.is_given = data, True
        self.counts = self.priorities.count_cells(data)

    def split(
        self, data: TrainingSet, rng: np.random.Generator, *, is_stream: bool
    ) -> np.ndarray:
        """Take this holdout's share of the rows; return the others, shuffled."""
        arrived = self.priorities.count_cells(data)
        self.population += arrived
        spare = np.floor(self.max_share * arrived).astype(np.intp)
        n_taken = np.clip(self._wanted(is_stream) - self.counts, 0, spare)
        n_lent = np.where(self.counts + n_taken == 0, arrived.clip(max=_ENOUGH_PER_CELL), 0)

        shuffled = rng.permutation(len(data.y))
        cells = self.priorities.cells(data)[shuffled]
        rank = np.empty(len(cells), dtype=np.intp)  # of each row within its cell
        starts = np.cumsum(arrived) - arrived
        rank[np.argsort(cells, kind="stable")] = np.arange(len(cells)) - starts.repeat(
            arrived
        )
        if len(rows := np.sort(shuffled[rank < (n_taken + n_lent)[cells]])):
            self._add(data.take(rows))
        return rng.permutation(shuffled[rank >= n_taken[cells]])

    def log_prior_shift(self) -> np.ndarray:
        """Return, for each class, how much commoner it is in the population than here."""
        here, overall = (
            counts.reshape(len(self.priorities.classes), -1).sum(axis=1).clip(min=1)
            for counts in (self.counts, self.population)
        )
        return np.zeros(len(here)) if self.is_given else np.log(overall / here)

    def _wanted(self, is_stream: bool) -> np.ndarray:
        """Return how many rows of each cell the holdout should have by now."""
        population, total = self.population, self.population.sum()
        if self.is_given:
            return np.zeros_like(population)
        if isinstance(self.size, Integral):
            return (min(0.5 if is_stream else 1, self.size / total) * population).astype(
                np.intp
            )
        wanted = (_AUTO_SHARE if isinstance(self.size, str) else self.size) * population
        if is_stream or self.size == "auto":
            cap = np.maximum(_MAX_ROWS * population / total, _ENOUGH_PER_CELL)
            wanted = np.minimum(wanted, cap)
        return wanted.astype(np.intp)

    def _add(self, new: TrainingSet) -> None:
        self.counts = self.counts + self.priorities.count_cells(new)
        if (old := self.data) is not None:
            new = TrainingSet(
                join_rows(old.X, new.X),
                np.concatenate([old.y, new.y]),
                np.concatenate([old.subgroups, new.subgroups]),
            )
        self.data = new
