"""Spend few labels or training rows so that the worst class or group does well."""

from skal import metrics, strategies
from skal.active import ActiveLearner, StablePredictions
from skal.reducr import REDUCRSelector

__version__ = "0.1.0"

__all__ = ["ActiveLearner", "REDUCRSelector", "StablePredictions", "metrics", "strategies"]
