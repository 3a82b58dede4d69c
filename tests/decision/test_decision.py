"""The tuned decision: its maths, and what it promises on test data."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC

from skal import ActiveLearner, TunedDecisionClassifier
from skal.decision.calibration import Calibration, fit_blend
from skal.decision.evidence import Evidence, Outcome
from skal.decision.offsets import Sweep, tune_offsets
from skal.metrics import worst_class_accuracy, worst_group_accuracy
from skal.objectives import WorstGroup
from tests.decision.gaussians import X_TEST, Y_TEST, X, Y, skewed, two_gaussians
from tests.helpers import make_table, with_gaps


@pytest.mark.parametrize("seed", range(4))
def test_offsets_come_near_a_grid_search(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(1500, 3)) * [1, 2, 3] + [2, 0, -3]
    subgroups = rng.integers(2, size=1500)
    counts, classes = np.full((2, 3), 50), np.arange(3)
    evidence = Evidence(
        softmax(logits, 1), np.ones(1500), subgroups, counts, classes, classes
    )

    def merit(offsets):
        return WorstGroup().merit(Outcome(evidence, (logits + offsets).argmax(axis=1)))

    best = max(merit([0, a, b]) for a, b in product(np.linspace(-1, 4, 41), repeat=2))
    assert merit(tune_offsets(logits, evidence, WorstGroup())[0]) > best - 0.01


def test_offsets_of_many_classes_give_the_outcome_that_is_reported():
    rng, classes = np.random.default_rng(0), np.arange(130)
    logits = rng.normal(0, 3, size=(1500, 130)) + rng.normal(size=130)
    ones, counts = np.ones(1500, dtype=int), np.full((1, 130), 9)
    evidence = Evidence(softmax(logits, 1), ones, 0 * ones, counts, classes, classes)
    offsets, outcome = tune_offsets(logits, evidence, WorstGroup())
    np.testing.assert_array_equal(outcome.predictions, (logits + offsets).argmax(axis=1))
    untuned = Outcome(evidence, logits.argmax(axis=1))
    assert WorstGroup().merit(outcome) > WorstGroup().merit(untuned) + 0.05


def test_a_cost_is_its_matrix_times_the_confusion():
    rng, known = np.random.default_rng(0), np.arange(4)
    logits, costs = rng.normal(size=(200, 3)), rng.random((4, 4))
    subgroups, counts = rng.integers(2, size=200), np.ones((2, 3))
    evidence = Evidence(
        softmax(logits, 1), rng.random(200), subgroups, counts, known[[0, 2, 3]], known
    )
    start = Outcome(evidence, logits.argmax(axis=1))
    for outcome in start, Sweep(start, logits, np.zeros(3), 1, np.arange(200)):
        np.testing.assert_allclose(outcome.cost(costs), np.tensordot(outcome.matrix, costs))


@pytest.mark.parametrize("model", [None, RandomForestClassifier(10)])
def test_no_seed_changes_the_route_of_the_final_fit(model):
    y = with_gaps(len(Y), np.arange(300), Y[:300])
    fits = [TunedDecisionClassifier(model, random_state=s).fit(X, y) for s in range(6)]
    routes = {(f.decision_.second_opinion, f.decision_.n_model_labeled > 0) for f in fits}
    assert routes == {("forest", model is None)}


def test_calibration_recovers_a_temperature_and_biases():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, size=(8000, 3))
    targets = rng.multinomial(1, softmax(logits, axis=1))
    scores = softmax(2.5 * logits + [1, 0, -2], axis=1)
    found = Calibration.fit(scores, targets, is_proba=True).logits(scores)
    assert np.abs(softmax(found, axis=1) - softmax(logits, axis=1)).mean() < 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"estimator": LinearSVC()},
        {"estimator": GaussianNB()},
        {"estimator": KNeighborsClassifier(30)},
        {"estimator": RandomForestClassifier(30, min_samples_leaf=5)},
        {"estimator": LogisticRegression(class_weight="balanced"), "strategy": "random"},
        {"sampler": SMOTE(), "strategy": "random"},
    ],
)
def test_the_decision_is_fair_and_the_probabilities_are_calibrated(settings):
    learner = ActiveLearner(budget=600, random_state=0, **settings).fit(X, Y)
    predicted = learner.predict(X_TEST)
    assert worst_class_accuracy(Y_TEST, predicted) > 0.75
    assert list(learner.predict_proba(X_TEST).argmax(axis=1)) == list(predicted)
    calibrated = learner.predict_calibrated_proba(X_TEST)[:, 1]
    observed, claimed = calibration_curve(Y_TEST, calibrated, strategy="quantile")
    assert np.abs(observed - claimed).mean() < 0.04


def test_calibrated_probabilities_need_a_tuned_decision():
    assert not hasattr(ActiveLearner(balance=None), "predict_calibrated_proba")
    assert not hasattr(ActiveLearner(LinearSVC(), balance=None), "predict_proba")


def test_a_threshold_for_precision_can_be_tuned_around_a_frozen_learner():
    learner = ActiveLearner(budget=300, random_state=0).fit(X, Y)
    strict = TunedThresholdClassifierCV(
        FrozenEstimator(learner), scoring="f1", cv="prefit", refit=False
    ).fit(*two_gaussians(2000, 2))
    before, after = (precision_score(Y_TEST, m.predict(X_TEST)) for m in (learner, strict))
    assert after > before + 0.1


def test_a_frozen_model_gets_a_tuned_decision():
    plain = LogisticRegression().fit(*two_gaussians(2000, 2))
    learner = ActiveLearner(FrozenEstimator(plain), budget=300, random_state=0).fit(X, Y)
    assert learner.estimator_.estimator is plain
    assert worst_class_accuracy(Y_TEST, plain.predict(X_TEST)) < 0.5
    assert worst_class_accuracy(Y_TEST, learner.predict(X_TEST)) > 0.75


def test_a_frozen_model_keeps_classes_that_no_label_shows():
    X, y = make_table(300, (0.4, 0.3, 0.3), class_sep=3)
    learner = ActiveLearner(FrozenEstimator(LogisticRegression().fit(X, y)), budget=5)
    rows = np.flatnonzero(y == 0)[:5]
    learner.fit(X, with_gaps(300, rows, 0), oracle=lambda rows: y[rows])
    assert learner.score(X, y) > 0.9


@pytest.mark.parametrize("balance", ["auto", "per_group"])
def test_gaps_within_a_class_are_closed(balance):
    test, y_test = skewed(20_000, 1)
    learner = ActiveLearner(budget=400, random_state=0)
    blind = learner.fit(*skewed(6000, 0)).predict(test)
    learner.set_params(balance=balance).fit(*skewed(6000, 0), subgroups="side")
    assert worst_group_accuracy(y_test, blind, test.side) < 0.65
    assert worst_group_accuracy(y_test, learner.predict(test), test.side) > 0.75


def test_only_per_group_thresholds_read_a_column_that_the_model_drops():
    model = make_pipeline(FunctionTransformer(lambda X: X[["x"]]), LogisticRegression())
    (pool, y), (test, y_test) = two_gaussians(6000, 0, 2), two_gaussians(9000, 1, 2)
    learner = ActiveLearner(model, budget=400, random_state=0)
    predicted = learner.fit(pool, y, subgroups="side").predict(test)
    assert list(learner.predict(test.assign(side=1 - test.side))) == list(predicted)

    learner.set_params(balance="per_group").fit(pool, y, subgroups=["side"])
    assert worst_group_accuracy(y_test, learner.predict(test), test.side) > 0.75
    assert learner.predict(test[:1]) == learner.predict(test)[0]
    assert 0 < learner.predict(test.assign(side=7)).mean() < 1
    with pytest.raises(ValueError, match="must name columns"):
        learner.fit(pool, y, subgroups=pool.side)


def test_a_model_that_underfits_is_mended_on_the_pool():
    # Outliers squeeze the one useful column, so a penalised fit on few labels ignores it.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 4)) * [0.02, 1, 1, 1]
    y = (X[:, 0] > 0.025).astype(int)
    learner = ActiveLearner(budget=300, random_state=0).fit(X[:4000], y[:4000])
    rows = learner.labeled_indices_
    reweighted = LogisticRegression(class_weight="balanced").fit(X[rows], y[rows])
    ours, theirs = (
        recall_score(y[4000:], m.predict(X[4000:]), average=None).min()
        for m in (learner, reweighted)
    )
    assert ours > max(0.8, theirs + 0.1)


def test_a_decision_whose_folds_fail_is_left_out_with_a_note():
    frame = pd.DataFrame({"word": [*"ab" * 20, "once"]})
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    learner = ActiveLearner(model, "random", 41, pool_steps=0).fit(frame, [0, 1] * 20 + [1])
    assert re.search("no tuned decision.*unknown categ", learner.history_[-1]["note"])
    assert learner.score(frame, [0, 1] * 20 + [1]) > 0.9
    assert not hasattr(learner, "predict_calibrated_proba")


def test_the_blend_minimises_its_penalised_log_loss():
    rng = np.random.default_rng(0)
    logits, subgroups = rng.normal(size=(2, 200, 3)), rng.choice([0, 1, 3], 200)
    targets = softmax(2 * logits[0] + logits[1] + np.outer(subgroups, [1, 0, 0]), axis=1)

    def loss(theta):
        slopes, bias = theta[:2], theta[2:].reshape(4, 3)
        z = slopes[0] * logits[0] + slopes[1] * logits[1] + bias[subgroups]
        penalty = np.square(slopes - [1, 0]).sum() + 0.3 * np.square(bias).sum()
        return penalty / 2 - (targets * np.log(softmax(z, axis=1))).sum()

    slopes, bias = fit_blend(list(logits), targets, subgroups, 4)
    expected = minimize(loss, np.zeros(14)).x
    np.testing.assert_allclose([*slopes, *bias.ravel()], expected, atol=0.02)


def test_a_model_that_cannot_score_the_pool_is_reweighted():
    frame = X.assign(side=X.side.mask(X.index == 5999, 7))
    encode = make_column_transformer((OneHotEncoder(), ["side"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression())
    tuned = TunedDecisionClassifier(model, pool_steps=0, random_state=0)
    tuned.fit(frame, with_gaps(6000, slice(200), Y[:200]))
    assert "no tuned decision: Found unknown categories" in tuned.decision_.notes[0]
    assert tuned.score(X_TEST, Y_TEST) > 0.75


def test_self_training_works_behind_a_sampler():
    images, digits = load_digits(return_X_y=True)
    model = make_sampling_pipeline(RandomOverSampler(), LogisticRegression(max_iter=300))
    learner = ActiveLearner(model, budget=80, random_state=2).fit(images / 16, digits)
    assert learner.decision_.n_model_labeled == len(digits) - 80
