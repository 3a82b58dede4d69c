"""REDUCRSelector: its rules, each kind of model, and each way of use."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from skorch.callbacks import Callback

from skal import REDUCRSelector
from skal.data import Cells, Dataset, read_subgroups
from skal.metrics import worst_class_accuracy, worst_group_accuracy
from skal.models import adapt
from skal.nets import ResNetClassifier
from skal.objectives import MinRecall
from skal.reducr.holdout import Holdout
from skal.reducr.priorities import Priorities
from skal.reducr.references import FittedExperts, ShiftedExperts
from skal.reducr.rules import Reducr, Review, TrainLoss
from skal.reducr.selector import RULES
from tests.helpers import Recorder, make_people, make_people_model, make_table
from tests.nets.mlps import TwoInputs, make_net

X_ALL, Y_ALL = make_table(6000, (0.8, 0.15, 0.05), class_sep=0.8)
X, Y, X_TEST, Y_TEST = X_ALL[:3000], Y_ALL[:3000], X_ALL[3000:], Y_ALL[3000:]


def select(estimator=None, **settings):
    return REDUCRSelector(estimator, **{"random_state": 0, **settings})


def worst(model):
    return worst_class_accuracy(Y_TEST, model.predict(X_TEST))


@pytest.mark.parametrize("xp", [np, torch])
def test_one_step_by_hand(xp):
    rule = Reducr(n_groups=2, n_classes=2, eta=np.log(3))
    rule.credit[:] = [0, 1]  # so the weights are 3/4 and 1/4
    rule.begin(2, xp)
    rule.observe(Review(np.array([0.5, 0.1]), np.zeros(2)), 0)
    loss = xp.asarray([2.0, 1.0, 3.0, 1.0])
    experts = xp.asarray([[1.0, 5.0], [0.9, 0.0], [3.0, 0.2], [2.0, 2.0]])
    # Excess, clipped before it is weighted: [1, 0], [0.1, 1], [0, 2.8], [0, 0].
    assert rule.score(loss, experts, None).tolist() == pytest.approx([0.75, 0.325, 0.7, 0])
    assert rule.choose(loss, experts, None, 2).tolist() == [0, 2]
    assert rule.credit.tolist() == pytest.approx([1 - 2 * 0.5, 1 + 2.8 - 2 * 0.1])


def test_auto_eta_moves_the_weights_as_far_in_any_length_of_run():
    def weights(n_selected):
        rule = Reducr(2, 2, "auto")
        rule.begin(n_selected)
        rule.credit += [0, 0.01 * n_selected]
        return rule.weights()

    np.testing.assert_allclose(weights(100), weights(440_000))
    assert weights(440_000)[0] == pytest.approx(1 / (1 + np.exp(-1e-4 * 4400)))


def test_train_loss_draws_by_rank():
    rule, rng = TrainLoss(2), np.random.default_rng(0)
    loss = np.array([1.0, 9.0, 5.0, 2.0])
    drawn = [rule.choose(loss, None, rng.gumbel(size=4), 1)[0] for _ in range(4000)]
    chances = 100 ** -(np.array([3, 0, 1, 2]) / 4)
    np.testing.assert_allclose(
        np.bincount(drawn) / 4000, chances / chances.sum(), atol=0.02
    )


@pytest.mark.parametrize("superclasses", [None, {0: "a", 1: "b", 2: "b"}])
def test_shifted_experts_equal_fitted_ones_where_weights_only_move_the_prior(superclasses):
    priorities = Priorities(np.arange(3), superclasses, read_subgroups(None, X))
    data, losses = Dataset.of(X, Y), []
    for kind in FittedExperts, ShiftedExperts:
        references = kind(adapt(GaussianNB(), 0), priorities, n_jobs=None, gamma=9)
        references.fit(data, np.random.default_rng(0))
        losses.append(references.losses(data, np.arange(200)))
    assert losses[0].shape == (200, len(priorities))
    np.testing.assert_allclose(*losses, atol=1e-4)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("estimator", [None, GaussianNB()])
def test_contract(rule, estimator):
    fitted = []

    class Reference(Recorder):
        def fit(self, X, y, sample_weight=None):
            fitted.append(X)
            return super().fit(X, y, sample_weight)

    selector = select(estimator, rule=rule, fraction=0.07, reference_estimator=Reference())
    rows = selector.fit(X, Y).sample_indices_
    assert len(set(rows)) == len(rows) == 210
    assert set(Y[rows]) == {0, 1, 2}
    assert len(fitted) == {"auto": 2, "rho_loss": 1, "reducr": 3}.get(rule, 0)
    if rule == "auto":  # each half is judged by a fit on the other
        assert not np.isin(fitted[0][:, 0], fitted[1][:, 0]).any()
    else:
        assert not any(np.isin(X[rows, 0], holdout[:, 0]).any() for holdout in fitted)
    assert selector.sample_weight_.shape == (210,)
    assert selector.sample_weight_.mean() == pytest.approx(1)

    history = pd.DataFrame(selector.history_)
    assert (len(history), history.n_selected.iloc[-1]) == (10, 210)
    assert list(pd.DataFrame(list(history.selected)).sum()) == list(np.bincount(Y[rows]))
    np.testing.assert_allclose(pd.DataFrame(list(history.weights)).sum(axis=1), 1)

    X_kept, _ = selector.fit_resample(X, Y)
    np.testing.assert_array_equal(X_kept, X[selector.sample_indices_])
    assert rule == "auto" or list(selector.sample_indices_) == list(rows)


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        LinearSVC(),
        SGDClassifier(),
        SGDClassifier(class_weight="balanced"),
        KNeighborsClassifier(40),
        DecisionTreeClassifier(min_samples_leaf=5),
        HistGradientBoostingClassifier(max_iter=20),
    ],
)
def test_the_default_lifts_the_worst_class(estimator):
    uniform = select(estimator, rule="uniform", balance=None).fit(X, Y)
    assert worst(select(estimator).fit(X, Y)) > max(0.72, worst(uniform))


def test_as_a_sampler_for_another_model():
    pipeline = make_sampling_pipeline(select(), LogisticRegression()).fit(X, Y)
    assert worst(pipeline) > worst(LogisticRegression().fit(X, Y)) + 0.05


@pytest.mark.parametrize("n_rows", [3000, 60_000])
def test_calibrated_probabilities_have_the_real_rates(n_rows):
    X, y = make_table(n_rows, (0.99, 0.01) if n_rows > 3000 else (0.9, 0.1))
    selector = select(fraction=0.02).fit(X, y)
    assert selector.predict_calibrated_proba(X)[:, 1].mean() == pytest.approx(
        y.mean(), rel=0.2
    )


@pytest.mark.parametrize("convert", [sparse.coo_array, pl.DataFrame, pd.DataFrame])
def test_containers(convert):
    selector = select()
    X_kept, y_kept = selector.fit_resample(convert(X), pd.Series(Y))
    assert isinstance(X_kept, sparse.csr_array if convert is sparse.coo_array else convert)
    assert list(y_kept.index) == list(selector.sample_indices_)
    assert worst(LogisticRegression().fit(X_kept, y_kept)) > 0.7


def test_rows_sorted_by_class_are_shuffled():
    order = np.argsort(Y, kind="stable")
    selector = select(SGDClassifier(), rule="uniform").fit(X[order], Y[order])
    assert all(sum(map(bool, row["selected"].values())) > 1 for row in selector.history_)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("has_val", [False, True])
def test_a_class_with_two_rows_or_none_in_the_holdout(rule, has_val):
    y = np.where(np.arange(3000) < 2, 9, Y)
    val = {"X_val": X_TEST, "y_val": Y_TEST} if has_val else {}
    selector = select(rule=rule).fit(X, y, **val)
    assert 9 in y[selector.sample_indices_]
    assert np.isfinite(list(selector.history_[-1]["weights"].values())).all()
    assert np.isfinite(selector.predict_proba(X)).all()
    assert (
        recall_score(Y_TEST, selector.predict(X_TEST), labels=[0, 1], average="macro") > 0.6
    )


@pytest.mark.parametrize(("fraction", "n_kept"), [(1e-4, 3), (0.9, 2700), (1.0, 3000)])
def test_extreme_fractions(fraction, n_kept):
    rows = select(fraction=fraction).fit(X, Y).sample_indices_
    assert (len(set(rows)), set(Y[rows])) == (n_kept, {0, 1, 2})


def test_the_decision_is_not_tuned_on_memorised_rows():
    forest = RandomForestClassifier(20, random_state=0)
    assert worst(select(forest, fraction=1.0).fit(X, Y)) > worst(forest.fit(X, Y)) + 0.1


@pytest.mark.parametrize("settings", [{}, {"holdout": 0.25}, {"rule": "balanced"}])
def test_copies_of_a_row_stay_on_one_side_of_the_holdout(settings):
    X, y = make_table(2400, (0.5, 0.5), class_sep=0.5, flip_y=0.5)
    selector = select(RandomForestClassifier(10), fraction=0.5, **settings)
    selector.fit(X[:600].repeat(5, axis=0), y[:600].repeat(5))
    # With copies on both sides, the forest would seem to get nine rows in ten right.
    assert selector.decision_.expected.recall.mean() == pytest.approx(
        selector.score(X[600:], y[600:]), abs=0.12
    )
    reported = list(selector.history_[-1]["holdout_accuracy"].values())
    assert "rule" in settings or np.mean(reported) < 0.75


@pytest.mark.parametrize("rule", ["auto", "reducr"])
def test_a_broken_reference_is_raised_and_one_that_lacks_rows_is_noted(rule):
    class Broken(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            raise ValueError("always broken")

    with pytest.raises(ValueError, match="always broken"):
        select(rule=rule, reference_estimator=Broken()).fit(X, Y)

    class Hungry(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            if len(y) < 900:
                raise ValueError("too few rows")
            return super().fit(X, y, sample_weight)

    selector = select(rule=rule, reference_estimator=Hungry(), fraction=0.3)
    selector.fit(X[:1000], Y[:1000])
    assert selector.history_[0]["note"] == "No reference model yet: too few rows"
    assert worst(selector) > 0.5


def test_wrong_labels_are_left_out():
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(3000) < 0.1, (Y + rng.integers(1, 3, 3000)) % 3, Y)
    shares = [
        np.mean((noisy != Y)[selector.sample_indices_])
        for rule in ("auto", "balanced")
        for selector in [select(rule=rule).fit(X, noisy, X_val=X_TEST, y_val=Y_TEST)]
    ]
    assert shares[0] < 0.75 * shares[1]


@pytest.mark.parametrize("rule", ["auto", "reducr"])
def test_subgroups_and_a_holdout_with_preprocessing_inside(rule):
    (frame, y), (val, y_val) = make_people(2000), make_people(1000, seed=1)
    selector = select(make_people_model(), rule=rule, n_jobs=2)
    selector.fit(frame, y, X_val=val, y_val=y_val, subgroups="sex")
    assert ("high", "f") in selector.history_[-1]["weights"]
    assert worst_group_accuracy(y_val, selector.predict(val), val.sex) > 0.75


def test_a_holdout_goes_through_the_pipeline_under_transform_input():
    steps = [("scale", StandardScaler()), ("select", select())]
    with config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X + 50, Y, X_val=X_TEST + 50, y_val=Y_TEST)
    assert min(pipeline[-1].history_[-1]["holdout_accuracy"].values()) > 0.7
    with pytest.raises(TypeError, match="X_val"):
        select().fit_resample(X, Y, X_val=X_TEST)


@pytest.mark.parametrize("rule", ["auto", "reducr"])
def test_a_frozen_reference_is_never_refitted(rule):
    reference = LogisticRegression().fit(X_TEST, Y_TEST)
    before = reference.coef_.copy()
    assert (
        worst(select(rule=rule, reference_estimator=FrozenEstimator(reference)).fit(X, Y))
        > 0.7
    )
    np.testing.assert_array_equal(reference.coef_, before)


def test_reweight_refits_on_the_kept_rows():
    fitted = select(Recorder(), rule="uniform", balance="reweight").fit(X, Y).estimator_
    np.testing.assert_allclose(np.bincount(fitted.y_, fitted.weights_), 100)


@pytest.mark.parametrize(
    ("settings", "fit_params", "cause"),
    [
        ({"estimator": LinearRegression()}, {}, "is a regressor"),
        ({"estimator": OutputCodeClassifier(LinearSVC())}, {}, "predict_proba or decision"),
        ({"estimator": LogisticRegression(C=-1)}, {}, "'C' parameter"),
        ({"fraction": 0}, {}, "'fraction' parameter"),
        ({"superclasses": {0: "a"}}, {}, r"no entry for the classes \[1, 2\]"),
        ({"rule": "reducr", "experts": "shifted"}, {"subgroups": X[:, 0] > 0}, "Subgroups"),
        ({}, {"X_val": X_TEST}, "y_val"),
        ({}, {"y_val": Y_TEST}, "need X_val"),
        ({}, {"X_val": X_TEST, "y_val": Y_TEST + 1}, r"X_val has the labels .*\[3\]"),
        ({}, {"X_val": X, "y_val": Y, "subgroups": X[:, 0] > 0}, "subgroups_val"),
    ],
)
def test_refusals(settings, fit_params, cause):
    with pytest.raises(ValueError, match=cause):
        select(**settings).fit(X, Y, **fit_params)


def test_one_update_a_selected_batch():
    class Counting(GaussianNB):
        def partial_fit(self, X, y, classes=None):
            self.sizes_ = [*getattr(self, "sizes_", []), len(y)]
            return super().partial_fit(X, y, classes)

    sizes = select(Counting(), rule="reducr", fraction=0.2).fit(X, Y).estimator_.sizes_
    assert sum(sizes) == 600
    assert set(sizes[1:]) <= {33, 34}


@pytest.mark.parametrize("rule", RULES)
def test_a_stream_names_the_rows_of_each_chunk(rule):
    selector = select(GaussianNB(), rule=rule)
    for rows in np.split(np.arange(3000), 6):
        selector = pickle.loads(
            pickle.dumps(selector.partial_fit(X[rows], Y[rows], [0, 1, 2]))
        )
        assert len(selector.sample_indices_) == 50
        assert selector.sample_indices_.max() < 500
    assert selector.estimator_.class_count_.sum() == 300
    assert worst(selector) > 0.6


def test_a_stream_sorted_by_class_does_about_as_well_as_a_shuffled_one():
    def stream(order):
        selector = select(SGDClassifier("log_loss", alpha=0.01), fraction=0.3)
        for rows in np.split(order, 15):
            selector.partial_fit(X[rows], Y[rows], [0, 1, 2])
        return worst(selector)

    assert stream(np.argsort(Y, kind="stable")) > max(0.6, stream(np.arange(3000)) - 0.12)


def test_a_stream_needs_bounded_memory():
    selector, sizes = select(GaussianNB(), fraction=0.01), []
    for _ in range(6):
        selector.partial_fit(*make_table(30_000, seed=0))
        sizes.append(len(pickle.dumps(selector)))
    assert sizes[-1] < 1.05 * sizes[2]


@pytest.mark.parametrize("rule", ["auto", "reducr"])
def test_a_stream_of_tiny_chunks_that_starts_on_one_class(rule):
    selector = select(SGDClassifier(), rule=rule)
    n_kept = [
        len(selector.partial_fit(X[rows], Y[rows], [0, 1, 2]).sample_indices_)
        for rows in [np.flatnonzero(Y == 0)[:5], *np.split(np.arange(195), 39)]
    ]
    assert (sum(n_kept), min(n_kept)) == (20, 0)
    with pytest.raises(ValueError, match=r"\[7\]"):
        selector.partial_fit(X[:5], [7] * 5)
    assert not hasattr(select(), "partial_fit")


@pytest.mark.parametrize("rule", RULES)
def test_a_net_selects_inside_its_own_loop(rule):
    sizes = []

    class Note(Callback):
        def on_batch_end(self, net, batch, y_pred, **kwargs):
            sizes.append((len(batch[1]), len(y_pred)))

    net = make_net(module__n_outputs=3, callbacks=[Note()], max_epochs=4)
    selector = select(net, rule=rule, reference_estimator=LogisticRegression()).fit(X, Y)
    assert sizes.count((16, 16)) == 4 * (2251 // 160)
    assert min(sizes) >= (2, 2)
    assert len(selector.history_) == 4
    assert len(set(selector.sample_indices_)) == 300
    assert balanced_accuracy_score(Y_TEST, selector.predict(X_TEST)) > 0.55


def test_a_net_ends_on_its_best_epoch():
    net = make_net(module__n_outputs=3, lr=3, max_epochs=6)
    selector = select(net, rule="balanced", balance=None).fit(
        X, Y, X_val=X_TEST, y_val=Y_TEST
    )
    epochs = [min(row["holdout_accuracy"].values()) for row in selector.history_]
    assert worst(selector) == max(epochs) > epochs[-1]


def test_a_net_on_a_dict_with_tiny_batches_and_as_a_stream():
    parts, y = {"left": X[:215, :2], "right": X[:215, 2:]}, Y[:215] > 0
    selector = select(make_net(TwoInputs, batch_size=2, max_epochs=1)).fit(parts, y)
    assert min(selector.estimator_.history[-1, "batches", :, "train_batch_size"]) == 2
    assert [len(selector.partial_fit(parts, y).sample_indices_) for _ in "12"] == [21, 22]


def test_a_resnet_selects_in_its_step():
    y = np.array(["dark", "light"])[np.arange(80) % 2]
    images = np.random.default_rng(0).random((80, 8, 8)) + (y == "light")[:, None, None]
    selector = select(ResNetClassifier(batch_size=8, max_epochs=3), fraction=0.25).fit(
        images, y
    )
    assert selector.estimator_.history[-1, "batches", :, "train_batch_size"] == [8, 8]
    assert selector.history_[-1]["n_selected"] == 48
    assert len(selector.sample_indices_) == 20
    assert pickle.loads(pickle.dumps(selector)).score(images, y) > 0.7


def test_a_stream_of_few_distinct_rows_keeps_its_fraction():
    rng, selector, n_kept = np.random.default_rng(0), select(SGDClassifier("log_loss")), 0
    for _ in range(20):
        flags = rng.integers(2, size=(500, 7)).astype(float)
        y = flags[:, :4].sum(axis=1) + rng.logistic(0, 0.5, 500) > 3
        n_kept += len(selector.partial_fit(flags, y, classes=[False, True]).sample_indices_)
    assert n_kept == 1000


def test_a_class_with_no_rows_has_no_accuracy_in_the_history():
    selector = select(SGDClassifier("log_loss")).partial_fit(X, Y, classes=[0, 1, 2, 3])
    last = selector.history_[-1]
    assert np.isnan(list(last["holdout_accuracy"].values())).tolist() == [0, 0, 0, 1]
    assert np.isfinite(list(last["weights"].values())).all()


def make_visits(n_people, n_visits, seed=0):
    """Similar rows of each person, whose label a forest can learn by heart."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_people) < 0.3).astype(int)
    person = np.arange(n_people).repeat(n_visits)
    X = rng.normal(0.4 * y[:, None], size=(n_people, 6))[person]
    return X + rng.normal(0, 0.01, X.shape), y[person], person


@pytest.mark.parametrize(
    "settings",
    [{}, {"holdout": 0.3}, {"rule": "balanced"}, {"rule": "uniform", "fraction": 1}],
)
def test_with_groups_what_is_expected_holds_for_new_people(settings):
    (X, y, person), (X_new, y_new, _) = make_visits(500, 10), make_visits(2000, 1, seed=1)
    settings = {"objective": MinRecall(0.8), "fraction": 0.4, **settings}
    selector, errors = select(RandomForestClassifier(20), **settings), []
    for groups in None, person:
        expected = selector.fit(X, y, groups=groups).decision_.expected.recall.mean()
        errors.append(expected - balanced_accuracy_score(y_new, selector.predict(X_new)))
    assert errors[0] > 0.2
    assert abs(errors[1]) < 0.08


@pytest.mark.parametrize("n_groups", [2, 7, 300])
@pytest.mark.parametrize("rule", RULES)
def test_no_model_scores_the_holdout_of_a_group_that_it_trained_on(rule, n_groups):
    class Watching(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            self.seen_ = X[:, -1]
            return super().fit(X[:, :-1], y, sample_weight)

        def predict_proba(self, X):
            proba = super().predict_proba(X[:, :-1])
            proba[np.isin(X[:, -1], self.seen_)] = [1, 0, 0]
            return proba

    groups = np.arange(3000) % n_groups
    selector = select(Watching(), rule=rule, reference_estimator=GaussianNB())
    selector.fit(np.c_[X, groups], Y, groups=groups)
    assert selector.decision_.expected.recall.min() > 0.55
    assert len(selector.sample_indices_) == 300


@pytest.mark.parametrize("fraction", [0.1, 0.8])
def test_a_holdout_takes_whole_groups_and_leaves_enough_of_each_class(fraction):
    rng = np.random.default_rng(0)
    for n_groups in 3, 30, 1000:
        groups = rng.zipf(1.3, 3000) % n_groups  # of mixed labels, and very unequal
        data = Dataset.read(X, groups=groups).read_y(Y)
        holdout = Holdout(Cells(np.arange(3), data.subgroups.names), 0.25, fraction)
        left = holdout.split(data, rng, is_lean=False).candidates
        assert not np.isin(np.delete(groups, left), groups[left]).any()
        assert (np.bincount(Y[left]) >= fraction * np.bincount(Y)).all()
        assert holdout.counts.all()


def test_a_class_of_one_group_is_noted():
    selector = select().fit(X, Y, groups=np.where(Y == 2, -1, np.arange(3000)))
    assert "judged on training rows" in selector.history_[-1]["note"]


def make_two_markets():
    """Rows of two kinds that look alike and have opposite labels; the rarer counts more."""
    rng = np.random.default_rng(0)
    X, is_heavy = rng.normal(size=(2000, 6)), rng.random(2000) < 0.3
    return X, ((X[:, 0] > 0) == is_heavy).astype(int), np.where(is_heavy, 20.0, 1.0)


@pytest.mark.parametrize(
    ("estimator", "rule"),
    [
        *[(None, rule) for rule in RULES],
        (DecisionTreeClassifier(max_depth=1), "auto"),
        (KNeighborsClassifier(60), "uniform"),
        (GaussianNB(), "uniform"),
        (make_net(max_epochs=8), "auto"),
        (make_net(max_epochs=8), "uniform"),
    ],
)
def test_sample_weight_counts_in_training_and_in_what_is_expected(estimator, rule):
    X, y, weights = make_two_markets()
    selector = select(estimator, rule=rule, fraction=0.3).fit(X, y, sample_weight=weights)
    assert selector.score(X, y, sample_weight=weights) > 0.7
    assert selector.decision_.expected.recall.min() > 0.65
    kept = weights[selector.sample_indices_]
    assert np.corrcoef(selector.sample_weight_, kept)[0, 1] > 0.5


def test_sample_weight_multiplies_the_weights_of_the_draw():
    weights = np.random.default_rng(0).uniform(1, 5, 3000)
    selector = select(Recorder())
    fitted, rows = (
        selector.fit(X, Y, sample_weight=weights).estimator_,
        selector.sample_indices_,
    )
    assert np.mean(fitted.weights_ / weights[rows]) == pytest.approx(10**0.5)
    np.testing.assert_allclose(
        fitted.weights_ / fitted.weights_.mean(), selector.sample_weight_
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rows_of_weight_zero_might_as_well_be_missing(method):
    rows, weights = np.flatnonzero(X[:, 0] < 1), 1.0 * (X[:, 0] < 1)
    whole = getattr(select(GaussianNB()), method)(X, Y, sample_weight=weights)
    part = getattr(select(GaussianNB()), method)(X[rows], Y[rows])
    np.testing.assert_array_equal(whole.sample_indices_, rows[part.sample_indices_])
    np.testing.assert_allclose(whole.predict_proba(X), part.predict_proba(X), atol=1e-6)


def test_a_stream_takes_weights():
    (X, y, weights), selector = make_two_markets(), select(GaussianNB(), fraction=0.3)
    for rows in np.split(np.arange(2000), 4):
        selector.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert selector.score(X, y, sample_weight=weights) > 0.7


def test_metadata_is_routed_or_refused():
    X, y, person = make_visits(200, 5)
    params = {"groups": person, "sample_weight": 1.0 + person % 3}
    with config_context(enable_metadata_routing=True):
        selector = select().set_score_request(sample_weight=True)
        found = cross_validate(
            selector, X, y, cv=GroupKFold(2), params=params, return_estimator=True
        )
    train, _ = next(GroupKFold(2).split(X, y, person))
    direct = select().fit(X[train], y[train], **{k: v[train] for k, v in params.items()})
    np.testing.assert_allclose(
        found["estimator"][0].predict_proba(X), direct.predict_proba(X)
    )
    with pytest.raises(TypeError, match="sample_weight"):
        select().fit_resample(X, y, **params)
    with pytest.raises(TypeError, match="groups"):
        select(GaussianNB()).partial_fit(X, y, **params)
