"""Turn one `random_state` into the seeds of everything that skal clones."""

from typing import Any

import numpy as np
from sklearn.base import clone

#: Anything that follows scikit-learn's estimator API, whatever its base class.
Estimator = Any

_SEED_LIMIT = 2**31 - 1


def draw_seed(random_state: Any) -> int:
    """Return an integer seed for `random_state`, leaving NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_LIMIT))
    return int(np.random.default_rng(random_state).integers(_SEED_LIMIT))


def clone_estimator(value: Any) -> Any:
    """Clone, also where CatBoost's `get_params` returns copies, which `clone` refuses."""
    try:
        return clone(value, safe=False)
    except RuntimeError as error:
        if "CatBoost" not in str(error):
            raise
    if isinstance(value, list | tuple):
        return type(value)(map(clone_estimator, value))
    params = value.get_params(deep=False)
    return type(value)(**{name: clone_estimator(part) for name, part in params.items()})


def seeded_clone(estimator: Estimator, seed: int) -> Estimator:
    """Clone an estimator and fill each `random_state` that the user left open."""
    estimator = clone_estimator(estimator)
    rng = np.random.default_rng(seed)
    params = estimator.get_params(deep=True)
    seeds = {
        name: draw_seed(rng)
        for name, value in params.items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    for splitter in filter(_is_unseeded_splitter, params.values()):  # copied by the clone
        splitter.random_state = draw_seed(rng)
    return estimator.set_params(**seeds) if seeds else estimator


def _is_unseeded_splitter(value: Any) -> bool:
    shuffles = hasattr(value, "get_n_splits") and getattr(value, "shuffle", True)
    return shuffles and getattr(value, "random_state", 0) is None
