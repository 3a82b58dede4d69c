"""What a forest and a row's neighbours know of the classes, beside the user's model."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn import config_context
from sklearn.preprocessing import normalize
from sklearn.tree import DecisionTreeClassifier

from skal.data import cached_blocks, draw_seed
from skal.data.containers import as_dense
from skal.data.distances import Points, comparable
from skal.data.folds import NO_FOLD
from skal.data.target import ignoring_class_count_warning
from skal.decision.calibration import Calibration
from skal.decision.held_out import HeldOut
from skal.decision.survey import Survey
from skal.models import ClassifierAdapter

#: Half as many cost 0.8 points of accuracy on the tables.
_N_TREES = 32
# These bound the work of one tree, whatever the budget.
_MAX_TREE_ROWS, _MAX_TREE_CELLS, _MAX_SPLIT_COLUMNS = 4000, 50_000, 24
#: Among many classes a tree peels off one row at a time, which is slow and noisy.
_CLASSES_PER_LEAF_ROW = 30
#: A third of one tree's vote, so that no class is ruled out.
_VOTE_FLOOR = 0.01
# Label spreading (Zhou et al., 2004) with common settings; ten steps reach 0.8¹⁰ ≈ 0.1.
_N_NEIGHBORS, _N_STEPS, _NEIGHBOR_SHARE = 10, 10, 0.8
_PROBA_FLOOR = 1e-4


def forest_logits(
    features: Any, survey: Survey, held: HeldOut, rng: np.random.Generator
) -> np.ndarray:
    """Return the log of a small forest's votes, out of bag.

    Trees draw whole groups, and vote only on rows of groups that they did not draw.
    """
    X = np.clip(as_dense(features), -1e38, 1e38).astype(np.float32, order="C")
    n_labels, n_classes = held.scores.shape
    groups = survey.data.groups
    groups = np.arange(len(X)) if groups is None else pd.factorize(groups)[0]
    n_groups = groups[:n_labels].max() + 1  # the labelled ones are numbered first
    share = min(1, _MAX_TREE_ROWS / n_labels, _MAX_TREE_CELLS / n_classes / n_labels)
    tree = DecisionTreeClassifier(
        min_samples_leaf=1 + n_classes // _CLASSES_PER_LEAF_ROW,
        max_features=min(max(1, X.shape[1] // 3), _MAX_SPLIT_COLUMNS),
        random_state=np.random.RandomState(draw_seed(rng)),
    )
    votes, n_votes = np.zeros((len(X), n_classes), dtype=np.float32), np.zeros(len(X))
    for _ in range(_N_TREES):
        drawn = rng.integers(n_groups, size=math.ceil(share * n_groups))
        draws = np.bincount(drawn, minlength=len(X))[groups]
        rows, is_out = np.flatnonzero(draws[:n_labels]), draws == 0
        weights = draws[rows] * held.data.row_weights[rows]
        with ignoring_class_count_warning(), config_context(skip_parameter_validation=True):
            tree.fit(X[rows], held.data.y[rows], weights, check_input=False)
        shares = np.zeros((tree.tree_.node_count, n_classes), dtype=np.float32)
        shares[:, tree.classes_] = tree.tree_.value[:, 0]
        votes += shares[tree.tree_.apply(X)] * is_out[:, None]
        n_votes += is_out
    return np.log(votes / n_votes.clip(min=1)[:, None] + _VOTE_FLOOR)


def neighbor_logits(
    model: ClassifierAdapter,
    features: Any,
    survey: Survey,
    calibration: Calibration,
    held: HeldOut,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the log of the model's probabilities, smoothed over each row's neighbours.

    Those of a fold come from a spreading in which neither the graph nor the model knew it.
    """
    graph = _neighbor_graph(Points(comparable(features, rng)))

    def spread(fitted: ClassifierAdapter, places: np.ndarray) -> np.ndarray:
        fold, scores, known = survey.folds[places[0]], survey.scores, np.arange(len(held))
        if fold != NO_FOLD:
            scores = fitted.scores_for(model.classes, survey.data.X)
            known = np.flatnonzero(held.folds != fold)
        proba = softmax(calibration.logits(scores), axis=1)
        return _spread(graph, proba, known, held.one_hot[known])[places]

    return np.log(held.fits.apply(spread, survey.folds, otherwise=model) + _PROBA_FLOOR)


def _neighbor_graph(points: Points) -> sparse.csr_matrix:
    """Link each point with its nearest ones, both ways; each row of links sums to 1."""
    # In float32, which makes it twice as fast as scikit-learn's kneighbors_graph.
    n, k = len(points), min(_N_NEIGHBORS + 1, len(points))
    nearest = [
        np.argpartition(points.between(rows, slice(None)), k - 1, axis=1)[:, :k].copy()
        for rows in cached_blocks(n, n)
    ]
    links = (
        np.ones(n * k, np.float32),
        np.concatenate(nearest).ravel(),
        np.arange(n + 1) * k,
    )
    graph = sparse.csr_matrix(links, (n, n))
    graph -= sparse.diags(graph.diagonal())
    return normalize(graph + graph.T, "l1")


def _spread(
    graph: sparse.csr_matrix, proba: np.ndarray, known: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Repeat F ← α · graph · F + (1 − α) · start; known rows stay at their labels."""
    # Each class starts with the same mass, or the large ones would flood the rare.
    start = normalize(proba / (proba.sum(axis=0) + 1e-12), "l1").astype(np.float32)
    smoothed = start
    for _ in range(_N_STEPS):
        smoothed = _NEIGHBOR_SHARE * (graph @ smoothed) + (1 - _NEIGHBOR_SHARE) * start
        smoothed[known] = labels
    return smoothed
