"""Campaign: asking, telling, reporting."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score

from skal import (
    ActiveLearner,
    Campaign,
    DisagreementWarning,
    TerminalOracle,
    TunedDecisionClassifier,
)
from skal.campaign.report.audit import draw_audit, estimate, weigh_audits
from tests.helpers import (
    ALL_STRATEGIES,
    make_people,
    make_people_model,
    make_table,
    with_gaps,
)

X, CODES = make_table()
Y = np.array(["no", "yes"])[CODES]


def start(pool=X, y=None, path=None, **settings):
    learner = ActiveLearner(**{"budget": 40, "random_state": 0, **settings})
    return Campaign(learner, pool, y, path=path)


def answer(campaign, n, truth=Y, **options):
    rows = campaign.ask(n, **options)
    campaign.tell(rows, truth[rows])
    return rows


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_it_picks_what_fit_picks_across_restarts(strategy, tmp_path):
    settings = {"strategy": strategy, "epsilon": 0.2, "n_initial": 10, "batch_size": 10}
    while len(answer(campaign := start(path=tmp_path / "labels.db", **settings), None)):
        pass
    learner = campaign.learner.fit(X, oracle=lambda rows: Y[rows])
    assert list(campaign.labels) == list(learner.labeled_indices_)
    np.testing.assert_array_equal(campaign.fit().predict_proba(X), learner.predict_proba(X))


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3], ids=["rows", "groups"])
@pytest.mark.parametrize("estimator", [LogisticRegression(), ExtraTreesClassifier(5)])
def test_the_same_labels_give_the_same_model_by_every_way(estimator, groups):
    known = {"subgroups": X[:, 0] > 0, "groups": groups}
    learner = ActiveLearner(estimator, budget=60, batch_size=30, random_state=0)
    rows = learner.fit(X, oracle=lambda rows: Y[rows], **known).labeled_indices_
    y = np.where(np.isin(np.arange(300), rows), Y, None)
    told = Campaign(learner, X, **known)
    for part in np.split(np.random.default_rng(0).permutation(rows), 2):
        told.tell(part, Y[part])
        assert len(told.report(n_folds=2).suspects)  # which must leave no trace
    for model in (
        told.fit(),
        Campaign(learner, X, y, **known).fit(),
        TunedDecisionClassifier(estimator, random_state=0).fit(X, y, **known),
    ):
        np.testing.assert_array_equal(model.predict_proba(X), learner.predict_proba(X))
        np.testing.assert_array_equal(model.predict(X), learner.predict(X))


def test_answers_come_back_in_part_late_and_out_of_order():
    campaign = start()
    first, second = campaign.ask(10), campaign.ask(10)
    campaign.tell(second[::-1], Y[second[::-1]])
    campaign.tell(first[:3], [Y[first[0]], None, np.nan])
    campaign.skip(first[3])
    assert list(campaign.pending) == [*first[1:3], *first[4:]]

    third = campaign.ask(100)
    assert len(third) == 40 - 11 - 8
    assert not set(third) & {*first, *second}
    assert len(campaign.ask(1)) == 0
    campaign.release()
    assert (len(campaign.pending), campaign.report().budget_left) == (0, 29)


def test_released_rows_return_and_skipped_ones_do_not():
    campaign = start(X[:5])
    campaign.ask(5)
    campaign.skip([0, 1])
    campaign.release()
    assert sorted(campaign.ask(5)) == [2, 3, 4]
    campaign.release([1])
    assert list(campaign.ask(5)) == [1]


def test_pending_rows_count_as_covered():
    together, apart = start(strategy="coreset"), start(strategy="coreset")
    assert list(together.ask(12)) == [*apart.ask(6), *apart.ask(6)]


def test_a_correction_is_reported_logged_and_learnt():
    campaign = start(strategy="margin")
    rows = answer(campaign, 20)
    campaign.release(before := campaign.ask(5))
    flipped = np.where(Y[rows[:6]] == "no", "yes", "no")
    with pytest.warns(DisagreementWarning, match=f"row {rows[0]} had"):
        campaign.tell(rows[:6], flipped, by="second reader")
    assert campaign.labels[rows[0]] == flipped[0]
    assert list(campaign.log.by.isna()) == [True] * 20 + [False] * 6
    assert campaign.log.time.is_monotonic_increasing
    assert set(campaign.report().disagreements.row) == set(rows[:6])
    assert list(campaign.ask(5)) != list(before)


def test_a_class_can_be_added_on_the_way():
    campaign = start(classes=["no", "yes"])
    answer(campaign, 20)
    row = campaign.ask(1)
    with pytest.raises(ValueError, match="add_class"):
        campaign.tell(row, ["perhaps"])
    campaign.add_class("perhaps")
    assert campaign.report().unseen_classes == ["perhaps"]
    campaign.tell(row, ["perhaps"])
    assert list(campaign.fit().classes_) == ["no", "perhaps", "yes"]
    with pytest.raises(ValueError, match="cannot be a class"):
        campaign.add_class(3)


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        ([1, 2], ["no"], "2 rows"),
        ([1, 300], ["no", "no"], r"\[300\] are not in"),
        ([1, -1], ["no", "no"], r"\[-1\] are not in"),
        ([True, False], ["no", "no"], "integer positions"),
        ([1, 1], ["no", "yes"], "two labels"),
        ([2, 1], pd.Series(["no", "yes"], index=[1, 2]), "another order"),
        ([1, 2], ["yes", 1], "{2: 1}"),
    ],
)
def test_a_tell_that_fails_changes_nothing(rows, labels, cause):
    campaign = start(y=with_gaps(300, [0], "no"))
    with pytest.raises(ValueError, match=cause):
        campaign.tell(rows, labels)
    assert campaign.labels == {0: "no"}
    assert campaign.report().class_counts == {"no": 1}


def test_report_counts_groups_and_works_when_empty():
    frame, y = make_people()
    campaign = Campaign(
        ActiveLearner(make_people_model(), random_state=0), frame, subgroups="sex"
    )
    assert "0 labelled" in repr(campaign.report())
    rows = answer(campaign, 30, y.to_numpy())
    counts = pd.Series(zip(y.iloc[rows], frame.sex.iloc[rows], strict=True)).value_counts()
    assert campaign.report().group_counts == counts.to_dict()
    assert campaign.report().audit is None


def test_audit_estimates_are_near_the_truth_where_chosen_labels_mislead():
    X, y = make_table(20_000, (0.9, 0.1))
    campaign = start(X, budget=1500, strategy="margin")
    for _ in range(3):
        answer(campaign, 60, y)
    assert len(answer(campaign, 600, y, audit=True)) == 600
    answer(campaign, 60, y)
    answer(campaign, 600, y, audit=True)
    audit, predicted = campaign.report().audit, campaign.fit().predict(X)
    for name, metric in ("recall", recall_score), ("precision", precision_score):
        np.testing.assert_allclose(
            audit[name], metric(y, predicted, average=None), atol=0.1
        )
    assert (audit.recall_high - audit.recall_low).max() < 0.3


def test_rows_labelled_earlier_do_not_stand_in_for_unanswered_ones():
    campaign = start(budget=200)
    answer(campaign, 100)
    campaign.ask(50, audit=True)
    assert campaign.report().audit is None

    drawn = pd.DataFrame({"draw": 0, "row": range(6), "stratum": 0, "stratum_size": 60})
    sample = weigh_audits(drawn.assign(was_labeled=[1, 1, 0, 0, 0, 0]), np.arange(6) < 3)
    assert list(sample.weight / sample.weight.sum()) == pytest.approx([1 / 6, 1 / 6, 4 / 6])


def test_a_corrected_typo_is_no_class_and_a_blank_no_label():
    campaign = start()
    campaign.tell([0, 1, 2], ["no", "yse", " "])
    with pytest.warns(DisagreementWarning):
        campaign.tell(1, "yes")
    assert campaign.report().class_counts == {"no": 1, "yes": 1}


def test_an_audit_of_everything_is_exact():
    model = LogisticRegression().fit(X, Y)
    campaign = start(estimator=FrozenEstimator(model), budget=1.0, balance=None)
    answer(campaign, 20)
    answer(campaign, 300, audit=True)
    expected = recall_score(Y, model.predict(X), average=None)
    np.testing.assert_allclose(campaign.report().audit.recall, expected)


def test_with_equal_weights_the_intervals_are_clopper_pearson():
    true, predicted = (
        np.repeat([1, 1, 0, 0], [7, 3, 2, 8]),
        np.repeat([1, 0, 1, 0], [7, 3, 2, 8]),
    )
    found = estimate(true, predicted, np.full(20, 0.3), np.arange(2), 0.95).loc[1]
    for name, total in ("recall", 10), ("precision", 9):
        bounds = found[[f"{name}_low", f"{name}_high"]]
        assert tuple(bounds) == pytest.approx(binomtest(7, total).proportion_ci())


@pytest.mark.parametrize(("rate", "n"), [(0.02, 60), (0.02, 300), (0.3, 100)])
def test_the_intervals_cover(rate, n):
    rng = np.random.default_rng(0)
    true = (rng.random(5000) < rate).astype(int)
    score = rng.normal(2 * true)
    strata, predicted = (
        (score + rng.normal(0, 0.4, 5000) > 1).astype(int),
        (score > 1).astype(int),
    )
    available = np.abs(score - 1) > 0.05  # the hardest rows were labelled earlier
    truth = {"recall": recall_score, "precision": precision_score}
    truth = {name: metric(true, predicted, average=None) for name, metric in truth.items()}
    covered = []
    for _ in range(150):
        drawn = draw_audit(strata, available, n, rng).assign(draw=0, was_labeled=0)
        sample = weigh_audits(drawn, np.ones(len(drawn), dtype=bool))
        rows, weights = sample.row.to_numpy(), sample.weight.to_numpy()
        found = estimate(true[rows], predicted[rows], weights, np.arange(2), 0.95)
        covered.append(
            [(found[f"{k}_low"] <= v) & (v <= found[f"{k}_high"]) for k, v in truth.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.93


def test_the_terminal_oracle(monkeypatch, capsys):
    typed = iter([" YES", "maybe", "No"])

    def ask(prompt):
        return next(typed, None) or (_ for _ in ()).throw(KeyboardInterrupt)

    monkeypatch.setattr("builtins.input", ask)
    learner, shown = ActiveLearner(), ["\x1b[2Jtext"] * 300
    with pytest.raises(KeyboardInterrupt):
        learner.fit(X, oracle=TerminalOracle(shown, ["no", "yes"]))
    assert list(learner.labels_) == ["yes", "no"]
    assert "\\x1b[2Jtext" in capsys.readouterr().out
