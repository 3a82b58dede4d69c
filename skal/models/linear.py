"""Build class factors into the coefficients of a linear classifier."""

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from skal.data import Estimator

_SOFTMAX_MODELS = LogisticRegression | LogisticRegressionCV | LinearDiscriminantAnalysis


def is_linear(classifier: Estimator, has_proba: bool) -> bool:
    """Tell whether the log of its scores is X @ coef_.T + intercept_, up to a constant."""
    if not {"coef_", "intercept_"} <= set(vars(classifier)):
        return False
    is_sigmoid = (
        getattr(classifier, "loss", None) == "log_loss" and len(classifier.classes_) == 2
    )
    return not has_proba or is_sigmoid or isinstance(classifier, _SOFTMAX_MODELS)


def shift_logits(classifier: Estimator, log_factors: np.ndarray, slope: float) -> None:
    """Change a linear classifier in place, to give slope × (its logits + log_factors)."""
    offsets = np.diff(log_factors) if len(log_factors) == 2 else log_factors
    intercept = slope * (classifier.intercept_ + offsets)
    classifier.coef_ = float(slope) * classifier.coef_
    classifier.intercept_ = intercept.astype(classifier.coef_.dtype)
