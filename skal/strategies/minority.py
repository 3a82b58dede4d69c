"""Seek out the rows of rare and weak groups."""

from typing import Any

import numpy as np
from scipy import sparse

from skal.data import by_column
from skal.strategies.base import ScoreStrategy, Strategy
from skal.strategies.distances import Points
from skal.strategies.pool import Pool, draw_positions, top_two_gap
from skal.strategies.seeding import draw_far_rows

_TINY = 1e-12
#: A group that seems to be solved may only be overconfident, so it keeps some share.
_MIN_ERROR = 0.05
_MAX_SCORED_ROWS = 2**18
_EXPLORED_ROWS = 4096
#: Keeps rows in play that the model is sure of: an unseen class may hide there.
_SCORE_FLOOR = 0.25
_MIN_SHORTLIST = 512
_SHORTLIST_PER_PICK = 20
_MAX_SPREAD_BATCH = 1000
_MAX_DENSE_COLUMNS = 512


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
        return _minority_scores(pool, pool.proba, pool.subgroups)


class Auto(Strategy):
    """Seek minorities in places that no label covers yet (`"auto"`, the default).

    Rows are drawn one by one, in proportion to their `MinoritySeeking` score times
    their squared distance from the nearest row chosen so far. Until a model can be
    fitted, distance alone counts. Where the rows have no numeric form, the score
    alone does.

    The draw is made from a shortlist of twenty rows a pick, and a pool of over 262,144
    rows is scored on a new random sample of that size in each round. Likewise, distances
    between dense rows are measured on at most 512 columns. Batches of over 1,000 rows
    are drawn by the score alone.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import Auto
    >>> learner = ActiveLearner(strategy=Auto())
    """

    @property
    def cold_start(self) -> Strategy:
        """Draw by distance alone."""
        return _Explore()

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Shortlist rows by score, and draw the far ones among them."""
        rows = pool.sample(max(_MAX_SCORED_ROWS, _shortlist_size(n)), rng)
        scores = _minority_scores(pool, pool.proba_of(rows), pool.subgroups[rows])
        scores += _SCORE_FLOOR * scores.mean()
        size = min(_shortlist_size(n), len(rows))
        shortlist = draw_positions(scores, size, 1, rng)
        # The best rows are sure to be shortlisted; weights give them back their lead.
        weights = np.maximum(1, size * scores[shortlist] / scores.sum())
        return _draw_novel(pool, rows[shortlist], weights, n, rng)


class _Explore(Strategy):
    needs = ("embeddings",)

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        rows = pool.sample(max(_EXPLORED_ROWS, _shortlist_size(n)), rng)
        return _draw_novel(pool, rows, np.ones(len(rows)), n, rng)


def _shortlist_size(n: int) -> int:
    return max(_MIN_SHORTLIST, _SHORTLIST_PER_PICK * n)


def _minority_scores(pool: Pool, proba: np.ndarray, subgroups: np.ndarray) -> np.ndarray:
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


def _draw_novel(
    pool: Pool, rows: np.ndarray, weights: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw from `rows` by weight × squared distance from the nearest chosen row."""
    taken = pool.taken
    if len(taken) > len(rows) * 4:  # enough to show which places are covered
        taken = rng.choice(taken, len(rows) * 4, replace=False)
    is_large = n > _MAX_SPREAD_BATCH  # so large a draw spreads by itself
    if (
        is_large
        or (embeddings := pool.embeddings_of(np.concatenate([rows, taken]))) is None
    ):
        return rows[draw_positions(weights, n, 1, rng)]
    embeddings = _standardize(embeddings, rng)
    points, centers = Points(embeddings[: len(rows)]), embeddings[len(rows) :]
    if not len(taken):
        centers = embeddings[[rng.integers(len(rows))]]
    return rows[draw_far_rows(points, points.nearest_of(centers), weights, n, rng)]


def _standardize(points: Any, rng: np.random.Generator) -> Any:
    """Shrink each column to the median spread, so that units do not decide what is far."""
    if sparse.issparse(points):
        if points.shape[1] > _MAX_DENSE_COLUMNS:
            return points
        points = points.toarray()
    if (width := points.shape[1]) > _MAX_DENSE_COLUMNS:
        points = points.take(np.sort(rng.permutation(width)[:_MAX_DENSE_COLUMNS]), axis=1)
    centered = points - points.mean(axis=0)
    spread = np.sqrt(np.einsum("rc,rc->c", centered, centered) / len(centered))
    centered /= np.maximum(spread, np.median(spread[spread > 0]) if spread.any() else 1)
    return centered
