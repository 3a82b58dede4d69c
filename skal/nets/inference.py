"""Probabilities and embeddings from a skorch net."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import nn

from skal.nets.outputs import probabilities


def forward(
    net: NeuralNet, batches: Iterable[Any], catcher: AbstractContextManager[Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities, and the embeddings if there is a hook to catch them."""
    probas, embeddings = [], [torch.empty(0)]
    with _evaluating(net.module_), catcher or nullcontext([]) as caught:
        for inputs in batches:
            probas.append(probabilities(net, net.infer(inputs)))
            embeddings.extend(part.flatten(1).float().cpu() for part in caught)
    return torch.cat(probas).cpu().numpy(), torch.cat(embeddings).numpy()


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
