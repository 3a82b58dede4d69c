"""Turn a model's scores into probabilities that can be believed."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from skal.models import by_column
from skal.models.threads import one_thread

_BIAS_PENALTY = 0.3
#: Another model's scores share their temperature with this one's, but hardly their bias.
_PROXY_BIAS_PENALTY = 100.0
_MIN_SLOPE = 0.02
_MIN_FLOOR = 1e-12


@dataclass(frozen=True)
class Calibration:
    """A temperature and a bias a class, on log-probabilities or decision values."""

    floor: float | None
    slope: float
    bias: np.ndarray

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        targets: np.ndarray,
        *,
        is_proba: bool,
        is_proxy: bool = False,
    ) -> Self:
        """Fit out-of-sample scores, or a proxy model's, to one-hot or soft targets."""
        # A forest's zero means less than one vote, not an impossible class.
        floor = max(scores[scores > 0].min() / 2, _MIN_FLOOR) if is_proba else None
        raw = cls(floor, 1.0, np.zeros(scores.shape[1]))
        slopes, bias = fit_blend([raw.logits(scores)], targets, is_proxy=is_proxy)
        return cls(floor, max(slopes[0], _MIN_SLOPE), bias[0])

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Return calibrated log-probabilities, up to a constant in each row."""
        logits = np.array(scores, dtype=np.float64)
        if self.floor is not None:
            np.log(np.add(logits, self.floor, out=logits), out=logits)
        logits *= self.slope
        logits += self.bias
        return logits


def fit_blend(
    logits: list[np.ndarray],
    targets: np.ndarray,
    subgroups: np.ndarray | None = None,
    *,
    is_proxy: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit softmax(Σ slope × logits + bias), shrunk towards the first logits alone.

    Returns a slope for each entry of `logits`, and a row of biases a subgroup.
    """
    n_slopes, (n_rows, n_classes) = len(logits), targets.shape
    subgroups = np.zeros(n_rows, dtype=np.intp) if subgroups is None else subgroups
    # With a row for each class, and subgroups side by side, all sums run along memory.
    order, sizes = np.argsort(subgroups, kind="stable"), np.bincount(subgroups)
    stacked = np.stack([by_column(source, order) for source in logits])
    stacked -= stacked.mean(axis=1, keepdims=True)
    flat, starts = stacked.reshape(n_slopes, -1), (sizes.cumsum() - sizes)

    def moments(proba: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(proba, starts, axis=1) * (sizes > 0)
        return np.concatenate([flat @ proba.ravel(), totals.T.ravel()])

    observed = moments(by_column(targets, order))
    prior = np.zeros(len(observed))
    prior[0] = 1
    is_slope = np.arange(len(prior)) < n_slopes
    penalty = np.where(is_slope, 1, _PROXY_BIAS_PENALTY if is_proxy else _BIAS_PENALTY)
    # L-BFGS needs far fewer steps when each parameter has about the same curvature.
    unit = np.full(len(prior), np.sqrt(n_classes / n_rows))
    unit[:n_slopes] = 1 / np.sqrt(n_rows * (np.vecdot(flat, flat) / flat.shape[1] + 1))

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        shift = step * unit
        theta = prior + shift
        z = np.repeat(theta[n_slopes:].reshape(-1, n_classes).T, sizes, axis=1)
        for slope, source in zip(theta, stacked, strict=False):
            z += slope * source
        z -= (peak := z.max(axis=0))
        total = np.exp(z, out=z).sum(axis=0)
        z /= total
        value = (peak + np.log(total)).sum() - theta @ observed + penalty @ shift**2 / 2
        return value, (moments(z) - observed + penalty * shift) * unit

    lowest = np.where(is_slope, -prior / unit, -np.inf)
    bounds = np.column_stack([lowest, np.full(len(prior), np.inf)])
    with one_thread():  # NumPy's and SciPy's thread pools would get in each other's way
        found = minimize(loss, 0 * prior, jac=True, bounds=bounds, options={"ftol": 1e-6})
    slopes, bias = np.split(prior + found.x * unit, [n_slopes])
    return slopes, bias.reshape(-1, n_classes)
