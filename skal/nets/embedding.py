"""Catch a layer's activations during a forward pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from skal._sklearn import InvalidParameterError
from skal.data.containers import NotNumericError


@contextmanager
def catching(module: nn.Module, layer: str | None, width: int) -> Iterator[list[Any]]:
    """Yield a list whose last entry, after each pass, is the embedding of that batch.

    That is the output of the named layer or else the input of the last linear layer
    to run, preferring one with an output for each of `width` classes.
    """
    caught: list[torch.Tensor] = []

    def catch(_: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        value = inputs if layer is None else output
        caught[:] = [value if torch.is_tensor(value) else value[0]]

    with ExitStack() as hooks:
        for part in _watched(module, layer, width):
            hooks.enter_context(part.register_forward_hook(catch))
        yield caught


def _watched(module: nn.Module, layer: str | None, width: int) -> list[nn.Module]:
    parts = dict(module.named_modules())
    if layer in parts:
        return [parts[layer]]
    linear = [part for part in parts.values() if isinstance(part, nn.Linear)]
    if layer is not None or not linear:
        cause = (
            f"no layer {layer!r}" if layer else "no linear layer to take embeddings from"
        )
        raise (InvalidParameterError if layer else NotNumericError)(
            f"{type(module).__name__} has {cause}. Set embedding_layer to one of "
            f"{list(parts)[1:]}."
        )
    return [part for part in linear if part.out_features == width] or list(linear)
