"""The selector's default for all but nets and streams: one draw, and one fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skal import REDUCRSelector
from skal.data.folds import find_copies
from skal.metrics import worst_class_accuracy
from skal.models import adapt
from skal.reducr.one_draw import draw_systematic, inclusion_chances
from skal.reducr.references import CheapClassifier, is_flexible
from tests.helpers import Recorder, make_people

RNG = np.random.default_rng(0)
Y = (RNG.random(30_000) < 0.04).astype(int)
X = RNG.normal(Y[:, None] * [1.5, 0, 0])


def counting(base):
    """Return a subclass of a classifier, and the list of the sizes of its fits."""
    sizes = []

    class Counting(base):
        def fit(self, X, y, sample_weight=None):
            sizes.append(len(y))
            self.weights_ = sample_weight
            return super().fit(X, y, sample_weight=sample_weight)

    return Counting, sizes


def test_chances_are_capped_and_the_rest_is_passed_on():
    chances = inclusion_chances(np.array([100.0, 10, 2, 1, 1]), 3)
    assert chances == pytest.approx([1, 1, 0.5, 0.25, 0.25])


def test_a_draw_is_exact_in_each_stratum_and_true_to_the_chances():
    chances, strata = np.array([0.5, 1, 0.25, 0.1, 0.25, 0.9]), np.arange(6) % 2
    rng = np.random.default_rng(0)
    draws = np.array([draw_systematic(chances, strata, rng) for _ in range(2000)])
    assert (np.sort(strata[draws]) == [0, 1, 1]).all()
    assert np.bincount(draws.ravel()) / 2000 == pytest.approx(chances, abs=0.04)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (SVC(), True),
        (MLPClassifier(), True),
        (CatBoostClassifier(), True),
        (CalibratedClassifierCV(HistGradientBoostingClassifier()), True),
        (SVC(kernel="linear"), False),
        (BaggingClassifier(LogisticRegression()), False),
        (Recorder(), False),
    ],
)
def test_which_models_are_flexible(estimator, expected):
    assert is_flexible(adapt(estimator, 0)) == expected


def test_a_flexible_model_is_fitted_once_on_the_rare_and_the_hard_rows():
    Tree, sizes = counting(DecisionTreeClassifier)
    selector = REDUCRSelector(Tree(min_samples_leaf=20), random_state=0).fit(X, Y)
    rows = selector.sample_indices_
    assert (sizes, selector.estimator_.weights_) == ([3000], None)
    assert Y[rows].sum() > 0.8 * Y.sum()  # the holdout took no quarter
    assert X[rows][Y[rows] == 0, 0].mean() > 0.2  # towards the rare class


def test_the_weights_make_the_kept_rows_stand_for_all():
    selector = REDUCRSelector(DecisionTreeClassifier(), random_state=0).fit(X, Y)
    rows, weights = selector.sample_indices_, selector.sample_weight_
    is_common = Y[rows] == 0
    assert weights[is_common].sum() / weights.sum() == pytest.approx(0.5, abs=0.1)
    assert abs(np.average(X[rows, 0], weights=weights * is_common)) < 0.1


@pytest.mark.parametrize(("holdout", "n_fits"), [("auto", 4), (0.25, 1)])
def test_a_small_class_is_cross_validated_unless_a_holdout_is_asked_for(holdout, n_fits):
    Linear, sizes = counting(LogisticRegression)
    selector = REDUCRSelector(Linear(), holdout=holdout, random_state=0)
    selector.fit(X[:3000], Y[:3000])
    n_rare = Y[:3000].sum()
    assert len(sizes) == n_fits
    assert selector.decision_.expected.n_labels[1] == n_rare // (1 if n_fits > 1 else 4)
    assert selector.estimator_.weights_ == pytest.approx(selector.sample_weight_ * 10**0.5)


@pytest.mark.parametrize(("class_size", "n_fits"), [(250, 1), (190, 4)])
def test_a_class_with_rows_to_spare_gives_enough_for_a_holdout(class_size, n_fits):
    Linear, sizes = counting(LogisticRegression)
    y = np.arange(40 * class_size) % 40
    selector = REDUCRSelector(Linear(), fraction=0.3, random_state=0)
    selector.fit(X[: len(y)] + y[:, None] % 2, y)
    assert len(sizes) == n_fits
    assert set(selector.decision_.expected.n_labels) == {100 if n_fits == 1 else class_size}


@pytest.mark.parametrize(("fraction", "easy_chance"), [(0.1, 0.3), (0.2, 1 / 6)])
def test_many_kept_rows_lean_more_to_the_hard_ones(fraction, easy_chance):
    selector = REDUCRSelector(DecisionTreeClassifier(), fraction=fraction, random_state=0)
    weights = selector.fit(X, Y).sample_weight_[Y[selector.sample_indices_] == 0]
    assert weights.max() / weights.min() == pytest.approx(1 + 1 / easy_chance, rel=0.15)


def test_a_model_that_balances_its_classes_is_not_balanced_twice():
    Linear, _ = counting(LogisticRegression)
    selector = REDUCRSelector(Linear(class_weight="balanced"), fraction=0.3, random_state=0)
    selector.fit(X[:3000], Y[:3000])
    kept = Y[selector.sample_indices_]
    totals = np.bincount(kept, selector.estimator_.weights_)
    assert totals / totals.sum() == pytest.approx(np.bincount(kept) / len(kept))


def test_the_references_sample_has_a_class_that_is_one_in_a_thousand():
    n_rare = []

    class Reference(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            n_rare.append(y.sum())
            return super().fit(X, y, sample_weight)

    y = (np.arange(len(X)) % 1000 == 0).astype(int)
    REDUCRSelector(reference_estimator=Reference(), random_state=0).fit(X, y)
    assert n_rare == [15, 15]


def test_a_fold_that_lacks_rows_leaves_a_note():
    class Hungry(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            if len(y) < 300:
                raise ValueError("too few rows")
            return super().fit(X, y, sample_weight)

    selector = REDUCRSelector(Hungry(), random_state=0).fit(X[:3000], Y[:3000])
    assert "training rows: too few rows" in selector.history_[-1]["note"]


def test_the_reference_reads_a_frame_with_categories_and_gaps():
    frame, y = make_people(3000)
    frame = frame.astype({"job": "category", "sex": "category"})
    selector = REDUCRSelector(HistGradientBoostingClassifier(max_iter=10), random_state=0)
    selector.fit(frame, y)
    assert not any(row["note"] for row in selector.history_)
    assert worst_class_accuracy(y, selector.predict(frame)) > 0.7


@pytest.mark.parametrize("library", [pd, pl])
def test_the_forest_learns_from_categories_and_reads_new_ones(library):
    towns = np.array([f"town {i}" for i in range(20)])[np.arange(2000) % 20]
    y = np.arange(2000) % 20 % 3 == 0
    gaps = np.where(X[:2000, 1] > 1, np.nan, X[:2000, 2])
    frame = library.DataFrame({"town": towns, "size": gaps, "is_old": X[:2000, 1] > 0})
    forest = CheapClassifier(is_linear=False, random_state=0).fit(frame, y)
    assert np.mean(forest.predict_proba(frame).argmax(axis=1) == y) > 0.9
    new = library.DataFrame(
        {"town": ["new", None], "size": [1, None], "is_old": [True] * 2}
    )
    assert np.isfinite(forest.predict_proba(new)).all()


@pytest.mark.parametrize("dtype", ["category", "Int64", "Float32", "float64"])
def test_the_forest_reads_codes_with_gaps(dtype):
    codes = pd.Series([1, 2, None, 4] * 100, dtype="Int64").astype(dtype)
    frame, y = codes.to_frame(), codes.isna().to_numpy()
    forest = CheapClassifier(is_linear=False, random_state=0).fit(frame, y)
    proba = forest.predict_proba(frame)[:, 1]
    assert proba[y].mean() > proba[~y].mean() + 0.2


def test_a_model_is_its_own_reference_on_rows_that_only_it_can_read():
    class ByLength(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.model_ = LogisticRegression().fit([[len(word)] for word in X], y)
            self.classes_ = self.model_.classes_
            return self

        def predict_proba(self, X):
            return self.model_.predict_proba([[len(word)] for word in X])

        def predict(self, X):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]

    y = np.arange(400) % 2
    words = [f"{'long' * 3 * label}word{i}" for i, label in enumerate(y)]
    selector = REDUCRSelector(ByLength(), random_state=0).fit(words, y)
    assert "ByLength is the reference" in selector.history_[0]["note"]
    assert selector.score(words, y) == 1


@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.uint8, pd.DataFrame])
def test_only_equal_rows_are_copies(convert):
    rows = np.indices((2,) * 12, dtype=float).reshape(12, -1).T
    first_copy, _ = find_copies(convert(np.vstack([rows, rows[::-1]])))
    assert list(first_copy) == [*range(4096), *range(4095, -1, -1)]
