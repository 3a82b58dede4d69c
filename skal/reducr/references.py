"""Helper models, whose view of a row says what can be learnt from it."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed

from skal.data import Dataset, Estimator, Rows, check_memory, distinct, draw_seed
from skal.data.containers import Frame, NotNumericError, as_matrix, container, is_frame
from skal.data.dataset import Evening
from skal.models import ClassifierAdapter, adapt, attempt_fit
from skal.models.boosters import CatBoostAdapter
from skal.models.column_kinds import column_kind
from skal.models.defaults import frame_encoder
from skal.models.preprocessing import split_pipeline
from skal.reducr.priorities import Priorities

_MIN_PROBA = 1e-12
#: A linear model gets a linear reference: 0.6 points of worst class, for as much average
#: precision. Wider input is text or an embedding, on which that beats a forest too.
_MAX_FOREST_COLUMNS = 256
# Ten such trees score a million rows in under a second. Finer ones chose no better.
_FOREST: dict[str, Any] = {"n_estimators": 10, "min_samples_leaf": 5, "max_features": 0.3}
#: Trees read such columns as one number each. One-hot ones would take longer than the fit.
_CODED_KINDS = {"numbers", "codes", "categories"}
#: The order of the rows by difficulty settles long before the coefficients do.
_LINEAR_STEPS = 50
#: Trees read float32.
_LARGEST = np.finfo(np.float32).max
#: Parameters that only trees, their ensembles and neural networks have.
_FLEXIBLE_PARAMETERS = {"n_estimators", "max_leaf_nodes", "hidden_layer_sizes"}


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

    def fit(self, holdout: Dataset, rng: np.random.Generator) -> str:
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
            columns.append(self._losses(model, scores, codes) * is_known[:, None])
        return np.hstack(columns, dtype=np.float32)

    @property
    def _evening(self) -> Evening:
        return None

    def _training_sets(self, holdout: Dataset) -> list[Dataset]:
        """Return the holdout as each of the models weighs it."""
        return [holdout]

    def _losses(
        self, model: ClassifierAdapter, scores: np.ndarray, codes: np.ndarray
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
        weights = 1.0 + self.gamma * (self.priorities.of(data) == group)
        return weights / weights.mean()


class ShiftedExperts(FittedExperts):
    """One model that stands in for all experts.

    Weighting group g by 1 + γ multiplies its odds by as much, so expert g's loss is
    loss + log(1 + γ · p(g | x)) − log(1 + γ) · [y is in g].
    """

    def _training_sets(self, holdout: Dataset) -> list[Dataset]:
        return [holdout]

    def _losses(
        self, model: ClassifierAdapter, scores: np.ndarray, codes: np.ndarray
    ) -> np.ndarray:
        proba = model.as_proba(scores, model.classes)
        members = np.eye(self.width, dtype=np.float32)[
            self.priorities.parents_of(model.classes)
        ]
        shift = (
            np.log1p(self.gamma * proba @ members) - np.log1p(self.gamma) * members[codes]
        )
        return own_loss(proba, codes)[:, None] + shift


class EvenReference(Reference):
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


class CheapClassifier(ClassifierMixin, BaseEstimator):
    """A small forest or, if `is_linear` or the input is wide, a logistic regression."""

    def __init__(self, is_linear: bool, random_state: Any = None) -> None:
        self.is_linear = is_linear
        self.random_state = random_state

    def fit(self, X: Rows, y: np.ndarray, sample_weight: Any = None) -> Self:
        """Fit; raise NotNumericError for input that only the user's model can read."""
        try:
            self._fit_encoder(X)
            X = self._numbers(X)
        except (TypeError, ValueError) as error:
            raise NotNumericError(error) from error
        is_sparse = sparse.issparse(X)
        steps = [("model", ExtraTreesClassifier(**_FOREST, random_state=self.random_state))]
        if self.is_linear or is_sparse or X.shape[1] > _MAX_FOREST_COLUMNS:
            # Scaling a sparse matrix would blow up its rarest words.
            scaler = "passthrough" if is_sparse else StandardScaler()
            linear = LogisticRegression(max_iter=_LINEAR_STEPS)
            steps = [("scaler", scaler), ("model", linear)]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.model_ = Pipeline(steps).fit(X, y, model__sample_weight=sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Return a column for each of `classes_`."""
        return self.model_.predict_proba(self._numbers(X))

    def _fit_encoder(self, X: Rows) -> None:
        """Find what turns a frame's strings, dates and gaps into numbers, if it has any."""
        self.encoder_: Estimator = None
        self.kinds_: list[str] | None = None
        if not is_frame(X):
            return
        kinds = [*map(column_kind, Frame(X).frame.iter_columns())]
        is_forest = not self.is_linear and len(kinds) <= _MAX_FOREST_COLUMNS
        self.kinds_ = kinds if is_forest and _CODED_KINDS.issuperset(kinds) else None
        if self.kinds_ is None and (encoder := frame_encoder(X)) is not None:
            self.encoder_ = encoder.fit(X)

    def _numbers(self, X: Rows) -> Any:
        if self.kinds_ is not None:
            X = _with_codes(X, self.kinds_)
        else:
            X = as_matrix(X if self.encoder_ is None else self.encoder_.transform(X))
        return X if sparse.issparse(X) else X.clip(-_LARGEST, _LARGEST)


def cheap_reference(model: ClassifierAdapter) -> ClassifierAdapter:
    """Return a `CheapClassifier` behind the transformers of the model's Pipeline."""
    steps, _, _ = split_pipeline(model.template)
    transformers = [step for step in steps if not hasattr(step, "fit_resample")]
    cheap = CheapClassifier(is_linear=not is_flexible(model))
    return adapt(make_pipeline(*transformers, cheap), 0, model.known_classes)


def is_flexible(model: ClassifierAdapter) -> bool:
    """Tell whether a model fits each region by itself, as trees, kernels and MLPs do."""
    return isinstance(model, CatBoostAdapter) or _has_flexible_part(model.classifier)


def _has_flexible_part(estimator: Estimator) -> bool:
    params = estimator.get_params(deep=True)
    if parts := [part for part in params.values() if hasattr(type(part), "predict")]:
        return any(_has_flexible_part(p) for p in parts if hasattr(p, "get_params"))
    has_kernel = params.get("kernel", "linear") != "linear"
    return has_kernel or not _FLEXIBLE_PARAMETERS.isdisjoint(params)


def _with_codes(X: Rows, kinds: list[str]) -> np.ndarray:
    """Return a frame as floats, gaps and all, with a hash in place of each category."""
    columns = Frame(X).frame.iter_columns()
    return np.column_stack(
        [
            container(column.to_frame().to_native()).checksums() % 2**20
            if kind == "categories"
            else column.cast(nw.Float64).to_numpy()
            for column, kind in zip(columns, kinds, strict=True)
        ]
    )


def own_loss(proba: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each row's log loss; a tree's exact zero gives a large but finite one."""
    return -np.log(np.maximum(proba[np.arange(len(codes)), codes], _MIN_PROBA))
