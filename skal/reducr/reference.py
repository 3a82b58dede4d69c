"""Models fitted on the holdout, whose losses say what can be learnt from a row."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax
from sklearn.utils.parallel import Parallel, delayed

from skal.balance import training_weights, underfits
from skal.balance.calibration import Calibration
from skal.balance.offsets import sum_by
from skal.models import Model, TrainingSet, check_memory, draw_seed, more_labels_may_cure
from skal.reducr.priorities import Priorities

_MIN_PROBA = 1e-12
#: A reference that memorises errs on good rows too, so its losses count for less.
_MEMORISER_TRUST = 0.25
_MAX_CALIBRATION_ROWS = 20_000


@dataclass
class References:
    """The reference models of a rule; `kind` is `Rule.reference`, or "shifted"."""

    template: Model
    kind: str | None
    priorities: Priorities
    gamma: float
    n_jobs: int | None
    models: list[Model] = field(default_factory=list)
    _own_error: float = 1.0

    def fit(
        self, holdout: TrainingSet, rng: np.random.Generator, *, is_given: bool = False
    ) -> None:
        """Fit anew. A holdout too small for that leaves no model, and every loss 0."""
        self.models = [self.template] if self.template.is_frozen else []
        if self.kind is None or self.models or len(np.unique(holdout.y)) < 2:
            return
        holdout = replace(holdout, X=self.template.open_pool(holdout.X))
        groups = range(len(self.priorities)) if self.kind == "experts" else [None]
        try:
            self.models = Parallel(self.n_jobs if len(groups) > 1 else None)(
                delayed(self._fit_one)(holdout, group, draw_seed(rng)) for group in groups
            )
        except ValueError as error:
            if not more_labels_may_cure(error, np.unique(holdout.y, return_counts=True)[1]):
                raise
        # Beside a cleaner X_val, wrong labels would make any model look like a memoriser.
        self._own_error = 1.0
        if self.kind == "balanced" and self.models and not is_given:
            self._own_error = _mean_class_error(
                holdout.y, self.models[0].predict(holdout.X)
            )

    def losses(self, data: TrainingSet, rows: np.ndarray) -> np.ndarray:
        """Return the losses on some rows: a column for each expert, or else one."""
        width = len(self.priorities) if self.kind in ("experts", "shifted") else 1
        check_memory(8 * len(rows) * width, f"The losses of {width} experts on each row")
        if self.kind is None or not self.models:
            return np.zeros((len(rows), width), dtype=np.float32)
        X = self.template.open_pool(data.X)
        labelled = TrainingSet(None, data.y[rows], data.subgroups[rows])
        columns = [
            self._losses(model, model.scores_of(X, rows, self.n_jobs), labelled)
            for model in self.models
        ]
        return np.hstack(columns, dtype=np.float32)

    def _fit_one(self, holdout: TrainingSet, group: int | None, seed: int) -> Model:
        model = self.template.fresh(seed, self.priorities.classes)
        data, weights = model.prepare(holdout), None
        if group is not None:
            weights = 1.0 + self.gamma * (self.priorities.groups(data) == group)
            weights /= weights.mean()
        elif self.kind == "balanced":
            weights = training_weights(model, data, "reweight")
        return model.fit_head(data, weights)

    def _losses(self, model: Model, scores: np.ndarray, rows: TrainingSet) -> np.ndarray:
        head = model.head
        is_known = np.isin(rows.y, head.classes)
        codes = np.where(is_known, np.searchsorted(head.classes, rows.y), 0)
        if self.kind == "balanced":
            proba = _balanced_proba(model, scores, codes, rows.subgroups)
        else:
            proba = head.as_proba(scores)
        loss = own_loss(proba, codes)[:, None]
        if self.kind == "balanced":
            new_error = _mean_class_error(codes, scores.argmax(axis=1))
            loss *= 1 if underfits(self._own_error, new_error) else _MEMORISER_TRUST
        elif self.kind == "shifted":
            # Weighting a group by 1 + gamma multiplies its odds by as much.
            parents = self.priorities.parents[self.priorities.codes(head.classes)]
            members = np.eye(len(self.priorities), dtype=np.float32)[parents]
            loss = loss + np.log1p(self.gamma * proba @ members)
            loss -= np.log1p(self.gamma) * members[codes]
        return loss * is_known[:, None]  # a class new to the reference counts as learnable


def own_loss(proba: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each row's log loss; a tree's exact zero gives a large but finite one."""
    return -np.log(np.maximum(proba[np.arange(len(codes)), codes], _MIN_PROBA))


def _mean_class_error(true: np.ndarray, predicted: np.ndarray) -> float:
    _, codes, counts = np.unique(true, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(codes, true != predicted) / counts))


def _balanced_proba(
    model: Model, scores: np.ndarray, codes: np.ndarray, subgroups: np.ndarray
) -> np.ndarray:
    """Calibrate on the candidates, which are new to the model, and even out the classes."""
    one_hot = np.eye(scores.shape[1])[codes[:_MAX_CALIBRATION_ROWS]]
    calibration = Calibration.fit(
        scores[: len(one_hot)], one_hot, is_proba=model.head.has_proba
    )
    log_proba = log_softmax(calibration.logits(scores), axis=1)
    totals = sum_by(subgroups, np.exp(log_proba))
    return np.exp(log_softmax(log_proba - np.log(totals + 1)[subgroups], axis=1))
