"""The final model and its decision, in which both estimators end."""

from skal.decision.balancing import BALANCES, Balancing
from skal.decision.base import DecisionClassifier
from skal.decision.decision import Decision

__all__ = ["BALANCES", "Balancing", "Decision", "DecisionClassifier"]
