import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from matplotlib.figure import Figure
from scipy.stats import ttest_rel
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skal import ActiveLearner, REDUCRSelector, TunedDecisionClassifier, compare
from skal.evaluation import Comparison
from skal.metrics import worst_group_accuracy
from skal.objectives import MinRecall
from skal.strategies import Margin
from tests.helpers import Recorder, make_people, make_people_model, make_table

X, Y = make_table(1000, (0.85, 0.15))


def run(learners, **options):
    return compare(
        learners, X, Y, **{"n_repeats": 3, "verbose": 0, "random_state": 0, **options}
    )


def active(**settings):
    return ActiveLearner(**{"budget": 90, "batch_size": 30, **settings})


@pytest.fixture(scope="module")
def result():
    learners = {
        "skal": make_pipeline(StandardScaler(), active()),
        "margin": active(strategy="margin", balance=None),
        "$selected_$": REDUCRSelector(),
        "SMOTE": make_sampling_pipeline(SMOTE(), LogisticRegression()),
        "plain": LogisticRegression(),
    }
    return run(learners, subgroups=X[:, 5] > 0, scoring="roc_auc")


def test_all_share_the_split_the_first_labels_and_the_budgets(result):
    curves = result.curves.set_index(["learner", "n_labels", "repeat"]).sort_index()
    pd.testing.assert_frame_equal(curves.loc["margin", 30], curves.loc["plain", 30])
    assert list(curves.loc["plain"].index.unique("n_labels")) == [30, 60, 90]
    assert list(curves.loc["$selected_$"].index.unique("n_labels")) == [60]
    assert curves.loc["SMOTE", 30].roc_auc.isna().any()  # too few labels for SMOTE
    assert curves.loc["SMOTE", 90].notna().all(axis=None)
    worst = result.groups.groupby(["learner", "n_labels", "repeat"]).accuracy.min()
    pd.testing.assert_series_equal(
        worst, curves.worst_group_accuracy.dropna(), check_names=False
    )


def test_summary_pairs_the_repeats(result):
    last = result.curves.query("n_labels == 90").groupby("learner").worst_group_accuracy
    ours, theirs = last.get_group("skal"), last.get_group("plain")
    row = result.summary().loc["skal"]
    assert row.worst_group_accuracy == pytest.approx(ours.mean())
    assert (row.gain_low, row.gain_high) == pytest.approx(
        ttest_rel(ours, theirs).confidence_interval()
    )
    means = (
        result.curves.query("learner == 'skal'")
        .groupby("n_labels")
        .worst_group_accuracy.mean()
    )
    assert row.labels_to_match == means[means >= theirs.mean()].index[0]
    assert np.isnan(result.summary(baseline="skal").labels_to_match["plain"])
    with pytest.raises(ValueError, match="metric must be one of"):
        result.summary("f1")


@pytest.mark.parametrize(
    ("plot", "n_artists"),
    [("plot", 5), ("plot_labels", 4), ("plot_groups", 5), ("plot_weights", 4)],
)
def test_plots_draw_on_the_given_axes(result, plot, n_artists):
    ax = Figure().subplots()
    display = getattr(result, plot)(ax=ax)
    display.figure_.draw_without_rendering()
    assert display.ax_ is ax
    assert len(display.artists_) == len(display.bands_) == n_artists


@pytest.fixture(scope="module")
def crowded():
    """Twelve classes, and two repeats so unlike that two standard errors leave [0, 1]."""
    X, y = make_classification(
        900, n_informative=8, n_classes=12, n_clusters_per_class=1, random_state=0
    )
    learners = {"active": active(budget=36, batch_size=12), "selector": REDUCRSelector()}
    return compare(learners, X, y, n_repeats=2, verbose=0, random_state=0)


@pytest.mark.parametrize("plot", ["plot", "plot_labels", "plot_groups", "plot_weights"])
def test_rates_are_drawn_between_0_and_1_and_beside_the_legend(crowded, plot):
    display = getattr(crowded, plot)(ax=Figure(layout="constrained").subplots())
    ax = display.ax_
    display.figure_.draw_without_rendering()
    assert 0 <= ax.get_ylim()[0] < ax.get_ylim()[1] <= 1
    assert ax.dataLim.y0 >= 0
    assert ax.dataLim.y1 <= 1
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


def test_a_score_that_is_no_rate_is_not_clipped():
    losses = run({"skal": active()}, scoring="neg_log_loss")
    assert losses.plot("neg_log_loss", ax=Figure().subplots()).ax_.get_ylim()[0] < 0


def test_no_band_is_clipped_if_any_learner_scores_outside_0_to_1():
    curves = pd.DataFrame(
        {"learner": list("aabb"), "repeat": [0, 1] * 2, "n_labels": 9, "gain": [0, 1, 2, 4]}
    )
    display = Comparison(curves, curves[:0], curves[:0]).plot(
        "gain", ax=Figure().subplots()
    )
    assert display.bands_["a"].get_segments()[0][:, 1] == pytest.approx([-0.5, 1.5])


def test_of_many_groups_the_extremes_are_named(crowded):
    last = crowded.groups.query("learner == 'active' and n_labels == 36")
    shares = last.groupby("group").share.mean()
    display = crowded.plot_labels(max_groups=4, ax=Figure().subplots())
    named = shares[list(display.artists_)].tolist()
    assert named == [*shares.nlargest(2), *shares.nsmallest(2)[::-1]]
    assert display.ax_.get_legend().get_texts()[-1].get_text() == "8 more"

    lines = crowded.plot_labels(max_groups=12, ax=Figure().subplots()).artists_.values()
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 12


def test_of_many_groups_the_weakest_get_bars(crowded):
    display = crowded.plot_groups(max_groups=3, ax=Figure().subplots())
    heights = np.mean([bars.datavalues for bars in display.artists_.values()], axis=0)
    last = crowded.groups.query("learner == 'selector' or n_labels == 36")
    assert heights == pytest.approx(last.groupby("group").accuracy.mean().nsmallest(3))
    assert display.ax_.get_title() == "The 3 weakest of 12 groups"


def test_a_selector_is_not_shown_as_saving_labels(crowded):
    ax = crowded.plot(ax=Figure().subplots()).ax_
    assert ax.get_xlabel() == "Training rows"
    assert ax.get_legend().get_texts()[1].get_text() == "selector (reads all labels)"
    ax = crowded.plot_labels("selector", ax=Figure().subplots()).ax_
    assert ax.get_ylabel() == "Share of the kept rows"


def test_a_curve_is_one_run_and_ends_on_what_fit_gives():
    calls = []

    class Counting(Margin):
        def select(self, pool, n, rng):
            calls.append(n)
            return super().select(pool, n, rng)

    (frame, y), (test, y_test) = make_people(), make_people(seed=1)
    learner = active(
        estimator=make_people_model(), strategy=Counting(), n_initial=0, random_state=0
    )
    options = {
        "X_test": test,
        "y_test": y_test,
        "subgroups": "sex",
        "n_repeats": 1,
        "verbose": 0,
    }
    curves = compare({"skal": learner}, frame, y, **options).curves
    assert calls == [30, 30]
    predicted = learner.fit(frame, y, subgroups="sex").predict(test)
    assert curves.worst_group_accuracy.iloc[-1] == worst_group_accuracy(
        y_test, predicted, test.sex
    )


def test_own_splits_and_parallel_runs():
    splits = list(GroupKFold(2).split(X, groups=np.arange(1000) % 4))
    learners = {"skal": active(), "plain": LogisticRegression()}
    alone, together = (
        run(learners, cv=splits, budgets=[50], n_jobs=n).curves for n in (1, 2)
    )
    pd.testing.assert_frame_equal(alone, together)
    assert len(alone) == 2 * (3 + 1)


@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(SelectKBest(k=2), active()),
        make_sampling_pipeline(SMOTE(), active()),
        GridSearchCV(active(), {"epsilon": [0, 1]}),
        make_pipeline(SelectKBest(k=2), TunedDecisionClassifier()),
    ],
)
def test_a_learner_that_would_see_unbought_labels_is_refused(learner):
    with pytest.raises(ValueError, match="not bought"):
        run({"leaky": learner})


def test_an_error_that_no_budget_cures_is_raised():
    with pytest.raises(ValueError, match="n_neighbors"):
        run({"SMOTE": make_sampling_pipeline(SMOTE(), LogisticRegression())}, budgets=[20])


FITS = []


class Tiring(Recorder):
    def fit(self, X, y):
        FITS.append(len(y))
        if len(FITS) == 3:
            raise KeyboardInterrupt
        return super().fit(X, y)


def test_an_interrupted_comparison_keeps_its_runs_and_goes_on(tmp_path):
    with pytest.warns(UserWarning, match="after 2 of 3 runs"):
        assert len(run({"plain": Tiring()}, memory=str(tmp_path)).curves) == 2
    assert len(run({"plain": Tiring()}, memory=str(tmp_path)).curves) == 3
    assert len(FITS) == 4


def test_scorers_skip_points_that_lack_a_class():
    curves = run({"plain": LogisticRegression()}, budgets=[1, 90], scoring="roc_auc").curves
    assert list(curves.roc_auc.isna()) == [True, False] * 3
    assert list(curves.worst_class_accuracy[::2]) == [0] * 3


def test_minority_share_is_that_of_the_history():
    learner = active(n_initial=0, random_state=0)
    curves = run({"skal": learner}, X_test=X, y_test=Y, n_repeats=1).curves
    history = pd.DataFrame(learner.fit(X, Y).history_)
    assert list(curves.minority_share) == list(history.minority_share)


def step(X):
    return X


def test_kept_runs_are_not_reused_after_a_function_is_edited(tmp_path, monkeypatch):
    learners = {"plain": make_pipeline(FunctionTransformer(step), LogisticRegression())}
    assert run(learners, memory=str(tmp_path)).curves.worst_class_accuracy.min() > 0.3
    monkeypatch.setattr(step, "__code__", (lambda X: 0 * X).__code__)
    assert run(learners, memory=str(tmp_path)).curves.worst_class_accuracy.max() == 0


def test_the_summary_of_a_metric_that_a_baseline_never_has_is_nan():
    learners = {"skal": active(), "plain": LogisticRegression()}
    summary = run(learners, budgets=[1], scoring="roc_auc").summary("roc_auc")
    assert summary.roc_auc["skal"] > 0.8
    assert summary.gain.isna().all()


def test_own_thresholds_behind_an_earlier_step_read_their_column():
    frame, y = make_people()
    learner = make_pipeline(FunctionTransformer(), active(balance="per_group"))
    result = compare(
        {"skal": learner}, frame, y, subgroups="sex", n_repeats=1, verbose=0, random_state=0
    )
    assert result.curves.worst_group_accuracy.iloc[-1] > 0.6


def test_subgroups_keep_their_gaps_and_a_tuned_decision_sees_the_pool():
    seen = []

    class Watched(TunedDecisionClassifier):
        def fit(self, X, y, *, subgroups=None):
            seen.append((len(X), pd.notna(y).sum(), pd.isna(subgroups).any()))
            return super().fit(X, y, subgroups=subgroups)

    subgroups = np.where(np.arange(1000) < 300, X[:, 0] > 0, None)
    run(
        {"tuned": Watched(infer_subgroups=True)},
        subgroups=subgroups,
        budgets=[80],
        n_repeats=1,
    )
    assert seen == [(600, 80, True)]


def test_a_tuned_classifier_behind_a_step_gets_the_pool_and_the_subgroups():
    tuned = TunedDecisionClassifier(random_state=0)
    learners = {"bare": tuned, "behind": make_pipeline(FunctionTransformer(), tuned)}
    curves = run(learners, subgroups=X[:, 0] > 0, budgets=[80], n_repeats=1).curves
    assert curves.accuracy[0] == curves.accuracy[1]


def test_a_sampler_before_a_selector_is_refused():
    with pytest.raises(ValueError, match="sampler before its REDUCRSelector"):
        run({"twice": make_sampling_pipeline(SMOTE(), REDUCRSelector())})


def test_folds_that_differ_by_a_row_make_one_point():
    curves = pd.DataFrame(
        {
            "learner": list("aaabbb"),
            "repeat": [0, 1, 2] * 2,
            "n_labels": [80, 80, 81] * 2,
            "score": [0.5, 0.5, 0.8, 0.7, 0.7, 0.7],
        }
    )
    result = Comparison(curves, curves[:0], curves[:0])
    assert result.summary("score").labels_to_match.isna().tolist() == [True, False]
    line = result.plot("score", ax=Figure().subplots()).artists_["a"]
    np.testing.assert_allclose(line.get_xydata(), [[80, 0.6]])


def test_memory_says_that_it_cannot_keep_a_lambda(tmp_path):
    with pytest.raises(ValueError, match="must be picklable"):
        run({"skal": active()}, scoring=lambda *_: 1, memory=str(tmp_path))


def test_pools_of_different_sizes_keep_their_own_points_under_any_name():
    splits = [(np.arange(size), np.arange(500, 1000)) for size in (200, 400)]
    result = run(
        {("plain", 1): LogisticRegression(), None: LogisticRegression()}, cv=splits
    )
    assert result.summary().index.tolist() == ["('plain', 1)", "None"]
    line = result.plot(ax=Figure().subplots()).artists_["None"]
    assert line.get_xdata().tolist() == [200, 400]


PATIENT = np.arange(600) // 10
#: Ten similar rows of each patient, whose class nothing in them shows.
VISITS = np.random.default_rng(0).normal(size=(60, 5))[PATIENT] + X[:600, :5] / 100


@pytest.mark.parametrize("cv", [None, 2, GroupKFold(2)])
def test_a_group_stays_on_one_side_of_each_split(cv):
    learners = {"plain": ExtraTreesClassifier(5)}
    options = {"n_repeats": 2, "verbose": 0, "random_state": 0}
    leaky = compare(learners, VISITS, PATIENT % 2, **options)
    fair = compare(learners, VISITS, PATIENT % 2, groups=PATIENT, cv=cv, **options)
    assert leaky.curves.accuracy.min() > 0.95 > 0.7 > fair.curves.accuracy.mean()


def test_a_class_of_few_groups_is_both_learnt_and_tested():
    options = {"groups": PATIENT, "n_repeats": 10, "verbose": 0, "random_state": 0}
    result = compare({"plain": LogisticRegression()}, VISITS, PATIENT < 3, **options)
    assert list(result.curves.n_labels) == [360] * 10
    assert result.groups.query("group == 'True'").accuracy.count() == 10


def test_skals_estimators_get_the_groups():
    tuned = TunedDecisionClassifier(ExtraTreesClassifier(20), MinRecall(0.9, 1))
    options = {"n_repeats": 2, "scoring": "recall", "verbose": 0, "random_state": 0}
    result = compare({"tuned": tuned}, VISITS, PATIENT % 2, groups=PATIENT, **options)
    assert result.curves.recall.mean() > 0.75


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("groups", "cv", "cause"),
    [(np.arange(1000) % 7, KFold(2), "one group into both"), (Y, None, "in two groups")],
)
def test_splits_that_cannot_keep_groups_together_are_refused(groups, cv, cause):
    with pytest.raises(ValueError, match=cause):
        run({"plain": LogisticRegression()}, groups=groups, cv=cv)
