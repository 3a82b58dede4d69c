"""Estimate the class of every row of a pool from a few labels that were chosen.

Chosen labels are no sample of the pool: their counts are no prior, and recall
measured on them is biased. What selection on x leaves intact is p(y | x), so
that is estimated, and then summed over the pool.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.ensemble import RandomForestClassifier

from skal.balance.calibration import fit_blend

_N_TREES = 32
_MAX_FOREST_COLUMNS = 256
_MAX_FOREST_ROWS = 20_000
_VOTE_FLOOR = 0.01
#: The log-likelihood that the forest must add to count as knowing more than the model.
_CLEAR_GAIN = 3.0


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
    totals = np.column_stack([np.bincount(subgroups, column) for column in proba.T])
    share = (proba / (totals[subgroups] + 1)).sum(axis=1)
    chance = np.minimum(1, size * share / share.sum())
    rows = np.flatnonzero(rng.random(len(proba)) < chance)
    return rows, 1 / chance[rows]


def believe(
    logits: np.ndarray,
    features: Any,
    subgroups: np.ndarray,
    labeled: np.ndarray,
    codes: np.ndarray,
    seed: int,
) -> Beliefs:
    """Blend the model's logits with a small forest's, and a bias for each group.

    The forest sees what a model of the wrong shape cannot. The logits of the
    `labeled` rows, whose classes are `codes`, must be out-of-sample.
    """
    targets = np.eye(logits.shape[1])[codes]
    sources = [logits]
    if features is not None and features.shape[1] <= _MAX_FOREST_COLUMNS:
        sources.append(_forest_logits(features, labeled, codes, seed))
    n_subgroups = subgroups.max() + 1
    slopes, bias = fit_blend(
        [source[labeled] for source in sources], targets, subgroups[labeled]
    )
    bias = np.pad(bias, [(0, n_subgroups - len(bias)), (0, 0)])
    blend = np.tensordot(slopes, sources, axes=1) + bias[subgroups]
    gain = log_softmax(blend[labeled], axis=1) - log_softmax(logits[labeled], axis=1)
    knows_more = len(sources) > 1 and np.vdot(gain, targets) > _CLEAR_GAIN
    return Beliefs(softmax(blend, axis=1), bool(knows_more))


def _forest_logits(
    features: Any, labeled: np.ndarray, codes: np.ndarray, seed: int
) -> np.ndarray:
    """Return the log of a forest's votes; out of bag on the labelled rows."""
    dense = features.toarray() if sparse.issparse(features) else features
    largest = np.finfo(np.float32).max / len(dense) / dense.shape[1]
    dense = np.clip(dense, -largest, largest).astype(np.float32)  # as trees read it
    forest = RandomForestClassifier(
        _N_TREES,
        max_features=1 / 3,
        max_samples=min(len(labeled), _MAX_FOREST_ROWS),
        oob_score=True,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # few labels
        votes = forest.fit(dense[labeled], codes).predict_proba(dense)
    votes[labeled] = forest.oob_decision_function_
    return np.log(votes + _VOTE_FLOOR)
