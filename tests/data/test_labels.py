"""Forms of y, oracles, and labels that must not be lost."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skal import ActiveLearner, Campaign, REDUCRSelector
from tests.helpers import ALL_STRATEGIES, make_table, no_oracle, with_gaps

X, y = make_table()
WORDS = np.array(["no", "yes"])[y]


def make_learner(**settings):
    return ActiveLearner(**{"budget": 40, "batch_size": 5, "random_state": 0, **settings})


@pytest.mark.parametrize(
    "labels",
    [
        WORDS,
        WORDS.tolist(),
        y.astype(bool),
        2 * y - 1,
        y + 1,
        y.astype(float),
        y.astype(object),
        pd.Series(WORDS, dtype="category", index=np.arange(300)[::-1]),
        pd.Series(WORDS, dtype="string"),
        pd.Series(y, dtype="Int64"),
        pd.Series(y, dtype="boolean"),
        pl.Series(WORDS),
    ],
)
def test_label_types_give_the_same_run(labels):
    plain, learner = make_learner().fit(X, y), make_learner().fit(X, labels)
    names = sorted(set(np.asarray(labels).tolist()))
    assert list(learner.labeled_indices_) == list(plain.labeled_indices_)
    predicted = learner.predict(X).tolist()
    assert predicted == [names[code] for code in plain.predict(X)]
    assert type(predicted[0]) is type(names[0])


@pytest.mark.parametrize(
    ("make_column", "truth"),
    [
        (list, y),
        (lambda values: np.array(values, dtype=float), y.astype(float)),
        (lambda values: [v or np.nan for v in values], WORDS),
        (lambda values: pd.Series(values, dtype="Int64"), 2 * y - 1),
        (lambda values: pd.Series(values, dtype="boolean"), y.astype(bool)),
        (lambda values: pd.Series(values, dtype="category"), WORDS),
        (pl.Series, y),
        (lambda values: [v or " " for v in values], WORDS),
        (lambda values: np.array([v or "" for v in values]), WORDS),
        (lambda values: ["" if v is None else v for v in values], y),
    ],
)
def test_labels_between_gaps_are_already_bought(make_column, truth):
    gappy = make_column(truth[:12].tolist() + [None] * 288)
    learner = make_learner().fit(X, gappy, oracle=lambda rows: truth[rows])
    assert list(learner.labeled_indices_[:12]) == list(range(12))
    assert [row["n_labels"] for row in learner.history_[:2]] == [12, 17]
    assert learner.labels_.tolist() == truth[learner.labeled_indices_].tolist()
    assert type(learner.classes_.tolist()[0]) is type(truth.tolist()[0])


def test_labels_beyond_the_budget_are_all_used():
    learner = make_learner().fit(X, with_gaps(300, range(50), y[:50]), oracle=no_oracle)
    assert len(learner.labels_) == 50


@pytest.mark.parametrize(
    ("labels", "oracle", "cause"),
    [
        (None, None, "requires y"),
        (with_gaps(300, [0], [1]), None, "gaps .* no oracle"),
        (y, no_oracle, "complete y"),
        (np.column_stack([y, y]), None, "Multi-label"),
        ([[0], [0, 1]] * 150, None, "Multi-label"),
        (y[:-1], None, "299 labels for 300 rows"),
        (X[:, 0], None, "continuous"),
        ([1, "a"] * 150, None, "mixes text"),
    ],
)
def test_bad_labels_are_refused(labels, oracle, cause):
    with pytest.raises(ValueError, match=cause):
        make_learner().fit(X, labels, oracle=oracle)


def test_an_undeclared_label_in_y_is_refused():
    with pytest.raises(ValueError, match=r"\[1\] do not belong"):
        make_learner(classes=[0, 2]).fit(X, y)


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize("failure", [ConnectionError, KeyboardInterrupt])
def test_a_run_that_fails_in_round_seven_resumes_as_if_unbroken(strategy, failure):
    calls = []

    def flaky(rows):
        calls.append(rows)
        if len(calls) == 7:
            raise failure
        return WORDS[rows]

    learner = make_learner(strategy=strategy, classes=["no", "yes"])
    with pytest.raises(failure):
        learner.fit(X, oracle=flaky)
    assert list(learner.labeled_indices_) == list(np.concatenate(calls[:6]))
    assert learner.termination_condition_ == "error"

    learner.fit(X, with_gaps(300, learner.labeled_indices_, learner.labels_), oracle=flaky)
    unbroken = make_learner(strategy=strategy).fit(X, WORDS)
    assert list(learner.labeled_indices_[30:]) == list(unbroken.labeled_indices_[30:])
    np.testing.assert_array_equal(learner.predict_proba(X), unbroken.predict_proba(X))


@pytest.mark.parametrize(
    ("spoil", "classes", "n_kept"),
    [
        (lambda answers: answers[:-1], None, 10),
        (lambda answers: None, None, 10),
        (lambda answers: iter(answers[:-1]), None, 14),
        (lambda answers: [*answers[:-1], 7], [0, 1], 14),
        (lambda answers: [*answers[:-1], "1"], None, 14),
        (lambda answers: [*answers[:-1], None], None, 14),
        (lambda answers: [*answers[:-1], 0.5], None, 14),
    ],
)
def test_a_bad_answer_names_its_row_and_the_rest_are_kept(spoil, classes, n_kept):
    calls = []

    def oracle(rows):
        calls.append(rows)
        return spoil(y[rows].tolist()) if len(calls) == 3 else y[rows]

    learner = make_learner(classes=classes)
    with pytest.raises(ValueError, match="oracle") as error:
        learner.fit(X, oracle=oracle)
    assert f"{calls[-1][-1]}]" in str(error.value)
    assert list(learner.labeled_indices_) == list(np.concatenate(calls)[:n_kept])
    assert learner.labels_.tolist() == y[learner.labeled_indices_].tolist()


def test_answers_yielded_before_an_interrupt_are_kept():
    def tired(rows):
        yield from WORDS[rows[:3]]
        raise KeyboardInterrupt

    learner = make_learner()
    with pytest.raises(KeyboardInterrupt):
        learner.fit(X, oracle=tired)
    assert list(learner.labels_) == list(WORDS[learner.labeled_indices_])
    assert len(learner.labels_) == 3


def test_a_longer_label_that_arrives_late_is_not_cut():
    truth = np.where(y == 1, "a much longer name", "no")
    first = np.flatnonzero(y == 0)[:5]
    gappy = with_gaps(300, first, "no")
    learner = make_learner().fit(X, gappy, oracle=lambda rows: truth[rows].tolist())
    assert list(learner.labels_) == list(truth[learner.labeled_indices_])


@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]])
@pytest.mark.parametrize("balance", ["auto", None])
@pytest.mark.parametrize(
    "settings",
    [{}, {"objective": "multi:softprob", "num_class": 3, "eval_metric": "mlogloss"}],
)
def test_xgboost_takes_any_labels_and_a_class_not_yet_seen(names, balance, settings):
    xgboost = pytest.importorskip("xgboost")
    X, codes = make_table(600, (0.5, 0.1, 0.4), class_sep=3)
    y, first = np.array(names)[codes], np.flatnonzero(codes != 1)[:40]
    learner = ActiveLearner(
        xgboost.XGBClassifier(n_estimators=5, **settings), "coreset", 40
    )
    learner.set_params(classes=names, balance=balance, random_state=0)
    known = with_gaps(len(y), first, y[first])

    learner.fit(X, known, oracle=lambda rows: y[rows])
    assert not learner.predict_proba(X)[:, 1].any()
    assert learner.score(X[codes != 1], y[codes != 1]) > 0.85

    learner.set_params(strategy="auto", budget=200).fit(
        X, known, oracle=lambda rows: y[rows]
    )
    assert learner.score(X[codes == 1], y[codes == 1]) > 0.7


FRAME = pd.DataFrame(X).sample(frac=1, random_state=0)
TRUTH = pd.Series(y).loc[FRAME.index]


@pytest.mark.parametrize("truth", [TRUTH, TRUTH.to_frame()])
def test_answers_looked_up_by_a_shuffled_index_are_refused_and_shown(truth):
    with pytest.raises(ValueError, match=r"\.iloc\[rows\].*\.to_numpy\(\).*\d+: [01]"):
        make_learner().fit(FRAME, oracle=lambda rows: truth.loc[rows])
    with pytest.raises(ValueError, match="looked up by index"):
        Campaign(make_learner(), FRAME).tell([3, 5], truth.loc[[3, 5]])


@pytest.mark.parametrize(
    ("pool", "oracle"),
    [
        (FRAME, lambda rows: TRUTH.iloc[rows]),
        (FRAME, lambda rows: pd.Series(TRUTH.to_numpy()[rows])),
        (FRAME.reset_index(drop=True), lambda rows: TRUTH.reset_index(drop=True)[rows]),
        (
            FRAME.set_axis(FRAME.index.astype(str)),
            lambda rows: TRUTH.reset_index(drop=True)[rows],
        ),
    ],
)
def test_answers_that_cannot_be_mistaken_are_taken(pool, oracle):
    learner = make_learner().fit(pool, oracle=oracle)
    assert list(learner.labels_) == list(TRUTH.iloc[learner.labeled_indices_])


def test_a_column_with_the_index_of_x_in_another_order_is_refused():
    other = TRUTH.sample(frac=1, random_state=1)
    for call in (
        lambda: make_learner().fit(FRAME, other),
        lambda: make_learner().fit(FRAME, TRUTH, subgroups=other),
        lambda: REDUCRSelector().fit(FRAME, other),
        lambda: Campaign(make_learner(), FRAME, other),
        lambda: Campaign(make_learner(), FRAME).write_sheet("unused.csv", show=other),
    ):
        with pytest.raises(ValueError, match="index of X in another order"):
            call()


def test_continuous_subgroups_are_refused_but_many_whole_numbers_are_not():
    with pytest.raises(ValueError, match="looks continuous"):
        make_learner().fit(X, y, subgroups=X[:, 0])
    sites = (np.arange(300) % 60).astype(float)
    assert (
        len(make_learner().fit(X, y, subgroups=sites).history_[-1]["group_counts"]) == 120
    )


def test_an_oracles_spellings_are_one_class_unless_the_classes_tell_them_apart():
    names = np.array(["ok", "not ok"], dtype=object)[y]
    typed = np.where(np.arange(len(y)) % 5, names, [f" {name.title()}" for name in names])
    with pytest.warns(UserWarning, match="list them in classes="):
        learner = make_learner().fit(X, oracle=lambda rows: typed[rows])
    assert learner.labels_.tolist() == names[learner.labeled_indices_].tolist()

    letters = np.array(["a", "A"])[y]
    learner.set_params(classes=["a", "A"]).fit(X, oracle=lambda rows: letters[rows])
    assert learner.labels_.tolist() == letters[learner.labeled_indices_].tolist()
    with pytest.raises(ValueError, match="'a '"):
        learner.fit(X, oracle=lambda rows: ["a "] * len(rows))


@pytest.mark.parametrize(("pool", "truth"), [(X, pd.Series(y)), (FRAME, TRUTH)])
def test_a_series_that_lacks_a_row_keeps_the_others(pool, truth):
    learner = make_learner().set_params(batch_size=10)
    with pytest.raises(ValueError, match="other answers are kept"):
        learner.fit(pool, oracle=lambda rows: truth.iloc[rows[:0:-1]])
    assert learner.labels_.tolist() == truth.iloc[learner.labeled_indices_].tolist()
    assert len(learner.labels_) == 9
