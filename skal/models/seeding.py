"""Turn one `random_state` into the seeds of everything that skal clones."""

from typing import Any

import numpy as np
from sklearn.base import clone

_SEED_LIMIT = 2**31 - 1


def draw_seed(random_state: Any) -> int:
    """Return an integer seed for `random_state`, leaving NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_LIMIT))
    return int(np.random.default_rng(random_state).integers(_SEED_LIMIT))


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Clone an estimator and fill each `random_state` that the user left open."""
    estimator = clone(estimator)
    rng = np.random.default_rng(seed)
    seeds = {
        name: draw_seed(rng)
        for name, value in estimator.get_params(deep=True).items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return estimator.set_params(**seeds) if seeds else estimator
