"""Raw frames and texts: label-free steps run once, and no estimator is needed."""

import datetime
import pickle
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from PIL import Image
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skal import ActiveLearner, Campaign, REDUCRSelector
from skal.models import pool_features
from tests.helpers import ALL_STRATEGIES, make_table, no_oracle

X, Y = make_table(1000)


class Spy(TransformerMixin, BaseEstimator):
    """Keeps the size of its fit, and whether it was given labels."""

    def fit(self, X, y=None):
        self.seen_ = X.shape[0], y is not None
        return self

    def transform(self, X):
        return X


class DeclaredSpy(Spy):
    label_free = True


def counted_model():
    counts = []

    def count(X):
        counts.append(len(X))
        return X

    steps = FunctionTransformer(count), StandardScaler(), LogisticRegression()
    return make_pipeline(*steps), counts


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_a_run_reads_the_pool_once_and_equals_one_on_transformed_rows(strategy):
    model, counts = counted_model()
    learner = ActiveLearner(model, strategy, 60, batch_size=20, random_state=0)
    learner.fit(X, oracle=Y.take)
    assert sum(counts) <= 1.1 * len(X)
    scaled = StandardScaler().fit_transform(X)
    plain = ActiveLearner(None, strategy, 60, batch_size=20, random_state=0).fit(scaled, Y)
    assert list(learner.labeled_indices_) == list(plain.labeled_indices_)
    assert list(learner.estimator_.predict(X)) == list(plain.estimator_.predict(scaled))


def test_a_campaign_reads_the_pool_once_and_a_grown_pool_again(tmp_path):
    model, counts = counted_model()
    learner = ActiveLearner(model, budget=60, random_state=0)
    campaign = Campaign(learner, X[:800], path=tmp_path / "labels.db")
    while len(rows := campaign.ask(20)):
        campaign.tell(rows, Y[rows])
    assert campaign.fit().estimator_[1].n_samples_seen_ == 800
    assert sum(counts) <= 1.1 * 800
    grown = Campaign(learner, X, path=tmp_path / "labels.db")
    assert grown.fit().estimator_[1].n_samples_seen_ == 1000


@pytest.mark.parametrize("own_reference", [False, True])
def test_a_selector_reads_its_rows_once_and_fits_nothing_on_the_holdout(own_reference):
    (model, counts), (reference, others) = counted_model(), counted_model()
    selector = REDUCRSelector(
        model, reference_estimator=reference if own_reference else None
    )
    selector.fit(X[:800], Y[:800], X_val=X[800:], y_val=Y[800:])
    assert selector.estimator_[1].n_samples_seen_ == 800
    assert sum(counts) <= 1.1 * len(X)
    assert sum(others) <= 1.1 * len(X)
    assert selector.score(X, Y) > 0.8


def test_rows_lent_to_a_holdout_join_it_after_both_were_transformed():
    model, keep = counted_model()[0], Y[800:] == 0
    selector = REDUCRSelector(model, random_state=0)
    assert (
        selector.fit(X[:800], Y[:800], X_val=X[800:][keep], y_val=Y[800:][keep]).score(X, Y)
        > 0.8
    )


def jitter(X):
    return X + np.random.default_rng().normal(0, 1e-3, X.shape)


@pytest.mark.parametrize(
    ("before", "settings", "on_pool"),
    [
        ([], {}, True),
        ([make_pipeline(StandardScaler(), make_union(PCA(2), "passthrough"))], {}, True),
        ([make_column_transformer((PCA(1), [0, 1]), remainder=StandardScaler())], {}, True),
        ([FrozenEstimator(SelectKBest(k=3).fit(X, Y))], {}, True),
        ([Spy()], {"pool_steps": 2}, True),
        ([], {"pool_steps": 0}, False),
        ([Spy()], {}, False),
        ([SelectKBest(k=3)], {}, False),
        (
            [make_column_transformer((PCA(1), [0, 1]), remainder=SelectKBest(k=2))],
            {},
            False,
        ),
        ([type("Own", (StandardScaler,), {})()], {}, False),
        ([FunctionTransformer(jitter)], {}, False),
        ([SMOTE(sampling_strategy={})], {}, False),
    ],
)
def test_only_leading_steps_known_to_ignore_labels_see_the_pool(before, settings, on_pool):
    steps = [*before, DeclaredSpy(), LogisticRegression()]
    make = make_sampling_pipeline if isinstance(steps[0], SMOTE) else make_pipeline
    learner = ActiveLearner(make(*steps), budget=40, balance=None, **settings).fit(X, Y)
    assert learner.estimator_[-2].seen_ == ((1000, False) if on_pool else (40, True))


def test_more_pool_steps_than_transformers_are_refused():
    with pytest.raises(ValueError, match="pool_steps=1 needs a Pipeline"):
        ActiveLearner(pool_steps=1).fit(X, oracle=no_oracle)


def test_tfidf_has_the_vocabulary_of_the_pool():
    texts = [f"{['dull', 'great'][label]} word{row}" for row, label in enumerate(Y)]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    assert (
        len(ActiveLearner(model, budget=20).fit(texts, Y).estimator_[0].vocabulary_) == 1002
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("max_bytes", [0, 1e9])
def test_a_fit_on_a_sample_accepts_every_category(convert, max_bytes, monkeypatch):
    monkeypatch.setattr(pool_features, "_MAX_FIT_ROWS", 50)
    monkeypatch.setattr(pool_features, "_memory_for", lambda X: max_bytes)
    pool = convert(np.column_stack([Y, np.where(np.arange(1000) == 7, 99, 0)]))
    model = make_pipeline(OneHotEncoder(), DeclaredSpy(), LogisticRegression())
    learner = ActiveLearner(model, budget=40, random_state=0).fit(pool, Y)
    assert learner.score(pool, Y) == 1
    assert learner.estimator_[1].seen_[0] < 60


RNG = np.random.default_rng(0)
DAYS = pd.Series(
    pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(700, size=600), "D")
)
SIGNAL = (DAYS.dt.dayofweek >= 5).to_numpy()
WORDS = np.where(SIGNAL, "yes", "no")
COLUMNS = {
    "unscaled": pd.Series(1e-4 * (SIGNAL + RNG.normal(0, 0.1, 600))),
    "nullable": pd.Series(SIGNAL * 7, dtype="Int64"),
    "flags": pd.Series(SIGNAL, dtype="boolean"),
    "decimals": pd.Series([Decimal(int(s)) for s in SIGNAL]),
    "boxed numbers": pd.Series([pd.NA, *SIGNAL[1:] * 2], dtype=object),
    "strings": pd.Series(WORDS),
    "objects": pd.Series(WORDS, dtype=object),
    "nullable strings": pd.Series(WORDS, dtype="string"),
    "categorical": pd.Series(SIGNAL * 3, dtype="category"),
    "mixed": pd.Series(["none" if s else 3 for s in SIGNAL]),
    "dates": DAYS,
    "zoned": DAYS.dt.tz_localize("Europe/Paris"),
    "date objects": DAYS.dt.date,
    "date strings": DAYS.dt.strftime("%Y-%m-%d"),
    "durations": pd.Series([datetime.timedelta(hours=int(s)) for s in SIGNAL]),
    "free text": pd.Series([f"ticket {i} says {word}" for i, word in enumerate(WORDS)]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_the_default_learns_from_each_kind_of_column_with_gaps(name):
    is_gap = np.arange(600) % 20 == 0
    frame = pd.DataFrame(
        {name: COLUMNS[name].mask(is_gap), "noise": RNG.normal(0, 1e6, 600)}
    )
    learner = ActiveLearner(budget=100, random_state=0).fit(frame[:400], SIGNAL[:400])
    assert learner.score(frame[400:], SIGNAL[400:]) > 0.9
    assert b"skal" not in pickle.dumps(learner.estimator_)


@pytest.mark.parametrize("estimator", [ActiveLearner(), REDUCRSelector(fraction=0.3)])
@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda frame: frame.set_axis(range(5, 0, -1), axis=1)]
)
def test_other_frames(convert, estimator):
    frame = pd.DataFrame(COLUMNS)[
        ["unscaled", "strings", "zoned", "durations", "free text"]
    ]
    frame = convert(frame.mask(RNG.random(frame.shape) < 0.05))
    with config_context(transform_output="pandas"):
        assert estimator.fit(frame, SIGNAL).score(frame, SIGNAL) > 0.95


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, np.array])
def test_the_default_reads_texts(container):
    texts = container([None, "", *COLUMNS["free text"][2:]])
    assert (
        ActiveLearner(budget=40, random_state=0).fit(texts, SIGNAL).score(texts, SIGNAL)
        > 0.95
    )


def test_plain_numbers_keep_the_plain_model():
    assert type(ActiveLearner().fit(pd.DataFrame(X), Y).estimator_) is LogisticRegression


@pytest.mark.parametrize(
    "images",
    [
        np.zeros((9, 8, 8, 3)),
        ["a.JPG"] * 9,
        pd.Series([Path("a.png")] * 9),
        [Image.new("RGB", (4, 4))] * 9,
        pd.DataFrame({"photo": ["a.jpg"] * 9}),
    ],
)
def test_images_are_told_what_to_write(images):
    with pytest.raises(ValueError, match="ImageEncoder"):
        ActiveLearner().fit(images, oracle=no_oracle)


def test_features_too_large_to_keep_are_made_in_blocks(monkeypatch):
    monkeypatch.setattr(pool_features, "_MAX_FIT_CELLS", 2**20)
    monkeypatch.setattr(pool_features, "_MAX_NUMERIC_BYTES", 2**23)
    pool, y = make_table(60_000)
    widen = FunctionTransformer(np.repeat, kw_args={"repeats": 100, "axis": 1})
    learner = ActiveLearner(make_pipeline(widen, LogisticRegression()), "margin", 40)
    tracemalloc.start()
    learner.set_params(batch_size=20, random_state=0).fit(pool, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * pool.nbytes / 3
    assert learner.score(pool[:500], y[:500]) > 0.7


@pytest.mark.parametrize(
    "name", ["strings", "categorical", "nullable strings", "mixed", "free text"]
)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_prediction_depends_neither_on_its_batch_nor_on_the_kind_of_gap(name, has_gaps):
    frame = pd.DataFrame({name: COLUMNS[name], "noise": 0.0})
    gappy = frame.assign(**{name: frame[name].mask(np.arange(600) % 9 == 0)})
    learner = ActiveLearner(random_state=0).fit(gappy if has_gaps else frame, SIGNAL)
    proba = learner.predict_proba(gappy)
    np.testing.assert_allclose(learner.predict_proba(frame[1:9]), proba[1:9])
    for gap in None, np.nan:
        alone = pd.DataFrame([{name: gap, "noise": 0.0}])
        np.testing.assert_allclose(learner.predict_proba(alone), proba[:1])


def test_a_column_of_lists_is_named():
    with pytest.raises(ValueError, match="'tags' holds collections"):
        ActiveLearner().fit(pd.DataFrame({"tags": [["a"], ["b", "c"]]}), oracle=no_oracle)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("other", [[1, 2, 3], list("abc")])
def test_a_column_with_an_infinity_is_named(kind, other):
    frame = kind({"ratio": [None, -np.inf, 1.0], "other": other})
    with pytest.raises(ValueError, match=r"\['ratio'\] hold infinite"):
        ActiveLearner().fit(frame, oracle=no_oracle)


def test_a_step_may_return_a_generator():
    lower = FunctionTransformer(lambda texts: (text.lower() for text in texts))
    learner = ActiveLearner(make_pipeline(lower, TfidfVectorizer(), LogisticRegression()))
    assert learner.fit(list(WORDS), SIGNAL).score(list(WORDS), SIGNAL) == 1


def test_text_that_starts_with_a_date_is_text():
    lines = [
        f"2024-03-01 10:00:00 {('login', 'failure')[y]} on {n}" for n, y in enumerate(Y)
    ]
    frame = pd.DataFrame({"line": lines})
    assert ActiveLearner(random_state=0).fit(frame, Y).score(frame, Y) == 1


def test_a_unix_time_does_not_drown_the_other_numbers():
    frame = pd.DataFrame(X).add_prefix("x").assign(time=1.7e9 + 3600 * np.arange(1000))
    assert ActiveLearner(random_state=0).fit(frame, Y).score(frame, Y) > 0.8


def test_numbers_beside_a_mark_for_gaps_are_numbers_but_postal_codes_are_not():
    ages = pd.Series(np.arange(1000) % 90)
    frame = pd.DataFrame(
        {"age": ages.astype(str).mask(ages == 3, "?"), "zip": (10_000 + ages).astype(str)}
    )
    encoder = ActiveLearner(random_state=0).fit(frame, ages > 40).estimator_[0]
    widths = [span.stop - span.start for span in encoder.output_indices_.values()]
    assert widths == [50, 2, 0]  # the codes, the age with its flag, and no remainder


@pytest.mark.parametrize("dtype", [object, "boolean", "Int64"])
def test_flags_and_codes_may_have_gaps(dtype):
    flag = pd.Series(Y == 1).astype(dtype).mask(np.arange(1000) % 50 == 0)
    frame = pd.DataFrame(
        {
            "flag": flag if dtype is object else flag.astype("category"),
            "shop": pd.Categorical(np.arange(1000) % 3),
        }
    )
    learner = ActiveLearner(random_state=0).fit(frame, Y)
    assert learner.score(frame, Y) > 0.95
    assert learner.score(frame.assign(shop="new"), Y) > 0.95
