"""Spend few labels or training rows so that the worst class or group does well."""

from skal import metrics, strategies
from skal.active import ActiveLearner, StablePredictions
from skal.campaign import Campaign, DisagreementWarning, TerminalOracle
from skal.evaluation import compare
from skal.reducr import REDUCRSelector

__version__ = "0.1.0"

__all__ = [
    "ActiveLearner",
    "Campaign",
    "DisagreementWarning",
    "REDUCRSelector",
    "StablePredictions",
    "TerminalOracle",
    "compare",
    "metrics",
    "strategies",
]
