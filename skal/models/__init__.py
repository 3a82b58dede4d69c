"""The one place that knows what kind of estimator it holds."""

from skal.models.adapter import ClassifierAdapter
from skal.models.cross_fit import CrossFit, RefitError, attempt_fit, cross_fit, refitting
from skal.models.kinds import adapt

__all__ = [
    "ClassifierAdapter",
    "CrossFit",
    "RefitError",
    "adapt",
    "attempt_fit",
    "cross_fit",
    "refitting",
]
