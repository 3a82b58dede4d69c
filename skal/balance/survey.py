"""Estimate the class of every row of a pool from a few labels that were chosen.

Chosen labels are no sample of the pool: their counts are no prior, and recall
measured on them is biased. What selection on x leaves intact is p(y | x), so
that is estimated, and then summed over the pool.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn import config_context
from sklearn.tree import DecisionTreeClassifier

from skal.balance.calibration import fit_blend
from skal.balance.offsets import sum_by
from skal.models import Model
from skal.models.labels import ignoring_class_count_warning
from skal.models.rows import as_dense

_N_TREES = 32
_MAX_FOREST_COLUMNS = 256
#: These bound the work of one tree, whatever the budget.
_MAX_TREE_ROWS, _MAX_TREE_CELLS, _MAX_SPLIT_COLUMNS = 4000, 50_000, 24
_CLASSES_PER_LEAF_ROW = 30
_VOTE_FLOOR = 0.01
#: The log-likelihood that the forest must add to count as knowing more than the model.
_CLEAR_GAIN = 3.0


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows of X, with scores from a model that did not train on them."""

    rows: np.ndarray
    codes: np.ndarray
    scores: np.ndarray
    #: Whether that was a single earlier model, whose quirks the final one need not share.
    is_proxy: bool = False

    @classmethod
    def score(cls, model: Model, X: Any, rows: np.ndarray, labels: np.ndarray) -> Self:
        """Score those of the rows whose class the model knows."""
        classes = model.head.classes
        if not (is_known := np.isin(labels, classes)).any():
            raise ValueError(
                f"No label is among the model's classes {classes.tolist()}, so its "
                "decision cannot be tuned."
            )
        rows, codes = rows[is_known], np.searchsorted(classes, labels[is_known])
        return cls(rows, codes, model.scores_of(X, rows))


@dataclass(frozen=True)
class Beliefs:
    """Class probabilities for some rows, and whether a forest sharpened them."""

    proba: np.ndarray
    forest_knows_more: bool


def choose_rows(
    proba: np.ndarray, subgroups: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample about `size` rows, evenly by group; return them and their weights."""
    if len(proba) <= size:
        return np.arange(len(proba)), np.ones(len(proba))
    totals = sum_by(subgroups, proba)
    share = (proba / (totals[subgroups] + 1)).sum(axis=1)
    chance = np.minimum(1, size * share / share.sum())
    rows = np.flatnonzero(rng.random(len(proba)) < chance)
    return rows, 1 / chance[rows]


def believe(
    logits: np.ndarray,
    features: Any,
    subgroups: np.ndarray,
    held_out: HeldOut,
    seed: int,
) -> Beliefs:
    """Blend the model's logits with a small forest's, and a bias for each group.

    The forest sees what a model of the wrong shape cannot. The first rows are those
    of `held_out`, with its scores.
    """
    codes, labeled = held_out.codes, np.arange(len(held_out.codes))
    targets = np.eye(logits.shape[1])[codes]
    sources = [logits]
    if features is not None and features.shape[1] <= _MAX_FOREST_COLUMNS:
        sources.append(_forest_logits(features, labeled, codes, logits.shape[1], seed))
    n_subgroups = subgroups.max() + 1
    slopes, bias = fit_blend(
        [source[labeled] for source in sources],
        targets,
        subgroups[labeled],
        is_proxy=held_out.is_proxy,
    )
    bias = np.pad(bias, [(0, n_subgroups - len(bias)), (0, 0)])
    blend = np.tensordot(slopes, sources, axes=1) + bias[subgroups]
    gain = log_softmax(blend[labeled], axis=1) - log_softmax(logits[labeled], axis=1)
    knows_more = len(sources) > 1 and np.vdot(gain, targets) > _CLEAR_GAIN
    return Beliefs(softmax(blend, axis=1), bool(knows_more))


def _forest_logits(
    features: Any, labeled: np.ndarray, codes: np.ndarray, n_classes: int, seed: int
) -> np.ndarray:
    """Return the log of a forest's votes; out of bag on the labelled rows."""
    dense = np.ascontiguousarray(np.clip(as_dense(features), -1e38, 1e38), dtype=np.float32)
    X, rng = dense[labeled], np.random.RandomState(seed)
    n_draws = min(len(X), _MAX_TREE_ROWS, _MAX_TREE_CELLS // n_classes + 1)
    n_columns = min(max(1, X.shape[1] // 3), _MAX_SPLIT_COLUMNS)
    # Among many classes a tree peels off one row at a time, which is slow and noisy.
    leaf = 1 + n_classes // _CLASSES_PER_LEAF_ROW
    tree = DecisionTreeClassifier(
        min_samples_leaf=leaf, max_features=n_columns, random_state=rng
    )
    seen = np.unique(codes)
    votes = np.zeros((len(dense), len(seen)))
    # At this size RandomForestClassifier spends more time on checks than on trees.
    with config_context(skip_parameter_validation=True), ignoring_class_count_warning():
        for _ in range(_N_TREES):
            copies = np.bincount(rng.randint(len(X), size=n_draws), minlength=len(X))
            tree.fit(X, codes, copies, check_input=False)
            proba = tree.predict_proba(dense, check_input=False)
            proba[labeled[copies > 0]] = 0
            votes += proba
    shares = np.full((len(dense), n_classes), _VOTE_FLOOR)
    shares[:, seen] += votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
    return np.log(shares)
