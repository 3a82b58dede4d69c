"""Probabilities and embeddings from a skorch net."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import nn

from skal.nets.outputs import probabilities
from skal.nets.runtime import within_memory

_DROPOUT = (
    nn.Dropout,
    nn.Dropout1d,
    nn.Dropout2d,
    nn.Dropout3d,
    nn.AlphaDropout,
    nn.FeatureAlphaDropout,
)


def forward(
    net: NeuralNet,
    batches: Iterable[Any],
    catcher: AbstractContextManager[Any] | None = None,
    *,
    dropout: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities, and the embeddings if there is a hook to catch them."""
    probas, embeddings = [torch.empty(0, device=net.device)], [torch.empty(0)]

    def score(inputs: Any) -> torch.Tensor:
        proba = probabilities(net, net.infer(inputs))
        embeddings.extend(part.flatten(1).float().cpu() for part in caught)
        return proba

    with _evaluating(net.module_, dropout), catcher or nullcontext([]) as caught:
        for inputs in batches:
            probas += within_memory(score, inputs)
    return torch.cat(probas).cpu().numpy(), torch.cat(embeddings).numpy()


def has_dropout(module: nn.Module) -> bool:
    """Tell whether one of the layers drops anything."""
    return any(isinstance(part, _DROPOUT) and part.p > 0 for part in module.modules())


@contextmanager
def _evaluating(module: nn.Module, dropout: bool) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    for part in modes:
        # In evaluation mode, a transformer's fused layer skips its dropout layers.
        if dropout and isinstance(part, (*_DROPOUT, nn.TransformerEncoderLayer)):
            part.training = True
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
