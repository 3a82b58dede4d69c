"""The predicting half of skal's estimators."""

from copy import deepcopy
from typing import Any, cast

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skal.balance.tuning import Tuned
from skal.metrics.subgroups import Subgroups, read_subgroups
from skal.models import Model, as_rows, count_rows
from skal.models.rows import is_lazy

_SCORE_METHODS = ("predict_proba", "decision_function")


def _is_tuned(self: "BalancedClassifier") -> bool:
    if hasattr(self, "estimator_"):
        return self._tuned is not None
    has_scores = any(hasattr(self._template(), name) for name in _SCORE_METHODS)
    return has_scores and self.balance in ("auto", "per_group")


def _estimator_has(method: str) -> Any:
    def check(self: "BalancedClassifier") -> bool:
        estimator = getattr(self, "estimator_", self._template())
        return hasattr(estimator, method) or (method == "predict_proba" and _is_tuned(self))

    return available_if(check)


class BalancedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Base of the estimators that end with a fitted model and a decision."""

    estimator: Any
    balance: str | None
    classes_: np.ndarray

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
        X = self._checked(X)
        if self._tuned is None:
            return self._model.predict(X)
        return self._model.head.classes[self._shifted_logits(self._tuned, X).argmax(axis=1)]

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities behind `predict`.

        Balancing shifts them towards rare classes; see `predict_calibrated_proba`.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`; 0 for a class that had no label.
        """
        X = self._checked(X)
        if self._tuned is None:
            proba = self._model.scores(X)
        else:
            proba = softmax(self._shifted_logits(self._tuned, X), axis=1)
        return self._model.head.align(proba, self.classes_, fill=0)

    @available_if(_is_tuned)
    def predict_calibrated_proba(self, X: Any) -> np.ndarray:
        """Return probabilities at the population's real class rates.

        Needs a tuned decision. Their argmax need not be what `predict` returns.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`; 0 for a class that had no label.
        """
        X, tuned = self._checked(X), cast(Tuned, self._tuned)
        proba = softmax(tuned.calibration.logits(tuned.base.scores(X)), axis=1)
        return tuned.base.head.align(proba, self.classes_, fill=0)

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
        X, head = self._checked(X), self._model.head
        if self._tuned is None:
            values = head.decision_values(self._model.transform(X))
        else:
            values = self._shifted_logits(self._tuned, X)
        values = head.align(values, self.classes_, fill=float(np.finfo(np.float32).min))
        return values[:, 1] - values[:, 0] if len(self.classes_) == 2 else values

    def _checked(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():  # the full check is slow beside one row
            check_is_fitted(self)
        return as_rows(X)

    def _shifted_logits(self, tuned: Tuned, X: Any) -> np.ndarray:
        scores = tuned.model.scores(X)
        if self._thresholds_by is None:
            return tuned.decision.logits(scores)
        columns, codes = self._thresholds_by
        found = read_subgroups(columns, count_rows(X), X, by_name=True)
        known = np.array([codes.get(name, -1) for name in found.names])
        return tuned.decision.logits(scores, known[found.codes])

    def _read_subgroups(self, subgroups: Any, X: Any) -> Subgroups:
        if not count_rows(X):
            raise ValueError("X has no rows.")
        found = read_subgroups(subgroups, count_rows(X), X)
        if self.balance == "per_group" and found.columns is None:
            raise ValueError(
                "balance='per_group' reads the subgroup of each row when it predicts, so "
                "subgroups must name columns of X."
            )
        return found

    def _template(self) -> Any:
        if self.estimator is None:
            return LogisticRegression(max_iter=1000)
        return self.estimator

    def _start_fit(self, X: Any) -> None:
        """Forget the last fit, and note the columns of X if it has any."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._check_columns(X, reset=True)

    def _check_columns(self, X: Any, *, reset: bool) -> None:
        if not isinstance(X, dict) and not is_lazy(X):
            validate_data(self, X, skip_check_array=True, reset=reset)

    def _set_model(self, model: Model, tuned: Tuned | None, subgroups: Subgroups) -> None:
        self._model, self._tuned = model, tuned
        self._thresholds_by = None
        if self.balance == "per_group":
            codes = {name: code for code, name in enumerate(subgroups.names)}
            self._thresholds_by = (subgroups.columns, codes)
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
