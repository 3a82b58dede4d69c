"""What a strategy is, and the simplest one."""

from abc import ABC, abstractmethod
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator

from skal._sklearn import Interval
from skal.strategies.pool import Pool, draw_positions


class Strategy(BaseEstimator, ABC):
    """Base class of strategies. A strategy keeps no state between calls.

    Attributes
    ----------
    needs : tuple of str
        What `select` reads from the model: `"scores"` (probabilities or decision
        values), `"proba"` (true probabilities), `"embeddings"` and `"committee"`
        (several predictions a row). A model that cannot give them is refused before
        any label is bought. Until a model can be fitted, `cold_start` chooses instead.

    See Also
    --------
    ScoreStrategy : The base class for one that scores each row.
    Pool : What `select` reads.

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

    @property
    def cold_start(self) -> "Strategy | None":
        """The strategy to use while `needs` cannot be met; None draws at random."""
        return None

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


class ScoreStrategy(Strategy):
    """Base class of strategies that give each row a score of its own.

    Parameters
    ----------
    power : float, default=None
        With None, the rows of highest score are taken. Otherwise rows are drawn in
        proportion to this power of their score, which spreads a batch out: 0 is
        random, and a large power nears the top.

    See Also
    --------
    Strategy : The base class for one that picks a batch as a whole.

    Examples
    --------
    >>> from skal.strategies import ScoreStrategy
    >>> class FirstClass(ScoreStrategy):
    ...     def score(self, pool):
    ...         return pool.proba[:, 0]
    >>> FirstClass(power=2)
    FirstClass(power=2)
    """

    _parameter_constraints = {"power": [Interval(Real, 0, None, closed="left"), None]}

    def __init__(self, power: float | None = None) -> None:
        self.power = power

    @abstractmethod
    def score(self, pool: Pool) -> np.ndarray:
        """Return a score for each row of X: higher is better, and none negative."""

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Take or draw `n` rows by their scores."""
        scores = self.score(pool)
        if self.power is None:
            return pool.top(scores, n, rng)
        if (scores < 0).any():
            raise ValueError(f"{type(self).__name__}: power needs scores of at least 0.")
        return pool.candidates[draw_positions(scores[pool.candidates], n, self.power, rng)]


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
