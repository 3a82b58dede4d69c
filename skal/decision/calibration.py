"""Turn a model's scores into calibrated probabilities."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import softmax

from skal.data import by_column
from skal.data.threads import one_thread

#: A Gaussian prior under which a class's odds are off by a factor of about six.
_BIAS_PENALTY = 0.3
#: Another model's scores share their temperature with this one's, but hardly their bias.
_PROXY_BIAS_PENALTY = 100.0
#: Scores that tell nothing still keep their order.
_MIN_SLOPE = 0.02
_MIN_FLOOR = 1e-12
_SCALING_STEPS = 50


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
        """Fit out-of-sample scores, or a proxy model's, to targets; see `fit_blend`."""
        # A forest's zero means less than one vote, not an impossible class.
        floor = max(scores[scores > 0].min() / 2, _MIN_FLOOR) if is_proba else None
        raw = cls(floor, 1.0, np.zeros(scores.shape[1]))
        subgroups = np.zeros(len(scores), dtype=np.intp)
        slopes, bias = fit_blend(
            [raw.logits(scores)], targets, subgroups, 1, is_proxy=is_proxy
        )
        return cls(floor, max(slopes[0], _MIN_SLOPE), bias[0])

    def shifted(self, bias: np.ndarray) -> Self:
        """Return this calibration with more added to each class's logit."""
        return replace(self, bias=self.bias + bias)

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
    subgroups: np.ndarray,
    n_subgroups: int,
    *,
    is_proxy: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a slope for each entry of `logits`, and a row of biases for each subgroup.

    With z = Σ_k slope_k · logits_k + bias[subgroup], they minimise

        −Σ targets · log softmax(z) + ½ ‖slopes − (1, 0, …)‖² + ½ penalty · ‖bias‖²

    for slopes of at least 0. So with few rows, the first logits stay as they are. A row's
    targets, one-hot or soft, sum to its weight.
    """
    n_slopes, (n_rows, n_classes) = len(logits), targets.shape
    # With a row a class, sums over the classes run along memory.
    rows = np.arange(n_rows)
    sources = np.stack([by_column(source, rows) for source in logits])
    sources -= sources.mean(axis=1, keepdims=True)
    targets = by_column(targets, rows)
    weights, members = targets.sum(axis=0), np.eye(n_subgroups)[subgroups]
    # z is linear in the parameters, so Σ targets · z is their product with this.
    observed = np.append(np.tensordot(sources, targets), (targets @ members).T)

    def by_parameter(of_slopes: Any, of_biases: float) -> np.ndarray:
        return np.append(
            np.ones(n_slopes) * of_slopes, [of_biases] * n_subgroups * n_classes
        )

    prior = by_parameter(np.arange(n_slopes) == 0, 0)
    penalty = by_parameter(1, _PROXY_BIAS_PENALTY if is_proxy else _BIAS_PENALTY)
    # L-BFGS needs far fewer steps in units that give each parameter a like curvature.
    curvature = by_parameter(np.square(sources).mean(axis=(1, 2)) + 1, 1 / n_classes)
    unit = 1 / np.sqrt(n_rows * curvature)

    def unpack(step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, bias = np.split(prior + step * unit, [n_slopes])
        return slopes, bias.reshape(n_subgroups, n_classes)

    def loss_and_gradient(step: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, bias = unpack(step)
        z = np.tensordot(slopes, sources, axes=1)
        z += bias.T if n_subgroups == 1 else bias.T @ members.T
        top = z.max(axis=0)
        odds = np.exp(np.subtract(z, top, out=z), out=z)
        total = odds.sum(axis=0)
        mass = np.multiply(odds, weights / total, out=odds)
        expected = np.append(np.tensordot(sources, mass), (mass @ members).T)
        shift = step * unit
        log_loss = (np.log(total) + top) @ weights - observed @ (prior + shift)
        gradient = expected - observed + penalty * shift
        return log_loss + penalty @ shift**2 / 2, gradient * unit

    bounds = Bounds((by_parameter(0, -np.inf) - prior) / unit)
    with one_thread():  # NumPy's and SciPy's thread pools would get in each other's way
        found = minimize(
            loss_and_gradient, 0 * prior, jac=True, bounds=bounds, options={"ftol": 1e-6}
        )
    return unpack(found.x)


def match_totals(logits: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the bias under which each class's weighted probabilities sum to `totals`."""
    proba, factors = softmax(logits, axis=1), np.ones(len(totals))
    for _ in range(_SCALING_STEPS):  # iterative proportional fitting
        factors = (totals + _MIN_FLOOR) / (
            (weights / (proba @ factors)) @ proba + _MIN_FLOOR
        )
    return np.log(factors)
