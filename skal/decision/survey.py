"""Sample the rows of a pool that stand for it while a decision is tuned."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skal.data import Dataset, sum_by
from skal.data.folds import NO_FOLD
from skal.decision.calibration import Calibration
from skal.decision.held_out import HeldOut
from skal.models import ClassifierAdapter

_MAX_SCORED_ROWS = 2**17
# The sample's size. With 150 rows a group, a recall's sampling error is at most 4 points.
_MIN_ROWS, _ROWS_PER_GROUP, _ROWS_PER_LABEL = 3000, 150, 4
_MAX_ROWS = 2**14


class Survey(NamedTuple):
    """Rows that stand for the pool, the held-out ones first."""

    data: Dataset
    #: How many rows of the pool each stands for.
    sizes: np.ndarray
    #: From models that saw no label of the row or of its group: those of these folds.
    scores: np.ndarray
    folds: np.ndarray


def survey_pool(
    model: ClassifierAdapter,
    calibration: Calibration,
    pool: Dataset,
    held: HeldOut,
    rng: np.random.Generator,
) -> Survey:
    """Sample the unlabelled rows, evenly by likely group, and add the held-out ones."""
    others = np.flatnonzero(pool.row_weights)
    others = others[~np.isin(others, held.rows, kind="table")]
    if not len(others):
        return Survey(pool.take(held.rows), np.ones(len(held)), held.scores, held.folds)
    n_unlabeled = np.bincount(pool.subgroups.codes[others])
    if len(others) > _MAX_SCORED_ROWS:
        others = np.sort(rng.choice(others, _MAX_SCORED_ROWS, replace=False))
    folds = np.full(len(others), NO_FOLD)
    if pool.groups is not None:
        folds = held.folds_of(pool.groups[others])
    scores, subgroups = (
        held.score_rows(model, pool.X, others, folds),
        pool.subgroups.codes[others],
    )

    size = max(
        _MIN_ROWS,
        min(_MAX_ROWS, _ROWS_PER_GROUP * held.label_counts.size),
        _ROWS_PER_LABEL * len(held),
    )
    chance = np.ones(len(others))
    if len(others) > size:
        # This buys 0.6 points of the worst group on the tables, over a uniform sample:
        # chance ∝ weight × Σ_c p(c | x) / (the expected size of the row's cell of class c)
        mass = (
            softmax(calibration.logits(scores), axis=1)
            * pool.relative_weights[others, None]
        )
        share = (mass / (sum_by(subgroups, mass) + 1)[subgroups]).sum(axis=1)
        chance = np.minimum(1, size * share / share.sum())
    kept = rng.random(len(others)) < chance
    # Scaled so that each subgroup's rows add up to its real size.
    sizes, subgroups = 1 / chance[kept], subgroups[kept]
    sizes *= n_unlabeled[subgroups] / np.bincount(subgroups, sizes)[subgroups]
    return Survey(
        pool.take(np.concatenate([held.rows, others[kept]])),
        np.concatenate([np.ones(len(held)), sizes]),
        np.concatenate([held.scores, scores[kept]]),
        np.concatenate([held.folds, folds[kept]]),
    )
