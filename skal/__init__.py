"""Spend few labels or training rows so that the worst class or group does well."""

from skal import metrics, objectives, strategies
from skal.active import ActiveLearner, StablePredictions
from skal.campaign import Campaign, DisagreementWarning, TerminalOracle
from skal.decision import DecisionDisplay, TunedDecisionClassifier
from skal.evaluation import compare
from skal.reducr import REDUCRSelector

__version__ = "0.2.0"

__all__ = [
    "ActiveLearner",
    "Campaign",
    "DecisionDisplay",
    "DisagreementWarning",
    "REDUCRSelector",
    "StablePredictions",
    "TerminalOracle",
    "TunedDecisionClassifier",
    "compare",
    "metrics",
    "objectives",
    "strategies",
]
