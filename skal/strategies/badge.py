"""k-means++ seeding on gradient embeddings that are never built."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms

from skal.models import row_blocks
from skal.strategies.base import Strategy
from skal.strategies.distances import inner_products
from skal.strategies.pool import Pool

_MAX_PROPOSALS = 512


class BADGE(Strategy):
    """Choose rows whose loss gradients are large and differ (`"badge"`).

    A row's gradient is r ⊗ h, where h is its embedding and r the one-hot
    prediction minus the probabilities. The first pick has the largest gradient;
    each later one is drawn in proportion to its squared distance from the
    nearest pick.

    References
    ----------
    Ash et al., "Deep batch active learning by diverse, uncertain gradient lower
    bounds", ICLR 2020.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import BADGE
    >>> learner = ActiveLearner(strategy=BADGE())
    """

    needs = ("proba", "embeddings")

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw exactly as k-means++ does, with one pass over the pool for many picks."""
        gradients = _Gradients(pool.map_scores(_residuals), pool.embeddings)
        picks = new = pool.top(gradients.norms, 1, rng)
        distance = np.where(pool.available, np.inf, 0)
        while len(picks) < n:
            for rows in row_blocks(gradients.features, width=8 * len(new)):
                to_new = gradients.squared_distances(new, rows).min(axis=0)
                np.minimum(distance[rows], to_new, out=distance[rows])
            distance[new] = 0
            if distance.any():
                new = _draw(gradients, distance, n - len(picks), rng)
            else:
                rest = np.setdiff1d(pool.candidates, picks, assume_unique=True)
                new = rng.choice(rest, n - len(picks), replace=False)
            picks = np.concatenate([picks, new])
        return picks


def _residuals(proba: np.ndarray) -> np.ndarray:
    residuals = -proba
    residuals[np.arange(len(proba)), proba.argmax(axis=1)] += 1
    return residuals


class _Gradients:
    """Outer products r ⊗ h, kept as their factors."""

    def __init__(self, residuals: np.ndarray, features: Any) -> None:
        self.residuals = residuals
        self.features = features
        self.norms = row_norms(residuals, squared=True) * row_norms(features, squared=True)

    def squared_distances(self, a: np.ndarray, b: np.ndarray | slice) -> np.ndarray:
        distances = -2 * self.residuals[a] @ self.residuals[b].T
        distances *= inner_products(self.features[a], self.features[b])
        distances += self.norms[a, None]
        distances += self.norms[b]
        return np.maximum(distances, 0, out=distances)


def _draw(
    gradients: _Gradients, distance: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw up to `n` rows by rejection sampling, without updating `distance`.

    A row proposed by its stale distance and accepted with probability
    current / stale is drawn in proportion to its current distance.
    """
    size = min(4 * n, _MAX_PROPOSALS)
    proposals = rng.choice(len(distance), size, p=distance / distance.sum())
    current = distance[proposals]
    thresholds = current * rng.random(size)
    between = gradients.squared_distances(proposals, proposals)
    between[proposals[:, None] == proposals] = 0
    accepted = []
    for i, row in enumerate(proposals):
        if current[i] > thresholds[i]:
            accepted.append(row)
            np.minimum(current, between[i], out=current)
    return np.array(accepted[:n], dtype=np.intp)
