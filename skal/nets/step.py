"""One training step, run eagerly or replayed as a CUDA graph."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn

from skal.nets.outputs import weighted_loss
from skal.nets.selection import Selection

_WARM_UP_STEPS = 3

Batch = dict[str, torch.Tensor]


class Result(NamedTuple):
    """A step's loss and logits, and the places in the batch that it trained on."""

    loss: torch.Tensor
    logits: torch.Tensor
    chosen: torch.Tensor


@dataclass
class TrainingStep:
    """Augment, select, and update the weights once.

    All randomness arrives in the batch and nothing waits on the device, so a replay
    computes what an eager call would.
    """

    module: nn.Module
    criterion: Any
    get_loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    optimizer: torch.optim.Optimizer
    batch_size: int
    selection: Selection | None
    on_grad: Callable[[], None]

    def __call__(self, batch: Batch) -> Result:
        """Take `inputs`, `targets` and, if used, `weights`, `moves`, `table`, `noise`."""
        inputs, targets = batch["inputs"], batch["targets"]
        if "moves" in batch:
            inputs = crop_and_flip(inputs, batch["moves"])
        chosen = torch.arange(len(targets), device=targets.device)
        if self.selection is not None:
            with torch.no_grad():
                loss = nn.functional.cross_entropy(
                    self.module(inputs), targets, reduction="none"
                )
            chosen = self.selection.choose(
                loss, batch["table"], batch["noise"], self.batch_size
            )
            inputs, targets = inputs[chosen], targets[chosen]

        logits = self.module(inputs)
        weights = batch["weights"][chosen] if "weights" in batch else None
        loss = weighted_loss(
            self.criterion, lambda: self.get_loss(logits, targets), targets, weights
        )
        # Freed any earlier, the gradients let the heap shrink, only to be faulted in again.
        self.optimizer.zero_grad(set_to_none=True)
        loss.backward()
        self.on_grad()
        self.optimizer.step()
        return Result(loss.detach(), logits.detach(), chosen)


def crop_and_flip(pixels: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
    """Shift and mirror in one gather. A move is (down, right, 1 to mirror or 0)."""

    def shifted(size: int, shift: torch.Tensor) -> torch.Tensor:
        places = torch.arange(size, device=pixels.device) + shift
        return size - 1 - (size - 1 - places.abs()).abs()  # reflected at both edges

    n_images, height, width, _ = pixels.shape
    ys, xs = shifted(height, moves[:, :1]), shifted(width, moves[:, 1:2])
    xs = torch.where(moves[:, 2:] > 0, width - 1 - xs, xs)
    images = torch.arange(n_images, device=pixels.device)
    return pixels[images[:, None, None], ys[:, :, None], xs[:, None, :]]


class CapturedStep:
    """Run a step eagerly a few times, then capture it and replay it on new batches.

    The eager calls are real training steps, so no weights have to be reset.
    """

    def __init__(self, step: TrainingStep, device: torch.device) -> None:
        self.step, self.device = step, device
        self.n_calls = 0

    def __call__(self, batch: Batch) -> Result:
        """Take a batch of the same shapes as the first."""
        self.n_calls += 1
        with torch.cuda.device(self.device):
            if self.n_calls <= _WARM_UP_STEPS:
                return self._warm_up(batch)
            if self.n_calls == _WARM_UP_STEPS + 1:
                self._capture(batch)
            for name, value in batch.items():
                self.inputs[name].copy_(value)
            self.graph.replay()
            return Result(*(output.clone() for output in self.outputs))

    def _warm_up(self, batch: Batch) -> Result:
        main, side = torch.cuda.current_stream(), _side_stream(self.device)
        side.wait_stream(main)
        with torch.cuda.stream(side), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # capture is to come
            result = self.step(batch)
        main.wait_stream(side)
        return result

    def _capture(self, batch: Batch) -> None:
        self.inputs = {name: value.clone() for name, value in batch.items()}
        self.graph = torch.cuda.CUDAGraph()
        self.step.optimizer.zero_grad(set_to_none=True)
        # Another thread may be using the GPU, as under a threaded GridSearchCV.
        side = _side_stream(self.device)
        with torch.cuda.graph(self.graph, stream=side, capture_error_mode="thread_local"):
            self.outputs = self.step(self.inputs)


@cache  # cuBLAS keeps a workspace for every stream that it has met
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
