"""Weights and samplers on the returned model."""

import numpy as np
import pandas as pd
import pytest
from imblearn.combine import SMOTEENN
from imblearn.over_sampling import ADASYN, SMOTE, SMOTENC, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import NearMiss, RandomUnderSampler
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skal import ActiveLearner
from tests.helpers import (
    Recorder,
    make_people,
    make_people_model,
    make_table,
    with_gaps,
)

X, y = make_table(400, (0.8, 0.2))
SIDE = X[:, 0] > np.median(X[:, 0])


def make_learner(estimator, **settings):
    settings = {"budget": 100, "balance": "reweight", "random_state": 0, **settings}
    return ActiveLearner(estimator, **{"strategy": "random", **settings})


def assert_groups_weigh_the_same(recorder, subgroups):
    totals = pd.Series(recorder.weights_).groupby([recorder.y_, subgroups]).sum()
    np.testing.assert_allclose(totals, len(recorder.y_) / len(totals))


@pytest.mark.parametrize(
    ("balance", "class_weight"), [(None, None), ("reweight", "balanced")]
)
def test_the_papers_models(balance, class_weight):
    learner = make_learner(LogisticRegression(), strategy="margin", balance=balance)
    rows = np.sort(learner.fit(X, y).labeled_indices_)
    expected = LogisticRegression(class_weight=class_weight).fit(X[rows], y[rows])
    np.testing.assert_allclose(learner.predict_proba(X), expected.predict_proba(X))


def test_balancing_does_not_change_the_picks():
    plain = make_learner(None, strategy="margin", balance=None).fit(X, y)
    other = make_learner(None, strategy="margin", sampler=SMOTE()).fit(X, y)
    assert list(plain.labeled_indices_) == list(other.labeled_indices_)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("make", [make_pipeline, make_sampling_pipeline])
def test_weights_reach_the_last_step(make, routing):
    model = make(StandardScaler(), make_pipeline("passthrough", Recorder()))
    with config_context(enable_metadata_routing=routing):
        learner = make_learner(model).fit(X, y, subgroups=SIDE)
    rows = np.sort(learner.labeled_indices_)
    assert_groups_weigh_the_same(learner.estimator_[-1][-1], SIDE[rows])
    assert list(learner.estimator_.predict(X)) == list(learner.predict(X))


def test_a_model_without_weights_gets_repeated_rows():
    learner = make_learner(KNeighborsClassifier()).fit(X, y)
    counts = np.bincount(learner.estimator_._y)
    assert counts[0] == np.sum(learner.labels_ == 0)
    assert counts[1] == pytest.approx(counts[0], rel=0.1)


@pytest.mark.parametrize("balance", ["auto", "reweight"])
def test_balanced_class_weights_are_not_applied_twice(balance):
    once, twice = (
        make_learner(LogisticRegression(class_weight=weight), balance=balance).fit(X, y)
        for weight in (None, "balanced")
    )
    assert np.mean(once.predict(X) == twice.predict(X)) > 0.96


def test_embeddings_skip_a_pipelines_sampler():
    model = make_sampling_pipeline(RandomUnderSampler(), LogisticRegression())
    piped, plain = (make_learner(m, strategy="coreset").fit(X, y) for m in (model, None))
    assert list(piped.labeled_indices_) == list(plain.labeled_indices_)


@pytest.mark.parametrize(
    "sampler", [RandomUnderSampler(), RandomOverSampler(), NearMiss(), SMOTE()]
)
def test_weights_and_subgroups_follow_resampled_images(sampler):
    # The first pixel shows the subgroup, so far apart that SMOTE never mixes the two.
    side = np.arange(400) % 3 == 0
    images = np.column_stack([20 * side, X[:, 1:]]).reshape(-1, 1, 2, 3)
    learner = make_learner(Recorder(), sampler=sampler, budget=200)
    fitted = learner.fit(images, y, subgroups=side).estimator_
    assert fitted.X_.shape[1:] == (1, 2, 3)
    assert np.mean(fitted.y_) == 0.5
    assert_groups_weigh_the_same(fitted, fitted.X_[:, 0, 0, 0] > 10)


@pytest.mark.parametrize("inside", [False, True])
def test_synthetic_rows_stay_out_of_the_budget_and_are_weighed_last(inside):
    smote = SMOTE(sampling_strategy=0.7)
    model = make_sampling_pipeline(*[smote] * inside, Recorder())
    learner = make_learner(model, sampler=None if inside else smote).fit(X, y)
    fitted = learner.estimator_[-1]
    assert len(learner.labels_) == 100 < len(fitted.y_)
    assert_groups_weigh_the_same(fitted, np.zeros(len(fitted.y_)))


@pytest.mark.parametrize("balance", ["auto", "reweight", None])
@pytest.mark.parametrize("sampler", [SMOTE(), SMOTEENN(), SMOTENC(["job", "sex"])])
def test_samplers_on_a_raw_table(sampler, balance):
    frame, labels = make_people()
    frame = frame.fillna({"age": 40, "job": "none"})
    learner = make_learner(make_people_model(Recorder()), sampler=sampler, balance=balance)
    learner.fit(frame, labels, subgroups="sex")
    assert learner.history_[-1]["note"] == ""
    assert len(learner.estimator_[-1].y_) != 100
    assert learner.score(frame, labels) > 0.7


@pytest.mark.parametrize("balance", ["auto", None])
def test_smote_is_skipped_while_a_class_has_two_labels(balance):
    rows = [*np.flatnonzero(y == 0)[:18], *np.flatnonzero(y == 1)[:2]]
    learner = make_learner(Recorder(), sampler=SMOTE(), budget=20, balance=balance)
    learner.fit(X, with_gaps(400, rows, y[rows]), oracle=lambda rows: y[rows])
    assert "without the sampler SMOTE" in learner.history_[-1]["note"]
    assert len(learner.estimator_.y_) == 20


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("sampler", [SMOTE(k_neighbors=90), ADASYN()])
def test_a_sampler_that_fails_is_left_out_with_a_note(sampler, inside):
    X, y = make_table(400, (0.8, 0.2), class_sep=50)  # ADASYN finds nothing to do
    model = make_sampling_pipeline(*[sampler] * inside, Recorder())
    learner = make_learner(model, sampler=None if inside else sampler).fit(X, y)
    assert f"without the sampler {type(sampler).__name__}" in learner.history_[-1]["note"]
    assert len(learner.estimator_[-1].y_) == 100
