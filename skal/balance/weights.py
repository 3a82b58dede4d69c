"""Row weights that give each group the same say."""

from typing import Any

import numpy as np

from skal.models import Model, TrainingSet

#: The values of `balance`, beside None.
BALANCES = {"auto", "per_group", "reweight"}


def is_tuning(balance: str | None, model: Model) -> bool:
    """Tell whether this `balance` tunes a decision; without scores it can only weigh."""
    return balance in ("auto", "per_group") and model.head.has_scores


def training_weights(
    model: Model, data: TrainingSet, balance: str | None, sampler: Any = None
) -> np.ndarray | None:
    """Return 1 / group size, or what is left of it once the classes are dealt with.

    The mean weight is 1, so that a penalty keeps its strength.
    """
    if balance is None or (balance == "per_group" and is_tuning(balance, model)):
        return None
    is_corrected = sampler is not None or model.resamples or model.head.has_class_weights
    keep_class_totals = (
        is_tuning(balance, model)
        or model.head.balances_classes
        or (balance != "reweight" and is_corrected)
    )
    if keep_class_totals and (data.subgroups == data.subgroups[0]).all():
        return None
    _, classes = np.unique(data.y, return_inverse=True)
    groups = classes * (int(data.subgroups.max()) + 1) + data.subgroups
    weights = 1 / np.bincount(groups)[groups]
    if keep_class_totals:
        weights *= (np.bincount(classes) / np.bincount(classes, weights))[classes]
    return weights / weights.mean()
