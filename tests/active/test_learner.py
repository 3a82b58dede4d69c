"""The run of an ActiveLearner: sizes, stopping, history and refusals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skal import ActiveLearner
from skal.strategies import Margin, TypiClust
from tests.helpers import Recorder, make_people, make_table, no_oracle, with_gaps


def sizes(learner):
    return [row["n_labels"] for row in learner.history_]


@pytest.mark.parametrize(
    ("settings", "expected", "reason"),
    [
        ({"budget": 25, "n_initial": 12, "batch_size": 5}, [12, 17, 22, 25], "budget"),
        ({"budget": 0.29, "n_initial": 0.1, "batch_size": 0.1}, [10, 20, 29], "budget"),
        (
            {"budget": 500, "n_initial": 98, "batch_size": 5},
            [98, 100],
            "pool_exhausted",
        ),
        ({"budget": 50}, list(range(5, 55, 5)), "budget"),
        ({"budget": 1.0, "batch_size": 50}, [50, 100], "budget"),
    ],
)
def test_sizes(settings, expected, reason):
    learner = ActiveLearner(**settings, random_state=0).fit(*make_table(100))
    assert sizes(learner) == expected
    assert learner.termination_condition_ == reason


@pytest.mark.parametrize(("batch_size", "epsilon"), [(10, 0.3), (1, 0.3), (10, 1)])
def test_epsilon_is_the_random_share(batch_size, epsilon):
    asked = []

    class Counting(Margin):
        def select(self, pool, n, rng):
            asked.append(n)
            return super().select(pool, n, rng)

    learner = ActiveLearner(strategy=Counting(), budget=120, n_initial=20, balance=None)
    learner.set_params(batch_size=batch_size, epsilon=epsilon, random_state=0)
    learner.fit(*make_table())
    assert sum(asked) == pytest.approx(100 * (1 - epsilon), abs=9 * (batch_size == 1))


def test_history_is_a_table():
    X, y = make_table()
    subgroups = np.where(X[:, 0] > 0, "a", "b")
    learner = ActiveLearner(budget=60, random_state=0).fit(X, y, subgroups=subgroups)
    history = pd.DataFrame(learner.history_)
    last, rows = history.iloc[-1], learner.labeled_indices_
    counts = pd.Series(zip(y[rows], subgroups[rows], strict=True)).value_counts()
    assert list(history["round"]) == list(range(10))
    assert last.class_counts == dict(enumerate(np.bincount(y[rows])))
    assert last.group_counts == counts.to_dict()
    assert last.minority_share == counts.min() / 60
    assert (history.seconds > 0).all()


def test_a_stopping_callable_sees_the_model():
    X, y = make_table()

    def good_enough(progress):
        return len(progress.history) >= 3 and progress.estimator.score(X, y) > 0.6

    learner = ActiveLearner(stopping=good_enough, random_state=0).fit(X, y)
    assert (len(learner.labels_), learner.termination_condition_) == (30, "stopping")


def test_stable_predictions_stop_a_settled_model_but_not_a_constant_one():
    X, y = make_table(600, class_sep=4)
    learner = ActiveLearner(budget=200, stopping="stable", random_state=0)
    assert learner.fit(X, y).termination_condition_ == "stopping"
    learner.set_params(estimator=DummyClassifier())
    assert learner.fit(X, y).termination_condition_ == "budget"


def test_progress_bar(capsys):
    ActiveLearner(budget=20, random_state=0).fit(*make_table())
    assert capsys.readouterr().err == ""
    ActiveLearner(budget=20, verbose=1, random_state=0).fit(*make_table())
    assert "20/20" in capsys.readouterr().err


def test_a_warm_refit_goes_on_from_the_last_model():
    X, y = make_table()
    learner = ActiveLearner(LogisticRegression(), "random", 200, balance=None)
    learner.set_params(n_initial=199, stopping=lambda progress: False, random_state=0)
    cold = learner.fit(X, y).estimator_
    warm = learner.set_params(refit="warm").fit(X, y).estimator_
    assert warm.n_iter_ < cold.n_iter_
    np.testing.assert_allclose(warm.coef_, cold.coef_, atol=0.02)


def test_one_seed_governs_the_model_and_spares_global_state():
    X, y = make_table()
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(3))
    learner = ActiveLearner(forest, budget=30, random_state=0)
    first, second = (learner.fit(X, y).predict_proba(X) for _ in range(2))
    learner.set_params(random_state=None).fit(X, y)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_n_jobs_changes_nothing():
    X, y = make_table(70_000)
    learner = ActiveLearner(budget=30, batch_size=10, random_state=0)
    alone = learner.fit(X, y).labeled_indices_
    assert list(learner.set_params(n_jobs=2).fit(X, y).labeled_indices_) == list(alone)


def test_exploration_goes_on_until_a_second_class_appears():
    X, y = make_table(100, (0.98, 0.02))
    learner = ActiveLearner(budget=90, batch_size=5, random_state=1).fit(X, y)
    assert learner.history_[0]["class_counts"] == {0: 5, 1: 0}
    assert len(learner.labels_) == 90
    with pytest.raises(ValueError, match="only one class"):
        learner.set_params(budget=5).fit(X, y)
    assert len(learner.labels_) == 5
    assert not hasattr(learner, "estimator_")


@pytest.mark.parametrize("balance", [None, "auto"])
def test_columns_line_up_with_late_and_unseen_classes(balance):
    X, codes = make_table(300, (0.45, 0.1, 0.45), class_sep=3)
    y = np.array(["b", "a", "d"])[codes]
    first = np.flatnonzero(y != "a")[:20]
    learner = ActiveLearner(budget=120, classes=list("dcba"), balance=balance)
    learner.set_params(random_state=0)
    learner.fit(X, with_gaps(300, first, y[first]), oracle=lambda rows: y[rows])
    proba = learner.predict_proba(X)
    assert list(learner.classes_) == list("abcd")
    assert not proba[:, 2].any()
    assert np.mean(learner.classes_[proba.argmax(axis=1)] == y) > 0.9
    assert list(learner.decision_function(X).argmax(1)) == list(proba.argmax(1))


@pytest.mark.parametrize("balance", ["auto", "reweight"])
@pytest.mark.parametrize(
    ("estimator", "strategy"),
    [
        (LinearSVC(), "margin"),
        (LinearSVC(), "auto"),
        (KNeighborsClassifier(), "margin"),
        (StackingClassifier([("knn", KNeighborsClassifier(3))], cv=2), "margin"),
        (DecisionTreeClassifier(), "entropy"),
        (DecisionTreeClassifier(), "auto"),
        (OutputCodeClassifier(LogisticRegression(), code_size=4), "coreset"),
    ],
)
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_kinds_of_model(estimator, strategy, balance):
    X, y = make_table(class_sep=2)
    learner = ActiveLearner(estimator, strategy, 40, balance=balance, random_state=0)
    assert learner.fit(X, y).score(X, y) > 0.8


def test_a_frozen_estimator_drives_the_queries_and_never_changes():
    X, y = make_table()
    fitted = make_pipeline(StandardScaler(), SGDClassifier(random_state=0)).fit(X, y)
    before = fitted.decision_function(X)
    learner = ActiveLearner(FrozenEstimator(fitted), "margin", 20, refit="warm")
    learner.fit(X, oracle=lambda rows: y[rows])
    assert list(learner.labeled_indices_) == list(np.abs(before).argsort()[:20])
    np.testing.assert_array_equal(fitted.decision_function(X), before)


def test_a_fitted_estimator_that_is_not_frozen_is_cloned():
    X, y = make_table()
    picks = [
        ActiveLearner(model, budget=30, random_state=0).fit(X, y).labeled_indices_
        for model in (LogisticRegression(), LogisticRegression().fit(X, y))
    ]
    np.testing.assert_array_equal(*picks)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_an_error_that_more_labels_cure_is_recorded():
    X, y = make_table()
    first = [*np.flatnonzero(y == 0)[:8], *np.flatnonzero(y == 1)[:2]]
    learner = ActiveLearner(CalibratedClassifierCV(cv=3), budget=50, random_state=0)
    learner.fit(X, with_gaps(300, first, y[first]), oracle=lambda rows: y[rows])
    assert "3-fold" in learner.history_[1]["note"]
    assert learner.history_[-1]["note"] == ""


@pytest.mark.parametrize("budget", [8, 200])
def test_an_error_that_more_labels_do_not_cure_is_raised(budget):
    class Broken(Recorder):
        def fit(self, X, y):
            raise ValueError("beyond repair")

    learner = ActiveLearner(Broken(), budget=budget, batch_size=4, random_state=0)
    with pytest.raises(ValueError, match="beyond repair") as error:
        learner.fit(*make_table())
    assert len(learner.labels_) <= 8
    assert not hasattr(error.value, "__notes__")


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(
    "model", [CalibratedClassifierCV(LinearSVC(), cv=10), KNeighborsClassifier(25)]
)
def test_a_model_that_needs_many_labels_waits_for_them(model):
    X, y = make_table(class_sep=2)
    learner = ActiveLearner(model, budget=100, random_state=0).fit(X, y)
    assert "No querying model yet" in learner.history_[1]["note"]
    assert learner.score(X, y) > 0.85


def test_an_error_in_one_labelled_row_is_raised_at_once():
    class Fussy(Recorder):
        def fit(self, X, y):
            assert X.max() < 99, "bad row"
            return super().fit(X, y)

    X, y = make_table(9000)
    X[1] = 99
    with pytest.raises(AssertionError, match="bad row"):
        ActiveLearner(Fussy()).fit(X, with_gaps(9000, range(20), y[:20]), oracle=no_oracle)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"estimator": LinearRegression()}, "LinearRegression is a regressor"),
        ({"estimator": KMeans()}, "KMeans is a clusterer"),
        (
            {"estimator": LogisticRegression(C=-1)},
            "'C' parameter of LogisticRegression",
        ),
        ({"estimator": SVC(kernel="precomputed")}, "precomputed"),
        (
            {"estimator": LinearSVC(), "strategy": "entropy"},
            "Entropy needs predict_proba",
        ),
        ({"estimator": OutputCodeClassifier(SVC())}, "decision_function"),
        ({"estimator": RandomForestClassifier(), "refit": "warm"}, "refit='warm'"),
        ({"strategy": "marginal"}, "'strategy' parameter"),
        ({"strategy": TypiClust(n_neighbors=0)}, "'n_neighbors' parameter"),
        ({"budget": 0}, "'budget' parameter"),
        ({"budget": 1.5}, "'budget' parameter"),
        ({"n_initial": 101}, "n_initial .* exceeds budget"),
        ({"batch_size": 0}, "'batch_size' parameter"),
        ({"epsilon": 2}, "'epsilon' parameter"),
        ({"balance": "yes"}, "'balance' parameter"),
        ({"sampler": StandardScaler()}, "'sampler' parameter"),
        ({"stopping": 3}, "'stopping' parameter"),
        ({"classes": [0, None]}, "classes must not hold a missing"),
        ({"n_jobs": 0}, "'n_jobs' parameter"),
    ],
)
def test_bad_parameters_are_refused_before_a_label_is_bought(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ActiveLearner(**settings).fit(make_table()[0], oracle=no_oracle)


@pytest.mark.parametrize(
    ("settings", "X", "cause"),
    [
        ({"estimator": LogisticRegression()}, make_people()[0], "could not convert string"),
        ({"estimator": LogisticRegression()}, make_people()[0][["age"]], "contains NaN"),
        ({}, np.where(np.arange(9000) == 5, np.nan, 1)[:, None], "contains NaN"),
        ({"estimator": LogisticRegression()}, np.ones((9, 2, 2)), "dim 3"),
        ({}, np.ones((0, 2)), "no rows"),
        ({}, iter([[1], [2]]), "collection of rows"),
        ({}, "data.csv", "collection of rows"),
        ({}, {"a": [1, 2], "b": [1]}, "one length"),
        (
            {"estimator": make_pipeline(StandardScaler(), LogisticRegression())},
            make_people()[0],
            "could not convert string",
        ),
        (
            {"estimator": HistGradientBoostingClassifier(), "strategy": "coreset"},
            make_people()[0].astype({"job": "category", "sex": "category"}),
            "must be numeric",
        ),
    ],
)
def test_bad_input_is_refused_before_a_label_is_bought(settings, X, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ActiveLearner(**settings).fit(X, oracle=no_oracle)


@pytest.mark.parametrize(
    "settings", [{}, {"strategy": "minority", "max_candidates": 50}], ids=["all", "sample"]
)
def test_a_subgroup_may_run_out_of_unlabelled_rows(settings):
    X, y = make_table(600)
    learner = ActiveLearner(budget=150, random_state=0, **settings)
    learner.fit(
        X, with_gaps(600, [0, 1], y[:2]), oracle=y.take, subgroups=np.arange(600) > 1
    )
    assert len(learner.labels_) == 150


def test_an_oracle_may_answer_with_a_dict_by_position():
    X, y = make_table()
    learner = ActiveLearner(budget=30, random_state=0)
    learner.fit(X, oracle=lambda rows: {row: y[row] for row in rows[::-1]})
    assert (learner.labels_ == y[learner.labeled_indices_]).all()
    with pytest.raises(ValueError, match="other answers are kept"):
        learner.fit(X, oracle=lambda rows: {row: y[row] for row in rows[1:]})
    assert len(learner.labels_) == 2
    with pytest.raises(ValueError, match="must be among the positions"):
        learner.fit(X, oracle=lambda rows: {f"id {row}": y[row] for row in rows})


def test_answers_that_are_indexed_by_a_column_in_another_order_are_refused():
    X, y = make_table()
    frame = pd.DataFrame(X).add_prefix("x").assign(ticket=5000 + np.arange(300))
    known = pd.Series(y, frame.ticket)
    learner = ActiveLearner(budget=60, random_state=0)
    learner.fit(frame, oracle=lambda rows: known[frame.ticket.iloc[rows]])
    with pytest.raises(ValueError, match="another order"):
        learner.fit(frame, oracle=lambda rows: known[frame.ticket.iloc[rows]].sort_index())


def test_random_state_reaches_a_splitter_inside_the_estimator():
    X, y = make_table()
    model = CalibratedClassifierCV(LinearSVC(), cv=StratifiedKFold(2, shuffle=True))
    learner = ActiveLearner(
        model, "margin", 60, batch_size=30, balance=None, random_state=0
    )
    first, second = (learner.fit(X, y).predict_proba(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert model.cv.random_state is None


def test_subgroups_that_are_nowhere_complete_cannot_be_inferred():
    X, _ = make_table()
    subgroups = pd.DataFrame({"sex": X[:, 0] > 0, "site": None})
    with pytest.raises(ValueError, match="empty columns"):
        ActiveLearner(infer_subgroups=True).fit(X, oracle=no_oracle, subgroups=subgroups)
