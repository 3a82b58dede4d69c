"""The final model and its decision, shared by skal's estimators."""

from skal.balance.classifier import BalancedClassifier
from skal.balance.weights import group_weights

__all__ = ["BalancedClassifier", "group_weights"]
