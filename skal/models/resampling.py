"""How imbalanced-learn's samplers change training rows."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import get_tags

from skal.data import Estimator, Rows, TrainingSet
from skal.data.rows import as_matrix


def reads_raw_rows(sampler: Estimator) -> bool:
    """Tell whether a sampler is made for categories, and so goes before any encoding."""
    from imblearn.over_sampling import SMOTEN, SMOTENC

    return isinstance(sampler, SMOTEN | SMOTENC)


def resample(sampler: Estimator, data: TrainingSet) -> TrainingSet:
    """Apply a sampler so that subgroups follow the rows that it keeps or makes."""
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
    subgroups = _inherit_subgroups(sampler, flat, data, X, y)
    return TrainingSet(X.reshape(-1, *row_shape) if is_image else X, y, subgroups)


def _ignores_features(sampler: Estimator) -> bool:
    # Imported here because importing imbalanced-learn patches scikit-learn's routing.
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.under_sampling import RandomUnderSampler

    return isinstance(sampler, RandomUnderSampler) or (
        isinstance(sampler, RandomOverSampler) and sampler.shrinkage is None
    )


def _inherit_subgroups(
    sampler: Estimator, real: Rows, data: TrainingSet, made: Rows, y: np.ndarray
) -> np.ndarray:
    """Give each resampled row the subgroup of the nearest real row of its class."""
    subgroups = np.full(len(y), data.subgroups[0])
    if (data.subgroups == data.subgroups[0]).all():
        return subgroups
    metric = "euclidean"
    if get_tags(sampler).input_tags.string or reads_raw_rows(sampler):
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        real, made = encoder.fit_transform(real), encoder.transform(made)
        metric = "hamming"
    real, made = as_matrix(real), as_matrix(made)
    for label in np.intersect1d(y, data.y):
        members = data.y == label
        nearest = pairwise_distances_argmin(made[y == label], real[members], metric=metric)
        subgroups[y == label] = data.subgroups[members][nearest]
    return subgroups
