"""What holds for every entry point, whatever the form of the input or the kind of model."""

import pickle
from functools import cache
from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from skal import ActiveLearner, Campaign, REDUCRSelector, TunedDecisionClassifier
from skal.objectives import MinRecall
from tests.helpers import make_table, with_gaps
from tests.nets.mlps import make_net

X, Y = make_table(300, class_sep=1.5)
X = X.astype(np.float32).astype(float)  # so that every container holds the same numbers
NAMES = np.array(["fine", "odd"])[Y]
SHUFFLED = np.random.default_rng(0).permutation(len(Y))


def make_learner(model, **settings):
    return ActiveLearner(model, budget=60, batch_size=30, random_state=0, **settings)


def by_simulation(model, X, y, settings=(), **metadata):
    return make_learner(model).set_params(**dict(settings)).fit(X, y, **metadata)


def by_oracle(model, X, y, settings=(), **metadata):
    def oracle(rows):
        return [y[row] for row in rows] if isinstance(y, list) else y.take(rows)

    y = y.to_numpy() if isinstance(y, pl.Series) else y
    learner = make_learner(model).set_params(**dict(settings))
    return learner.fit(X, oracle=oracle, **metadata)


def by_campaign(model, X, y, settings=(), **metadata):
    campaign = Campaign(make_learner(model).set_params(**dict(settings)), X, **metadata)
    while len(rows := campaign.ask()):
        campaign.tell(rows, np.asarray(y)[rows])
    return campaign.fit()


def by_tuning(model, X, y, settings=(), **metadata):
    settings = {name: value for name, value in dict(settings).items() if name != "budget"}
    return TunedDecisionClassifier(model, random_state=0, **settings).fit(X, y, **metadata)


def by_selection(model, X, y, settings=(), **metadata):
    settings = {name: value for name, value in dict(settings).items() if name != "budget"}
    selector = REDUCRSelector(model, fraction=0.4, random_state=0, **settings)
    return selector.fit(X, y, **metadata)


WEIGHED = [by_simulation, by_oracle, by_tuning, by_selection]
ENTRIES = [*WEIGHED, by_campaign]


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row]


class AsArray(TransformerMixin, BaseEstimator):
    def fit(self, rows, y=None):
        return self

    def transform(self, rows):
        if isinstance(rows, dict):
            return np.hstack(list(rows.values()))
        if sparse.issparse(rows):
            return rows.toarray()
        return np.asarray(rows if hasattr(rows, "shape") else list(rows), dtype=float)


def mapped(folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


ROWS = {
    "Fortran": lambda _: np.asfortranarray(X),
    "memory map": mapped,
    "lists": lambda _: X.tolist(),
    "pandas": lambda _: pd.DataFrame(X, index=SHUFFLED).add_prefix("x"),
    "polars": lambda _: pl.DataFrame(X),
    "COO": lambda _: sparse.coo_array(X),
    "tensor": lambda _: torch.tensor(X),
    "dict": lambda _: {"left": X[:, :2], "right": X[:, 2:]},
    "Dataset": lambda _: Items(),
}
LABELS = {
    "text": NAMES,
    "list": NAMES.tolist(),
    "booleans": Y == 1,
    "floats": Y.astype(float),
    "-1 and 1": 2 * Y - 1,
    "Series": pd.Series(NAMES),
    "categories": pd.Series(pd.Categorical(NAMES, ["odd", "unused", "fine"])),
    "nullable": pd.Series(Y, dtype="Int64"),
    "polars": pl.Series(NAMES),
}
MODELS = {
    "default": None,
    "no probabilities": LinearSVC(),
    "no weights": KNeighborsClassifier(),
    "forest": RandomForestClassifier(8),
    "sampler": make_pipeline(StandardScaler(), SMOTE(k_neighbors=2), LogisticRegression()),
    "LightGBM": LGBMClassifier(n_estimators=8, min_child_samples=3, verbose=-1),
    "XGBoost": XGBClassifier(n_estimators=8),
    "net": make_net(),
}
READS_ANYTHING = make_pipeline(AsArray(), LogisticRegression())


@cache
def plain_result(entry):
    return entry(READS_ANYTHING, X, Y).predict_proba(X)


@pytest.mark.parametrize("form", ROWS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_form_of_rows_gives_the_same_model(entry, form, tmp_path):
    rows = ROWS[form](tmp_path)
    found = entry(READS_ANYTHING, rows, Y).predict_proba(rows)
    np.testing.assert_allclose(found, plain_result(entry), atol=1e-4)


@pytest.mark.parametrize("form", LABELS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_form_of_labels_gives_the_same_model(entry, form):
    model = entry(READS_ANYTHING, X, LABELS[form])
    np.testing.assert_allclose(model.predict_proba(X), plain_result(entry))
    assert model.classes_.tolist() == sorted(set(LABELS[form]))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_kind_of_model_learns_pickles_and_exports(entry, kind):
    model = pickle.loads(pickle.dumps(entry(MODELS[kind], X, NAMES)))
    predicted = model.predict(X)
    assert recall_score(NAMES, predicted, average=None).min() > 0.7
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == predicted).all()
    assert np.mean(model.to_sklearn().predict(X) == predicted) > 0.99  # but for ties


@pytest.mark.parametrize("kind", MODELS)
def test_the_same_labels_give_the_same_model_in_any_order(kind):
    subgroups = X[:, 5] > 0
    learner = by_simulation(MODELS[kind], X, NAMES, subgroups=subgroups)
    rows, labels = learner.labeled_indices_[::-1], learner.labels_[::-1]
    campaign = Campaign(make_learner(MODELS[kind]), X, subgroups=subgroups)
    campaign.tell(rows, labels)
    tuned = by_tuning(MODELS[kind], X, with_gaps(len(Y), rows, labels), subgroups=subgroups)
    for other in campaign.fit(), tuned:
        np.testing.assert_array_equal(other.predict_proba(X), learner.predict_proba(X))


@pytest.mark.parametrize("name", ["y", "subgroups", "groups", "sample_weight"])
@pytest.mark.parametrize("entry", [by_simulation, by_tuning, by_selection])
def test_a_column_that_was_left_behind_by_a_shuffle_is_refused(entry, name):
    columns = {"y": Y, name: pd.Series(Y + 1)}
    with pytest.raises(ValueError, match=f"{name} has the index of X in another order"):
        entry(None, pd.DataFrame(X).iloc[SHUFFLED], **columns)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"groups": "x0"}, "values, not a name"),
        ({"groups": np.arange(299)}, "one value for each of the 300 rows"),
        ({"groups": [None, *range(299)]}, "groups has gaps"),
        ({"sample_weight": -np.ones(300)}, "Negative values"),
        ({"sample_weight": np.r_[np.nan, np.ones(299)]}, "sample_weight contains NaN"),
        ({"sample_weight": np.zeros(300)}, "not zero"),
    ],
)
@pytest.mark.parametrize("entry", WEIGHED)
def test_bad_metadata_is_refused(entry, metadata, cause):
    with pytest.raises(ValueError, match=cause):
        entry(None, X, Y, **metadata)


def visits(n_people, seed):
    """Ten nearly equal rows of each person, whom a forest knows again."""
    rng = np.random.default_rng(seed)
    is_ill, people = rng.random(n_people) < 0.3, rng.normal(size=(n_people, 6))
    people[:, 0] += 1.5 * is_ill
    rows = people.repeat(10, axis=0) + rng.normal(0, 0.05, (10 * n_people, 6))
    return rows, is_ill.repeat(10).astype(int), np.arange(n_people).repeat(10)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_floor_holds_for_new_groups(entry):
    (rows, labels, people), (new, truth, _) = visits(100, 0), visits(400, 1)
    forest, settings = (
        RandomForestClassifier(20),
        {"objective": MinRecall(0.9), "budget": 300},
    )
    model = entry(forest, rows, labels, settings, groups=[f"person {p}" for p in people])
    assert recall_score(truth, model.predict(new)) > 0.8
    assert model.decision_.expected.recall_low[1] < 0.95


def test_one_group_vouches_for_nothing():
    model = by_tuning(RandomForestClassifier(10), X, Y, groups=np.zeros(len(Y)))
    assert (model.decision_.expected.recall_low < 0.5).all()


def test_rows_in_groups_give_wider_intervals_than_as_many_people():
    rows, labels, people = visits(100, 0)

    def width(**metadata):
        expected = by_tuning(None, rows, labels, **metadata).decision_.expected
        return (expected.recall_high - expected.recall_low)[1]

    assert width(groups=people) > 2 * width()
    assert width(groups=np.arange(1000) % 7) < 1.5 * width()  # sites that share nothing


# In scikit-learn 1.6, a forest gives light rows leaves of their own, whatever they weigh.
@pytest.mark.parametrize("kind", sorted(set(MODELS) - {"forest"}))
@pytest.mark.parametrize("entry", WEIGHED)
def test_weights_say_which_rows_the_model_is_for(entry, kind):
    # In half of the rows the labels are the other way round, and nothing tells which.
    is_wanted = np.arange(len(Y)) % 2 == 0
    weights = np.where(is_wanted, 3, 0.01)
    labels, settings = np.where(is_wanted, Y, 1 - Y), {"budget": 150}
    model = entry(MODELS[kind], X, labels, settings, sample_weight=weights)
    assert model.score(X, Y) > 0.7
    assert model.decision_.expected["size"].sum() == pytest.approx(weights.sum(), rel=0.25)


@pytest.mark.parametrize("entry", WEIGHED)
def test_weights_do_not_change_which_class_is_the_rarest(entry):
    settings, weights = {"objective": MinRecall(0.8)}, np.where(Y, 10, 1)
    assert entry(None, X, Y, settings, sample_weight=weights).decision_.target == 1


@pytest.mark.parametrize("entry", WEIGHED)
def test_one_light_row_does_not_multiply_the_others(entry):
    weights = np.r_[0.01, np.ones(len(Y) - 1)]
    plain, weighted = (
        entry(KNeighborsClassifier(), X, Y, sample_weight=w).decision_.base_estimator
        for w in (None, weights)
    )
    assert weighted.n_samples_fit_ == pytest.approx(plain.n_samples_fit_, abs=3)


@pytest.mark.parametrize("entry", [by_tuning, by_selection])
def test_a_stray_label_does_not_put_its_group_on_training_scores(entry):
    rows, labels = make_table(6000, class_sep=0.4, flip_y=0.2)
    settings, groups = {"objective": MinRecall(0.8, label=1)}, np.arange(2400) % 3
    forest, known = RandomForestClassifier(15), np.r_[2, labels[1:2400]]
    model = entry(forest, rows[:2400], known, settings, groups=groups)
    assert np.mean(model.predict(rows[2400:])[labels[2400:] == 1] == 1) > 0.77


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_inner_search_that_needs_groups_is_refused(entry):
    search = GridSearchCV(LogisticRegression(), {}, cv=GroupKFold(2))
    with pytest.raises(ValueError, match="splits by groups"):
        entry(search, X, Y, groups=np.arange(len(Y)))


def test_weights_change_no_pick_and_zero_is_no_label():
    weights = np.random.default_rng(0).integers(3, size=len(Y))
    weighted, plain = (by_simulation(None, X, Y, sample_weight=w) for w in (weights, None))
    np.testing.assert_array_equal(weighted.labeled_indices_, plain.labeled_indices_)
    honest, spoilt = (
        by_tuning(None, X, y, sample_weight=weights)
        for y in (Y, np.where(weights, Y, 1 - Y))
    )
    np.testing.assert_array_equal(honest.predict_proba(X), spoilt.predict_proba(X))


@pytest.mark.parametrize(
    "estimator", [make_learner(None), TunedDecisionClassifier(), REDUCRSelector()]
)
def test_routing_brings_groups_and_weights_through_a_search(estimator):
    groups, weights = np.arange(len(Y)) // 3, np.full(len(Y), 2.0)
    with config_context(enable_metadata_routing=True):
        estimator.set_params(random_state=0)
        search = GridSearchCV(estimator, {}, cv=GroupKFold(2), error_score="raise")
        search.fit(X, Y, groups=groups, sample_weight=weights)
    direct = estimator.fit(X, Y, groups=groups, sample_weight=weights)
    np.testing.assert_array_equal(search.predict_proba(X), direct.predict_proba(X))
    assert direct.decision_.expected["size"].sum() == pytest.approx(weights.sum())


class FailsOnce(LogisticRegression):
    calls, failing = count(), -1

    def fit(self, X, y, sample_weight=None):
        if next(self.calls) == self.failing:
            raise RuntimeError("a cosmic ray")
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("entry", [by_simulation, by_oracle, by_tuning, by_selection])
def test_a_failure_at_any_fit_is_raised_or_noted(entry, monkeypatch):
    def fit(failing):
        monkeypatch.setattr(FailsOnce, "calls", count())
        monkeypatch.setattr(FailsOnce, "failing", failing)
        return entry(FailsOnce(), X, Y, subgroups=X[:, 5] > 0)

    fit(-1)
    outcomes = []
    for failing in range(next(FailsOnce.calls)):
        try:
            model = fit(failing)
        except RuntimeError:
            outcomes.append("raised")
            continue
        notes = [row["note"] for row in getattr(model, "history_", [])]
        assert "a cosmic ray" in " ".join([*notes, *model.decision_.notes])
        assert model.score(X, Y) > 0.7
        outcomes.append("noted")
    assert outcomes.count("raised") == 1  # the fit on all labels, which nothing can replace
    assert len(outcomes) > 3
