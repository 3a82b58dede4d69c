"""Row weights that give each group the same say."""

import numpy as np

from skal.data import Cells, TrainingSet, distinct


def group_weights(data: TrainingSet, *, keep_class_totals: bool) -> np.ndarray | None:
    """Return 1 / group size or, with `keep_class_totals`, even out only the subgroups.

    The mean weight is 1, so that a penalty keeps its strength.
    """
    if keep_class_totals and (data.subgroups == data.subgroups[0]).all():
        return None
    cells = Cells(distinct(data.y), list(range(data.subgroups.max() + 1)))
    counts = cells.count(data.y, data.subgroups)
    weights = 1 / counts.clip(min=1)
    if keep_class_totals:
        weights *= (counts.sum(axis=1) / np.count_nonzero(counts, axis=1))[:, None]
    weights = weights.ravel()[cells.of(data.y, data.subgroups)]
    return weights / weights.mean()
