"""scikit-learn's conventions."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skal import ActiveLearner, REDUCRSelector, TunedDecisionClassifier
from skal.metrics import make_worst_group_scorer
from skal.strategies import TypiClust
from tests.helpers import make_people, make_people_model, make_table

ESTIMATORS = [
    ActiveLearner(),
    TunedDecisionClassifier(),
    REDUCRSelector(),
    REDUCRSelector(SGDClassifier(), fraction=0.3),
]


# As for scikit-learn's own estimators that cross-validate.
NOT_REPETITION = {
    f"check_sample_weight_equivalence_on_{kind}_data": "repeated rows get other folds"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: NOT_REPETITION)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_clone_pickle_and_nested_parameters():
    X, y = make_table()
    learner = ActiveLearner(LogisticRegression(), TypiClust(), 30, random_state=0)
    learner = clone(learner.set_params(estimator__C=0.5, strategy__n_neighbors=3))
    loaded = pickle.loads(pickle.dumps(learner.fit(X, y)))
    assert (loaded.estimator_.C, loaded.strategy.n_neighbors) == (0.5, 3)
    assert not hasattr(learner.estimator, "coef_")
    np.testing.assert_array_equal(loaded.predict_proba(X), learner.predict_proba(X))


@pytest.mark.parametrize("routing", [False, True])
def test_inside_a_pipeline(routing):
    X, y = make_table()
    key = "subgroups" if routing else "activelearner__subgroups"
    pipeline = make_pipeline(StandardScaler(), ActiveLearner(budget=40, random_state=0))
    with config_context(enable_metadata_routing=routing):
        pipeline.fit(X, y, **{key: X[:, 0] > 0})
    assert len(pipeline[-1].history_[-1]["group_counts"]) == 4
    assert pipeline.score(X, y) > 0.7


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_on_a_raw_table(routing):
    frame, y = make_people()
    grid = {"strategy": ["random", "margin", "coreset", "badge"], "epsilon": [0, 0.5]}
    learner = ActiveLearner(make_people_model(), budget=60, batch_size=30, random_state=0)
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(learner, grid, scoring=make_worst_group_scorer("sex"), cv=2)
        search.fit(frame, y, subgroups="sex")
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_score_ > 0.6


def test_import_is_light():
    code = (
        "import sys, skal; skal.metrics.worst_class_accuracy;"
        "assert not {'torch', 'imblearn', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
