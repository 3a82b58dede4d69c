"""LightGBM, CatBoost and XGBoost, while classes are unseen and with their own weights."""

import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

from skal import ActiveLearner, Campaign, REDUCRSelector
from tests.helpers import make_people, make_table, with_gaps


def lightgbm(**settings):
    return LGBMClassifier(
        n_estimators=10, min_child_samples=3, verbose=-1, n_jobs=1, **settings
    )


def catboost(**settings):
    return CatBoostClassifier(
        10, 0.5, 3, verbose=0, allow_writing_files=False, thread_count=1, **settings
    )


@pytest.mark.parametrize(
    "model",
    [
        lightgbm(objective="multiclass"),
        lightgbm(objective="multiclass", num_class=3, metric="multi_logloss"),
        lightgbm(class_weight={"10": 1, "11": 2, "9": 1}),
        catboost(),
        catboost(loss_function="MultiClass", class_weights=[1, 2, 1]),
        catboost(class_names=["9", "11", "10"]),
    ],
)
@pytest.mark.parametrize("balance", ["auto", None])
def test_a_class_that_has_no_label_yet(model, balance):
    X, codes = make_table(600, (0.5, 0.1, 0.4), class_sep=3)
    y, first = np.array(["10", "11", "9"])[codes], np.flatnonzero(codes != 1)[:40]
    learner = ActiveLearner(model, budget=40, batch_size=80, classes=["9", "10", "11"])
    learner.set_params(balance=balance, random_state=0)
    learner.fit(X, with_gaps(600, first, y[first]), oracle=y.take)
    assert not learner.predict_proba(X)[:, 1].any()
    assert learner.score(X[codes != 1], y[codes != 1]) > 0.85

    learner.set_params(budget=200).fit(X, with_gaps(600, first, y[first]), oracle=y.take)
    assert learner.predict(X).shape == y.shape
    assert learner.score(X[codes == 1], y[codes == 1]) > 0.7
    assert not any("No querying model" in row["note"] for row in learner.history_)


def test_catboost_reads_its_categories_itself():
    frame, y = make_people()
    frame, model = frame.fillna({"job": "none"}), catboost(cat_features=["job", "sex"])
    campaign = Campaign(ActiveLearner(model, budget=100, random_state=0), frame)
    while len(rows := campaign.ask(50)):
        campaign.tell(rows, y.iloc[rows])
    assert campaign.fit().score(frame, y) > 0.75
    assert (
        REDUCRSelector(model, fraction=0.4, random_state=0).fit(frame, y).score(frame, y)
        > 0.75
    )


@pytest.mark.parametrize(
    "model",
    [
        lightgbm(is_unbalance=True),
        lightgbm(scale_pos_weight=9),
        catboost(auto_class_weights="Balanced"),
        XGBClassifier(n_estimators=5, scale_pos_weight=9),
    ],
)
def test_their_own_class_weights_are_not_corrected_twice(model):
    X, y = make_table(400, (0.9, 0.1), class_sep=0.3)
    plain, reweighted = (
        ActiveLearner(model, "random", 300, balance=balance, random_state=0).fit(X, y)
        for balance in (None, "reweight")
    )
    np.testing.assert_array_equal(plain.predict_proba(X), reweighted.predict_proba(X))
