"""What a user would do without skal. Each takes a Split and a seed, and returns a model.

Nothing here imports skal, so these runs stay cached when it changes.
"""

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, precision_score, recall_score
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks.datasets import make_encoder, take, with_pool


def random_rows(split, seed, n_labels):
    """The first of one shuffle, so that a larger budget holds a smaller one's rows."""
    return np.random.default_rng(seed).permutation(len(split.y))[:n_labels]


def seeded(model, seed):
    return clone(model).set_params(random_state=seed)


def fit_rows(model, split, rows, is_weighted):
    """Fit on some rows. A raw frame is encoded first, by statistics of the whole pool."""
    X, y = take(split.X, rows), split.y[rows]
    if len(set(y)) == 1:
        return DummyClassifier().fit(X, y)
    weights = {}
    if is_weighted:
        subgroups = "" if split.subgroups is None else split.subgroups[rows]
        groups = pd.DataFrame({"y": y, "subgroup": subgroups}).groupby(["y", "subgroup"])
        weights["sample_weight"] = compute_sample_weight("balanced", groups.ngroup())
    if not isinstance(X, pd.DataFrame):
        return model.fit(X, y, **weights)
    encoder = FrozenEstimator(make_encoder().fit(split.X))
    return make_pipeline(encoder, model.fit(encoder.transform(X), y, **weights))


def with_weights(split, seed, model, n_labels):
    """Random labels, with the same total weight on each class and subgroup."""
    return fit_rows(seeded(model, seed), split, random_rows(split, seed, n_labels), True)


def balanced_forest(split, seed, n_labels):
    forest = BalancedRandomForestClassifier(random_state=seed)
    return fit_rows(forest, split, random_rows(split, seed, n_labels), False)


def typiclust(split, seed, model, n_labels):
    """The rows of scikit-activeml's TypiClust, in one batch, with class weights."""
    from skactiveml.pool import TypiClust

    unknown = np.full(len(split.y), np.nan)
    chooser = TypiClust(random_state=seed, cluster_algo_dict={"random_state": seed})
    rows = chooser.query(split.X, unknown, batch_size=n_labels)
    return fit_rows(seeded(model, seed), split, rows, True)


def tuned_threshold(split, seed, model, n_labels, metric):
    """Random labels, and the threshold that is best for `metric` in five folds."""
    split = with_pool(split, random_rows(split, seed, n_labels))
    folds = StratifiedKFold(int(np.clip(split.y.sum(), 2, 5)))
    tuner = TunedThresholdClassifierCV(
        seeded(model, seed), scoring=make_scorer(metric), cv=folds
    )
    return tuner.fit(split.X, split.y)


def threshold_for_cost(split, seed, model, n_labels, miss):
    def gain(y, predicted):
        return -np.mean((y != predicted) * np.where(y, miss, 1))

    return tuned_threshold(split, seed, model, n_labels, gain)


def best_above_floor(maximised, floored, floor):
    """Return a metric that prefers every threshold above the floor to all below it."""

    def metric(y, predicted):
        slack = floored(y, predicted, zero_division=0) - floor
        return maximised(y, predicted, zero_division=0) if slack >= 0 else slack

    return metric


def threshold_for_precision(split, seed, model, n_labels):
    metric = best_above_floor(recall_score, precision_score, split.precision_floor)
    return tuned_threshold(split, seed, model, n_labels, metric)


def threshold_for_recall(split, seed, model, n_labels, floor):
    metric = best_above_floor(precision_score, recall_score, floor)
    return tuned_threshold(split, seed, model, n_labels, metric)


def training_rows(split):
    """Rows that the selector gets for validation are there for its rivals to train on."""
    if not hasattr(split, "X_val"):
        return split.X, split.y
    return np.vstack([split.X, split.X_val]), np.concatenate([split.y, split.y_val])


def all_rows(split, seed, model):
    X, y = training_rows(split)
    return seeded(model, seed).fit(X, y, sample_weight=compute_sample_weight("balanced", y))


def undersampled(split, seed, model):
    X, y = RandomUnderSampler(random_state=seed).fit_resample(*training_rows(split))
    return seeded(model, seed).fit(X, y)
