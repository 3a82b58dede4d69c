"""Estimate the class probabilities of a survey's rows from a few labels that were chosen.

Chosen labels are not a random sample, so their counts and the recall measured on them
are biased. Choosing by x leaves p(y | x) intact, so that is estimated, and then summed
over the pool.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.ensemble import RandomForestClassifier

from skal.data import draw_seed
from skal.data.distances import WIDE_COLUMNS
from skal.data.rows import as_dense
from skal.decision.calibration import Calibration, fit_blend, match_totals
from skal.decision.held_out import HeldOut
from skal.decision.spreading import spread_logits
from skal.decision.survey import Survey
from skal.models import ClassifierAdapter

_N_TREES = 32
# These bound the work of one tree, whatever the budget.
_MAX_TREE_ROWS, _MAX_TREE_CELLS, _MAX_SPLIT_COLUMNS = 4000, 50_000, 24
#: Among many classes a tree peels off one row at a time, which is slow and noisy.
_CLASSES_PER_LEAF_ROW = 30
#: A third of one tree's vote, so that no class is ruled out.
_VOTE_FLOOR = 0.01
#: The log-likelihood that a second opinion must add to know more: odds of twenty to one.
_CLEAR_GAIN = 3.0
#: Models that miss a third of the labels are noisier than the final one, so a blend fitted
#: to them is too flat. This much removes the bias of class sizes on the benchmark tables.
_SHARPENING = 1.15


class Estimate(NamedTuple):
    """Class probabilities, and which second opinions clearly improve on the model."""

    proba: np.ndarray
    forest_knows_more: bool
    neighbors_know_more: bool


def estimate_pool_proba(
    model: ClassifierAdapter,
    calibration: Calibration,
    survey: Survey,
    held: HeldOut,
    rng: np.random.Generator,
    *,
    may_spread: bool,
    may_sharpen: bool,
) -> Estimate:
    """Blend the model's logits with second opinions, and with a bias for each group.

    On a table, a small forest sees what a model of the wrong shape cannot. Where it does
    not, each row's neighbours are asked. Both are out of sample on the labelled rows, so
    the labels decide how much they count.
    """
    blend = _Blend(calibration.logits(survey.scores), survey.subgroups, held)
    features = None if model.is_costly else model.embed_if_numeric(survey.X)
    by_forest = by_neighbors = False
    if is_table := features is not None and features.shape[1] <= WIDE_COLUMNS:
        by_forest = blend.add(
            _forest_logits(features, held.codes, len(held.classes), draw_seed(rng))
        )
    if features is not None and may_spread and survey.is_mostly_unlabeled and not by_forest:
        by_neighbors = blend.add(spread_logits(features, survey, calibration, held, rng))
    # Smoothing evens out the folds' noise, a frozen model has none, and on embeddings
    # the correction harms the worst group.
    is_flat = may_sharpen and is_table and not (model.is_frozen or by_neighbors)
    proba = softmax(blend.sharpened() if is_flat else blend.logits, axis=1)
    return Estimate(proba, by_forest, by_neighbors)


class _Blend:
    """The mix of several sources of logits that fits the held-out labels best."""

    def __init__(self, logits: np.ndarray, subgroups: np.ndarray, held: HeldOut) -> None:
        self.subgroups, self.held = subgroups, held
        self.sources: list[np.ndarray] = []
        self.likelihood = -np.inf
        self.add(logits)

    def add(self, source: np.ndarray) -> bool:
        """Fit again with one more source, and tell whether that gained clearly."""
        held, labeled = self.held, slice(len(self.held.codes))
        self.sources.append(source)
        slopes, bias = fit_blend(
            [source[labeled] for source in self.sources],
            held.one_hot,
            held.subgroups,
            len(held.label_counts),
            is_proxy=held.is_proxy,
        )
        self.logits = np.tensordot(slopes, self.sources, axes=1) + bias[self.subgroups]
        before = self.likelihood
        self.likelihood = np.vdot(log_softmax(self.logits[labeled], axis=1), held.one_hot)
        return bool(self.likelihood - before > _CLEAR_GAIN)

    def sharpened(self) -> np.ndarray:
        """Return steeper logits, that give each class as much of the labels as before."""
        labeled = self.logits[: len(self.held.codes)]
        totals = softmax(labeled, axis=1).sum(axis=0)
        bias = match_totals(_SHARPENING * labeled, np.ones(len(labeled)), totals)
        return _SHARPENING * self.logits + bias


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
