"""Choose the rows that the model is least sure of."""

from abc import abstractmethod

import numpy as np
from scipy.special import entr

from skal.strategies.base import Strategy
from skal.strategies.pool import Pool


class _Uncertainty(Strategy):
    @abstractmethod
    def uncertainty(self, pool: Pool) -> np.ndarray:
        """Return a score for each row; higher is less sure."""

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Take the `n` most uncertain rows."""
        return pool.top(self.uncertainty(pool), n, rng)


class Margin(_Uncertainty):
    """Choose the rows whose two likeliest classes are closest (`"margin"`).

    Uses decision values where the model has no probabilities.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Margin
    >>> learner = ActiveLearner(strategy=Margin())
    """

    def uncertainty(self, pool: Pool) -> np.ndarray:
        """Return minus the gap between the top two scores."""
        return -pool.margin


class LeastConfidence(_Uncertainty):
    """Choose the rows whose likeliest class is least likely (`"least_confidence"`).

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import LeastConfidence
    >>> learner = ActiveLearner(strategy=LeastConfidence())
    """

    needs = ("proba",)

    def uncertainty(self, pool: Pool) -> np.ndarray:
        """Return one minus the highest probability."""
        return pool.map_scores(lambda proba: 1 - proba.max(axis=1))


class Entropy(_Uncertainty):
    """Choose the rows whose predictions have the highest entropy (`"entropy"`).

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Entropy
    >>> learner = ActiveLearner(strategy=Entropy())
    """

    needs = ("proba",)

    def uncertainty(self, pool: Pool) -> np.ndarray:
        """Return the entropy of the probabilities."""
        return pool.map_scores(lambda proba: entr(proba).sum(axis=1))
