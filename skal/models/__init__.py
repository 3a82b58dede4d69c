"""The one place that knows what kind of estimator it holds."""

from skal.models.adapter import ClassifierAdapter
from skal.models.failures import attempt_fit
from skal.models.kinds import adapt

__all__ = ["ClassifierAdapter", "adapt", "attempt_fit"]
