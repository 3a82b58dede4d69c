"""Turn a model and its decision into an estimator that needs no skal."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier

from skal.data import Estimator
from skal.decision.decision import Decision
from skal.models.linear import is_linear, shift_logits
from skal.models.preprocessing import split_pipeline

#: Probabilities near 1 round to it, while those of the other class stay apart near 0.
_MAX_THRESHOLD = 0.999


def to_sklearn(decision: Decision) -> Estimator:
    """Return a copy of the model that predicts as the decision does."""
    model, shift = decision.model, decision.shift
    if decision.subgroups is not None:
        raise ValueError(
            "balance='per_group' reads each row's subgroup when it predicts, which no "
            "scikit-learn estimator does. Apply decision_.class_factors yourself."
        )
    if own := next(_skal_parts(model.estimator), None):
        raise ValueError(f"The model holds {own}, which needs skal wherever it runs.")
    exported = model.portable()
    classifier = split_pipeline(exported)[1]
    if shift is not None and is_linear(classifier, model.has_proba):
        shift_logits(classifier, shift.log_factors[0], shift.slope)
        return exported
    if shift is not None and len(decision.classes) > 2:
        scores = (
            "predict_proba(X) * decision_.class_factors"
            if model.has_proba
            else "decision_function(X) + np.log(decision_.class_factors)"
        )
        raise ValueError(
            "With more than two classes, the decision can only be built into a linear "
            f"model whose probabilities, if any, are a softmax; {model.name} is none. Use "
            f"decision_.classes[(estimator_.{scores}).argmax(axis=1)]."
        )
    # Fitting these wrappers only tells them the classes: a frozen model reads no rows.
    no_rows = np.zeros((len(decision.classes), 1)), decision.classes
    if model.numbers_classes:
        voters = [("model", FrozenEstimator(exported))]
        exported = VotingClassifier(voters, voting="soft").fit(*no_rows)
    if shift is None:
        return exported
    label, threshold = _cut(decision)
    return FixedThresholdClassifier(
        FrozenEstimator(exported),
        threshold=float(threshold),
        pos_label=label,
        response_method="predict_proba" if model.has_proba else "decision_function",
    ).fit(*no_rows)


def _cut(decision: Decision) -> tuple[Any, float]:
    """Return one of two classes, and the score from which it is predicted."""
    first, second = decision.classes.tolist()
    if decision.model.has_proba and decision.threshold > _MAX_THRESHOLD:
        return first, decision.class_factors[1] / decision.class_factors.sum()
    return second, decision.threshold


def _skal_parts(estimator: Estimator) -> Iterator[str]:
    for part in (estimator, *estimator.get_params(deep=True).values()):
        if any(kind.__module__.startswith("skal.") for kind in type(part).__mro__):
            yield type(part).__name__
        elif isinstance(part, FrozenEstimator):
            yield from _skal_parts(part.estimator)
