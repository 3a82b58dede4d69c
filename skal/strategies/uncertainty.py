"""Choose the rows that the model is least sure of."""

import numpy as np
from scipy.special import entr

from skal.strategies.base import ScoreStrategy
from skal.strategies.pool import Pool


class Margin(ScoreStrategy):
    """Choose the rows whose two likeliest classes are closest (`"margin"`).

    Uses decision values where the model has no probabilities.

    Parameters
    ----------
    power : float, default=None
        Draw rows in proportion to this power of their score; None takes the top.

    See Also
    --------
    Entropy : Reads all classes, not the top two.
    BADGE : Unsure rows that also differ from each other.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Margin
    >>> learner = ActiveLearner(strategy=Margin(power=2))
    """

    def score(self, pool: Pool) -> np.ndarray:
        """Return 1 - gap for probabilities, or exp(-gap) for decision values."""
        return 1 - pool.margin if pool.has_proba else np.exp(-pool.margin)


class LeastConfidence(ScoreStrategy):
    """Choose the rows whose likeliest class is least likely (`"least_confidence"`).

    Parameters
    ----------
    power : float, default=None
        Draw rows in proportion to this power of their score; None takes the top.

    See Also
    --------
    Margin : Also reads the second class, and needs no probabilities.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import LeastConfidence
    >>> learner = ActiveLearner(strategy=LeastConfidence())
    """

    needs = ("proba",)

    def score(self, pool: Pool) -> np.ndarray:
        """Return one minus the highest probability."""
        return pool.map_scores(lambda proba: 1 - proba.max(axis=1))


class Entropy(ScoreStrategy):
    """Choose the rows whose predictions have the highest entropy (`"entropy"`).

    Parameters
    ----------
    power : float, default=None
        Draw rows in proportion to this power of their score; None takes the top.

    See Also
    --------
    Margin : Reads the top two classes, and needs no probabilities.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Entropy
    >>> learner = ActiveLearner(strategy=Entropy())
    """

    needs = ("proba",)

    def score(self, pool: Pool) -> np.ndarray:
        """Return the entropy of the probabilities."""
        return pool.map_scores(lambda proba: entr(proba).sum(axis=1))
