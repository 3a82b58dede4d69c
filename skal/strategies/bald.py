"""Choose the rows on which the members of a committee disagree."""

from collections.abc import Iterable

import numpy as np
from scipy.special import entr

from skal.strategies.base import ScoreStrategy
from skal.strategies.pool import Pool


class BALD(ScoreStrategy):
    """Choose the rows whose labels would tell most about the model (`"bald"`).

    The score is the entropy of a committee's mean prediction minus the mean entropy of
    its members: high where each is sure but they disagree, and low where all agree that
    the row is ambiguous. The committee is the members of a forest, a bagging or a soft
    voting ensemble, or passes through a net with its dropout on.

    Parameters
    ----------
    power : float, default=None
        Draw rows in proportion to this power of their score; None takes the top.

    See Also
    --------
    Entropy : The doubt of one model, whatever its cause.

    References
    ----------
    Houlsby, Huszár, Ghahramani and Lengyel, "Bayesian active learning for classification
    and preference learning", 2011. Gal, Islam and Ghahramani, "Deep Bayesian active
    learning with image data", ICML 2017.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from skal import ActiveLearner
    >>> learner = ActiveLearner(RandomForestClassifier(10), "bald", budget=30)
    >>> len(learner.fit(*load_iris(return_X_y=True)).labels_)
    30
    """

    needs = ("committee",)

    def score(self, pool: Pool) -> np.ndarray:
        """Return H(mean of the members' probabilities) − mean of H(a member's)."""
        return pool.map_committee(_mutual_information)


def _mutual_information(members: Iterable[np.ndarray]) -> np.ndarray:
    total, entropy, n_members = np.zeros(()), np.zeros(()), 0
    for proba in members:
        total, entropy = total + proba, entropy + entr(proba).sum(axis=1)
        n_members += 1
    return np.maximum(entr(total / n_members).sum(axis=1) - entropy / n_members, 0)
