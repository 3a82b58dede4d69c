"""The predicting half of skal's estimators."""

from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skal._sklearn import HasMethods, Interval, StrOptions
from skal.data import Estimator, Rows, as_rows
from skal.data.containers import Dict, Lazy, container
from skal.decision.decision import Decision
from skal.decision.export import to_sklearn
from skal.decision.final_fit import BALANCES, FinalFit
from skal.models.defaults import default_estimator
from skal.objectives import OBJECTIVES, Objective

#: The parameters that all subclasses have.
SHARED_CONSTRAINTS = {
    "estimator": [HasMethods(["fit", "get_params"]), None],
    "objective": [StrOptions(set(OBJECTIVES)), Objective, callable],
    "balance": [StrOptions(BALANCES), None],
    "pool_steps": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
    "random_state": ["random_state"],
}
#: What their `fit` asks for under metadata routing.
METADATA = dict.fromkeys(["subgroups", "groups", "sample_weight"], True)
_SCORE_METHODS = ("predict_proba", "decision_function")


def _is_tuned(self: "DecisionClassifier") -> bool:
    if hasattr(self, "estimator_"):
        return self.decision_.shift is not None
    has_scores = any(hasattr(self._template(), name) for name in _SCORE_METHODS)
    return has_scores and self._final_fit().is_tuned


def _estimator_has(method: str) -> Any:
    def check(self: "DecisionClassifier") -> bool:
        estimator = self.estimator_ if hasattr(self, "estimator_") else self._template()
        return hasattr(estimator, method) or (method == "predict_proba" and _is_tuned(self))

    return available_if(check)


class DecisionClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Base of the estimators that end with a fitted model and a decision."""

    estimator: Estimator
    classes_: np.ndarray

    __metadata_request__score = {"sample_weight": True}

    def predict(self, X: Rows) -> np.ndarray:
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
        return self.decision_.predict(X)

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Rows) -> np.ndarray:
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
        return self._aligned(self.decision_.proba(X))

    @available_if(_is_tuned)
    def predict_calibrated_proba(self, X: Rows) -> np.ndarray:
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
        X = self._checked(X)
        return self._aligned(self.decision_.calibrated_proba(X))

    @_estimator_has("decision_function")
    def decision_function(self, X: Rows) -> np.ndarray:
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
        X, lowest = self._checked(X), float(np.finfo(np.float32).min)
        values = self._aligned(self.decision_.decision_values(X), fill=lowest)
        return values[:, 1] - values[:, 0] if len(self.classes_) == 2 else values

    def to_sklearn(self) -> Estimator:
        """Return an estimator that predicts the same, and needs no skal to load or run.

        For a linear model, that is a copy of `estimator_` with the decision built into
        its coefficients. For another model of two classes, it is `estimator_` inside
        a `FixedThresholdClassifier`.

        Returns
        -------
        estimator
            Fitted, and made of scikit-learn's parts and your own.

        Raises
        ------
        ValueError
            For ``balance="per_group"``, a non-linear model of over two classes, or a
            model that holds one of skal's encoders or nets.
        """
        check_is_fitted(self)
        return to_sklearn(self.decision_)

    def _checked(self, X: Rows) -> Rows:
        check_is_fitted(self)
        return as_rows(X)

    def _aligned(self, scores: np.ndarray, fill: float = 0) -> np.ndarray:
        return self.decision_.model.align(scores, self.classes_, fill)

    def _final_fit(self) -> FinalFit:
        raise NotImplementedError

    def _template(self, X: Rows = None) -> Estimator:
        return default_estimator(X) if self.estimator is None else self.estimator

    def _start_fit(self, X: Rows) -> None:
        """Forget the last fit, and note the columns of X if it has any."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._check_columns(X, reset=True)

    def _check_columns(self, X: Rows, *, reset: bool) -> None:
        if not isinstance(container(X), Dict | Lazy):
            validate_data(self, X, skip_check_array=True, reset=reset)

    def _set_decision(self, decision: Decision) -> None:
        self.decision_, self.estimator_ = decision, decision.model.estimator
        if (found := decision.pool_subgroups) is not None:
            self.subgroups_ = pd.Index(found.names, tupleize_cols=False).to_numpy()[
                found.codes
            ]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(template := self._template(), "__sklearn_tags__"):
            inner = get_tags(template)
            tags.input_tags = deepcopy(inner.input_tags)
            tags.non_deterministic = inner.non_deterministic
            if inner.classifier_tags is not None:
                tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
                tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
        return tags
