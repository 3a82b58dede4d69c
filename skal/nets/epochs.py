"""What happens between the epochs of a net that selects its batches."""

from typing import Any

import numpy as np
import torch
from skorch import NeuralNet

from skal.nets.selection import Selection

_MIN_AVERAGING_RATE = 0.1
_AVERAGED_SHARE = 0.2


class EpochKeeper:
    """Report each epoch to the selection, and keep the weights to end with."""

    def __init__(self, net: NeuralNet, selection: Selection, n_epochs: int) -> None:
        self.net = net
        self.selection = selection
        self.rate = float(np.clip(1 / (_AVERAGED_SHARE * n_epochs), _MIN_AVERAGING_RATE, 1))
        self.best = -np.inf
        self.kept: dict[str, Any] = {}

    def end_epoch(self, selected: np.ndarray) -> None:
        """Average the weights in, or keep them if their worst group is the best yet."""
        worst = self.selection.review(selected)
        state = self.net.module_.state_dict()
        if self.selection.averages_weights and self.kept:
            for name, value in state.items():
                if value.is_floating_point():
                    self.kept[name].lerp_(value, self.rate)
        elif worst >= self.best:
            self.best = worst
            self.kept = {name: torch.clone(value) for name, value in state.items()}

    def finish(self) -> None:
        """Load the kept weights into the net."""
        if self.kept:
            self.net.module_.load_state_dict(self.kept)
