"""From a module's output to probabilities and weighted losses."""

from collections.abc import Callable
from typing import Any

import torch
from skorch import NeuralNet


def first_output(output: Any) -> torch.Tensor:
    """Return the logits or probabilities among what `forward` returned."""
    return output[0] if isinstance(output, tuple) else output


def probabilities(net: NeuralNet, output: Any) -> torch.Tensor:
    """Return what the net's `predict_proba` would make of this output."""
    return net._get_predict_nonlinearity()(first_output(output).float())


def has_stock_loss(net: NeuralNet) -> bool:
    """Tell whether the loss is one of torch's, applied by skorch's own `get_loss`."""
    criterion = net.criterion if isinstance(net.criterion, type) else type(net.criterion)
    is_skorchs = type(net).get_loss.__module__.startswith("skorch.")
    return is_skorchs and criterion.__module__.startswith("torch.")


def weighted_loss(
    criterion: Any, compute: Callable[[], Any], targets: Any, weights: Any
) -> torch.Tensor:
    """Weigh by row the losses that `compute` gets from the criterion, and reduce them."""
    if weights is None:
        return compute()
    reduction, criterion.reduction = criterion.reduction, "none"
    try:
        total = compute() @ weights
    finally:
        criterion.reduction = reduction
    if reduction == "sum":
        return total
    # Divided as torch does without row weights, so a batch of rare rows counts more.
    class_weights = getattr(criterion, "weight", None)
    if class_weights is None or targets.is_floating_point():
        return total / len(targets)
    return total / class_weights[targets].sum()
