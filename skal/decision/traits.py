"""Find a trait that cuts the rows clearly in two and that a model leans on."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from skal.data.containers import as_dense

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


def find_trait(points: Any, pca: PCA, logits: np.ndarray) -> Trait | None:
    """Return the clear-cut trait that explains most of the logits, if there is one.

    The candidates are the columns with two values, and the gaps that lie nearest to the
    directions in which the logits grow, and to the broadest directions.
    """
    logits = logits - logits.mean(axis=0)
    best, most = None, 0.0
    for direction in [*_gap_directions(points, pca, logits), *_flag_directions(points)]:
        cut, gap = _two_means(places := points @ direction)
        share = np.mean(sides := places > cut)
        is_class = explained_by(logits, places[:, None])[0] > _MAX_EXPLAINED
        needed = _CLEAR_GAP if is_class else _ROUGH_GAP
        if gap < needed or not _MIN_SHARE <= share <= 1 - _MIN_SHARE:
            continue
        explained = np.square(sides @ logits).sum() / (share * (1 - share))
        if explained > most:
            halves = [places[~sides].mean(), cut, places[sides].mean()]
            cuts = np.array([cut] if gap >= _CLEAR_GAP else halves)
            best, most = Trait(direction, cuts), explained
    return best


def explained_by(logits: np.ndarray, places: np.ndarray) -> np.ndarray:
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
