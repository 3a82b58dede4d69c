"""Devices, precision and seeds."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from skorch import NeuralNet
from skorch.callbacks import LRScheduler
from torch.backends import cudnn

#: Threads share the generators and the capturing stream, so they take turns.
_GLOBAL_STATE = threading.RLock()

Output = TypeVar("Output")


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that a `device` parameter stands for."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return torch.device(device)


def make_pickles_portable(net: NeuralNet) -> None:
    """Name the attributes of an initialised net whose GPU tensors skorch would miss.

    It maps the listed ones to the CPU when it loads a pickle where there is no GPU.
    """
    prefixes = {*net.cuda_dependent_attributes_, "module", "criterion"}  # if instances
    if torch.device(net.device or "cpu").type == "cuda" and any(
        isinstance(callback, LRScheduler) for _, callback in net.callbacks_
    ):
        prefixes.add("callbacks")  # a scheduler holds the optimizer
    net.cuda_dependent_attributes_ = sorted(prefixes)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device. Only CUDA has read a temporary tensor when the call returns."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """Return the narrowest float that a tensor's device computes in without emulation."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    has_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


@contextmanager
def fast_precision(device: torch.device) -> Iterator[None]:
    """Compute in `fast_dtype` within a block."""
    with ExitStack() as stack:
        if (dtype := fast_dtype(device)) != torch.float32:
            if device.type == "cuda":  # autocast asks the current GPU what it supports
                stack.enter_context(torch.cuda.device(device))
            # Cached casts would be freed under a captured graph.
            stack.enter_context(torch.autocast(device.type, dtype, cache_enabled=False))
        yield


def within_memory(compute: Callable[[Any], Output], batch: Any) -> list[Output]:
    """Return the results for a batch, which is halved until it fits on the GPU."""
    try:
        return [compute(batch)]
    except torch.cuda.OutOfMemoryError:
        if not torch.is_tensor(batch) or len(batch) < 2:
            raise
    # Outside the handler, whose traceback holds on to the activations.
    return [part for half in batch.chunk(2) for part in within_memory(compute, half)]


@contextmanager
def seeded(seed: int, device: Any) -> Iterator[None]:
    """Make torch repeatable within a block, and leave its global state as it was found."""
    kind = torch.device(device or "cpu").type
    gpus = [device] if kind == "cuda" else []
    with _GLOBAL_STATE, torch.random.fork_rng(devices=gpus), ExitStack() as restore:
        torch.default_generator.manual_seed(seed)
        if kind == "mps":
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        if kind == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
            for flag, value in ("deterministic", True), ("benchmark", False):
                restore.callback(setattr, cudnn, flag, getattr(cudnn, flag))
                setattr(cudnn, flag, value)
        yield
