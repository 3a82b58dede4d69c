"""Find subgroups that nobody named, or fill the gaps in those that were."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeClassifier

from skal.data import Rows, Subgroups, count_rows, draw_seed, take_rows
from skal.data.containers import as_dense
from skal.data.distances import column_scales, dense_if_narrow
from skal.models import ClassifierAdapter

_SAMPLE_ROWS, _MAX_DIRECTIONS = 8192, 256
#: Clusters are cut along this many principal directions. Three to six clusters do alike.
_BROAD_DIRECTIONS, _N_CLUSTERS = 8, 4
#: A direction of which the model's logits explain more than this follows the class.
_MAX_FOLLOWING = 0.25
#: Guessed subgroups that are right this often count as the real ones.
_MIN_AGREEMENT = 0.95
#: Keeps the logit of a tree's exact zero finite.
_MIN_PROBA = 1e-3

# A trait is a direction that cuts the rows clearly in two, and that the model leans on.
#: A side with less of the pool would get too few labels to be judged by.
_MIN_SHARE = 0.03
#: The share of a direction's variance that lies between its two sides: 0.64 for one
#: Gaussian, 0.75 for a flat spread, and this for two Gaussians five deviations apart.
_CLEAR_GAP = 0.86
#: At four deviations they overlap, which will do unless the direction is mostly the class:
_ROUGH_GAP = 0.8
#: unless the model's logits explain more of its variance than this.
_MAX_EXPLAINED = 0.5
_N_SEEDS, _PURSUIT_STEPS = 3, 15
#: With fewer rows a direction, a gap could be found in noise.
_ROWS_PER_DIRECTION = 20


def infer_subgroups(
    model: ClassifierAdapter, X: Rows, given: Subgroups
) -> tuple[Subgroups, bool]:
    """Return a subgroup for every row, and whether they are only rough ones.

    With none given, that is the clear-cut trait that the fitted model leans on most or,
    failing one, clusters along the broadest directions that do not follow the class.
    """
    rng, is_known = np.random.default_rng(model.seed), ~given.is_incomplete[given.codes]
    sample = take_rows(X, _sample(np.arange(count_rows(X)), rng))
    scales = column_scales(points := dense_if_narrow(model.embed(sample)))

    def scaled(points: Any) -> Any:
        points = dense_if_narrow(points)
        return points if sparse.issparse(points) else points / scales

    def apply(assign: Callable[[Any], np.ndarray]) -> np.ndarray:
        return model.map(lambda rows: assign(scaled(model.embed(rows))), X)

    points, seed = scaled(points), draw_seed(rng)
    # The solver for sparse rows finds one direction fewer than there are.
    n_possible = min(points.shape) - 1 if sparse.issparse(points) else min(points.shape)
    pca = PCA(min(_MAX_DIRECTIONS, n_possible), random_state=seed).fit(points)
    if is_known.any():
        known = _sample(np.flatnonzero(is_known), rng)
        codes = given.codes[known]
        guess, is_rough = _fit_guesser(
            scaled(model.embed(take_rows(X, known))), codes, points, pca
        )
        return _completed(given, np.unique(codes), apply(guess)), is_rough

    if model.has_scores:
        floor = _MIN_PROBA if model.has_proba else 0
        logits = model.as_logits(model.scores(sample) + floor)
    else:
        logits = (model.predict(sample)[:, None] == model.classes).astype(float)
    logits -= logits.mean(axis=1, keepdims=True)
    trait = _find_trait(points, pca, logits)
    assign = _cluster(points, pca, logits, seed) if trait is None else trait.bands
    found, codes = np.unique(apply(assign), return_inverse=True)
    is_rough = len(found) > 1 if trait is None else trait.is_rough
    return Subgroups(codes, list(range(len(found)))), is_rough


def _fit_guesser(
    annotated: Any, codes: np.ndarray, pool: Any, pca: PCA
) -> tuple[Callable[[Any], np.ndarray], bool]:
    """Return a function from points to each subgroup's probability, and if it is rough."""
    if not np.ptp(codes):
        return DummyClassifier().fit(annotated, codes).predict_proba, False
    guesser = LogisticRegression(max_iter=1000).fit(annotated, codes)
    # A few rows confuse a subgroup with the class that it goes with. A gap in the pool that
    # matches them does not.
    logits = guesser.decision_function(pool).reshape(pool.shape[0], -1)
    trait = _find_trait(pool, pca, logits)
    if trait is not None and not trait.is_rough:
        sides = trait.bands(annotated)[:, None]
        by_side = DecisionTreeClassifier().fit(sides, codes)
        if by_side.score(sides, codes) >= _MIN_AGREEMENT:
            return lambda points: by_side.predict_proba(trait.bands(points)[:, None]), False
    confidence = guesser.predict_proba(pool).max(axis=1).mean()
    return guesser.predict_proba, confidence < _MIN_AGREEMENT


def _completed(given: Subgroups, complete: np.ndarray, proba: np.ndarray) -> Subgroups:
    """Give each row the likeliest complete name that agrees with what is known of it."""
    parts = given.parts[:, None]
    agrees = (pd.isna(parts) | (parts == given.parts[complete])).all(axis=2)[given.codes]
    guesses = complete[np.where(agrees, proba, -1).argmax(axis=1)]
    found, codes = np.unique(
        np.where(agrees.any(axis=1), guesses, given.codes), return_inverse=True
    )
    return replace(given, codes=codes, names=[given.names[code] for code in found])


def _cluster(
    points: Any, pca: PCA, logits: np.ndarray, seed: int
) -> Callable[[Any], np.ndarray]:
    directions = pca.components_[:_BROAD_DIRECTIONS].T
    places = points @ directions
    is_free = _explained_by(logits, places) < _MAX_FOLLOWING
    if not is_free.any():
        return lambda points: np.zeros(points.shape[0], dtype=np.intp)
    kmeans = KMeans(min(_N_CLUSTERS, len(places)), n_init=3, random_state=seed)
    kmeans.fit(places[:, is_free])
    return lambda points: kmeans.predict(points @ directions[:, is_free])


def _sample(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(rows, min(len(rows), _SAMPLE_ROWS), replace=False))


class Trait(NamedTuple):
    """Cuts across one direction."""

    direction: np.ndarray
    cuts: np.ndarray

    @property
    def is_rough(self) -> bool:
        """Whether the sides overlap, so that each is cut again at its centre."""
        return len(self.cuts) > 1

    def bands(self, points: Any) -> np.ndarray:
        """Return the number of cuts that each point lies beyond."""
        return np.searchsorted(self.cuts, points @ self.direction)


def _find_trait(points: Any, pca: PCA, logits: np.ndarray) -> Trait | None:
    """Return the clear-cut trait that explains most of the logits, if there is one.

    The candidates are the columns with two values, and the gaps that lie nearest to the
    directions in which the logits grow, and to the broadest directions.
    """
    logits = logits - logits.mean(axis=0)
    best, most = None, 0.0
    for direction in [*_gap_directions(points, pca, logits), *_flag_directions(points)]:
        cut, gap = _two_means(places := points @ direction)
        share = np.mean(sides := places > cut)
        is_class = _explained_by(logits, places[:, None])[0] > _MAX_EXPLAINED
        needed = _CLEAR_GAP if is_class else _ROUGH_GAP
        if gap < needed or not _MIN_SHARE <= share <= 1 - _MIN_SHARE:
            continue
        explained = np.square(sides @ logits).sum() / (share * (1 - share))
        if explained > most:
            halves = [places[~sides].mean(), cut, places[sides].mean()]
            cuts = np.array([cut] if gap >= _CLEAR_GAP else halves)
            best, most = Trait(direction, cuts), explained
    return best


def _explained_by(logits: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance that the logits explain."""
    from_logits = LinearRegression().fit(logits, places).predict(logits)
    return r2_score(places, from_logits, multioutput="raw_values")


def _gap_directions(points: Any, pca: PCA, logits: np.ndarray) -> list[np.ndarray]:
    # In white coordinates, a faint trait is as strong as any other.
    variances = pca.explained_variance_[: 1 + points.shape[0] // _ROWS_PER_DIRECTION]
    variances = variances[variances > 1e-5 * variances[0]]
    whitening = pca.components_[: len(variances)].T / np.sqrt(variances)
    white = points @ whitening
    white -= white.mean(axis=0)
    seeds = np.linalg.svd(white.T @ logits, full_matrices=False)[0].T
    found = []
    for direction in [
        *seeds[: min(_N_SEEDS, max(1, logits.shape[1] - 1))],
        *np.eye(len(variances))[:_N_SEEDS],
    ]:
        for _ in range(_PURSUIT_STEPS):  # two-means: cut, then join the sides' centres
            places = white @ direction.astype(white.dtype)
            direction = (places > _two_means(places)[0]) @ white / len(white)
        found.append(whitening @ direction)
    return found


def _flag_directions(points: Any) -> list[np.ndarray]:
    columns = np.arange(width := points.shape[1])
    if sparse.issparse(points):
        counts = np.bincount(points.indices, minlength=width)
        columns = columns[counts >= _MIN_SHARE * points.shape[0]]
    values = as_dense(points[:, columns])
    is_flag = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
    return [np.eye(1, width, column)[0] for column in columns[is_flag]]


def _two_means(values: np.ndarray) -> tuple[float, float]:
    """Return the best cut, and the share of the variance that lies between its sides."""
    ordered, n_below = np.sort(values).astype(np.float64), np.arange(1, len(values))
    # That variance is (the lower side's centred sum)² / (n_below · n_above).
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (n_below * n_below[::-1])
    best = between.argmax()
    return ordered[best : best + 2].mean(), between[best] / (ordered.var() + 1e-30)
