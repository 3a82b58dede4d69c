"""Tables on which the best decision is known."""

import numpy as np
import pandas as pd


def two_gaussians(n_rows, seed, shift=0):
    """A 10% class whose best worst-class accuracy is 84%; `shift` moves subgroup 1."""
    rng = np.random.default_rng(seed)
    y, side = (rng.random(n_rows) < 0.1).astype(int), rng.integers(2, size=n_rows)
    signal = rng.normal(2 * y + shift * side)
    return pd.DataFrame({"x": signal, "noise": rng.normal(size=n_rows), "side": side}), y


X, Y = two_gaussians(6000, 0)
X_TEST, Y_TEST = two_gaussians(20_000, 1)


def skewed(n_rows, seed):
    """The class rate differs by subgroup, so one threshold serves neither."""
    rng = np.random.default_rng(seed)
    side = (rng.random(n_rows) < 0.3).astype(int)
    y = (rng.random(n_rows) < np.where(side, 0.5, 0.05)).astype(int)
    return pd.DataFrame({"x": rng.normal(2 * y), "side": side}), y
