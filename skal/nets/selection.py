"""How a net's training loop lets a rule select its batches."""

import math
from typing import Any, Protocol

import numpy as np
import torch

#: Batch norm cannot train on fewer.
MIN_BATCH_ROWS = 2


class Selection(Protocol):
    """Chooses part of each large batch, with NumPy or torch arrays alike."""

    #: The share of each large batch that is trained on.
    fraction: float
    #: What the rule needs to know about each training row, a row each.
    table: np.ndarray
    #: Whether to end with averaged weights, rather than with those of the best epoch.
    averages_weights: bool

    def begin(self, n_selected: int, xp: Any, device: Any) -> None:
        """Prepare for this many selections in all, with arrays of module `xp`."""

    def choose(self, loss: Any, table: Any, noise: Any, k: int) -> Any:
        """Return `k` positions in a batch, given Gumbel noise; never waits on a device."""

    def review(self, selected: np.ndarray) -> float:
        """Note an epoch's rows, and return the model's worst accuracy on the holdout."""


def count_candidates(selection: Selection, batch_size: int) -> int:
    """Return the size of the large batch from which `batch_size` rows are chosen."""
    return round(max(MIN_BATCH_ROWS, batch_size) / selection.fraction)


def count_chosen(selection: Selection, n_candidates: int) -> int:
    """Return how many rows of a large batch are trained on."""
    return max(MIN_BATCH_ROWS, math.floor(selection.fraction * n_candidates + 0.5))


def choose_rows(
    selection: Selection,
    logits: torch.Tensor,
    targets: torch.Tensor,
    table: torch.Tensor,
    noise: torch.Tensor,
) -> torch.Tensor:
    """Return the places in a large batch to train on. Log-probabilities are logits too."""
    loss = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    return selection.choose(loss, table, noise, count_chosen(selection, len(targets)))


def gumbel(n: int) -> torch.Tensor:
    """Return standard Gumbel noise."""
    return -torch.empty(n).exponential_().log()
