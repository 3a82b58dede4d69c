import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline

from skal import ActiveLearner
from skal.metrics import (
    make_worst_group_scorer,
    subgroup_report,
    worst_class_accuracy,
    worst_group_accuracy,
)
from tests.helpers import make_people, make_people_model

FRAME, Y = make_people()


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    true, predicted, a, b = rng.integers(3, size=(4, 300))
    predicted = np.where(rng.random(300) < 0.7, true, predicted)
    weights = rng.random(300)
    expected = pd.Series(true == predicted).groupby([true, a, b]).mean().min()
    for columns in np.c_[a, b], pd.DataFrame({"a": a, "b": b}), pl.DataFrame([a, b]):
        assert worst_group_accuracy(true, predicted, columns) == expected
    recalls = recall_score(true, predicted, average=None, sample_weight=weights)
    worst = worst_class_accuracy(true, predicted, sample_weight=weights)
    assert worst == pytest.approx(recalls.min())

    for row in subgroup_report(true, predicted, a, confidence=0.9).to_dict("records"):
        t, p = (
            labels[a == row["subgroup"]] == row["class"] for labels in (true, predicted)
        )
        assert row["support"] == t.sum()
        assert row["recall"] == pytest.approx(recall_score(t, p))
        assert row["precision"] == pytest.approx(precision_score(t, p))
        for name, total in ("recall", t.sum()), ("precision", p.sum()):
            interval = binomtest((t & p).sum(), total).proportion_ci(0.9)
            assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(interval)


def test_an_always_majority_model_scores_zero():
    assert make_worst_group_scorer("sex")(DummyClassifier().fit(FRAME, Y), FRAME, Y) == 0


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_missing_values_are_a_subgroup_and_empty_cells_have_no_accuracy(gap):
    true, predicted, subgroups = [0, 0, 0, 1], [0, 0, 1, 1], ["f", gap, gap, "f"]
    assert worst_group_accuracy(true, predicted, subgroups) == 0.5
    report = subgroup_report(true, predicted, subgroups)
    assert list(report.support) == [1, 2, 1, 0]
    assert report.iloc[3][["recall", "recall_low", "recall_high"]].isna().all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, 1], [0]), "inconsistent"),
        (([0, 1], [0, 1], ["f"]), "subgroups has 1 rows"),
        (([0, 1], [0, 1], "sex"), "pass the values"),
        (([0, 1], ["0", "1"]), "Mix of label"),
        (([0, 1], [0.2, 0.9]), "continuous"),
        (([0, None], [0, 1]), "y_true has gaps"),
        ((["a", np.nan], ["a", "a"]), "y_true has gaps"),
        (([], []), "no rows"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        worst_group_accuracy(*arguments)


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize(
    ("routing", "column", "subgroups"),
    [
        (False, "sex", "sex"),
        (False, ["sex"], FRAME.sex),
        (False, 2, ["sex"]),
        (True, "sex", "sex"),
        (True, None, "sex"),
        (True, None, FRAME.sex.to_numpy()),
    ],
)
def test_split_by_patient_and_scored_by_sex(routing, column, subgroups, n_jobs):
    patients = np.arange(len(Y)) % 10
    learner = ActiveLearner(make_people_model(), budget=40, batch_size=20, random_state=0)
    with config_context(enable_metadata_routing=routing):
        result = cross_validate(
            learner,
            FRAME,
            Y,
            cv=GroupKFold(2),
            groups=None if routing else patients,
            params={
                "subgroups": subgroups,
                **({"groups": patients} if routing else {}),
            },
            scoring={"worst": make_worst_group_scorer(column), "mean": "accuracy"},
            n_jobs=n_jobs,
            return_estimator=True,
            return_indices=True,
        )
    for fold, rows in enumerate(result["indices"]["test"]):
        fitted, test = result["estimator"][fold], FRAME.iloc[rows]
        expected = worst_group_accuracy(Y.iloc[rows], fitted.predict(test), test.sex)
        assert result["test_worst"][fold] == expected
        assert {name for _, name in fitted.history_[-1]["group_counts"]} == {"f", "m"}


@pytest.mark.parametrize("subgroups", [None, FRAME.sex, list(FRAME.sex)])
def test_a_scorer_that_needs_routing_is_refused_when_made(subgroups):
    with pytest.raises(ValueError, match="metadata routing"):
        make_worst_group_scorer(subgroups)


def test_a_dropped_column_works_as_values_and_changes_no_prediction():
    drop_sex = make_column_transformer((SimpleImputer(), ["age"]))
    model = make_pipeline(drop_sex, ActiveLearner(budget=60, random_state=0))
    with pytest.raises(ValueError, match=r"subgroups=frame\['sex'\]"):
        model.fit(FRAME, Y, activelearner__subgroups="sex")
    model.fit(FRAME, Y, activelearner__subgroups=FRAME.sex.to_numpy())
    flipped = FRAME.assign(sex=FRAME.sex.map({"f": "m", "m": "f"}))
    assert list(model.predict(flipped)) == list(model.predict(FRAME))


def test_imblearn_may_be_imported_after_the_scorer_is_made():
    code = """
import sklearn, skal
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_validate
sklearn.set_config(enable_metadata_routing=True)
scorer, learner = skal.metrics.make_worst_group_scorer(), skal.ActiveLearner(budget=30)
scorer.get_metadata_routing(), learner.get_metadata_routing()
import imblearn.pipeline
X, y = load_iris(return_X_y=True)
params = {"subgroups": X[:, 1] > 3}
cross_validate(learner, X, y, scoring=scorer, params=params, cv=2, error_score="raise")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["y_pred", "subgroups", "sample_weight"])
def test_a_series_in_another_order_than_y_true_is_refused(name):
    y = pd.Series([1, 1, 2, 2], list("abcd"))
    with pytest.raises(ValueError, match=f"{name} has the index of y_true in another"):
        worst_group_accuracy(y, **{"y_pred": y, name: y[::-1]})


def test_subgroups_may_be_a_list_of_series_and_dates_stay_dates():
    days = pd.Series(pd.to_datetime(["2026-01-01", "2026-01-02"]).as_unit("ns"))
    report = subgroup_report([1, 1], [1, 1], [days, pd.Series(["f", "m"])])
    assert report.subgroup.tolist() == [(days[0], "f"), (days[1], "m")]
