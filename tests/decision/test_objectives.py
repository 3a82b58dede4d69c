"""Objectives, what `decision_` says, and taking the decision out of skal."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from scipy.special import expit, softmax
from scipy.stats import beta
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    balanced_accuracy_score,
    confusion_matrix,
    f1_score,
    precision_score,
    recall_score,
)
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

from skal import ActiveLearner, DecisionDisplay, REDUCRSelector, TunedDecisionClassifier
from skal.decision.evidence import Evidence, Outcome
from skal.decision.offsets import Sweep, tune_offsets
from skal.encoders import TextEncoder
from skal.objectives import Cost, MinPrecision, MinRecall, WorstGroup, as_objective
from tests.decision.gaussians import X_TEST, Y_TEST, X, Y, skewed, two_gaussians
from tests.helpers import make_people, make_table, no_oracle, with_gaps

COSTS = np.array([[0, 1, 2], [5, 0, 1], [9, 3, 0]])


def sample(n_rows=400, n_classes=3, seed=0):
    """Logits, and evidence that holds real labels."""
    rng, classes = np.random.default_rng(seed), np.arange(n_classes)
    logits = rng.normal(size=(n_rows, n_classes)) * 2 - classes
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    one_hot, subgroups = np.eye(n_classes)[y], rng.integers(2, size=n_rows)
    counts = np.stack([one_hot[subgroups == g].sum(axis=0) for g in (0, 1)])
    return (
        logits,
        y,
        Evidence(one_hot, np.ones(n_rows), subgroups, counts, classes, classes),
    )


@pytest.mark.parametrize(
    ("objective", "metric"),
    [
        ("accuracy", accuracy_score),
        ("balanced_accuracy", balanced_accuracy_score),
        ("f1", lambda y, p: f1_score(y == 2, p == 2)),
        ("f1_macro", lambda y, p: f1_score(y, p, average="macro")),
        (Cost(COSTS), lambda y, p: -COSTS[y, p].sum()),
        (lambda matrix: matrix[2, 0], lambda y, p: confusion_matrix(y, p)[2, 0]),
    ],
)
def test_each_trial_of_a_sweep_scores_as_scikit_learn_would(objective, metric):
    logits, y, evidence = sample()
    logits[np.arange(400), np.arange(400) % 3] -= np.where(np.arange(400) < 60, np.inf, 0)
    start = Outcome(evidence, logits.argmax(axis=1))
    sweep = Sweep(start, logits, np.zeros(3), 1, np.arange(400))
    expected = [metric(y, (logits + np.eye(3)[1] * t).argmax(axis=1)) for t in sweep.trials]
    np.testing.assert_allclose(as_objective(objective).merit(sweep), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_best_threshold(seed):
    logits, y, evidence = sample(n_classes=2, seed=seed)
    margin = logits[:, 1] - logits[:, 0]
    best = max(f1_score(y, margin >= cut) for cut in margin[::2])
    found = tune_offsets(logits, evidence, as_objective("f1"))[1].predictions
    assert f1_score(y, found) > best - 0.01


def test_on_real_labels_the_bounds_are_jeffreys():
    logits, y, evidence = sample()
    outcome, matrix = (
        Outcome(evidence, logits.argmax(1)),
        confusion_matrix(y, logits.argmax(1)),
    )
    for name, total in ("recall", matrix[2].sum()), ("precision", matrix[:, 2].sum()):
        expected = beta.ppf(0.2, matrix[2, 2] + 0.5, total - matrix[2, 2] + 0.5)
        assert outcome.rate(name, 2, 0.2) == pytest.approx(expected)


@pytest.mark.parametrize("make", [ActiveLearner, REDUCRSelector, TunedDecisionClassifier])
def test_each_objective_wins_on_its_own_measure(make):
    measures = {
        "f1": f1_score,
        "accuracy": accuracy_score,
        Cost([[0, 1], [40, 0]]): lambda y, p: -np.array([[0, 1], [40, 0]])[y, p].mean(),
    }
    options = {"budget": 400} if make is ActiveLearner else {}
    predictions = [
        make(objective=objective, random_state=0, **options).fit(X, Y).predict(X_TEST)
        for objective in ("worst_group", *measures)
    ]
    for place, measure in enumerate(measures.values(), start=1):
        scores = [measure(Y_TEST, predicted) for predicted in predictions]
        assert scores[0] < scores[place] > max(scores) - 0.01


def test_floors_and_intervals_hold_about_as_often_as_they_claim():
    held = []
    for seed in range(14):
        pool, y = two_gaussians(3000, seed + 10)
        learner = ActiveLearner(budget=300, objective=MinPrecision(0.6), random_state=seed)
        precise = learner.fit(pool, y).predict(X_TEST)
        expected = learner.decision_.expected.iloc[1]
        known = with_gaps(3000, learner.labeled_indices_, learner.labels_)
        thorough = TunedDecisionClassifier(objective=MinRecall(0.8), random_state=0)
        thorough = thorough.fit(pool, known).predict(X_TEST)
        recall = recall_score(Y_TEST, precise)
        held.append(
            [
                precision_score(Y_TEST, precise) >= 0.6,
                recall_score(Y_TEST, thorough) >= 0.8,
                expected.recall_low <= recall <= expected.recall_high,
                expected.size_low <= y.sum() <= expected.size_high,
                recall > 0.35,  # the floor allows 0.6
            ]
        )
    assert np.mean(held, axis=0).min() >= 0.7


def test_a_floor_out_of_reach_warns_and_gives_the_best_that_can_be_had():
    learner = ActiveLearner(budget=300, objective=MinPrecision(0.999), random_state=0)
    with pytest.warns(UserWarning, match="cannot be reached"):
        learner.fit(X, Y)
    assert not learner.decision_.objective_met
    assert "cannot be reached" in repr(learner.decision_)
    assert precision_score(Y_TEST, learner.predict(X_TEST)) > 0.8


def test_a_floor_on_a_named_class_leaves_the_others_to_the_model():
    X, codes = make_table(4000, (0.5, 0.4, 0.1))
    y = np.array(["a", "b", "c"])[codes]
    model = TunedDecisionClassifier(objective=MinRecall(0.97, "b"), random_state=0)
    predicted = model.fit(X[:2000], y[:2000]).predict(X[2000:])
    assert 0.95 < recall_score(y[2000:] == "b", predicted == "b") < 1
    assert np.mean(predicted == y[2000:]) > 0.6


def test_an_objective_for_a_class_that_was_never_found_still_ends_in_a_model():
    learner = ActiveLearner(objective=MinPrecision(0.5, label=7), random_state=0)
    with pytest.warns(UserWarning, match="none of the classes"):
        learner.fit(X, oracle=Y.take)
    assert not learner.decision_.objective_met
    assert learner.score(X_TEST, Y_TEST) > 0.7


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"objective": f1_score}, "one confusion matrix"),
        ({"objective": WorstGroup}, "call it first"),
        ({"objective": Cost([1, 10])}, "square"),
        ({"objective": lambda matrix: matrix[2, 2], "classes": [0, 1]}, "IndexError"),
        ({"objective": "f2"}, "'objective' parameter"),
        ({"objective": MinPrecision(50)}, "'value' parameter"),
        ({"objective": "f1", "balance": None}, "nothing is tuned"),
        ({"objective": WorstGroup(2), "balance": "reweight"}, "nothing is tuned"),
        (
            {
                "objective": "f1",
                "estimator": OutputCodeClassifier(SVC()),
                "strategy": "random",
            },
            "has no scores",
        ),
        ({"objective": Cost(COSTS), "classes": [0, 1]}, "a row and a column"),
        ({"objective": MinRecall(0.5, 7), "classes": [0, 1]}, "none of the classes"),
    ],
)
def test_bad_objectives_are_refused_before_a_label_is_bought(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ActiveLearner(**settings).fit(X, oracle=no_oracle)


def test_objectives_can_be_searched_and_never_change_the_picks():
    learner = ActiveLearner(objective=WorstGroup(), random_state=0)
    grid = {"objective__accuracy_weight": [0, 50]}
    search = GridSearchCV(learner, grid, scoring="accuracy", cv=2).fit(X, Y)
    assert search.best_params_ == {"objective__accuracy_weight": 50}
    assert list(search.best_estimator_.labeled_indices_) == list(
        learner.fit(X, Y).labeled_indices_
    )


@pytest.mark.parametrize("model", [None, RandomForestClassifier(5), LinearSVC()])
@pytest.mark.parametrize("weights", [(0.8, 0.2), (0.6, 0.3, 0.1)])
def test_predict_is_the_argmax_of_the_scores_times_the_factors(model, weights):
    X, y = make_table(1000, weights)
    learner = ActiveLearner(model, random_state=0).fit(X, y)
    fitted, decision = learner.estimator_, learner.decision_
    if isinstance(model, LinearSVC):
        scores = fitted.decision_function(X)
        proba = softmax(scores, 1) if scores.ndim == 2 else expit(np.c_[-scores, scores])
    else:
        scores = (proba := fitted.predict_proba(X))[:, 1]
    assert list((proba * decision.class_factors).argmax(axis=1)) == list(learner.predict(X))
    if len(weights) == 2:
        assert list(scores > decision.threshold) == list(learner.predict(X))


def test_per_group_has_a_row_of_factors_for_each_subgroup():
    frame, y = skewed(3000, 0)
    learner = ActiveLearner(balance="per_group", random_state=0).fit(
        frame, y, subgroups="side"
    )
    assert learner.decision_.subgroups == [0, 1]
    weighted = (
        learner.estimator_.predict_proba(frame)
        * learner.decision_.class_factors[frame.side]
    )
    assert list(weighted.argmax(axis=1)) == list(learner.predict(frame))
    assert "Class factors" in repr(learner.decision_)


def test_a_retraining_on_model_labelled_rows_is_on_record():
    frame, y = skewed(3000, 0)
    learner = ActiveLearner(random_state=0).fit(frame, y, subgroups="side")
    rows, decision = np.sort(learner.labeled_indices_), learner.decision_
    assert decision.n_model_labeled > 2000
    assert "model-labelled" in repr(decision)
    assert "model-labelled" in learner.history_[-1]["note"]
    plain = LogisticRegression().fit(frame.iloc[rows], y[rows])
    np.testing.assert_allclose(decision.base_estimator.coef_, plain.coef_)

    decision = learner.set_params(balance=None).fit(frame, y).decision_
    assert decision.base_estimator is learner.estimator_
    assert (decision.n_model_labeled, decision.threshold, decision.expected) == (
        0,
        0.5,
        None,
    )


def test_a_retrained_forest_still_ranks_as_the_fit_on_real_labels_does():
    test, y = skewed(5000, 1)
    learner = ActiveLearner(RandomForestClassifier(20, min_samples_leaf=3), budget=300)
    learner.set_params(random_state=0).fit(*skewed(3000, 0), subgroups="side")
    models = learner, learner.decision_.base_estimator, learner.estimator_
    ours, base, student = (
        average_precision_score(y, m.predict_proba(test)[:, 1]) for m in models
    )
    assert ours > max(base - 0.03, student + 0.05)
    assert list(learner.predict_proba(test).argmax(axis=1)) == list(learner.predict(test))


def test_a_function_may_divide_by_zero_on_a_decision_that_predicts_nothing():
    def f1(matrix):
        precision = float(matrix[1, 1]) / float(matrix[:, 1].sum())
        return 2 / (1 / precision + matrix[1].sum() / matrix[1, 1])

    own, named = (
        TunedDecisionClassifier(None, o, random_state=0).fit(X, Y) for o in (f1, "f1")
    )
    assert (
        f1_score(Y_TEST, own.predict(X_TEST))
        > f1_score(Y_TEST, named.predict(X_TEST)) - 0.01
    )


def test_rows_that_no_factor_can_reach_are_noted_and_sizes_add_up():
    tree = RandomForestClassifier(1)
    learner = ActiveLearner(
        tree, budget=300, objective=Cost([[0, 1], [99, 0]]), random_state=0
    )
    assert "a probability of 0" in learner.fit(X, Y).history_[-1]["note"]
    assert learner.decision_.expected["size"].sum() == pytest.approx(len(Y))


def test_few_labels_show_as_wide_intervals():
    def width(budget):
        expected = ActiveLearner(budget=budget, random_state=0).fit(X, Y).decision_.expected
        return (expected.recall_high - expected.recall_low)[1]

    assert width(20) > 1.5 * width(600)


def test_the_display_marks_the_expected_point_and_the_floor():
    learner = ActiveLearner(budget=300, objective=MinPrecision(0.5), random_state=0).fit(
        X, Y
    )
    display = DecisionDisplay.from_estimator(learner, ax=Figure().subplots())
    expected = learner.decision_.expected.loc[1, ["recall", "precision"]]
    np.testing.assert_allclose(display.point_[0].get_xydata()[0], expected.astype(float))
    assert list(display.ax_.lines[-1].get_ydata()) == [0.5, 0.5]
    assert np.ptp(display.line_.get_xdata()) > 0.9


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        *((model, 3) for model in (None, LinearSVC(), RidgeClassifier())),
        (LinearDiscriminantAnalysis(), 3),
        (LogisticRegression(fit_intercept=False), 2),
        (SGDClassifier("log_loss"), 2),
        (SGDClassifier("modified_huber"), 2),
        (SVC(), 2),
        (RandomForestClassifier(5), 2),
        (XGBClassifier(n_estimators=3), 2),
        (LGBMClassifier(n_estimators=3, verbose=-1), 2),
        (CatBoostClassifier(3, verbose=0, allow_writing_files=False), 2),
    ],
)
@pytest.mark.parametrize("balance", ["auto", None])
def test_the_export_predicts_the_same(model, n_classes, balance):
    X, codes = make_table(600, (0.8, 0.2) if n_classes == 2 else (0.6, 0.3, 0.1))
    y = np.array(["a", "b", "c"])[codes]
    tuned = TunedDecisionClassifier(model, balance=balance, random_state=0).fit(X, y)
    before, exported = tuned.predict(X), tuned.to_sklearn()
    assert list(exported.predict(X)) == list(before) == list(tuned.predict(X))
    assert b"skal" not in pickle.dumps(exported)


def test_the_export_of_a_raw_frame_loads_without_skal(tmp_path):
    frame, y = make_people()
    learner = ActiveLearner(random_state=0).fit(frame, y, subgroups="sex")
    exported = learner.to_sklearn()
    (tmp_path / "all.pkl").write_bytes(
        pickle.dumps((exported, frame, learner.predict(frame)))
    )
    code = (
        "import pickle, sys; sys.modules['skal'] = None;"
        "model, X, y = pickle.load(open('all.pkl', 'rb'));"
        "assert (model.predict(X) == y).all()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_export_leaves_a_frozen_model_as_it_was():
    plain = LogisticRegression().fit(X_TEST, Y_TEST)
    before, tuned = (
        plain.intercept_.copy(),
        TunedDecisionClassifier(FrozenEstimator(plain)).fit(X, Y),
    )
    assert list(tuned.to_sklearn().predict(X)) == list(tuned.predict(X))
    assert plain.intercept_ == before


class OwnEncoder(TextEncoder):
    def transform(self, X):
        return np.asarray(X)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"balance": "per_group"}, "per_group"),
        ({"estimator": RandomForestClassifier(3)}, "linear model"),
        ({"estimator": SGDClassifier("log_loss")}, "softmax"),
        (
            {"estimator": make_pipeline(OwnEncoder(), LogisticRegression())},
            "holds OwnEncoder",
        ),
    ],
)
def test_what_cannot_be_exported_is_named(settings, cause):
    X, y = make_table(300, (0.6, 0.3, 0.1))
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(f=X[:, 5] > 0)
    fitted = clone(TunedDecisionClassifier(**settings)).fit(frame, y, subgroups="f")
    with pytest.raises(ValueError, match=cause):
        fitted.to_sklearn()


@pytest.mark.parametrize("is_flipped", [False, True])
def test_the_export_predicts_the_same_where_probabilities_saturate(is_flipped):
    images, digits = load_digits(return_X_y=True)
    tuned = TunedDecisionClassifier(GaussianNB(), random_state=0)
    tuned.fit(images, (digits == 8) ^ is_flipped)
    assert min(tuned.decision_.threshold, 1 - tuned.decision_.threshold) < 1e-15
    assert (tuned.to_sklearn().predict(images) == tuned.predict(images)).all()


def test_a_frame_of_costs_is_read_by_its_names():
    y, names = np.array(["ok", "fraud"])[Y], ["ok", "fraud"]
    frame = pd.DataFrame([[0, 1], [20, 0]], names, names)
    expected, *others = (
        TunedDecisionClassifier(objective=Cost(costs), random_state=0).fit(X, y).predict(X)
        for costs in ([[0, 20], [1, 0]], frame, frame.sort_index(), frame.add_prefix("as "))
    )
    assert all((predicted == expected).all() for predicted in others)
    with pytest.raises(ValueError, match="Cost's frame must be"):
        TunedDecisionClassifier(objective=Cost(frame)).fit(X, np.strings.upper(y))


def test_the_display_and_its_floor_are_of_the_class_that_was_tuned_for():
    tuned = TunedDecisionClassifier(objective=MinPrecision(0.5), random_state=0)
    tuned.fit(X, np.append(9, Y[1:]))
    own, other = (
        DecisionDisplay.from_estimator(tuned, label, ax=Figure().subplots()).ax_
        for label in (None, 0)
    )
    assert (own.get_title(), own.lines[-1].get_label()) == ("Class 1", "Floor")
    assert other.lines[-1].get_label() != "Floor"
