"""Smooth a model's probabilities over the graph of each row's nearest neighbours."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.preprocessing import normalize

from skal.data import cached_blocks
from skal.data.distances import Points, comparable
from skal.decision.calibration import Calibration
from skal.decision.held_out import HeldOut
from skal.decision.survey import Survey

# Label spreading (Zhou et al., 2004) with common settings; ten steps reach 0.8¹⁰ ≈ 0.1.
_N_NEIGHBORS, _N_STEPS, _NEIGHBOR_SHARE = 10, 10, 0.8
_PROBA_FLOOR = 1e-4


def spread_logits(
    features: Any,
    survey: Survey,
    calibration: Calibration,
    held: HeldOut,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the log of the smoothed probabilities of a survey's rows.

    Each labelled row's come from a spreading in which neither the graph nor the model
    knew its fold.
    """
    graph = _neighbor_graph(Points(comparable(features, rng)))

    def spread(scores: np.ndarray, known: np.ndarray) -> np.ndarray:
        proba = softmax(calibration.logits(scores), axis=1)
        return _spread(graph, proba, known, held.one_hot[known])

    smoothed = spread(survey.scores, np.arange(len(held.codes)))
    for fold, model in held.fold_models.items():
        is_test = held.folds == fold
        own = spread(held.aligned_scores(model, survey.X), np.flatnonzero(~is_test))
        smoothed[: len(is_test)][is_test] = own[: len(is_test)][is_test]
    return np.log(smoothed + _PROBA_FLOOR)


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
