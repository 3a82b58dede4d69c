import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.datasets import make_encoder
from skal.data import Dataset
from skal.models import adapt
from skal.strategies import STRATEGIES, Pool

#: Those that work with any model; BALD needs a committee.
ALL_STRATEGIES = sorted(set(STRATEGIES) - {"bald"})


def make_table(n_rows=300, weights=(0.7, 0.3), seed=0, **options):
    options = {"n_features": 6, "n_informative": 4, "flip_y": 0, **options}
    return make_classification(
        n_rows,
        n_classes=len(weights),
        weights=list(weights),
        n_redundant=0,
        n_clusters_per_class=1,
        random_state=seed,
        **options,
    )


def make_people(n_rows=400, seed=0):
    """A frame with strings, missing cells and a shuffled, repeated index."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n_rows),
            "job": rng.choice(["clerk", "cook", "nurse"], n_rows),
            "sex": rng.choice(["f", "m"], n_rows, p=[0.3, 0.7]),
        },
        index=rng.integers(n_rows // 2, size=n_rows),
    )
    score = (frame.age - 45) / 5 + (frame.job == "nurse") + rng.normal(size=n_rows)
    frame.loc[rng.random(n_rows) < 0.05, "age"] = np.nan
    frame.loc[rng.random(n_rows) < 0.05, "job"] = None
    return frame, pd.Series(np.where(score > 0, "high", "low"), index=frame.index)


def make_people_model(classifier=None):
    return make_pipeline(make_encoder(), classifier or LogisticRegression())


def make_pool(X, y, labeled, estimator=None):
    labeled = np.sort(np.asarray(labeled, dtype=int))
    model = adapt(LogisticRegression() if estimator is None else estimator, seed=0)
    if len(labeled):
        model.fit(Dataset.of(X[labeled], y[labeled]))
    available = np.ones(len(y), dtype=bool)
    available[labeled] = False
    classes, codes = np.unique(y, return_inverse=True)
    subgroups = np.zeros(len(y), dtype=int)
    return Pool(X, model, available, labeled, codes[labeled], classes, subgroups)


def with_gaps(n_rows, rows, labels):
    y = np.full(n_rows, None)
    y[rows] = labels
    return y


def no_oracle(rows):
    raise AssertionError("A label was bought.")


class Recorder(ClassifierMixin, BaseEstimator):
    """Logistic regression that keeps what it was fitted on."""

    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.weights_ = X, y, sample_weight
        self.model_ = LogisticRegression().fit(_flat(X), y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(_flat(X))

    def predict(self, X):
        return self.model_.predict(_flat(X))


def _flat(X):
    if isinstance(X, dict):
        return np.hstack(list(X.values()))
    return X.reshape(len(X), -1) if getattr(X, "ndim", 2) > 2 else X
