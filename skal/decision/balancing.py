"""From `balance`, `objective` and `sampler` to a fitted model and its decision."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skal.data import Estimator, Labels, Rows, Subgroups, TrainingSet, read_subgroups
from skal.decision.decision import Decision
from skal.decision.held_out import HeldOut, TuningError, score_out_of_fold
from skal.decision.hidden_groups import infer_subgroups
from skal.decision.tuning import Tuner
from skal.decision.weights import WeightScope, group_weights
from skal.models import ClassifierAdapter
from skal.objectives import Objective, WorstGroup, as_objective

#: The values of `balance`, beside None.
BALANCES = {"auto", "per_group", "reweight"}
#: With this many rows, all labelled, two folds will do and nothing has to be estimated.
_CENSUS_ROWS = 2000
#: Half the usual: rough subgroups mix the real ones, and so flatter the worst of those.
_ROUGH_ACCURACY_WEIGHT = 0.55


class Balancing(BaseEstimator):
    """How the returned model is fitted and its decision made; see `ActiveLearner`."""

    def __init__(
        self,
        balance: str | None = "auto",
        objective: Any = "worst_group",
        sampler: Estimator = None,
        infer_subgroups: bool = False,
    ) -> None:
        self.balance = balance
        self.objective = objective
        self.sampler = sampler
        self.infer_subgroups = infer_subgroups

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
        if not self._has_default_objective and not self._tunes(model):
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

    def fit_model(
        self,
        model: ClassifierAdapter,
        data: TrainingSet,
        start: ClassifierAdapter | None = None,
    ) -> ClassifierAdapter:
        """Fit a model on real labels, under the sampler and any weights."""
        weigh = partial(group_weights, scope=self._weight_scope(model))
        return model.fit(data, weigh=weigh, sampler=self.sampler, start=start)

    def fits_plainly(self, model: ClassifierAdapter, subgroups: Subgroups) -> bool:
        """Tell whether `fit_model` would come to the same as a plain fit."""
        scope = self._weight_scope(model)
        is_moot = scope == "subgroups" and len(subgroups.names) == 1
        return self.sampler is None and (scope is None or is_moot)

    def fit_on_pool(
        self,
        model: ClassifierAdapter,
        X: Rows,
        subgroups: Subgroups,
        labels: Labels,
        start: ClassifierAdapter | None = None,
    ) -> Decision:
        """Fit on the labelled rows of X, and make the decision.

        A model that is fitted already must be a plain fit on these labels.
        """

        def fitted(model: ClassifierAdapter, subgroups: Subgroups) -> ClassifierAdapter:
            if model.is_fitted and self.fits_plainly(model, subgroups):
                return model
            fresh = model.fresh(model.seed, labels.classes)
            return self.fit_model(fresh, labels.training_set(X, subgroups), start)

        model = fitted(model, self.known_subgroups(subgroups))
        objective = as_objective(self.objective)
        if self._infers(subgroups):
            subgroups, is_rough = infer_subgroups(model, X, subgroups)
            if is_rough and self._has_default_objective:
                objective = WorstGroup(accuracy_weight=_ROUGH_ACCURACY_WEIGHT)
            model = fitted(model, subgroups)
        decision = self._decide_on_pool(model, X, subgroups, labels, objective)
        return (
            replace(decision, pool_subgroups=subgroups)
            if self.infer_subgroups
            else decision
        )

    def known_subgroups(self, subgroups: Subgroups) -> Subgroups:
        """Return the subgroups that hold until the final fit: none, if it infers them."""
        return (
            read_subgroups(None, subgroups.codes) if self._infers(subgroups) else subgroups
        )

    def _infers(self, subgroups: Subgroups) -> bool:
        return self.infer_subgroups and bool(subgroups.is_incomplete.any())

    def _decide_on_pool(
        self,
        model: ClassifierAdapter,
        X: Rows,
        subgroups: Subgroups,
        labels: Labels,
        objective: Objective,
    ) -> Decision:
        """Make the decision for a model that `fit_model` fitted on these labels."""
        if not self._tunes(model):
            return Decision.untuned(model)

        def refit(data: TrainingSet, weights: np.ndarray | None) -> ClassifierAdapter:
            fresh = model.fresh(model.seed, labels.classes)
            try:
                return fresh.fit(data, weigh=lambda _: weights, sampler=self.sampler)
            except Exception as error:
                raise TuningError(error) from error

        is_census = len(labels) == len(subgroups.codes) >= _CENSUS_ROWS
        try:
            objective.check_classes(labels.classes, model.classes)
            n_folds = 2 if is_census else 3
            held_out = score_out_of_fold(model, refit, X, subgroups, labels, n_folds)
        except ValueError as error:  # the labels are paid for
            return self._reweight_instead(model, labels.training_set(X, subgroups), error)
        tuner = Tuner(model, held_out, subgroups, objective, self.is_per_group)
        if is_census and not (tuner.has_subgroups and self._may_retrain(model)):
            weights = np.full(len(model.classes), len(labels) / len(held_out.rows))
            return self._completed(tuner.on_holdout(weights))
        try:
            decision = tuner.on_pool(X, refit if self._may_retrain(model) else None)
        except TuningError as error:
            return self._reweight_instead(model, labels.training_set(X, subgroups), error)
        return self._completed(decision)

    def decide_on_holdout(
        self,
        model: ClassifierAdapter,
        held_out: HeldOut,
        subgroups: Subgroups,
        class_weights: np.ndarray,
    ) -> Decision:
        """Decide on a random sample, whose rows stand for `class_weights` rows each."""
        objective: Objective = WorstGroup(1, "recall")
        if not self._has_default_objective:
            objective = as_objective(self.objective)
        tuner = Tuner(model, held_out, subgroups, objective, self.is_per_group)
        return self._completed(tuner.on_holdout(class_weights))

    @property
    def _has_default_objective(self) -> bool:
        return isinstance(self.objective, str) and self.objective == "worst_group"

    def _completed(self, decision: Decision) -> Decision:
        notes = [*decision.base.preprocessing.notes, *decision.notes]
        return replace(decision, notes=notes, objective=self.objective)

    def _reweight_instead(
        self, model: ClassifierAdapter, data: TrainingSet, error: Exception
    ) -> Decision:
        state = "Frozen" if model.is_frozen else "Reweighted"
        note = f"{state}, with no tuned decision: {error}"
        if not self._has_default_objective:
            warnings.warn(note, stacklevel=2)
        fresh = model.fresh(model.seed, model.known_classes)
        model = Balancing("reweight", sampler=self.sampler).fit_model(fresh, data)
        return replace(Decision.untuned(model), objective_met=False).noting(note)

    def _tunes(self, model: ClassifierAdapter) -> bool:
        return self.is_tuned and model.has_scores

    def _may_retrain(self, model: ClassifierAdapter) -> bool:
        return model.can_retrain and self.sampler is None

    def _weight_scope(self, model: ClassifierAdapter) -> WeightScope:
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
        return "groups"
