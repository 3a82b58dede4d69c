"""What a strategy is, and the simplest one."""

from abc import ABC, abstractmethod

import numpy as np
from sklearn.base import BaseEstimator

from skal.strategies.pool import Pool


class Strategy(BaseEstimator, ABC):
    """Base class of strategies. A strategy keeps no state between calls.

    Attributes
    ----------
    needs : tuple of str
        What `select` reads from the model: `"scores"` (probabilities or decision
        values), `"proba"` (true probabilities) and `"embeddings"`. A model that
        cannot give them is refused before any label is bought. Until a model
        can be fitted, rows are drawn at random instead.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Strategy
    >>> class LikelyRarest(Strategy):
    ...     def select(self, pool, n, rng):
    ...         return pool.top(pool.proba[:, pool.class_counts.argmin()], n, rng)
    >>> learner = ActiveLearner(strategy=LikelyRarest(), budget=30)
    >>> len(learner.fit(*load_iris(return_X_y=True)).labels_)
    30
    """

    needs: tuple[str, ...] = ("scores",)

    @abstractmethod
    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Choose the next rows to label.

        Parameters
        ----------
        pool : Pool
            What is known about the rows.
        n : int
            How many to choose; at least 1, and no more than are available.
        rng : numpy.random.Generator
            The only source of randomness to use.

        Returns
        -------
        ndarray of shape (n,)
            Distinct positions among `pool.candidates`.
        """


class Random(Strategy):
    """Choose rows uniformly at random: passive learning (`"random"`).

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Random
    >>> passive = ActiveLearner(strategy=Random(), balance=None)
    """

    needs = ()

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `n` available rows."""
        return rng.choice(pool.candidates, n, replace=False)
