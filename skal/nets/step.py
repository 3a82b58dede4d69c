"""One training step, run eagerly or replayed as a CUDA graph."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn

from skal.nets.outputs import weighted_loss
from skal.nets.selection import Selection, choose_rows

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
    #: Enabled for float16 alone, in which small gradients would round to 0.
    scaler: torch.amp.GradScaler
    selection: Selection | None
    on_grad: Callable[[], None] | None

    def __call__(self, batch: Batch) -> Result:
        """Take `inputs`, `targets` and, if used, `weights`, `moves`, `table`, `noise`."""
        inputs, targets = batch["inputs"], batch["targets"]
        if "moves" in batch:
            inputs = crop_and_flip(inputs, batch["moves"])
        chosen = torch.arange(len(targets), device=targets.device)
        if self.selection is not None:
            with torch.no_grad():
                logits = self.module(inputs)
            chosen = choose_rows(
                self.selection, logits, targets, batch["table"], batch["noise"]
            )
            inputs, targets = inputs[chosen], targets[chosen]

        logits = self.module(inputs)
        weights = batch["weights"][chosen] if "weights" in batch else None
        loss = weighted_loss(
            self.criterion, lambda: self.get_loss(logits, targets), targets, weights
        )
        # Freed any earlier, the gradients let the heap shrink, only to be faulted in again.
        self.optimizer.zero_grad(set_to_none=True)
        self.scaler.scale(loss).backward()
        if self.on_grad is not None:
            self.scaler.unscale_(self.optimizer)
            self.on_grad()
        self.scaler.step(self.optimizer)
        self.scaler.update()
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

    The eager calls are real training steps, so no weights have to be reset. If the
    capture fails, they go on.
    """

    def __init__(self, step: TrainingStep) -> None:
        self.step = step
        self.n_calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Result:
        """Take a batch of the same shapes as the first."""
        self.n_calls += 1
        device = batch["targets"].device  # unlike "cuda", it has an index
        with torch.cuda.device(device):
            if self.n_calls == _WARM_UP_STEPS + 1:
                self._capture(batch, _side_stream(device))
            if self.graph is None:
                return self._run_eagerly(batch, _side_stream(device))
            for name, value in batch.items():
                self.inputs[name].copy_(value)
            self.graph.replay()
            return Result(*(output.clone() for output in self.outputs))

    def _run_eagerly(self, batch: Batch, side: torch.cuda.Stream) -> Result:
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # capture is to come
            result = self.step(batch)
        main.wait_stream(side)
        return result

    def _capture(self, batch: Batch, side: torch.cuda.Stream) -> None:
        self.inputs = {name: value.clone() for name, value in batch.items()}
        self.step.optimizer.zero_grad(set_to_none=True)
        graph = torch.cuda.CUDAGraph()
        # Another thread may be using the GPU, as under a threaded GridSearchCV.
        capture = torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local")
        try:
            # A capture that fails does not go back to the main stream by itself.
            with torch.cuda.stream(side), capture:
                self.outputs = self.step(self.inputs)
            self.graph = graph
        except RuntimeError as error:
            _release_generator(side, self.inputs["targets"])
            # Ending a broken capture raises an error of its own, on top of the cause.
            warnings.warn(
                "The training step could not be captured as a CUDA graph, so it runs "
                f"eagerly, which is slower: {error.__context__ or error}",
                RuntimeWarning,
                stacklevel=2,
            )


def _release_generator(side: torch.cuda.Stream, scratch: torch.Tensor) -> None:
    """Make a capture that succeeds, and is never replayed.

    In older versions of torch nothing else takes the GPU's generator out of capture mode,
    in which it refuses every random number (https://github.com/pytorch/pytorch/pull/171265).
    """
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        # Not `torch.cuda.graph`, which empties an allocator that may be as stuck.
        graph.capture_begin(capture_error_mode="thread_local")
        scratch.zero_()  # an empty graph would warn
        graph.capture_end()


@cache  # cuBLAS keeps a workspace for every stream that it has met
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
