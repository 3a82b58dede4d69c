"""The members of an ensemble that averages their probabilities."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.utils import check_array

from skal.data import Estimator, Rows

_FORESTS = RandomForestClassifier | ExtraTreesClassifier


def is_committee(classifier: Estimator) -> bool:
    """Tell whether each member is a whole model; in boosting, one is only a correction."""
    if isinstance(classifier, VotingClassifier):
        return classifier.voting == "soft"
    if isinstance(classifier, BaggingClassifier):
        return classifier.estimator is None or hasattr(
            classifier.estimator, "predict_proba"
        )
    return isinstance(classifier, _FORESTS)


def member_proba(ensemble: Estimator, X: Rows) -> Iterator[np.ndarray]:
    """Yield each member's probabilities, a column for each of the ensemble's classes."""
    if not isinstance(
        ensemble, VotingClassifier
    ):  # the others fit theirs on plain matrices
        dtype = np.float32 if isinstance(ensemble, _FORESTS) else None
        X = check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)
    subsets = getattr(ensemble, "estimators_features_", None)
    for place, member in enumerate(ensemble.estimators_):
        own = member.predict_proba(X if subsets is None else X[:, subsets[place]])
        proba = np.zeros((len(own), len(ensemble.classes_)))
        proba[:, member.classes_.astype(np.intp)] = own  # a member may have missed a class
        yield proba
