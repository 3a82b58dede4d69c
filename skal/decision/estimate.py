"""Estimate the class probabilities of the pool from a few labels that were chosen.

Chosen labels are not a random sample, so their counts and the recall measured on them
are biased. Choosing by x leaves p(y | x) intact, so that is estimated, and then summed
over the pool.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from skal.data import Dataset
from skal.data.distances import WIDE_COLUMNS
from skal.decision.calibration import Calibration, fit_blend, match_totals
from skal.decision.evidence import Evidence, design_effect
from skal.decision.held_out import HeldOut
from skal.decision.second_opinions import forest_logits, neighbor_logits
from skal.decision.survey import Survey, survey_pool
from skal.models import ClassifierAdapter, refitting
from skal.objectives import Objective

#: A model that errs on more of its own training rows is too stiff to memorise them. On
#: the benchmark tables, logistic regression errs on 5% or more, and forests on none.
_MEMORISED_ERROR = 0.02
#: The log-likelihood that neighbours must add to count at all: odds of twenty to one.
_CHANCE_GAIN = 3.0
#: Models that miss a third of the labels are noisier than the final one, so a blend fitted
#: to them is too flat. Making up for that buys 1.4 points of accuracy on the tables.
_SHARPENING = 1.15


@dataclass(frozen=True)
class Estimate:
    """What is known of the population, and a model's scores on a survey of it."""

    model: ClassifierAdapter
    #: Takes its scores to probabilities at the population's class rates.
    calibration: Calibration
    held: HeldOut
    survey: Survey
    evidence: Evidence
    #: Whose opinion was blended in: "forest", "neighbors" or nobody's.
    second_opinion: str | None = None
    #: How much the model can learn from the estimate, from 0 to 1.
    lead: float = 0.0


def count_holdout(
    model: ClassifierAdapter, held: HeldOut, class_weights: np.ndarray
) -> Estimate:
    """Take a random sample's labels as they are; a row of each class stands for so many."""
    calibration = _calibrate(model, held)
    survey = Survey(held.data, class_weights[held.data.y], held.scores, held.folds)
    evidence = _evidence(model, held, survey, calibration, held.one_hot, n_calibrated=None)
    return Estimate(
        model, calibration.shifted(np.log(class_weights)), held, survey, evidence
    )


def estimate_pool(
    model: ClassifierAdapter, held: HeldOut, pool: Dataset, objective: Objective
) -> Estimate:
    """Blend the model's logits with a second opinion, and with a bias for each group.

    On a table, a small forest sees what a model of the wrong shape cannot. On texts and
    embeddings, each row's neighbours are asked. Either is out of sample on the labelled
    rows, so the labels decide how much it counts. The forest buys 4 points of the worst
    group on the tables, and the neighbours 5 on CIFAR10-LT.
    """
    rng, calibration = np.random.default_rng(model.seed), _calibrate(model, held)
    survey = survey_pool(model, calibration, pool, held, rng)
    logits = calibration.logits(survey.scores)
    blend = _Blend(logits, survey.data.subgroups.codes, held)
    is_mostly_unlabeled = len(survey.data) > 2 * len(held)
    # A row's neighbours share its subgroup, so they outvote a class that is rare in it.
    by_subgroup = objective.tells_apart(pool.subgroups)

    opinion, lead = None, 0.0
    features = None if model.is_costly else model.embed_if_numeric(survey.data.X)
    if features is not None:
        is_wide = features.shape[1] > WIDE_COLUMNS
        memorises = not is_wide and _training_error(model, survey, held) <= _MEMORISED_ERROR
        # A linear model that memorises has many columns for its labels, as on embeddings.
        looks_wide = is_wide or (memorises and hasattr(model.classifier, "coef_"))
        if looks_wide and is_mostly_unlabeled and not by_subgroup:
            gain = blend.add(
                neighbor_logits(model, features, survey, calibration, held, rng)
            )
            opinion, lead = "neighbors", 1 - _CHANCE_GAIN / max(gain, _CHANCE_GAIN)
        elif not is_wide:
            blend.add(forest_logits(features, survey, held, rng))
            opinion, lead = "forest", float(is_mostly_unlabeled and not memorises)
    # A frozen model's scores have no noise of folds, and a floor wants a cautious estimate.
    is_flat = opinion == "forest" and not (model.is_frozen or objective.has_floor)
    proba = softmax(blend.sharpened() if is_flat else blend.logits, axis=1)

    evidence = _evidence(model, held, survey, calibration, proba, n_calibrated=len(held))
    # The calibrated probabilities get the class rates of this better estimate.
    bias = match_totals(logits, evidence.weights, evidence.support.sum(axis=0))
    return Estimate(model, calibration.shifted(bias), held, survey, evidence, opinion, lead)


def _training_error(model: ClassifierAdapter, survey: Survey, held: HeldOut) -> float:
    with refitting():
        scores = model.scores_of(survey.data.X, np.arange(len(held)))
    return float(np.mean(scores.argmax(axis=1) != held.data.y))


def _calibrate(model: ClassifierAdapter, held: HeldOut) -> Calibration:
    return Calibration.fit(
        held.scores, held.targets, is_proba=model.has_proba, is_proxy=held.is_proxy
    )


def _evidence(
    model: ClassifierAdapter,
    held: HeldOut,
    survey: Survey,
    calibration: Calibration,
    proba: np.ndarray,
    n_calibrated: int | None,
) -> Evidence:
    weights = survey.sizes * survey.data.row_weights
    unit = weights.sum() / survey.sizes.sum()
    inflation = 1.0
    if held.data.groups is not None or held.data.weights is not None:
        fitted = softmax(calibration.logits(held.scores), axis=1)
        # Where labels are counted, their weights are in the effective sample size already.
        data = held.data if n_calibrated else replace(held.data, weights=None)
        inflation = design_effect(held.one_hot - fitted, data)
    return Evidence(
        proba,
        weights / unit,
        survey.data.subgroups.codes,
        held.label_counts,
        model.classes,
        model.known_classes,
        n_calibrated,
        unit,
        inflation,
        _mean_weights(held),
    )


def _mean_weights(held: HeldOut) -> np.ndarray:
    """Return that of each class's labels; a class that has none counts as average."""
    codes, n_classes = held.data.y, held.scores.shape[1]
    totals = np.bincount(codes, held.data.relative_weights, n_classes)
    return np.where(
        totals > 0, totals / np.bincount(codes, minlength=n_classes).clip(min=1), 1
    )


class _Blend:
    """The mix of several sources of logits that fits the held-out labels best."""

    def __init__(self, logits: np.ndarray, subgroups: np.ndarray, held: HeldOut) -> None:
        self.subgroups, self.held = subgroups, held
        self.sources: list[np.ndarray] = []
        self.likelihood = -np.inf
        self.add(logits)

    def add(self, source: np.ndarray) -> float:
        """Fit again with one more source, and return the gain in log-likelihood."""
        held, labeled = self.held, slice(len(self.held))
        self.sources.append(source)
        slopes, bias = fit_blend(
            [source[labeled] for source in self.sources],
            held.targets,
            held.data.subgroups.codes,
            len(held.label_counts),
            is_proxy=held.is_proxy,
        )
        self.logits = np.tensordot(slopes, self.sources, axes=1) + bias[self.subgroups]
        before = self.likelihood
        self.likelihood = np.vdot(log_softmax(self.logits[labeled], axis=1), held.targets)
        return float(self.likelihood - before)

    def sharpened(self) -> np.ndarray:
        """Return steeper logits, that give each class as much of the labels as before."""
        labeled = self.logits[: len(self.held)]
        totals = softmax(labeled, axis=1).sum(axis=0)
        bias = match_totals(_SHARPENING * labeled, np.ones(len(labeled)), totals)
        return _SHARPENING * self.logits + bias
