"""Find subgroups that nobody named, or fill the gaps in those that were."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skal.data import Rows, Subgroups, count_rows, draw_seed, take_rows
from skal.data.distances import column_scales
from skal.data.rows import as_dense
from skal.models import ClassifierAdapter

_SAMPLE_ROWS, _MAX_DIRECTIONS, _PURSUIT_STEPS = 8192, 128, 15
#: A side with less of the pool would get too few labels to be judged by.
_MIN_SHARE = 0.03
#: The share of a direction's variance that lies between its two sides: 0.64 for one
#: Gaussian, 0.75 for a flat spread, and this for two Gaussians five deviations apart.
_CLEAR_GAP = 0.86
#: A direction that explains more of the logits within its sides is the class itself.
_MAX_EXPLAINED = 0.25
_N_BROAD_SPLITS = 2
_N_CLASS_DIRECTIONS = 3


def has_gaps(subgroups: Subgroups) -> np.ndarray:
    """Return, for each of the names, whether it lacks a value."""
    return np.array([None in (n if isinstance(n, tuple) else [n]) for n in subgroups.names])


def infer_subgroups(model: ClassifierAdapter, X: Rows, given: Subgroups) -> Subgroups:
    """Return a subgroup for every row, from the embeddings of a fitted model."""
    rng, is_known = np.random.default_rng(model.seed), ~has_gaps(given)[given.codes]
    if is_known.any():
        return _fill_gaps(model, X, given, is_known, rng)
    sample = take_rows(X, _sample(np.arange(count_rows(X)), rng))
    logits = model.as_logits(model.scores(sample) + 1e-3 * model.has_proba)
    splits = _choose_splits(model.embed(sample), logits, rng)

    def locate(rows: Rows) -> np.ndarray:
        points = model.embed(rows)
        sides = (2**place * split.sides(points) for place, split in enumerate(splits))
        return sum(sides, np.zeros(points.shape[0], dtype=np.intp))

    found, codes = np.unique(model.map(locate, X), return_inverse=True)
    return Subgroups(codes, list(range(len(found))))


def _fill_gaps(
    model: ClassifierAdapter,
    X: Rows,
    given: Subgroups,
    is_known: np.ndarray,
    rng: np.random.Generator,
) -> Subgroups:
    codes = np.array(given.codes)
    known = _sample(np.flatnonzero(is_known), rng)
    scales = column_scales(model.embed(take_rows(X, _sample(np.arange(len(codes)), rng))))
    guesser = (
        LogisticRegression(max_iter=1000) if np.ptp(codes[known]) else DummyClassifier()
    )
    guesser.fit(_scaled(model.embed(take_rows(X, known)), scales), codes[known])
    codes[~is_known] = model.map(
        lambda rows: guesser.predict(_scaled(model.embed(rows), scales)),
        X,
        np.flatnonzero(~is_known),
    )
    found, codes = np.unique(codes, return_inverse=True)
    return replace(given, codes=codes, names=[given.names[code] for code in found])


@dataclass(frozen=True)
class _Split:
    """A cut across one direction of the embeddings."""

    direction: np.ndarray
    cut: float
    #: The share of the direction's variance that lies between the sides.
    gap: float
    #: The share of the variance of the model's logits that lies between the sides,
    between: float
    #: and the share of the rest that the direction explains.
    within: float

    @classmethod
    def along(
        cls, direction: np.ndarray, points: Any, logits: np.ndarray
    ) -> "_Split | None":
        """Make the two-means cut; None if it leaves a side nearly empty."""
        places = points @ direction
        cut, gap = _two_means(places)
        if not _MIN_SHARE <= (sides := places > cut).mean() <= 1 - _MIN_SHARE:
            return None
        place_rest, logit_rest = (_within_sides(v, sides) for v in (places, logits))
        rest = np.square(logit_rest).sum() + 1e-12
        explained = np.square(place_rest @ logit_rest).sum() / (
            place_rest @ place_rest + 1e-12
        )
        return cls(
            direction,
            cut,
            gap,
            1 - rest / (np.square(logits).sum() + 1e-12),
            explained / rest,
        )

    def sides(self, points: Any) -> np.ndarray:
        return points @ self.direction > self.cut


def _choose_splits(
    points: Any, logits: np.ndarray, rng: np.random.Generator
) -> list[_Split]:
    """Return the clear-cut trait that the model leans on most, or else broad splits."""
    logits = logits - logits.mean(axis=1, keepdims=True)
    logits -= logits.mean(axis=0)
    whitening = _whitening(points, rng)
    white = points @ whitening
    white -= white.mean(axis=0)

    def splits(directions: Any) -> list[_Split]:
        return [
            s for direction in directions if (s := _Split.along(direction, points, logits))
        ]

    # In white coordinates a faint trait is as strong as any other.
    seeds = np.linalg.svd(white.T @ logits, full_matrices=False)[0].T[
        : min(_N_CLASS_DIRECTIONS, logits.shape[1] - 1)
    ]
    traits = splits(
        [*(whitening @ _pursue_gap(white, seed) for seed in seeds), *_flags(points)]
    )
    if clear := [split for split in traits if split.gap >= _CLEAR_GAP]:
        return [max(clear, key=lambda split: split.between)]
    broad = splits(whitening.T[: 2 * _N_BROAD_SPLITS])
    return [split for split in broad if split.within < _MAX_EXPLAINED][:_N_BROAD_SPLITS]


def _whitening(points: Any, rng: np.random.Generator) -> np.ndarray:
    """Return the principal directions as columns, each scaled to unit variance."""
    scales = column_scales(points)
    n_directions = min(_MAX_DIRECTIONS, min(points.shape) - sparse.issparse(points))
    pca = PCA(n_directions, random_state=draw_seed(rng)).fit(_scaled(points, scales))
    is_real = pca.explained_variance_ > 1e-5 * pca.explained_variance_[0]
    return (pca.components_[is_real] / scales).T / np.sqrt(pca.explained_variance_[is_real])


def _pursue_gap(white: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Turn a direction towards a gap, by two-means: cut, and join the sides' centres."""
    for _ in range(_PURSUIT_STEPS):
        places = white @ direction
        direction = (places > _two_means(places)[0]) @ white / len(white)
    return direction


def _flags(points: Any) -> list[np.ndarray]:
    """Return the axis of each column that has two values, as a one-hot category does."""
    if sparse.issparse(points):
        counts = np.bincount(points.indices, minlength=points.shape[1])
        columns = np.flatnonzero(counts >= _MIN_SHARE * points.shape[0])
    else:
        columns = np.arange(points.shape[1])
    values = as_dense(points[:, columns])
    is_flag = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
    return [np.eye(1, points.shape[1], column)[0] for column in columns[is_flag]]


def _two_means(values: np.ndarray) -> tuple[float, float]:
    """Return the best cut, and the share of the variance that lies between its sides."""
    ordered, n_below = np.sort(values).astype(np.float64), np.arange(1, len(values))
    # That variance is (the lower side's centred sum)² / (n_below · n_above).
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (n_below * n_below[::-1])
    best = between.argmax()
    return ordered[best : best + 2].mean(), between[best] / (ordered.var() + 1e-30)


def _within_sides(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
    means = np.stack([values[~sides].mean(axis=0), values[sides].mean(axis=0)])
    return values - means[sides.astype(np.intp)]


def _scaled(points: Any, scales: np.ndarray) -> Any:
    return points if sparse.issparse(points) else points / scales


def _sample(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(rows, min(len(rows), _SAMPLE_ROWS), replace=False))
