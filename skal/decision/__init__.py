"""The final model and its decision, in which all of skal's estimators end."""

from skal.decision.classifier import TunedDecisionClassifier
from skal.decision.decision import Decision
from skal.decision.display import DecisionDisplay

__all__ = ["Decision", "DecisionDisplay", "TunedDecisionClassifier"]
