"""k-means++ seeding on gradient embeddings that are never built."""

from typing import Any

import numpy as np

from skal.data import cached_blocks
from skal.data.distances import Positions, inner_products, squared_norms
from skal.strategies.base import Strategy
from skal.strategies.pool import Pool
from skal.strategies.seeding import draw_far_rows


class BADGE(Strategy):
    """Choose rows whose loss gradients are large and differ (`"badge"`).

    A row's gradient is r ⊗ h, where h is its embedding and r the one-hot
    prediction minus the probabilities. The first pick has the largest gradient;
    each later one is drawn in proportion to its squared distance from the
    nearest pick.

    See Also
    --------
    Margin : Unsure rows, however alike they are.
    Coreset : Differing rows, however sure the model is.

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
        first = pool.top(gradients.norms, 1, rng)
        available = pool.available.copy()
        available[first] = False
        rest = draw_far_rows(gradients, gradients.nearest(first), available, n - 1, rng)
        return np.concatenate([first, rest])


def _residuals(proba: np.ndarray) -> np.ndarray:
    residuals = -proba
    residuals[np.arange(len(proba)), proba.argmax(axis=1)] += 1
    return residuals


class _Gradients:
    """Outer products r ⊗ h, kept as their factors."""

    def __init__(self, residuals: np.ndarray, features: Any) -> None:
        self.residuals = residuals
        self.features = features
        self.norms = squared_norms(residuals) * squared_norms(features)

    def between(self, a: np.ndarray, b: Positions) -> np.ndarray:
        distances = -2 * self.residuals[a] @ self.residuals[b].T
        distances *= inner_products(self.features[a], self.features[b])
        distances += self.norms[a, None]
        distances += self.norms[b]
        return np.maximum(distances, 0, out=distances)

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        blocks = cached_blocks(len(self.norms), len(centers))
        return np.concatenate([self.between(centers, rows).min(axis=0) for rows in blocks])
