"""From the parameters of a REDUCRSelector to the run that they describe."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from skal.data import Dataset, Estimator, Rows, Subgroups, draw_seed
from skal.decision.final_fit import FinalFit
from skal.models import ClassifierAdapter, adapt
from skal.models.checks import check_model
from skal.reducr import rules
from skal.reducr.cheap import cheap_reference
from skal.reducr.holdout import Holdout, LeanHoldout
from skal.reducr.priorities import Priorities
from skal.reducr.reference import (
    BalancedReference,
    FittedExperts,
    Reference,
    ShiftedExperts,
    WeightedReference,
)
from skal.reducr.run import SelectionRun
from skal.reducr.single_fit import SingleFitRun

if TYPE_CHECKING:
    from skal.reducr.selector import REDUCRSelector

Run = SelectionRun | SingleFitRun


class Plan:
    """Checks the models, and puts a run together from its rule, reference and holdout."""

    def __init__(
        self,
        settings: "REDUCRSelector",
        estimator: Estimator,
        final_fit: FinalFit,
        classes: np.ndarray,
        subgroups: Subgroups,
    ) -> None:
        self.settings, self.final_fit = settings, final_fit
        self.rng = np.random.default_rng(draw_seed(settings.random_state))
        self.model = reference = adapt(estimator, draw_seed(self.rng), classes)
        if settings.reference_estimator is not None:
            reference = adapt(settings.reference_estimator, draw_seed(self.rng), classes)
        for part in self.model, reference:
            _check_model(part, classes)
        final_fit.check(self.model, subgroups)
        final_fit.check_classes(classes)
        self.reference = reference.fresh(0, classes)
        self.priorities = Priorities(classes, settings.superclasses, subgroups)

    def run_for_fit(self, *, is_sampler: bool) -> Run:
        """Return the run for rows that are all at hand."""
        settings, reference = self.settings, self.reference
        if settings.rule != "auto" or self.model.selects_in_training:
            return self.run_in_batches()
        if settings.reference_estimator is None and not self.model.is_frozen:
            reference = cheap_reference(self.model)
        return SingleFitRun(
            self.model,
            WeightedReference(reference, self.priorities, settings.n_jobs),
            self.priorities,
            LeanHoldout(self.priorities.cells, settings.holdout, settings.fraction),
            self.rng,
            settings.verbose,
            self.final_fit,
            is_sampler,
        )

    def run_in_batches(self) -> SelectionRun:
        """Return the run that selects while the model trains."""
        settings = self.settings
        return SelectionRun(
            self.model,
            *self._rule_and_reference(),
            self.priorities,
            Holdout(self.priorities.cells, settings.holdout, settings.fraction),
            self.rng,
            settings.verbose,
            self.final_fit,
            averages_weights=settings.rule == "auto",
        )

    def open_pool(
        self, run: Run, X: Rows, given: Dataset | None
    ) -> tuple[Rows, Dataset | None]:
        """Fit the label-free steps on X, and read it and `X_val` once for all models."""
        steps, n_steps = run.model.preprocessing, self.settings.pool_steps
        if self.settings.reference_estimator is None:
            X = run.model.prepare_pool(X, n_steps)
            if run.reference is not None:
                run.reference.template.preprocessing.adopt(steps.shared)
            return X, given and replace(given, X=run.model.open_pool(given.X))
        X = steps.prepare_pool(X, n_steps)
        if run.reference is not None:
            X = run.reference.template.preprocessing.prepare_pool(X, n_steps and "auto")
        return X, given

    def _rule_and_reference(self) -> tuple[rules.Rule, Reference | None]:
        """Return the rule, and the reference whose losses it reads."""
        settings, priorities = self.settings, self.priorities
        name, n_groups = settings.rule, len(priorities)
        shared = self.reference, priorities, settings.n_jobs
        if name == "reducr" or (name == "auto" and self.model.selects_in_training):
            kind = ShiftedExperts if self._shifts_experts() else FittedExperts
            rule = rules.Reducr(n_groups, len(priorities.classes), settings.eta)
            return rule, kind(*shared, settings.gamma)
        if name == "auto":
            return rules.Quota(n_groups, settings.eta), BalancedReference(*shared)
        if name == "rho_loss":
            return rules.RhoLoss(n_groups), Reference(*shared)
        plain = {
            "train_loss": rules.TrainLoss,
            "balanced": rules.Balanced,
            "uniform": rules.Rule,
        }
        return plain[name](n_groups), None

    def _shifts_experts(self) -> bool:
        experts, has_subgroups = self.settings.experts, self.priorities.subgroups.names[1:]
        must_shift = experts == "shifted" or self.reference.is_frozen
        if must_shift and (has_subgroups or experts == "fitted"):
            raise ValueError(
                "Subgroups and experts='fitted' need a reference model for each group, so "
                "the reference can be neither shifted nor a FrozenEstimator."
            )
        return must_shift or (experts == self.settings.rule == "auto" and not has_subgroups)


def _check_model(model: ClassifierAdapter, classes: np.ndarray) -> None:
    check_model(model)
    if not model.has_scores:
        raise ValueError(
            f"Selection needs predict_proba or decision_function, which {model.name} lacks."
        )
    if model.selects_in_training and model.preprocessing.resamples:
        raise ValueError(
            "A net selects its own batches, so its Pipeline can have no sampler."
        )
    if model.is_frozen and not np.isin(model.classes, classes).all():
        raise ValueError(
            f"The frozen {model.name} has the classes {model.classes.tolist()}, but y "
            f"has {classes.tolist()}."
        )
