"""The default strategy: cover the pool first, and seek minorities afterwards."""

from typing import Any

import numpy as np

from skal.data.distances import WIDE_COLUMNS, Points, comparable
from skal.strategies.base import Strategy
from skal.strategies.herding import greedy_cover
from skal.strategies.minority import minority_scores
from skal.strategies.pool import Pool, draw_positions, top_two_gap
from skal.strategies.seeding import draw_far_rows

#: Minorities are sought from this many labels a class on. On the benchmark tables at 250
#: labels, both 0 and 24 do worse.
_FEW_LABELS = 12
#: The rows that a cover serves, half of which it can choose; more for texts and embeddings.
_COVERED_ROWS, _COVERED_WIDE_ROWS = 1024, 4096
_MAX_SCORED_ROWS = 2**18
_EXPLORED_ROWS = 4096
#: Keeps rows in play that the model is sure of: an unseen class may hide there.
_SCORE_FLOOR, _MIN_DOUBT = 0.25, 1e-3
_MIN_SHORTLIST, _SHORTLIST_PER_PICK = 512, 20
#: A larger draw spreads over the pool by itself.
_MAX_SPREAD_BATCH = 1000
_TINY = 1e-12


class Auto(Strategy):
    """Cover the pool first, and seek minorities afterwards (`"auto"`, the default).

    While the classes have few labels, it takes the rows that best stand for places which
    no label is near and where the class-balanced decision is unsure. Once they average
    twelve labels, or the number of classes if that is more, it draws rows in proportion to
    their `MinoritySeeking` score times their squared distance from the nearest label.
    Until a model can be fitted, that distance alone counts.

    Each round works on a new random sample: up to 4,096 rows for the cover, 262,144 for
    the minority score, and 512 dense columns. Where the rows have no numeric form, or a
    batch has over 1,000 rows, distances are left out.

    See Also
    --------
    UHerding : A cover alone.
    MinoritySeeking : The minority score alone.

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
        """Cover the pool while the classes have few labels, and then seek minorities."""
        n_classes = int(pool.modelled.sum())
        # Each pair of classes has a boundary, so many classes need more labels each.
        if len(pool.labeled) < n_classes * max(_FEW_LABELS, n_classes):
            return _cover(pool, n, rng)
        return _seek_minorities(pool, n, rng)


class _Explore(Strategy):
    needs = ("embeddings",)

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        rows = pool.sample(max(_EXPLORED_ROWS, _shortlist_size(n)), rng)
        return _draw_novel(pool, rows, np.ones(len(rows)), n, rng)


def _cover(pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
    """Greedily maximise Σ_i doubt_i · max_j exp(−‖x_i − x_j‖² / bandwidth) over chosen j.

    A row's doubt is the ratio of its second-highest class density to its highest. The
    bandwidth is half the median squared distance to a label, so it narrows as they come.
    """
    probe = pool.embeddings_of(pool.candidates[:1])
    is_wide = probe is not None and probe.shape[1] > WIDE_COLUMNS
    size = max(_COVERED_WIDE_ROWS if is_wide else _COVERED_ROWS, 8 * n)
    rows = rng.permutation(pool.sample(size, rng))
    proba = pool.proba_of(rows)
    top, gap = top_two_gap(proba / (proba.sum(axis=0) + _TINY))
    doubt = np.maximum(1 - gap / top, _MIN_DOUBT).astype(np.float32)
    if (found := _locate(pool, rows, n, rng)) is None:
        return rows[draw_positions(doubt, n, 1, rng)]
    points, nearest = found
    bandwidth = np.median(nearest[nearest > 0]) / 2 if nearest.any() else 1
    kernel = points.between(slice(max(n, size // 2)), slice(None))
    np.exp(np.multiply(kernel, -1 / bandwidth, out=kernel), out=kernel)
    return rows[greedy_cover(kernel, np.exp(-nearest / bandwidth), doubt, n)]


def _seek_minorities(pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
    """Shortlist rows by their minority score, and draw the far ones among them."""
    rows = pool.sample(max(_MAX_SCORED_ROWS, _shortlist_size(n)), rng)
    scores = minority_scores(pool, pool.proba_of(rows), pool.subgroups[rows])
    scores += _SCORE_FLOOR * scores.mean()
    size = min(_shortlist_size(n), len(rows))
    shortlist = draw_positions(scores, size, 1, rng)
    # The best rows are sure to be shortlisted; weights give them back their lead.
    weights = np.maximum(1, size * scores[shortlist] / scores.sum())
    return _draw_novel(pool, rows[shortlist], weights, n, rng)


def _shortlist_size(n: int) -> int:
    return max(_MIN_SHORTLIST, _SHORTLIST_PER_PICK * n)


def _draw_novel(
    pool: Pool, rows: np.ndarray, weights: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw from `rows` by weight × squared distance from the nearest chosen row."""
    if (found := _locate(pool, rows, n, rng)) is None:
        return rows[draw_positions(weights, n, 1, rng)]
    return rows[draw_far_rows(*found, weights, n, rng)]


def _locate(
    pool: Pool, rows: np.ndarray, n: int, rng: np.random.Generator
) -> tuple[Points, Any] | None:
    """Return the rows as points, and their squared distances from the nearest chosen row.

    None if they have no numeric form, or the batch is too large for distances to matter.
    """
    taken = pool.taken if len(pool.taken) else rng.choice(rows, 1)
    if len(taken) > len(rows) * 4:  # enough to show which places are covered
        taken = rng.choice(taken, len(rows) * 4, replace=False)
    if (
        n > _MAX_SPREAD_BATCH
        or (found := pool.embeddings_of(np.append(rows, taken))) is None
    ):
        return None
    found = comparable(found, rng)
    points = Points(found[: len(rows)])
    return points, points.nearest_of(found[len(rows) :])
