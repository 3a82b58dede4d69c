"""How imbalanced-learn's samplers change training rows."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import get_tags

from skal.data import Dataset, Estimator, Rows
from skal.data.containers import as_matrix


def reads_raw_rows(sampler: Estimator) -> bool:
    """Tell whether a sampler is made for categories, and so goes before any encoding."""
    from imblearn.over_sampling import SMOTEN, SMOTENC

    return isinstance(sampler, SMOTEN | SMOTENC)


def resample(sampler: Estimator, data: Dataset) -> Dataset:
    """Apply a sampler so that the metadata follows the rows that it keeps or makes."""
    if _ignores_features(sampler):
        positions, _ = sampler.fit_resample(np.arange(len(data.y))[:, None], data.y)
        return data.take(positions.ravel())

    row_shape = tuple(getattr(data.X, "shape", ())[1:])
    is_image = len(row_shape) > 1
    flat = np.asarray(data.X).reshape(len(data.y), -1) if is_image else data.X
    X, y = sampler.fit_resample(flat, data.y)
    if hasattr(sampler, "sample_indices_") and not getattr(sampler, "shrinkage", None):
        return data.take(sampler.sample_indices_)

    y = np.asarray(y)
    origins = data.take_without_X(_nearest_real_rows(sampler, flat, data, X, y))
    return replace(origins, X=X.reshape(-1, *row_shape) if is_image else X, y=y)


def _ignores_features(sampler: Estimator) -> bool:
    # Imported here because importing imbalanced-learn patches scikit-learn's routing.
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.under_sampling import RandomUnderSampler

    return isinstance(sampler, RandomUnderSampler) or (
        isinstance(sampler, RandomOverSampler) and sampler.shrinkage is None
    )


def _nearest_real_rows(
    sampler: Estimator, real: Rows, data: Dataset, made: Rows, y: np.ndarray
) -> np.ndarray:
    """Return the nearest real row of each resampled row's class, where that matters."""
    origins = np.zeros(len(y), dtype=np.intp)
    if data.weights is None and np.ptp(data.subgroups.codes) == 0:
        return origins
    metric = "euclidean"
    if get_tags(sampler).input_tags.string or reads_raw_rows(sampler):
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        real, made = encoder.fit_transform(real), encoder.transform(made)
        metric = "hamming"
    real, made = as_matrix(real), as_matrix(made)
    for label in np.intersect1d(y, data.y):
        members = data.y == label
        nearest = pairwise_distances_argmin(made[y == label], real[members], metric=metric)
        origins[y == label] = np.flatnonzero(members)[nearest]
    return origins
