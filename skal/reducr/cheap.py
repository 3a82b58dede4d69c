"""A reference model that costs little beside the user's, and reads the same input."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skal.data import Estimator, Rows
from skal.data.containers import NotNumericError, as_matrix, is_frame
from skal.models import ClassifierAdapter, adapt
from skal.models.boosters import CatBoostAdapter
from skal.models.defaults import frame_encoder
from skal.models.preprocessing import split_pipeline

#: Wider input is text or an embedding, on which a linear model beats a small forest.
_MAX_FOREST_COLUMNS = 256
# Ten such trees score a million rows in under a second. Finer ones chose no better.
_FOREST: dict[str, Any] = {"n_estimators": 10, "min_samples_leaf": 5, "max_features": 0.3}
#: The order of the rows by difficulty settles long before the coefficients do.
_LINEAR_STEPS = 50
#: Trees read float32.
_LARGEST = np.finfo(np.float32).max
#: Parameters that only trees, their ensembles and neural networks have.
_FLEXIBLE_PARAMETERS = {"n_estimators", "max_leaf_nodes", "hidden_layer_sizes"}


class CheapClassifier(ClassifierMixin, BaseEstimator):
    """A small forest or, if `is_linear` or the input is wide, a logistic regression."""

    def __init__(self, is_linear: bool, random_state: Any = None) -> None:
        self.is_linear = is_linear
        self.random_state = random_state

    def fit(self, X: Rows, y: np.ndarray, sample_weight: Any = None) -> Self:
        """Fit; raise NotNumericError for input that only the user's model can read."""
        try:
            self.encoder_ = _fit_encoder(X)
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

    def _numbers(self, X: Rows) -> Any:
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


def _fit_encoder(X: Rows) -> Estimator:
    """Return what turns a frame's strings, dates and gaps into numbers, if it has any."""
    encoder = frame_encoder(X) if is_frame(X) else None
    return None if encoder is None else encoder.fit(X)
