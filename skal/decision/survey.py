"""Estimate the class of the rows of a pool from a few labels that were chosen.

Chosen labels are not a random sample, so their counts and the recall measured on them
are biased. Choosing by x leaves p(y | x) intact, so that is estimated, and then summed
over the pool.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.ensemble import RandomForestClassifier

from skal.data import Rows, count_rows, draw_seed, sum_by
from skal.data.rows import as_dense
from skal.decision.calibration import Calibration, fit_blend
from skal.decision.held_out import HeldOut
from skal.models import ClassifierAdapter

_MAX_SCORED_ROWS = 2**17
# The sample's size. With 100 rows a group, a recall's sampling error is under 5 points.
_MIN_ROWS, _ROWS_PER_GROUP, _ROWS_PER_LABEL = 3000, 100, 4

_N_TREES = 32
#: On wider input, such as text or embeddings, a forest adds nothing to a linear model.
_MAX_FOREST_COLUMNS = 256
# These bound the work of one tree, whatever the budget.
_MAX_TREE_ROWS, _MAX_TREE_CELLS, _MAX_SPLIT_COLUMNS = 4000, 50_000, 24
#: Among many classes a tree peels off one row at a time, which is slow and noisy.
_CLASSES_PER_LEAF_ROW = 30
#: A third of one tree's vote, so that no class is ruled out.
_VOTE_FLOOR = 0.01
#: The log-likelihood that the forest must add to know more: odds of twenty to one.
_CLEAR_GAIN = 3.0


class Survey(NamedTuple):
    """Rows that stand for the pool, the held-out ones first."""

    rows: np.ndarray
    #: How many rows of the pool each stands for.
    weights: np.ndarray
    subgroups: np.ndarray
    scores: np.ndarray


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
        return Survey(held.rows, np.ones(len(held.rows)), held.subgroups, held.scores)
    thinning = max(1, len(others) / _MAX_SCORED_ROWS)
    if thinning > 1:
        others = np.sort(rng.choice(others, _MAX_SCORED_ROWS, replace=False))
    scores = model.scores_of(X, others)
    size = max(
        _MIN_ROWS,
        _ROWS_PER_GROUP * held.label_counts.size,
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
    weights = np.concatenate([np.ones(len(held.rows)), thinning / chance[kept]])
    return Survey(
        rows, weights, subgroups[rows], np.concatenate([held.scores, scores[kept]])
    )


def estimate_pool_proba(
    logits: np.ndarray,
    features: Any,
    subgroups: np.ndarray,
    held: HeldOut,
    rng: np.random.Generator,
) -> tuple[np.ndarray, bool]:
    """Return class probabilities for a survey, and whether a forest sharpened them.

    They blend the model's logits with a small forest's, which sees what a model of the
    wrong shape cannot, and with a bias for each group.
    """
    labeled, sources = slice(len(held.codes)), [logits]
    if features is not None and features.shape[1] <= _MAX_FOREST_COLUMNS:
        sources.append(
            _forest_logits(features, held.codes, logits.shape[1], draw_seed(rng))
        )
    slopes, bias = fit_blend(
        [source[labeled] for source in sources],
        held.one_hot,
        held.subgroups,
        len(held.label_counts),
        is_proxy=held.is_proxy,
    )
    blend = np.tensordot(slopes, sources, axes=1) + bias[subgroups]
    gain = log_softmax(blend[labeled], axis=1) - log_softmax(logits[labeled], axis=1)
    knows_more = len(sources) > 1 and np.vdot(gain, held.one_hot) > _CLEAR_GAIN
    return softmax(blend, axis=1), bool(knows_more)


def _forest_logits(
    features: Any, codes: np.ndarray, n_classes: int, seed: int
) -> np.ndarray:
    """Return the log of a forest's votes; out of bag on the first, labelled rows."""
    X, n_labels = np.clip(as_dense(features), -1e38, 1e38).astype(np.float32), len(codes)
    forest = RandomForestClassifier(
        _N_TREES,
        min_samples_leaf=1 + n_classes // _CLASSES_PER_LEAF_ROW,
        max_features=min(max(1, X.shape[1] // 3), _MAX_SPLIT_COLUMNS),
        max_samples=min(n_labels, _MAX_TREE_ROWS, _MAX_TREE_CELLS // n_classes + 1),
        oob_score=True,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of few rows
        votes = forest.fit(X[:n_labels], codes).predict_proba(X)
    votes[:n_labels] = forest.oob_decision_function_
    shares = np.full((len(X), n_classes), _VOTE_FLOOR)
    shares[:, forest.classes_] += votes
    return np.log(shares)
