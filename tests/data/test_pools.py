"""Kinds of X."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from skal import ActiveLearner
from skal.strategies import Coreset
from tests.helpers import Recorder, make_people, make_people_model, make_table

X, y = make_table(120)
KINDS = ["auto", "margin", "coreset", "badge"]


def fit(estimator, strategy, pool, labels=y):
    learner = ActiveLearner(estimator, strategy, 30, batch_size=10, random_state=0)
    return learner.fit(pool, labels)


def after(function):
    return make_pipeline(FunctionTransformer(function), LogisticRegression())


def as_memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return X


@pytest.mark.parametrize("strategy", KINDS)
@pytest.mark.parametrize(
    ("convert", "estimator"),
    [
        (lambda X, _: sparse.csr_matrix(X), None),
        (lambda X, _: sparse.csc_array(X), None),
        (lambda X, _: sparse.coo_array(X), None),
        (lambda X, _: pl.DataFrame(X), None),
        (lambda X, _: pd.DataFrame(X, index=np.arange(120)[::-1] // 2), None),
        (lambda X, _: X.tolist(), None),
        (lambda X, _: OnlyArray(), None),
        (as_memmap, None),
        (lambda X, _: X.reshape(-1, 1, 2, 3), Recorder()),
        (
            lambda X, _: {"a": X[:, :2], "b": X[:, 2:]},
            Recorder(),
        ),
    ],
)
def test_containers_give_the_same_run(convert, estimator, strategy, tmp_path):
    pool = convert(X, tmp_path)
    plain, learner = fit(None, strategy, X), fit(estimator, strategy, pool)
    assert list(learner.labeled_indices_) == list(plain.labeled_indices_)
    assert list(learner.predict(pool)) == list(plain.predict(X))


@pytest.mark.parametrize("strategy", KINDS)
def test_tensors_and_lazy_datasets(strategy):
    torch = pytest.importorskip("torch")

    class Lazy(torch.utils.data.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            return X[int(row)]

    expected = list(fit(None, strategy, X).labeled_indices_)
    assert list(fit(None, strategy, torch.tensor(X)).labeled_indices_) == expected
    stacking = after(lambda rows: np.array([rows[i] for i in range(len(rows))]))
    assert list(fit(stacking, strategy, Lazy()).labeled_indices_) == expected


def test_sparse_stays_sparse():
    learner = fit(Recorder(), "badge", sparse.coo_matrix(X))
    assert sparse.issparse(learner.estimator_.X_)


@pytest.mark.parametrize("strategy", KINDS)
def test_names_and_dtypes_reach_the_pipeline(strategy):
    frame, labels = make_people()

    def check(rows):
        pd.testing.assert_series_equal(rows.dtypes, frame.dtypes)
        return rows

    model = make_pipeline(FunctionTransformer(check), make_people_model())
    learner = fit(model, strategy, frame, labels)
    assert list(learner.labels_) == list(labels.iloc[learner.labeled_indices_])
    assert list(learner.feature_names_in_) == ["age", "job", "sex"]


@pytest.mark.parametrize("strategy", [*KINDS, "typiclust"])
@pytest.mark.parametrize("container", [list, pd.Series, np.array])
def test_texts(strategy, container):
    texts = [f"{['dull', 'great'][label]} film no{i % 7}" for i, label in enumerate(y)]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    assert fit(model, strategy, container(texts)).score(texts, y) > 0.9


def test_distances_are_taken_on_the_input_of_the_last_step():
    piped = fit(after(lambda X: X[:, :2]), "coreset", X)
    direct = fit(None, "coreset", X[:, :2])
    assert list(piped.labeled_indices_) == list(direct.labeled_indices_)


def test_a_supervised_step_never_sees_the_unlabelled_pool():
    seen = []

    class Watching(Coreset):
        def select(self, pool, n, rng):
            seen.append(len(pool.labeled))
            return super().select(pool, n, rng)

    frame, labels = make_people()
    model = make_pipeline(TargetEncoder(cv=2), LogisticRegression())
    fit(model, Watching(), frame[["job", "sex"]], labels)
    assert seen == [10, 20]


@pytest.mark.parametrize("strategy", ["auto", "coreset"])
def test_a_step_that_needs_labels_without_saying_so(strategy):
    model = make_pipeline(SelectKBest(k=3), LogisticRegression())
    learner = ActiveLearner(model, strategy, 40, random_state=0)
    assert learner.fit(X, oracle=lambda rows: y[rows]).score(X, y) > 0.7


def test_distances_skip_over_missing_cells():
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    learner = fit(HistGradientBoostingClassifier(max_iter=2), "coreset", holes)
    filled = fit(None, "coreset", np.where(np.isnan(holes), np.nanmean(holes, 0), holes))
    assert list(learner.labeled_indices_) == list(filled.labeled_indices_)
