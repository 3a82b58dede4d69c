"""The predicting half of skal's estimators."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skal.models import Model, as_rows


def _estimator_has(method: str) -> Any:
    def check(self: "BalancedClassifier") -> bool:
        return hasattr(getattr(self, "estimator_", self._template()), method)

    return available_if(check)


class BalancedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Base of the estimators that end with a fitted model and a decision."""

    estimator: Any
    classes_: np.ndarray
    _model: Model

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each row.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels from `classes_`.
        """
        features = self._features(X)
        return self._model.head.classifier.predict(features)

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities behind `predict`.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`; 0 for a class that had no label.
        """
        features, head = self._features(X), self._model.head
        return head.align(head.scores(features), self.classes_, fill=0)

    @_estimator_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the decision values behind `predict`.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,) for two classes, else (n_rows, n_classes)
            A column for each of `classes_`; very low for a class that had no label.
        """
        features, head = self._features(X), self._model.head
        lowest = float(np.finfo(np.float32).min)
        values = head.align(head.decision_values(features), self.classes_, fill=lowest)
        return values[:, 1] - values[:, 0] if len(self.classes_) == 2 else values

    def _features(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._model.transform(as_rows(X))

    def _template(self) -> Any:
        if self.estimator is None:
            return LogisticRegression(max_iter=1000)
        return self.estimator

    def _start_fit(self, X: Any) -> None:
        """Forget the last fit, and note the columns of X if it has any."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if not isinstance(X, dict):
            validate_data(self, X, skip_check_array=True)

    def _set_model(self, model: Model) -> None:
        self._model = model
        self.estimator_ = model.estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self._template(), "__sklearn_tags__"):
            inner = get_tags(self._template())
            tags.input_tags = deepcopy(inner.input_tags)
            tags.non_deterministic = inner.non_deterministic
            if inner.classifier_tags is not None:
                tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
                tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
        return tags
