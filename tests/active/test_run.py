"""What a run promises to each of its callers: the same labels give the same model."""

import threading

import numpy as np
from sklearn.linear_model import LogisticRegression

from skal import ActiveLearner, Campaign
from skal.active.learner import start_run
from skal.data import Dataset
from tests.helpers import make_table
from tests.nets.mlps import make_net

X, Y = make_table(200, class_sep=2)


def test_a_net_depends_on_the_set_of_labels_not_on_their_order_or_earlier_rounds():
    learner = ActiveLearner(make_net(), "margin", 60, batch_size=20, random_state=0)
    unbroken = learner.fit(X, Y).predict_proba(X)
    campaign = Campaign(learner, X)
    campaign.tell(rows := learner.labeled_indices_[::-1], Y[rows])
    np.testing.assert_array_equal(campaign.fit().predict_proba(X), unbroken)


def test_each_fit_hands_out_a_model_of_its_own():
    campaign, other = (
        Campaign(ActiveLearner(strategy="margin", balance=None, random_state=0), X)
        for _ in "12"
    )
    for each in campaign, other:
        each.tell(np.arange(40), Y[:40])
        each.release(each.ask(5))
    campaign.fit().estimator_.coef_[:] = 0
    assert list(campaign.ask(5)) == list(other.ask(5))


def test_answers_that_arrive_while_another_thread_asks_are_learnt():
    inside, go_on = threading.Event(), threading.Event()

    class Slow(LogisticRegression):
        def fit(self, X, y):
            if threading.current_thread() is not threading.main_thread():
                inside.set()
                go_on.wait(10)
            self.n_rows_ = len(y)
            return super().fit(X, y)

    campaign = Campaign(ActiveLearner(Slow(), "margin", 200, balance=None), X)
    campaign.tell(np.arange(40), Y[:40])
    (asking := threading.Thread(target=campaign.ask, args=[5])).start()
    inside.wait(10)
    campaign.tell(np.arange(40, 140), Y[40:140])
    go_on.set()
    asking.join()
    assert campaign.fit().estimator_.n_rows_ == 140


def test_the_querying_model_is_kept_for_one_version_of_the_labels():
    run = start_run(ActiveLearner(random_state=0), Dataset.read(X))
    rows = np.arange(30)
    labels = run.declared.with_rows(rows, Y[rows])
    model = run.query_model(labels)
    assert run.query_model(run.declared.with_rows(rows[::-1], Y[rows[::-1]])) is model
    assert run.query_model(run.declared.with_rows(rows, 1 - Y[rows])) is not model
    assert (len(run.declared), len(labels)) == (0, 30)
