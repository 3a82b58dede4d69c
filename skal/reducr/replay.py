"""A bounded memory of kept rows, so that a sorted stream does not erase earlier classes."""

import numpy as np

from skal.data import Cells, Dataset
from skal.data.folds import count_up_to

_MAX_ROWS, _MIN_PER_CELL = 1024, 32


class Replay:
    """Keeps a uniform sample of each cell's kept rows, for chunks that lack the cell."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.capacity = max(_MIN_PER_CELL, _MAX_ROWS // len(cells))
        self.data: Dataset | None = None
        self.n_seen, self.n_kept = np.zeros((2, len(cells)))
        self._priority = np.empty(0)
        self._rates = np.zeros(len(cells))

    def start_chunk(self, chunk: Dataset) -> None:
        """Find the cells with under half their usual share of this chunk."""
        arrived = self.cells.count(chunk.y, chunk.subgroups.codes).ravel()
        self.n_seen += arrived
        is_lacking = arrived / arrived.sum() < self.n_seen / self.n_seen.sum() / 2
        # For each new row, enough to restore the mix of the kept rows; at most one a cell.
        present = self.n_kept[~is_lacking].sum()
        self._rates = is_lacking * np.minimum(1, self.n_kept / max(1, present))

    def mix(self, batch: Dataset, rng: np.random.Generator) -> Dataset:
        """Return the batch, shuffled with remembered rows of the cells that it lacks."""
        if self.data is None or not self._rates.any():
            return batch
        cells = self.cells.of(self.data.y, self.data.subgroups.codes)
        copies = len(batch.y) * self._rates[cells] / np.bincount(cells)[cells]
        rows = np.arange(len(cells)).repeat(
            np.floor(copies + rng.random(len(cells))).astype(int)
        )
        mixed = batch.after(self.data.take(rows)) if len(rows) else batch
        return mixed.take(rng.permutation(len(mixed.y)))

    def remember(self, kept: Dataset, rng: np.random.Generator) -> None:
        """Add kept rows. Those with the lowest random priorities in their cell stay."""
        self.n_kept += self.cells.count(kept.y, kept.subgroups.codes).ravel()
        data = kept.after(self.data)
        priority = np.append(self._priority, rng.random(len(kept.y)))
        stays = (
            count_up_to(priority, self.cells.of(data.y, data.subgroups.codes))
            <= self.capacity
        )
        self.data, self._priority = data.take(np.flatnonzero(stays)), priority[stays]
