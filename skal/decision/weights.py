"""Row weights that give each group the same say."""

from typing import Literal

import numpy as np

from skal.data import Cells, TrainingSet, distinct

#: What weights even out: all groups, the subgroups within each class, or nothing.
WeightScope = Literal["groups", "subgroups"] | None


def group_weights(data: TrainingSet, scope: WeightScope) -> np.ndarray | None:
    """Return a weight for each row, or None if the scope leaves nothing to even out.

    The mean weight is 1, so that a penalty keeps its strength.
    """
    if scope is None or (scope == "subgroups" and np.ptp(data.subgroups) == 0):
        return None
    cells = Cells(distinct(data.y), list(range(data.subgroups.max() + 1)))
    counts = cells.count(data.y, data.subgroups)
    weights = 1 / counts.clip(min=1)
    if scope == "subgroups":  # each class keeps its total
        weights *= (counts.sum(axis=1) / np.count_nonzero(counts, axis=1))[:, None]
    weights = weights.ravel()[cells.of(data.y, data.subgroups)]
    return weights / weights.mean()
