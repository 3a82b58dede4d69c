"""Row weights that give each group the same say."""

import numpy as np

from skal.models import TrainingSet


def group_weights(data: TrainingSet, *, keep_class_totals: bool = False) -> np.ndarray:
    """Return 1 / group size, scaled to a mean of 1 so that penalties keep their strength.

    With `keep_class_totals`, only the subgroups within each class are evened out.
    """
    _, classes = np.unique(data.y, return_inverse=True)
    groups = classes * (int(data.subgroups.max()) + 1) + data.subgroups
    weights = 1 / np.bincount(groups)[groups]
    if keep_class_totals:
        weights *= (np.bincount(classes) / np.bincount(classes, weights))[classes]
    return weights / weights.mean()
