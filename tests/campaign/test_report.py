"""What there is to take away: predictions, agreement, suspects, audit and advice."""

import pickle
from itertools import permutations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import cohen_kappa_score, recall_score
from sklearn.neighbors import KNeighborsClassifier

from skal import ActiveLearner, Campaign
from skal.campaign.report.audit import estimate, weigh_audits
from skal.campaign.report.refits import match_counts
from skal.campaign.report.summary import agreement_by_pair, krippendorff_alpha
from tests.campaign.helpers import FRAME, TRUTH, start, vote
from tests.helpers import make_table

MODEL = LogisticRegression()


def labelled(X, y, *batches, estimator=MODEL, subgroups=None, groups=None, **settings):
    """Answer a batch of each size; a negative one is an audit."""
    settings = {"strategy": "margin", "budget": 1.0, "random_state": 0, **settings}
    learner = ActiveLearner(estimator, **settings)
    campaign = Campaign(learner, X, subgroups=subgroups, groups=groups)
    for size in batches:
        rows = campaign.ask(abs(size), audit=size < 0)
        campaign.tell(rows, y[rows])
    return campaign


def test_predictions_hold_every_row():
    campaign = start(FRAME[::-1])
    campaign.tell(TRUTH.index[:30], TRUTH[:30])
    found, model = campaign.predictions().loc[FRAME.index], campaign.fit()
    assert list(found.id) == list(FRAME.index)
    assert found.label.dropna().to_dict() == campaign.labels
    assert list(found.prediction) == list(model.predict(FRAME))
    proba = pd.DataFrame(model.predict_calibrated_proba(FRAME), FRAME.index, model.classes_)
    expected = [proba.loc[row, label] for row, label in found.prediction.items()]
    np.testing.assert_allclose(found.probability, expected)


def test_predictions_keep_integer_labels_and_need_no_probabilities():
    campaign = labelled(*make_table(), 30, estimator=RidgeClassifier(), balance=None)
    found = campaign.predictions()
    assert (found.label.dtype.kind, found.label.count()) == ("i", 30)
    assert found.probability.isna().all()


def test_agreement_matches_its_definitions():
    rng = np.random.default_rng(0)
    votes = [
        {
            by: true if rng.random() < 0.6 else rng.integers(3)
            for by in "abc"
            if rng.random() < 0.7
        }
        for true in rng.integers(3, size=60)
    ]
    for pair in agreement_by_pair(votes).itertuples():
        both = pd.DataFrame(votes)[[pair.person, pair.other]].dropna().to_numpy().T
        assert (pair.n_rows, pair.agreed) == (both.shape[1], np.mean(both[0] == both[1]))
        assert pair.kappa == pytest.approx(cohen_kappa_score(*both))

    rows = [list(answers.values()) for answers in votes if len(answers) > 1]
    values = np.concatenate(rows)
    observed = sum(
        (a != b) / (len(row) - 1) for row in rows for a, b in permutations(row, 2)
    )
    expected = np.mean([a != b for a, b in permutations(values, 2)])
    assert krippendorff_alpha(votes) == pytest.approx(1 - observed / len(values) / expected)


def test_agreement_counts_each_persons_latest_answer(tmp_path):
    campaign = start()
    assert np.isnan(campaign.report().alpha)
    vote(campaign, tmp_path, "a", r1="no", r2="yes", r3="no")
    vote(campaign, tmp_path, "b", r1="yes", r2="yes")
    assert campaign.report().agreement.agreed[0] == 0.5
    campaign.tell("r1", "no", by="b")
    assert campaign.report().agreement.iloc[0].tolist() == ["a", "b", 2, 1, 1]


@pytest.mark.parametrize("estimator", [LogisticRegression(), ExtraTreesClassifier(10)])
def test_planted_errors_head_the_suspects(estimator):
    X, y = make_blobs(200, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    y[:20] = (y[:20] + 1) % 3
    suspects = labelled(X, y, 200, estimator=estimator).report().suspects
    assert (suspects.row[:20] < 20).sum() >= 16
    assert sorted(suspects.row) == list(range(200))
    assert list(suspects.label) == list(y[suspects.row])


def test_the_audit_of_a_small_pool_keeps_the_rare_labels_in_training():
    X, y = make_table(6000, (0.97, 0.03), class_sep=2)
    campaign = labelled(X[:800], y, 60, 60, 60, -300)
    real = recall_score(y[800:], campaign.fit().predict(X[800:]), average=None)
    audit = campaign.report(confidence=0.99).audit
    assert ((audit.recall_low <= real) & (real <= audit.recall_high)).all()
    np.testing.assert_allclose(audit.recall, real, atol=0.2)


@pytest.mark.parametrize("balance", ["auto", None])
def test_the_audit_does_not_flatter_a_model_that_memorises(balance):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 3)), rng.integers(2, size=600)
    campaign = labelled(X, y, 100, -200, estimator=KNeighborsClassifier(1), balance=balance)
    audit = campaign.report().audit
    assert audit.recall.mean() < 0.65
    assert audit.recall_low.mean() < 0.5 < audit.recall_high.mean()


def test_warm_refits_do_not_remember_the_rows_held_out():
    X, y = make_table()
    model = LogisticRegression(max_iter=1, solver="newton-cg")
    with pytest.warns(Warning, match="converge"):  # noqa: PT031
        warm, cold = (
            labelled(X, y, 40, 40, estimator=model, strategy="random", refit=refit)
            for refit in ("warm", "scratch")
        )
        pd.testing.assert_frame_equal(warm.report().suspects, cold.report().suspects)


def test_the_audit_takes_thresholds_by_subgroup():
    X, y = make_table()
    frame = pd.DataFrame(X).add_prefix("x").assign(site=np.arange(300) % 2)
    campaign = labelled(frame, y, 80, -80, balance="per_group", subgroups="site")
    assert campaign.report(n_folds=2).audit.recall.min() > 0.5


@pytest.mark.parametrize("counts", [[100, 900], [0, 1000], [20, 480, 500]])
def test_offsets_match_the_counts(counts):
    values = np.random.default_rng(0).normal(size=(1000, len(counts)))
    found = (values + match_counts(values, np.array(counts))).argmax(axis=1)
    np.testing.assert_allclose(np.bincount(found, minlength=len(counts)), counts, atol=3)


def test_audited_rows_that_left_take_their_share_along():
    rows = [0, 1, -1, -1, 4, 5]
    drawn = pd.DataFrame({"draw": 0, "row": rows, "stratum": [0] * 4 + [1] * 2})
    drawn = drawn.assign(stratum_size=[40] * 4 + [20] * 2, was_labeled=0)
    assert weigh_audits(drawn, drawn.row.to_numpy() >= 0).weight.nunique() == 1


def test_the_advice_follows_the_trend():
    easy = labelled(*make_blobs(600, centers=2, random_state=1), 150, -50, balance=None)
    assert not (report := easy.report()).go_on
    assert list(report.trend.n_labels) == [40, 80, 120, 160, 200]
    assert report.trend.worst_recall.iloc[-1] == report.audit.recall.min()

    X, y = make_table(600, (0.5, 0.5), n_features=150, n_informative=100)
    assert labelled(X, y, 120, balance=None).report().go_on


def test_the_trend_is_that_of_models_on_the_first_labels():
    X, y = make_table()
    campaign = labelled(X, y, 100, balance=None)
    rows = list(campaign.labels)
    rest = np.delete(X, rows, axis=0)
    before, after = (
        LogisticRegression().fit(X[rows[:n]], y[rows[:n]]).predict(rest) for n in (20, 40)
    )
    step = campaign.report().trend.iloc[1]
    assert step.changed == pytest.approx(np.mean(before != after))
    assert step.stability == pytest.approx(cohen_kappa_score(before, after))


def test_a_report_is_of_one_moment_and_renders_with_text_as_text():
    matplotlib.use("agg")
    X, y = make_table()
    names = np.array(["<b>no</b>", "$yes$"])[y]
    campaign = labelled(X, names, 60, -40, balance=None)
    report = campaign.report()
    campaign.withdraw(list(campaign.labels))
    page = pickle.loads(pickle.dumps(report))._repr_html_()
    assert "&lt;b&gt;no" in page
    assert "<b>" not in page
    assert 'src="data:image/png' in page
    assert [len(line.get_xdata()) for line in report.plot().lines] == [5, 5, 5]
    assert "too few labels" in repr(campaign.report())


def test_copies_of_a_row_do_not_vouch_for_its_wrong_label():
    X, y = make_blobs(60, centers=[[-4, 0], [4, 0]], random_state=0)
    y[:2] = 1 - y[:2]
    learner = ActiveLearner(ExtraTreesClassifier(10), random_state=0)
    suspects = Campaign(learner, np.tile(X, (3, 1)), np.tile(y, 3)).report().suspects
    assert (suspects.query("row % 60 < 2").eval("label != likeliest")).all()


def make_patients(n_patients):
    """Return ten similar rows of each patient, whose class nothing in them shows."""
    rng, patient = np.random.default_rng(0), np.arange(10 * n_patients) // 10
    X = rng.normal(size=(n_patients, 5))[patient] + rng.normal(0, 0.01, (len(patient), 5))
    return X, patient % 2, patient


@pytest.mark.parametrize("balance", ["auto", None])
def test_a_group_vouches_neither_for_the_model_nor_for_its_own_labels(balance):
    X, y, patient = make_patients(60)
    options = {
        "estimator": ExtraTreesClassifier(5),
        "strategy": "random",
        "balance": balance,
    }
    leaky, fair = (
        labelled(X, y, 300, -100, groups=groups, **options).report(n_folds=3)
        for groups in (None, patient)
    )
    assert leaky.audit.recall.mean() > 0.9 > 0.7 > fair.audit.recall.mean()
    assert fair.audit.recall_low.mean() < 0.5
    assert leaky.suspects.probability.mean() > 0.9 > 0.7 > fair.suspects.probability.mean()
    if balance is None:  # also where an audited row had no label yet, but its group had
        assert fair.trend.mean_recall.max() < 0.7


def test_the_audit_counts_the_rows_of_a_group_as_one():
    true, predicted = np.random.default_rng(0).integers(2, size=(2, 30))
    once, group = np.ones(30), np.arange(300) // 10
    alone = estimate(true, predicted, once, np.arange(2), 0.95)
    tenfold = estimate(
        true[group], predicted[group], once[group], np.arange(2), 0.95, group
    )
    pd.testing.assert_frame_equal(tenfold, alone.assign(n_audited=10 * alone.n_audited))


class FailsOnce(LogisticRegression):
    """Fails in one call of `fit`, counted over all of its clones."""

    calls_left = 0

    def fit(self, X, y, sample_weight=None):
        FailsOnce.calls_left -= 1
        if FailsOnce.calls_left == 0:
            raise MemoryError("the card is full")
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(
    ("n", "lost"),
    [(1, ["audit"]), (2, ["audit"]), (4, ["suspects"]), (7, []), (10, []), (11, [])],
)
def test_a_failed_refit_is_named_and_costs_only_its_part(n, lost, monkeypatch):
    campaign = labelled(*make_table(), 80, -60, estimator=FailsOnce(), balance=None)
    monkeypatch.setattr(FailsOnce, "calls_left", n)
    report = campaign.report(n_folds=2)
    with pytest.warns(UserWarning, match="The report lacks.*the card is full") as caught:
        assert "140 labelled" in repr(report)
    assert len(caught) == 1
    assert [part for part in ("audit", "suspects") if getattr(report, part) is None] == lost
    assert len(report.trend) == 5 - (n in (1, 10))  # those are the fits of whole steps


def test_a_model_that_cannot_be_fitted_leaves_the_counts_and_says_why():
    campaign = labelled(*make_table(), 30, estimator=KNeighborsClassifier(50), balance=None)
    with pytest.warns(UserWarning, match="The report lacks.*n_neighbors"):
        text = repr(campaign.report())
    assert "30 labelled" in text
    assert "the model fails on the labels so far" in text


@pytest.mark.filterwarnings("error")
def test_labels_of_one_class_are_no_failure():
    report = start(y=TRUTH.where(TRUTH == "no")).report()
    assert (report.suspects, report.audit, report.go_on) == (None, None, True)
