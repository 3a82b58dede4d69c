"""Few labels for each class, the pool's geometry, and subgroups that nobody named."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.svm import SVC

from skal import ActiveLearner, Campaign, REDUCRSelector, TunedDecisionClassifier
from skal.data.distances import Points
from skal.decision.second_opinions import _neighbor_graph, _spread
from skal.decision.subgroups import _two_means
from skal.metrics import worst_group_accuracy
from tests.decision.gaussians import X_TEST, Y_TEST, X, Y
from tests.helpers import make_table, no_oracle, with_gaps


@pytest.mark.parametrize(
    "estimator", [ActiveLearner(budget=900, batch_size=450), REDUCRSelector(fraction=0.5)]
)
def test_three_hundred_classes(estimator):
    X, y = make_blobs(2400, 12, centers=300, random_state=0)
    assert estimator.set_params(random_state=0).fit(X, y).score(X, y) > 0.9


def test_the_default_finds_more_classes_than_minority_seeking_or_chance():
    X, y = make_blobs(3000, 20, centers=50, cluster_std=2, random_state=0)
    found = {
        name: len(
            set(
                ActiveLearner(None, name, 70, balance=None, random_state=0)
                .fit(X, y)
                .labels_
            )
        )
        for name in ("auto", "minority", "random")
    }
    assert found["auto"] >= 48 > 42 > max(found["minority"], found["random"])


@pytest.mark.parametrize("n_strays", [1, 2])
@pytest.mark.parametrize("objective", ["worst_group", "balanced_accuracy"])
def test_stray_labels_move_the_decision_little(n_strays, objective):
    rows = (
        ActiveLearner(budget=300, balance=None, random_state=0).fit(X, Y).labeled_indices_
    )
    y, model = (
        with_gaps(len(Y), rows, Y[rows]),
        TunedDecisionClassifier(None, objective, random_state=0),
    )
    before = model.fit(X, y).predict(X_TEST)
    y[np.setdiff1d(np.arange(9), rows)[:n_strays]] = 7
    after = model.fit(X, y).predict(X_TEST)
    assert np.mean(after == 7) < 2 * 4 * n_strays / 300  # twice its allowance
    assert np.mean(after != before) < 0.03 + 0.02 * n_strays
    assert worst_group_accuracy(Y_TEST, after) > 0.72


def test_a_stray_label_in_a_small_subgroup_moves_the_decision_little():
    rows = (
        ActiveLearner(budget=300, balance=None, random_state=0).fit(X, Y).labeled_indices_
    )
    y, is_odd = with_gaps(len(Y), rows, Y[rows]), (X.x < -2).to_numpy()
    model = TunedDecisionClassifier(random_state=0)
    before = model.fit(X, y, subgroups=is_odd).predict(X_TEST)
    y[np.flatnonzero(is_odd)[0]] = 1
    assert np.mean(model.fit(X, y, subgroups=is_odd).predict(X_TEST) != before) < 0.05


def test_spreading_nears_its_closed_form_on_the_exact_graph():
    rng = np.random.default_rng(0)
    points, proba = rng.normal(size=(300, 4)), rng.dirichlet(np.ones(3), 300)
    links = np.zeros((300, 300))
    np.put_along_axis(links, cdist(points, points).argsort()[:, 1:11], 1, axis=1)
    links = (links + links.T) / (links + links.T).sum(axis=1, keepdims=True)
    graph = _neighbor_graph(Points(points))
    np.testing.assert_allclose(graph.toarray(), links, atol=1e-6)

    start = proba / proba.sum(axis=0)
    limit = np.linalg.solve(
        np.eye(300) - 0.8 * links, 0.2 * start / start.sum(1, keepdims=True)
    )
    np.testing.assert_allclose(
        _spread(graph, proba, np.arange(0), proba[:0]), limit, atol=0.01
    )


def test_the_final_fit_learns_from_neighbours_only_where_the_labels_show_a_gain():
    X, y = make_blobs(
        1500, 300, centers=15, cluster_std=0.08, center_box=(0, 0.1), random_state=0
    )
    known = with_gaps(1500, range(75), y[:75])
    model = TunedDecisionClassifier(LogisticRegression(), random_state=0).fit(X, known)
    assert model.decision_.n_model_labeled == 1425
    reweighted = LogisticRegression(class_weight="balanced").fit(X[:75], y[:75])
    assert model.score(X, y) > reweighted.score(X, y) + 0.02

    noise = np.random.default_rng(0).normal(size=(2000, 300))
    y = (noise[:, 0] > 0).astype(int)  # neighbours in 300 dimensions say little about it
    assert (
        model.fit(noise, with_gaps(2000, range(300), y[:300])).decision_.n_model_labeled
        == 0
    )


def test_two_means_matches_brute_force():
    values = np.random.default_rng(0).gamma(1, size=60)
    cuts = np.sort(values)[:-1]
    rest = [
        sum(
            np.square(v - v.mean()).sum() for v in (values[values <= c], values[values > c])
        )
        for c in cuts
    ]
    cut, gap = _two_means(values)
    assert list(values > cut) == list(values > cuts[np.argmin(rest)])
    assert gap == pytest.approx(1 - min(rest) / (60 * values.var()))


def cued(n_rows, agreement, seed):
    """A weak real signal, a faint but crisp cue, and louder directions of noise."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    cue = np.where(rng.random(n_rows) < agreement, y, 1 - y)
    signals = [
        rng.normal(1.8 * y),
        rng.normal(2 * cue, 0.2),
        *rng.normal(0, 4, (8, n_rows)),
    ]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
    return np.column_stack(signals) @ turn, y, cue


POOL, TEST = cued(4000, 0.93, 1), cued(4000, 0.5, 2)


def worst_on_test(model):
    return worst_group_accuracy(TEST[1], model.predict(TEST[0]), TEST[2])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_hidden_cue_is_found_and_no_longer_leaned_on(convert):
    X, y, cue = POOL
    learner = ActiveLearner(budget=400, random_state=0)
    blind = worst_on_test(learner.fit(convert(X), y))
    assert not hasattr(learner, "subgroups_")
    learner.set_params(infer_subgroups=True).fit(convert(X), y)
    assert adjusted_rand_score(cue, learner.subgroups_) > 0.95
    assert worst_on_test(learner) > 0.65 > 0.4 > blind


@pytest.mark.parametrize("balance", ["auto", "reweight"])
def test_a_few_annotated_rows_stand_in_for_all(balance):
    X, y, cue = POOL
    names = np.array(["green", "blue"])[cue]
    campaign = Campaign(
        ActiveLearner(budget=400, infer_subgroups=True, balance=balance, random_state=0),
        X,
        with_gaps(4000, range(400), y[:400]),
        subgroups=with_gaps(4000, range(500, 600), names[500:600]),
    )
    learner = campaign.fit()
    assert np.mean(learner.subgroups_ == names) > 0.95
    assert list(learner.subgroups_[500:600]) == list(names[500:600])
    assert worst_on_test(learner) > 0.5  # under 0.4 without subgroups


def test_gaps_in_several_columns_are_filled_together():
    X, y, cue = POOL
    columns = pd.DataFrame({"cue": cue, "site": "a"}).mask(
        np.eye(2, dtype=bool)[y] & (np.arange(4000) > 99)[:, None]
    )
    model = TunedDecisionClassifier(infer_subgroups=True, random_state=0).fit(
        X, y, subgroups=columns
    )
    assert set(model.subgroups_) == {(0, "a"), (1, "a")}

    unrelated = np.arange(4000) % 2
    columns = pd.DataFrame(
        {"known": unrelated, "cue": np.where(np.arange(4000) < 200, cue.astype(str), "")}
    )
    known, found = zip(*model.fit(X, y, subgroups=columns).subgroups_, strict=True)
    assert list(known) == list(unrelated)
    assert np.mean(np.array(found) == cue.astype(str)) > 0.9


@pytest.mark.parametrize("flipped", [0, 0.05])
def test_classes_that_form_clusters_are_not_torn_apart(flipped):
    X, y = make_blobs(3000, 5, centers=2, cluster_std=2.5, random_state=0)
    noisy = np.where(np.random.default_rng(0).random(3000) < flipped, 1 - y, y)
    learner = ActiveLearner(budget=300, infer_subgroups=True, random_state=0).fit(X, noisy)
    assert (
        learner.score(X, y)
        > ActiveLearner(budget=300, random_state=0).fit(X, noisy).score(X, y) - 0.05
    )


@pytest.mark.parametrize("n_rows", [6, 40])
def test_inference_on_tiny_or_constant_pools(n_rows):
    X, y = make_table(n_rows, (0.5, 0.5), class_sep=4)
    model = TunedDecisionClassifier(SVC(), infer_subgroups=True, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.8
    assert set(model.fit(0 * X, y).subgroups_) == {0}


def test_own_thresholds_cannot_use_inferred_subgroups():
    with pytest.raises(ValueError, match="cannot use infer_subgroups"):
        ActiveLearner(balance="per_group", infer_subgroups=True).fit(X, oracle=no_oracle)
