"""Labelled images, and their batches for training and for scoring."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from skal.nets.images import ImageSet
from skal.nets.selection import (
    MIN_BATCH_ROWS,
    Selection,
    count_candidates,
    count_chosen,
    gumbel,
)
from skal.nets.step import Batch

_PADDING = 1 / 8
_SCORED_FEATURE_ROWS = 4096


@dataclass
class Examples(torch.utils.data.Dataset):
    """Rows of an `ImageSet` with their labels, as the Dataset that skorch passes on."""

    images: ImageSet
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None
    selection: Selection | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> tuple[torch.Tensor, Any]:
        return self.images[self.rows[place]], self.labels[place]


class ScoringBatches:
    """Inputs and labels in order, for some or all of the examples."""

    def __init__(self, dataset: Any, module: Any) -> None:
        is_part = isinstance(dataset, torch.utils.data.Subset)
        self.examples: Examples = dataset.dataset if is_part else dataset
        self.places = np.asarray(dataset.indices) if is_part else np.arange(len(dataset))
        self.module = module

    def __iter__(self) -> Iterator[tuple[Any, np.ndarray]]:
        size = _SCORED_FEATURE_ROWS if self.module.frozen else self.module.scoring_rows()
        for start in range(0, len(self.places), size):
            places = self.places[start : start + size]
            yield self._inputs(places), self.examples.labels[places]

    def _inputs(self, places: np.ndarray) -> torch.Tensor:
        images, rows = self.examples.images, self.examples.rows[places]
        if self.module.frozen:
            return images.features(rows, self.module)
        return images.pixels(rows)


class TrainingBatches(ScoringBatches):
    """Shuffled batches, all of one size, with the random draws that a step needs."""

    def __init__(
        self,
        dataset: Any,
        module: Any,
        classes: np.ndarray,
        batch_size: int,
        *,
        crop: bool,
        flip: bool,
    ) -> None:
        super().__init__(dataset, module)
        self.crop, self.flip = crop and not module.frozen, flip and not module.frozen
        examples, selection = self.examples, self.examples.selection
        size = batch_size if selection is None else count_candidates(selection, batch_size)
        # A lone row is doubled.
        self.size = max(MIN_BATCH_ROWS, min(len(self.places), size))
        self.n_chosen = (
            self.size if selection is None else count_chosen(selection, self.size)
        )
        self.by_row = {
            "targets": torch.as_tensor(np.searchsorted(classes, examples.labels))
        }
        if (weights := examples.weights) is not None:
            self.by_row["weights"] = torch.tensor(weights / weights.mean()).float()
        if selection is not None:
            self.by_row["table"] = torch.as_tensor(selection.table).float()
        self.order = np.empty((0, self.size), dtype=np.intp)

    def __len__(self) -> int:
        return math.ceil(len(self.places) / self.size)

    def __iter__(self) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield one epoch. Its last batch is filled up from its first rows."""
        shuffled = self.places[torch.randperm(len(self.places)).numpy()]
        self.order = np.resize(shuffled, (len(self), self.size))
        epoch = {name: values[self.order] for name, values in self.by_row.items()}
        if self.crop or self.flip:
            epoch["moves"] = self._draw_moves()
        if self.examples.selection is not None:
            epoch["noise"] = gumbel(self.order.size).view(self.order.shape)
        epoch = {
            name: value.to(self.examples.images.device) for name, value in epoch.items()
        }
        for step, places in enumerate(self.order):
            batch = {name: value[step] for name, value in epoch.items()}
            yield {"inputs": self._inputs(places), **batch}, self.examples.labels[places]

    def _draw_moves(self) -> torch.Tensor:
        pad = (
            int(_PADDING * min(self.examples.images.sample.shape[1:3])) if self.crop else 0
        )
        shifts = torch.randint(-pad, pad + 1, (*self.order.shape, 2))
        return torch.cat([shifts, torch.randint(1 + self.flip, (*self.order.shape, 1))], 2)
