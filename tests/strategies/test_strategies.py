"""The contract of every strategy, and each one's maths against a plain reference."""

from collections import Counter

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from skactiveml import pool as skactiveml
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skal import ActiveLearner, compare
from skal.data.distances import Points
from skal.strategies import (
    BADGE,
    BALD,
    DIRECT,
    STRATEGIES,
    Coreset,
    Margin,
    MaxHerding,
    ScikitActiveML,
    Strategy,
    TypiClust,
    UHerding,
)
from skal.strategies.clusters import find_clusters
from skal.strategies.direct import _near_cut
from skal.strategies.pool import top_two_gap
from tests.helpers import ALL_STRATEGIES, make_pool, make_table, no_oracle


@pytest.mark.parametrize(
    ("strategy", "estimator"),
    [
        *((name, None) for name in ALL_STRATEGIES),
        ("bald", RandomForestClassifier(5)),
        (ScikitActiveML(skactiveml.Falcun()), LinearSVC()),
        (ScikitActiveML(skactiveml.CoreSet()), None),
        (ScikitActiveML(skactiveml.QueryByCommittee()), RandomForestClassifier(5)),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_contract(strategy, estimator, seed):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(50, 150))
    X, y = make_table(n_rows, [(0.6, 0.4), (0.5, 0.3, 0.2)][seed % 2], seed)
    budget = int(rng.integers(20, 40))
    learner = ActiveLearner(
        estimator,
        strategy=strategy,
        budget=budget,
        max_candidates=[None, 20][seed % 2],
        batch_size=int(rng.integers(5, 15)),
        epsilon=rng.choice([0, 0.3]),
        random_state=seed,
    )
    subgroups = rng.integers(2, size=n_rows) if seed > 1 else None
    rows = learner.fit(X, y, subgroups=subgroups).labeled_indices_
    proba = learner.predict_proba(X)
    assert len(rows) == len(set(rows)) == budget
    np.testing.assert_array_equal(learner.labels_, y[rows])

    # The same seed gives the same run, whatever the labels that were not bought.
    unbought = np.setdiff1d(np.arange(n_rows), rows)
    y[unbought] = rng.permutation(y[unbought])
    learner.fit(X, y, subgroups=subgroups)
    np.testing.assert_array_equal(learner.labeled_indices_, rows)
    np.testing.assert_array_equal(learner.predict_proba(X), proba)


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_copies_of_three_points(strategy):
    X, y = np.repeat([[0.0, 0], [1, 0], [0, 1]], 4, axis=0), np.repeat([0, 1, 1], 4)
    rows = STRATEGIES[strategy]().select(
        make_pool(X, y, [0, 4]), 8, np.random.default_rng(0)
    )
    assert len(set(rows) - {0, 4}) == len(rows) == 8


@pytest.mark.parametrize("strategy", ["margin", "least_confidence", "entropy", "badge"])
def test_ties_are_broken_by_the_seed(strategy):
    X, y = np.ones((100, 1)), np.repeat([0, 1], 50)
    pool = make_pool(X, y, [0, 99], DummyClassifier())
    picks = [
        STRATEGIES[strategy]().select(pool, 20, np.random.default_rng(seed))
        for seed in (0, 0, 1)
    ]
    assert list(picks[0]) == list(picks[1]) != list(picks[2])
    assert 3 < y[picks[0]].sum() < 17


@pytest.mark.parametrize(
    ("strategy", "uncertainty"),
    [
        ("margin", lambda p: sorted(p)[-2] - max(p)),
        ("least_confidence", lambda p: 1 - max(p)),
        ("entropy", stats.entropy),
    ],
)
def test_uncertainty_matches_its_definition(strategy, uncertainty):
    X, y = make_table(200, (0.4, 0.3, 0.3))
    pool = make_pool(X, y, range(30))
    proba = pool.model.estimator.predict_proba(X)
    expected = sorted(range(30, 200), key=lambda row: -uncertainty(proba[row]))[:15]
    picks = STRATEGIES[strategy]().select(pool, 15, np.random.default_rng(0))
    assert list(picks) == expected


def test_margin_uses_decision_values():
    X, y = make_table()
    pool = make_pool(X, y, range(30), LinearSVC())
    closest = 30 + np.abs(pool.model.estimator.decision_function(X[30:])).argsort()[:9]
    assert list(Margin().select(pool, 9, np.random.default_rng(0))) == list(closest)


def greedy_k_center(X, chosen, n):
    chosen = list(chosen)
    for _ in range(n):
        chosen.append(cdist(X, X[chosen]).min(axis=1).argmax())
    return chosen[-n:]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: X + 1e9])
@pytest.mark.parametrize("seed", range(3))
def test_coreset_matches_brute_force(convert, seed):
    X, y = make_table(1500, seed=seed)
    pool = make_pool(convert(X), y, range(20), DummyClassifier())
    picks = Coreset().select(pool, 80, np.random.default_rng(0))
    assert list(picks) == greedy_k_center(X, range(20), 80)


@pytest.mark.parametrize("width", [2, 300])
def test_coreset_stays_exact_when_most_distances_are_only_bounded(width):
    rng = np.random.default_rng(width)
    X = (
        rng.normal(size=(1500, width))
        + 3 * rng.normal(size=(40, width)).repeat(40, 0)[:1500]
    )
    pool = make_pool(X, np.arange(1500) % 2, range(0, 1500, 5), DummyClassifier())
    distance, expected = cdist(X, X[::5]).min(axis=1), []
    for _ in range(600):
        expected.append(distance.argmax())
        distance = np.minimum(distance, np.linalg.norm(X - X[expected[-1]], axis=1))
    assert list(Coreset().select(pool, 600, rng)) == expected


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("shape", [(1, 3), (40, 100), (1100, 5)])
def test_distances_in_float32_match_direct_subtraction(shape, offset):
    X = (np.random.default_rng(0).normal(size=shape) + offset).astype(np.float32)
    X[-1] = 0  # one stray row must not decide where distances are measured from
    points, exact = Points(X), cdist(X, X, "sqeuclidean")
    inner = slice(None, -1 if len(X) > 1 else None)
    assert points.mutual().dtype == np.float32
    np.testing.assert_allclose(points.mutual()[inner], exact[inner], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(
        points.nearest(slice(0, 3)), exact[:3].min(axis=0), rtol=1e-4, atol=1e-3
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_classes", [2, 5, 30])
def test_top_two_gap_matches_a_sort(n_classes, order):
    scores = np.random.default_rng(0).integers(9, size=(50, n_classes)).astype(float, order)
    second, first = np.sort(scores)[:, -2:].T
    np.testing.assert_array_equal(top_two_gap(scores), [first, first - second])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: X + 1e9])
def test_clusters_of_wide_rows_survive_their_reduction(convert):
    rng, truth = np.random.default_rng(0), np.arange(600) % 6
    X = rng.normal(size=(600, 400)) + rng.normal(size=(6, 400))[truth]
    assert adjusted_rand_score(truth, find_clusters(convert(X), 6, rng)) == 1


@pytest.mark.parametrize("width", [10, 400])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("scale", "offset"), [(1, 2e5), (1e-30, 0), (1e30, 0)])
def test_clusters_do_not_depend_on_units(width, convert, scale, offset):
    rng, truth = np.random.default_rng(0), np.arange(600) % 6
    X = scale * (rng.normal(size=(600, width)) + 9 * rng.normal(size=(6, width))[truth])
    X[:, 0] += offset
    assert adjusted_rand_score(truth, find_clusters(convert(X), 6, rng)) == 1


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize("stray", [(np.inf, 0), (np.inf, -np.inf), (np.nan, -np.inf)])
def test_a_model_that_takes_infinity_may_be_given_it(strategy, stray):
    X, y = make_table(100)
    X[[3, 9], [0, 1]] = stray
    learner = ActiveLearner(HistGradientBoostingClassifier(max_iter=2), strategy, 30)
    assert len(learner.set_params(batch_size=15, random_state=0).fit(X, y).labels_) == 30
    np.testing.assert_array_equal(X[[3, 9], [0, 1]], stray)


def test_distances_that_overflow_are_refused():
    X = make_table()[0].astype(np.float32)
    X[3, 0] = np.finfo(np.float32).max
    with pytest.raises(ValueError, match="overflow float32"):
        ActiveLearner(DummyClassifier(), "coreset").fit(X, oracle=no_oracle)


def test_wide_rows_that_are_all_alike_form_one_cluster():
    assert len(set(find_clusters(np.ones((30, 400)), 3, np.random.default_rng(0)))) == 1


def test_coreset_without_labels_is_random_only_in_its_first_pick():
    X, y = make_table()
    first_picks = set()
    for seed in range(3):
        learner = ActiveLearner(strategy="coreset", budget=30, random_state=seed)
        first, *rest = learner.fit(X, y).labeled_indices_
        assert rest == greedy_k_center(X, [first], 29)
        first_picks.add(first)
    assert len(first_picks) > 1


def test_badge_draws_as_kmeans_plus_plus_on_built_gradients():
    X, y = make_table(26, (0.4, 0.3, 0.3), class_sep=0.3)
    pool = make_pool(X, y, range(20))
    proba = pool.proba[20:]
    residuals = np.eye(3)[proba.argmax(axis=1)] - proba
    gradients = np.einsum("ic,id->icd", residuals, X[20:]).reshape(6, -1)
    squared = cdist(gradients, gradients, "sqeuclidean")
    exact = {(int(np.square(gradients).sum(axis=1).argmax()),): 1.0}
    for _ in range(3):
        exact = {
            (*path, row): chance * distance[row] / distance.sum()
            for path, chance in exact.items()
            for distance in [squared[list(path)].min(axis=0)]
            for row in range(6)
            if row not in path
        }
    rng = np.random.default_rng(0)
    drawn = Counter(tuple(BADGE().select(pool, 4, rng) - 20) for _ in range(3000))
    assert set(drawn) <= set(exact)
    expected = 3000 * np.array(list(exact.values()))
    assert stats.chisquare([drawn[path] for path in exact], expected).pvalue > 0.001


@pytest.mark.parametrize("seed", range(5))
def test_badge_takes_one_row_from_each_tight_cluster(seed):
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1, 2], 20)
    X = np.array([[0, 0], [9, 0], [0, 9]])[y] + rng.normal(0, 1e-3, (60, 2))
    pool = make_pool(X, y, [], FrozenEstimator(DummyClassifier().fit(X, y)))
    assert sorted(y[BADGE().select(pool, 3, rng)]) == [0, 1, 2]


def test_typiclust_takes_the_densest_row_of_each_unlabelled_cluster():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [60, 30, 50])
    X = 50 * np.eye(3)[y] + rng.normal(size=(140, 3))
    expected = []
    for members in np.flatnonzero(y == 2), np.flatnonzero(y == 1):
        squared = np.sort(cdist(X[members], X[members], "sqeuclidean"), axis=1)
        k = min(20, len(members) // 2)
        expected.append(members[squared[:, 1 : k + 1].mean(axis=1).argmin()])
    pool = make_pool(X, y, [0], DummyClassifier())
    assert list(TypiClust().select(pool, 2, rng)) == expected


def test_a_strategy_that_repeats_a_row_is_named():
    class Stuck(Strategy):
        needs = ()

        def select(self, pool, n, rng):
            return np.zeros(n, dtype=int)

    with pytest.raises(ValueError, match=r"Stuck\.select must return 10 distinct"):
        ActiveLearner(strategy=Stuck()).fit(*make_table())


def test_stochastic_batches_draw_by_a_power_of_the_score():
    X, y = make_table(26, class_sep=0.3)
    pool, rng = make_pool(X, y, range(20)), np.random.default_rng(0)
    drawn = [Margin(power=2).select(pool, 2, rng)[0] - 20 for _ in range(2000)]
    chances = (1 - pool.margin[20:]) ** 2
    observed = np.bincount(drawn, minlength=6)
    assert stats.chisquare(observed, 2000 * chances / chances.sum()).pvalue > 0.001


@pytest.mark.parametrize("strategy", ["auto", "minority", "direct"])
def test_strategies_for_imbalance_gather_the_minority(strategy):
    X, y = make_table(4000, (0.96, 0.04), class_sep=2)
    learner = ActiveLearner(strategy=strategy, budget=200, balance=None, random_state=0)
    assert learner.fit(X, y).history_[-1]["minority_share"] > 0.2


@pytest.mark.parametrize("copies", [1, 100])
def test_the_default_finds_a_class_that_no_label_shows(copies):
    def finds(seed):
        X, y = make_table(5000, seed=seed)
        X[:10], y[:10] = X[:10] / 10 + 6, 2
        X = X.repeat(copies, axis=1) / np.sqrt(copies)
        learner = ActiveLearner(budget=200, balance=None, random_state=seed)
        return 2 in learner.fit(X, oracle=lambda rows: y[rows]).labels_

    assert sum(map(finds, range(20))) >= 15  # random labels would find it about 7 times


def test_the_default_needs_no_numeric_form_of_the_rows():
    texts, y = ["dull film", "great film"] * 50, [0, 1] * 50
    hidden = GridSearchCV(make_pipeline(CountVectorizer(), LogisticRegression()), {}, cv=2)
    assert (
        ActiveLearner(hidden, budget=30, random_state=0).fit(texts, y).score(texts, y) == 1
    )


def test_direct_labels_around_the_best_cut_not_the_models_boundary():
    X = np.linspace(-1, 1, 201)[:, None]
    y = (X[:, 0] > 0.65).astype(int)
    biased = FrozenEstimator(LogisticRegression().fit(X, X[:, 0] > 0))
    pool = make_pool(X, y, range(0, 201, 10), biased)
    picks = DIRECT().select(pool, 6, np.random.default_rng(0))
    assert (np.abs(X[picks] - 0.65) < 0.08).all()


@pytest.mark.parametrize("seed", range(20))
def test_direct_draws_from_the_best_stretch_of_the_whole_order(seed):
    rng = np.random.default_rng(seed)
    available = rng.random(400) < 0.8
    signs = ~available * np.where(rng.normal(150, 60, 400) > np.arange(400), 1, -1)
    quality = signs.cumsum()
    best = np.flatnonzero(quality == quality.max())
    nearest = sorted(np.flatnonzero(available), key=lambda i: abs(i - best[len(best) // 2]))
    by_level = sorted(
        nearest[4:], key=lambda i: -min(quality[: i + 1].max(), quality[i:].max())
    )
    start = min(np.flatnonzero(signs < 0)[0], best[0])
    stop = max(np.flatnonzero(signs > 0)[-1] + 1, best[-1])
    stretch = by_level[: int(np.sqrt(4 * available[start:stop].sum()))]
    draws = np.array([_near_cut(signs, available, 8, rng) for _ in range(100)])
    assert (draws[:, :4] == nearest[:4]).all()
    assert set(draws[:, 4:].ravel()) == set(stretch)


@pytest.mark.parametrize("strategy", [MaxHerding(), UHerding()])
def test_herding_matches_brute_force(strategy):
    X, y = make_table(120)
    pool = make_pool(X, y, range(10))
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    squared = cdist(unit, unit, "sqeuclidean")
    bandwidth, weights = 1, np.ones(120)
    if isinstance(strategy, UHerding):
        bandwidth, weights = np.sort(squared[:10, :10])[:, 1].min(), 1 - pool.margin
    kernel, chosen = np.exp(-squared / bandwidth), list(range(10))
    for _ in range(6):
        cover = np.maximum(kernel, kernel[chosen].max(axis=0))
        chosen.append((cover[:, 10:] @ weights[10:]).argmax())
    assert list(strategy.select(pool, 6, np.random.default_rng(0))) == chosen[10:]


@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestClassifier(8, min_samples_leaf=3),
        BaggingClassifier(GaussianNB(), max_features=0.5),
        VotingClassifier([("a", GaussianNB()), ("b", LogisticRegression())], voting="soft"),
    ],
)
def test_bald_is_the_members_mean_divergence_from_the_ensemble(ensemble):
    X, codes = make_table(80, (0.4, 0.3, 0.3))
    pool = make_pool(X, np.array(["a", "b", "c"])[codes], range(40), ensemble)
    fitted = pool.model.estimator
    subsets = getattr(fitted, "estimators_features_", [slice(None)] * 8)
    divergences = [
        stats.entropy(member.predict_proba(X[:, columns]), fitted.predict_proba(X), axis=1)
        for member, columns in zip(fitted.estimators_, subsets, strict=False)
    ]
    np.testing.assert_allclose(BALD().score(pool), np.mean(divergences, axis=0), atol=1e-9)


def test_a_wrapped_strategy_picks_what_ours_does_in_a_search_and_a_comparison():
    X, codes = make_table(200, (0.4, 0.3, 0.3))
    y, theirs = np.array(["a", "b", "c"])[codes], skactiveml.UncertaintySampling("entropy")
    learners = {
        name: ActiveLearner(None, strategy, 40, batch_size=10, random_state=0)
        for name, strategy in {"ours": "entropy", "theirs": ScikitActiveML(theirs)}.items()
    }
    curves = compare(learners, X, y, n_repeats=1, verbose=0, random_state=0).curves
    assert curves.groupby("n_labels").accuracy.nunique().max() == 1

    grid = {"strategy__query_strategy__method": ["entropy", "margin_sampling"]}
    found = GridSearchCV(learners["theirs"], grid, cv=2).fit(X, y).cv_results_
    grid = {"strategy": ["entropy", "margin"]}
    expected = GridSearchCV(learners["ours"], grid, cv=2).fit(X, y).cv_results_
    assert list(found["mean_test_score"]) == list(expected["mean_test_score"])


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        (("embedding",), "needs must be"),
        ("proba", "needs must be"),
        (("committee",), "forest"),
    ],
)
def test_needs_that_are_misspelt_or_cannot_be_met_are_refused(needs, cause):
    strategy = type("Own", (Margin,), {"needs": needs})()
    with pytest.raises(ValueError, match=cause):
        ActiveLearner(strategy=strategy).fit(make_table()[0], oracle=no_oracle)


def test_a_wrapped_strategy_that_asks_for_more_is_refused():
    learner = ActiveLearner(strategy=ScikitActiveML(skactiveml.DiscriminativeAL()))
    with pytest.raises(ValueError, match=r"discriminator.*query_params"):
        learner.fit(make_table()[0], oracle=no_oracle)


def test_max_candidates_caps_the_rows_that_are_scored():
    X, y, seen = *make_table(1000), []

    class Highest(Margin):
        def score(self, pool):
            seen.append(len(pool.proba) - len(pool.labeled))
            return X[pool.locate(np.arange(len(pool.proba))), 5]

    learner = ActiveLearner(None, Highest(), 40, n_initial=20, batch_size=10)
    rows = learner.set_params(max_candidates=100, random_state=0).fit(X, y).labeled_indices_
    assert seen == [100, 100]
    assert np.quantile(X[:, 5], 0.8) < X[rows[20:], 5].min() < np.quantile(X[:, 5], 0.97)
