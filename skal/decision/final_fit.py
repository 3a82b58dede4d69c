"""The final fit, in which every estimator ends: from labels to a model and its decision."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skal.data import Dataset, Estimator, Labels, Subgroups, distinct, read_subgroups
from skal.data.dataset import Evening
from skal.decision.decision import Decision
from skal.decision.estimate import Estimate, count_holdout, estimate_pool
from skal.decision.held_out import HeldOut
from skal.decision.retrain import Student, retrain
from skal.decision.subgroups import infer_subgroups
from skal.decision.tune import tune
from skal.models import ClassifierAdapter, RefitError
from skal.objectives import Objective, WorstGroup, as_objective

#: The values of `balance`, beside None.
BALANCES = {"auto", "per_group", "reweight"}
#: With this many rows, all labelled, two folds will do and nothing has to be estimated.
_CENSUS_ROWS = 2000
#: Half the usual: rough subgroups mix the real ones, and so flatter the worst of those.
#: That buys 3 points of the worst group on CelebA's blond hair, and costs 2 on big noses.
_ROUGH_ACCURACY_WEIGHT = 0.55


@dataclass(frozen=True)
class FinalFit:
    """How the returned model is fitted and its decision made; see `ActiveLearner`."""

    balance: str | None = "auto"
    objective: Any = "worst_group"
    sampler: Estimator = None
    infer_subgroups: bool = False

    def fit(
        self,
        template: ClassifierAdapter,
        pool: Dataset,
        labels: Labels,
        *,
        plain: ClassifierAdapter | None = None,
        start: ClassifierAdapter | None = None,
    ) -> Decision:
        """Fit on the labelled rows of the pool, and make the decision.

        The result depends on the template's seed and on the set of labels alone. `plain`
        is a fit that serves if `fits_plainly`, and `start` one to go on from.
        """
        labels = _labels_that_count(labels, pool)

        def fit_on_labels(pool: Dataset) -> ClassifierAdapter:
            return self.fit_model(template.fresh_for(labels), labels.on(pool), start)

        model = plain or fit_on_labels(self.as_known(pool))
        objective = as_objective(self.objective)
        if self._infers(pool.subgroups):
            subgroups, is_rough = infer_subgroups(model, pool.X, pool.subgroups)
            pool = replace(pool, subgroups=subgroups)
            if is_rough and self.has_default_objective:
                objective = WorstGroup(accuracy_weight=_ROUGH_ACCURACY_WEIGHT)
            if self._evening(model) is not None:
                model = fit_on_labels(pool)

        decision = Decision.untuned(model)
        if self._tunes(model):
            try:
                decision = self._decide(model, pool, labels, objective)
            except RefitError as error:
                decision = self._reweight_instead(model, labels.on(pool), error)
        found = pool.subgroups if self.infer_subgroups else None
        return replace(decision, pool_subgroups=found)

    def _decide(
        self, model: ClassifierAdapter, pool: Dataset, labels: Labels, objective: Objective
    ) -> Decision:
        """Score the labels out of fold, estimate the pool, perhaps retrain, and tune."""
        try:
            objective.check_classes(labels.classes, model.classes)
        except ValueError as error:  # such as a floor on a class that has no label yet
            raise RefitError(error) from error
        refit = partial(self._refit, model)
        by_subgroup = objective.tells_apart(pool.subgroups)
        may_retrain = self._may_retrain(model)
        is_census = len(labels) == len(pool) >= _CENSUS_ROWS

        held = HeldOut.cross_fitted(model, refit, pool, labels, 2 if is_census else 3)
        if is_census and not (by_subgroup and may_retrain):
            each = np.full(len(model.classes), len(labels) / len(held))
            estimate = count_holdout(model, held, each)
        else:
            estimate = estimate_pool(model, held, pool, objective)

        decide = partial(self._tune, estimate=estimate, objective=objective)
        # Shared factors can neither close a gap within a class nor change a ranking.
        closes_gap = by_subgroup and not self.is_per_group
        if not (may_retrain and (closes_gap or estimate.lead > 0)):
            return decide(None)
        try:
            return decide(retrain(refit, estimate, objective))
        except RefitError as error:  # the fit on real labels stands
            return decide(None).noting(f"Not retrained on the pool: {error}")

    def decide_on_holdout(
        self, model: ClassifierAdapter, held: HeldOut, class_weights: np.ndarray
    ) -> Decision:
        """Decide on a random sample, whose rows stand for `class_weights` rows each."""
        objective = as_objective(self.objective)
        if self.objective == "worst_group":
            objective = WorstGroup(1, "recall")
        return self._tune(None, count_holdout(model, held, class_weights), objective)

    def fit_model(
        self,
        model: ClassifierAdapter,
        data: Dataset,
        start: ClassifierAdapter | None = None,
    ) -> ClassifierAdapter:
        """Fit a model in place, under the sampler and any weights."""
        evening = self._evening(model)
        return model.fit(data, evening=evening, sampler=self.sampler, start=start)

    def fits_plainly(self, model: ClassifierAdapter, pool: Dataset) -> bool:
        """Tell whether the fit on the labels comes to the same as a plain one."""
        evening, names = self._evening(model), self.as_known(pool).subgroups.names
        is_moot = evening is None or (evening == "subgroups" and len(names) == 1)
        return is_moot and self.sampler is None and pool.weights is None

    def as_known(self, pool: Dataset) -> Dataset:
        """Return the pool without its subgroups, if the final fit infers them."""
        if not self._infers(pool.subgroups):
            return pool
        return replace(pool, subgroups=read_subgroups(None, pool.subgroups.codes))

    @property
    def is_tuned(self) -> bool:
        """Whether the decision is tuned, for a model that has scores."""
        return self.balance in ("auto", "per_group")

    @property
    def is_per_group(self) -> bool:
        """Whether each subgroup gets a decision of its own."""
        return self.balance == "per_group"

    @property
    def is_reweighted(self) -> bool:
        """Whether the model is trained with weights of 1 / group size."""
        return self.balance == "reweight"

    @property
    def has_default_objective(self) -> bool:
        """Whether the objective is the default one, by name or as an object."""
        objective = as_objective(self.objective)
        is_same_kind = type(objective) is WorstGroup
        return is_same_kind and objective.get_params() == WorstGroup().get_params()

    def check(self, model: ClassifierAdapter, subgroups: Subgroups) -> None:
        """Refuse a model or subgroups that these settings cannot serve."""
        as_objective(self.objective).check()
        if self.is_per_group and self.infer_subgroups:
            raise ValueError(
                "balance='per_group' reads the subgroup of each row when it predicts, so "
                "it cannot use infer_subgroups."
            )
        is_all_gaps = pd.isna(subgroups.parts).all()
        if self.infer_subgroups and subgroups.is_incomplete.all() and not is_all_gaps:
            raise ValueError(
                "infer_subgroups fills gaps from the rows that have a value in every "
                "column of subgroups, and there is none. Leave out the empty columns."
            )
        if self.is_per_group and subgroups.columns is None:
            raise ValueError(
                "balance='per_group' reads the subgroup of each row when it predicts, so "
                "subgroups must name columns of X."
            )
        if model.is_frozen and (self.sampler is not None or self.is_reweighted):
            raise ValueError(
                "A FrozenEstimator is never refitted, so it takes neither a sampler "
                "nor balance='reweight'."
            )
        if not self.has_default_objective and not self._tunes(model):
            cause = (
                f"{model.name} has no scores"
                if self.is_tuned
                else f"balance={self.balance!r}"
            )
            raise ValueError(
                f"objective={self.objective!r} needs a tuned decision, but {cause}, so "
                "nothing is tuned."
            )

    def check_classes(self, classes: np.ndarray) -> None:
        """Refuse an objective that does not suit these classes, which are all there are."""
        as_objective(self.objective).check_classes(classes, classes)

    def _refit(self, model: ClassifierAdapter, data: Dataset) -> ClassifierAdapter:
        return self.fit_model(model.fresh(model.seed, model.known_classes), data)

    def _tune(
        self, student: Student | None, estimate: Estimate, objective: Objective
    ) -> Decision:
        decision = tune(estimate, objective, student, per_subgroup=self.is_per_group)
        return replace(decision, objective=self.objective)

    def _reweight_instead(
        self, model: ClassifierAdapter, data: Dataset, error: Exception
    ) -> Decision:
        state = "Frozen" if model.is_frozen else "Reweighted"
        note = f"{state}, with no tuned decision: {error}"
        if not self.has_default_objective:
            warnings.warn(note, stacklevel=2)
        model = FinalFit("reweight", sampler=self.sampler)._refit(model, data)
        return replace(Decision.untuned(model), objective_met=False).noting(note)

    def _infers(self, subgroups: Subgroups) -> bool:
        return self.infer_subgroups and bool(subgroups.is_incomplete.any())

    def _tunes(self, model: ClassifierAdapter) -> bool:
        return self.is_tuned and model.has_scores

    def _may_retrain(self, model: ClassifierAdapter) -> bool:
        return model.can_retrain and self.sampler is None

    def _evening(self, model: ClassifierAdapter) -> Evening:
        """Return what row weights must even out, because nothing else does."""
        if self.balance is None:
            return None
        if self._tunes(model):  # the decision evens out the classes
            # Own thresholds, or else retraining, close gaps between subgroups better.
            is_closed_otherwise = self.is_per_group or self._may_retrain(model)
            reads_subgroups = as_objective(self.objective).reads_subgroups
            return "subgroups" if reads_subgroups and not is_closed_otherwise else None
        is_corrected = (
            self.sampler is not None
            or model.preprocessing.resamples
            or model.has_class_weights
        )
        if model.balances_classes or (is_corrected and not self.is_reweighted):
            return "subgroups"
        return "cells"


def _labels_that_count(labels: Labels, pool: Dataset) -> Labels:
    """Leave out the rows of weight 0, which must not even shape the folds."""
    if pool.weights is None:
        return labels
    labels = labels.take(np.flatnonzero(pool.weights[labels.rows]))
    if len(distinct(labels.values)) < 2:
        raise ValueError(
            "sample_weight is zero for all labels but those of one class, and a "
            "classifier needs two."
        )
    return labels
