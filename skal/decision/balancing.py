"""From the `balance` and `sampler` parameters to a fitted model and its decision."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from skal.data import Estimator, Labels, Rows, Subgroups, TrainingSet
from skal.decision.decision import Decision
from skal.decision.held_out import FoldError, HeldOut, score_out_of_fold
from skal.decision.tuning import PoolTuner, tune_on_holdout
from skal.decision.weights import group_weights
from skal.models import ClassifierAdapter

#: The values of `balance`, beside None.
BALANCES = {"auto", "per_group", "reweight"}


class Balancing(BaseEstimator):
    """How the returned model is fitted and its decision made; see `ActiveLearner`."""

    def __init__(self, balance: str | None = "auto", sampler: Estimator = None) -> None:
        self.balance = balance
        self.sampler = sampler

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

    def fit_model(
        self,
        model: ClassifierAdapter,
        data: TrainingSet,
        start: ClassifierAdapter | None = None,
    ) -> ClassifierAdapter:
        """Fit a model on real labels, under the sampler and any weights."""
        weigh = partial(self._weights, model)
        return model.fit(data, weigh=weigh, sampler=self.sampler, start=start)

    def fits_plainly(self, model: ClassifierAdapter, subgroups: Subgroups) -> bool:
        """Tell whether `fit_model` would come to the same as a plain fit."""
        has_gaps = len(subgroups.names) > 1 and self._weighs_subgroups(model)
        needs_weights = has_gaps if self._tunes(model) else self.balance is not None
        return self.sampler is None and not needs_weights

    def decide_on_pool(
        self, model: ClassifierAdapter, X: Rows, subgroups: Subgroups, labels: Labels
    ) -> Decision:
        """Make the decision for a model that `fit_model` fitted on these labels."""
        notes = model.preprocessing.notes
        if not self._tunes(model):
            return Decision(model, notes)

        def refit(data: TrainingSet) -> ClassifierAdapter:
            return model.fresh(model.seed, labels.classes).fit(data, sampler=self.sampler)

        try:
            held_out = score_out_of_fold(model, refit, X, subgroups, labels)
        except FoldError as error:
            fresh = model.fresh(model.seed, labels.classes)
            reweighting = Balancing("reweight", self.sampler)
            model = reweighting.fit_model(fresh, labels.training_set(X, subgroups))
            return Decision(model, [*notes, f"Reweighted, with no tuned decision: {error}"])
        tuner = PoolTuner(model, X, subgroups, held_out, self.is_per_group)
        decision = tuner.tune(refit if self._may_retrain(model) else None)
        return replace(decision, notes=[*notes, *decision.notes])

    def decide_on_holdout(
        self,
        model: ClassifierAdapter,
        held_out: HeldOut,
        subgroups: Subgroups,
        log_prior_shift: np.ndarray,
    ) -> Decision:
        """Make the decision from a labelled sample; see `tune_on_holdout`."""
        return tune_on_holdout(
            model, held_out, subgroups, log_prior_shift, self.is_per_group
        )

    def _tunes(self, model: ClassifierAdapter) -> bool:
        return self.is_tuned and model.has_scores

    def _may_retrain(self, model: ClassifierAdapter) -> bool:
        return model.can_retrain and self.sampler is None

    def _weighs_subgroups(self, model: ClassifierAdapter) -> bool:
        # Own thresholds, or else retraining, close gaps between subgroups better.
        return not (self.is_per_group or self._may_retrain(model))

    def _weights(self, model: ClassifierAdapter, data: TrainingSet) -> np.ndarray | None:
        if self.balance is None or (
            self._tunes(model) and not self._weighs_subgroups(model)
        ):
            return None
        is_corrected = (
            self.sampler is not None
            or model.preprocessing.resamples
            or model.has_class_weights
        )
        keep_class_totals = (
            self._tunes(model)
            or model.balances_classes
            or (is_corrected and not self.is_reweighted)
        )
        return group_weights(data, keep_class_totals=keep_class_totals)
