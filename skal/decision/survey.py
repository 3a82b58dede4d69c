"""Sample the rows of a pool that stand for it while a decision is tuned."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skal.data import Rows, count_rows, sum_by, take_rows
from skal.decision.calibration import Calibration
from skal.decision.held_out import HeldOut, TuningError
from skal.models import ClassifierAdapter

_MAX_SCORED_ROWS = 2**17
# The sample's size. With 150 rows a group, a recall's sampling error is at most 4 points.
_MIN_ROWS, _ROWS_PER_GROUP, _ROWS_PER_LABEL = 3000, 150, 4
_MAX_ROWS = 2**14


class Survey(NamedTuple):
    """Rows that stand for the pool, the held-out ones first."""

    X: Rows
    #: How many rows of the pool each stands for.
    weights: np.ndarray
    subgroups: np.ndarray
    scores: np.ndarray
    #: Whether there are more unlabelled rows than labelled ones to learn from.
    is_mostly_unlabeled: bool


def survey_pool(
    model: ClassifierAdapter,
    calibration: Calibration,
    X: Rows,
    subgroups: np.ndarray,
    held: HeldOut,
    rng: np.random.Generator,
) -> Survey:
    """Sample the unlabelled rows, evenly by likely group, and add the held-out ones."""
    others = np.delete(np.arange(count_rows(X)), held.rows)
    if not len(others):
        return Survey(X, np.ones(len(held.rows)), held.subgroups, held.scores, False)
    if len(others) > _MAX_SCORED_ROWS:
        others = np.sort(rng.choice(others, _MAX_SCORED_ROWS, replace=False))
    try:
        scores = model.scores_of(X, others)
    except Exception as error:  # such as a category that no labelled row has
        raise TuningError(error) from error
    size = max(
        _MIN_ROWS,
        min(_MAX_ROWS, _ROWS_PER_GROUP * held.label_counts.size),
        _ROWS_PER_LABEL * len(held.rows),
    )
    chance = np.ones(len(others))
    if len(others) > size:
        # chance ∝ Σ_c p(c | x) / (the expected size of the row's subgroup × class cell)
        proba = softmax(calibration.logits(scores), axis=1)
        sizes = sum_by(subgroups[others], proba) + 1
        share = (proba / sizes[subgroups[others]]).sum(axis=1)
        chance = np.minimum(1, size * share / share.sum())
    kept = rng.random(len(others)) < chance
    rows = np.concatenate([held.rows, others[kept]])
    # Scaled so that each subgroup's rows add up to its real size.
    own, weights = subgroups[others[kept]], 1 / chance[kept]
    unlabeled = np.bincount(subgroups) - np.bincount(
        held.subgroups, minlength=subgroups.max() + 1
    )
    weights *= unlabeled[own] / np.bincount(own, weights)[own]
    weights = np.concatenate([np.ones(len(held.rows)), weights])
    scores = np.concatenate([held.scores, scores[kept]])
    return Survey(
        take_rows(X, rows), weights, subgroups[rows], scores, kept.sum() > len(held.rows)
    )
