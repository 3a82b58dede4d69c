"""Models fitted on the holdout, whose losses say what can be learnt from a row."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import log_softmax
from sklearn.utils.parallel import Parallel, delayed

from skal.data import Dataset, check_memory, distinct, draw_seed, sum_by
from skal.data.dataset import Evening
from skal.decision.calibration import Calibration
from skal.decision.retrain import underfits
from skal.models import ClassifierAdapter, attempt_fit
from skal.reducr.priorities import Priorities

_MIN_PROBA = 1e-12
#: A reference that memorises errs on good rows too, so its losses count for less.
_MEMORISER_TRUST = 0.25
_MAX_CALIBRATION_ROWS = 20_000


@dataclass
class Reference:
    """One plain model, as RHO-Loss has. Subclasses weigh its rows or change its losses."""

    template: ClassifierAdapter
    priorities: Priorities
    n_jobs: int | None
    models: list[ClassifierAdapter] = field(default_factory=list, init=False)

    @property
    def width(self) -> int:
        """The number of losses for each row."""
        return 1

    def fit(self, holdout: Dataset, rng: np.random.Generator, is_given: bool) -> str:
        """Fit anew. A holdout too small for that leaves every loss 0, and a note."""
        if len(distinct(holdout.y)) < 2 and not self.template.is_fitted:
            self.models = []
            return "No reference model yet: the holdout has one class."
        holdout = replace(holdout, X=self.template.open_pool(holdout.X))
        fits = [
            delayed(self.template.fresh(draw_seed(rng), self.priorities.classes).fit)(
                data, evening=self._evening
            )
            for data in self._training_sets(holdout)
        ]
        fit_all = partial(Parallel(self.n_jobs if len(fits) > 1 else None), fits)
        models, cause = attempt_fit(
            fit_all, self.template, holdout.X, np.arange(len(holdout.y))
        )
        self.models = models or []
        return "" if models else f"No reference model yet: {cause}"

    def losses(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the losses on some rows, `width` to a row."""
        check_memory(
            8 * len(rows) * self.width, f"The losses of {self.width} experts on each row"
        )
        if not (self.models and len(rows)):
            return np.zeros((len(rows), self.width), dtype=np.float32)
        X, y, columns = self.template.open_pool(data.X), data.y[rows], []
        for model in self.models:
            is_known = np.isin(y, model.classes)
            codes = np.where(is_known, np.searchsorted(model.classes, y), 0)
            scores = model.scores_of(X, rows, self.n_jobs)
            # A class that is new to the reference counts as learnable.
            columns.append(
                self._losses(model, scores, codes, data.subgroups.codes[rows])
                * is_known[:, None]
            )
        return np.hstack(columns, dtype=np.float32)

    @property
    def _evening(self) -> Evening:
        return None

    def _training_sets(self, holdout: Dataset) -> list[Dataset]:
        """Return the holdout as each of the models weighs it."""
        return [holdout]

    def _losses(
        self,
        model: ClassifierAdapter,
        scores: np.ndarray,
        codes: np.ndarray,
        subgroups: np.ndarray,
    ) -> np.ndarray:
        return own_loss(model.as_proba(scores, model.classes), codes)[:, None]


@dataclass
class FittedExperts(Reference):
    """A model for each group, which counts that group's rows 1 + gamma times."""

    gamma: float

    @property
    def width(self) -> int:
        """The number of groups."""
        return len(self.priorities)

    def _training_sets(self, holdout: Dataset) -> list[Dataset]:
        return [holdout.weighted(self._favour(g, holdout)) for g in range(self.width)]

    def _favour(self, group: int, data: Dataset) -> np.ndarray:
        weights = 1.0 + self.gamma * (self.priorities.groups(data) == group)
        return weights / weights.mean()


class ShiftedExperts(FittedExperts):
    """One model that stands in for all experts.

    Weighting group g by 1 + γ multiplies its odds by as much, so expert g's loss is
    loss + log(1 + γ · p(g | x)) − log(1 + γ) · [y is in g].
    """

    def _training_sets(self, holdout: Dataset) -> list[Dataset]:
        return [holdout]

    def _losses(
        self,
        model: ClassifierAdapter,
        scores: np.ndarray,
        codes: np.ndarray,
        subgroups: np.ndarray,
    ) -> np.ndarray:
        proba = model.as_proba(scores, model.classes)
        members = np.eye(self.width, dtype=np.float32)[
            self.priorities.parents_of(model.classes)
        ]
        shift = (
            np.log1p(self.gamma * proba @ members) - np.log1p(self.gamma) * members[codes]
        )
        return own_loss(proba, codes)[:, None] + shift


class WeightedReference(Reference):
    """One model that gives every group the same say."""

    def proba(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return a probability for each class; equal ones while there is no model."""
        classes = self.priorities.classes
        if not (self.models and len(rows)):
            return np.full((len(rows), len(classes)), 1 / len(classes))
        (model,), X = self.models, self.template.open_pool(data.X)
        return model.as_proba(model.scores_of(X, rows, self.n_jobs), classes)

    @property
    def _evening(self) -> Evening:
        return "subgroups" if self.template.balances_classes else "cells"


class BalancedReference(WeightedReference):
    """The same for a stream, with losses that are calibrated on each chunk."""

    _training_error = 1.0

    def fit(self, holdout: Dataset, rng: np.random.Generator, is_given: bool) -> str:
        """Fit anew, and note how well the model knows its own rows."""
        note, self._training_error = super().fit(holdout, rng, is_given), 1.0
        # Beside a cleaner X_val, wrong labels would make any model look like a memoriser.
        if self.models and not (is_given or self.template.is_frozen):
            predicted = self.models[0].predict(self.template.open_pool(holdout.X))
            self._training_error = _mean_class_error(holdout.y, predicted)
        return note

    def _losses(
        self,
        model: ClassifierAdapter,
        scores: np.ndarray,
        codes: np.ndarray,
        subgroups: np.ndarray,
    ) -> np.ndarray:
        one_hot = np.eye(scores.shape[1])[codes[:_MAX_CALIBRATION_ROWS]]
        calibration = Calibration.fit(
            scores[: len(one_hot)], one_hot, is_proba=model.has_proba
        )
        log_proba = log_softmax(calibration.logits(scores), axis=1)
        # Dividing by each cell's expected size evens out the classes within a subgroup.
        sizes = sum_by(subgroups, np.exp(log_proba)) + 1
        balanced = np.exp(log_softmax(log_proba - np.log(sizes)[subgroups], axis=1))
        test_error = _mean_class_error(codes, scores.argmax(axis=1))
        trust = 1 if underfits(self._training_error, test_error) else _MEMORISER_TRUST
        return trust * own_loss(balanced, codes)[:, None]


def own_loss(proba: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each row's log loss; a tree's exact zero gives a large but finite one."""
    return -np.log(np.maximum(proba[np.arange(len(codes)), codes], _MIN_PROBA))


def _mean_class_error(true: np.ndarray, predicted: np.ndarray) -> float:
    _, codes, counts = np.unique(true, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(codes, true != predicted) / counts))
