"""Devices, precision and seeds."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

#: Threads share the generators and the capturing stream, so they take turns.
_GLOBAL_STATE = threading.RLock()


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that a `device` parameter stands for."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return torch.device(device)


@cache
def has_fast_bfloat16(device_type: str) -> bool:
    """Tell whether the hardware computes in bfloat16, which is slow to emulate."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return device_type == "cpu" and bool(has_instructions)


@contextmanager
def seeded(seed: int, device: Any) -> Iterator[None]:
    """Seed torch within a block, and leave its global state as it was found."""
    gpus = [device] if device and torch.device(device).type == "cuda" else []
    with _GLOBAL_STATE, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def gumbel(n: int) -> torch.Tensor:
    """Return standard Gumbel noise."""
    return -torch.empty(n).exponential_().log()


def is_from_user(interrupt: KeyboardInterrupt) -> bool:
    """Tell a Ctrl-C from the KeyboardInterrupt by which a callback stops training."""
    frame = interrupt.__traceback__
    while frame is not None and frame.tb_next is not None:
        frame = frame.tb_next
    return frame is None or not frame.tb_frame.f_code.co_name.startswith("on_")
