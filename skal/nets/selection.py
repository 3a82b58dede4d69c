"""What a net's training loop asks of a rule that selects its batches."""

from typing import Any, Protocol

import numpy as np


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
