"""skal, called as the manual says. Each takes a Split and a seed, and returns a model."""

import numpy as np
from imblearn.pipeline import make_pipeline
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from skal import ActiveLearner, REDUCRSelector, TunedDecisionClassifier
from skal.objectives import Cost, MinPrecision, MinRecall


def active(split, seed, model, budget, n_subgroups=None, **settings):
    """Simulate a run that is told the subgroups of `n_subgroups` rows; None is all."""
    subgroups = None if n_subgroups == 0 else split.subgroups
    if n_subgroups:
        is_known = np.random.default_rng(seed).permutation(len(split.y)) < n_subgroups
        subgroups = np.where(is_known, subgroups, None)
    learner = ActiveLearner(model, budget=budget, random_state=seed, **settings)
    try:
        return learner.fit(split.X, split.y, subgroups=subgroups)
    except ValueError:
        if len(set(getattr(learner, "labels_", []))) != 1:
            raise
        # Labels of one class count as a model that predicts it, as they do for the rivals.
        return DummyClassifier().fit(learner.labeled_indices_, learner.labels_)


def from_one_of_each(split, seed, model, budget, **settings):
    """Run with an oracle, from one known row of each of two classes."""
    known = np.full(len(split.y), None)
    known[split.y.argmin()], known[split.y.argmax()] = 0, 1
    learner = ActiveLearner(model, budget=budget, random_state=seed, **settings)
    return learner.fit(split.X, known, oracle=lambda rows: split.y[rows])


def for_cost(split, seed, model, budget, miss):
    return active(split, seed, model, budget, objective=Cost([[0, 1], [miss, 0]]))


def for_precision(split, seed, model, budget):
    return active(split, seed, model, budget, objective=MinPrecision(split.precision_floor))


def for_recall(split, seed, model, budget, floor):
    return active(split, seed, model, budget, objective=MinRecall(floor))


def tuned_for_f1(split, seed, model):
    return TunedDecisionClassifier(model, "f1", random_state=seed).fit(split.X, split.y)


def selector(split, seed, model, **settings):
    validation = {name: part for name, part in vars(split).items() if name.endswith("_val")}
    chooser = REDUCRSelector(model, random_state=seed, **settings)
    return chooser.fit(split.X, split.y, **validation)


def resampled(split, seed, model):
    pipeline = make_pipeline(REDUCRSelector(model, random_state=seed), clone(model))
    return pipeline.fit(split.X, split.y)
