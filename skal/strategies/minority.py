"""Seek out the rows of rare and weak groups."""

import numpy as np

from skal.data import by_column
from skal.strategies.base import ScoreStrategy
from skal.strategies.pool import Pool, top_two_gap

_TINY = 1e-12
#: A group that seems to be solved may only be overconfident, so it keeps some share.
_MIN_ERROR = 0.05


class MinoritySeeking(ScoreStrategy):
    """Choose rows that probably belong to a weak group with few labels (`"minority"`).

    Each group gets a share of the batch in proportion to its estimated error over
    its number of labels. Within that share, a row counts by its squared probability
    of being in the group and by its closeness to the class-balanced decision.

    Parameters
    ----------
    power : float, default=1.0
        Draw rows in proportion to this power of their score. None takes the top,
        which spends a whole batch on one group.

    See Also
    --------
    Auto : Covers the pool first, and spreads these picks out.
    DIRECT : Seeks the cut between each class and the rest.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import MinoritySeeking
    >>> learner = ActiveLearner(strategy=MinoritySeeking(power=2))
    """

    def __init__(self, power: float | None = 1.0) -> None:
        self.power = power

    def score(self, pool: Pool) -> np.ndarray:
        """Return each row's part in the shares of the groups."""
        return minority_scores(pool, pool.proba, pool.subgroups)


def minority_scores(pool: Pool, proba: np.ndarray, subgroups: np.ndarray) -> np.ndarray:
    """Score rows from their probabilities and subgroups, one subgroup at a time."""
    scores = np.empty(len(proba))
    for subgroup, label_counts in enumerate(pool.group_counts.T):
        rows = np.flatnonzero(subgroups == subgroup)
        by_class = by_column(proba, rows).astype(np.float64, copy=False)
        scores[rows] = _scores_in_subgroup(by_class, label_counts, pool.modelled)
    return scores + _TINY


def _scores_in_subgroup(
    proba: np.ndarray, label_counts: np.ndarray, is_modelled: np.ndarray
) -> np.ndarray:
    """Score rows from probabilities that have a row a class.

    density_c(x) = p(c | x) / Σ_x' p(c | x'), whose argmax is the balanced decision
    closeness(x) = √(1 − (top density − second density) / Σ_c density_c(x))
    need_c       = (1 − expected recall of c + a floor) / labels of c
    score(x)     = Σ_c need_c · density_c(x)² · closeness(x) / (its sum over x)
    """
    class_sizes = proba.sum(axis=1) + _TINY
    density = np.divide(proba, class_sizes[:, None], out=proba)
    top, gap = top_two_gap(density.T)
    closeness = np.sqrt(np.maximum(1 - gap / (density.sum(axis=0) + _TINY), 1e-6))

    recall = np.array([top[own == top].sum() for own in density])
    error = np.maximum(1 - recall, 0) + _MIN_ERROR
    need = is_modelled * error / np.maximum(label_counts, 1)

    squares = np.square(density, out=density)
    totals = squares @ closeness + _TINY / class_sizes**2
    return (need / totals) @ squares * closeness
