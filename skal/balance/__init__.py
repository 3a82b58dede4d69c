"""The final model and its decision, shared by skal's estimators."""

from skal.balance.classifier import BalancedClassifier
from skal.balance.tuning import HeldOut, Tuned, tune_on_pool
from skal.balance.weights import group_weights

__all__ = ["BalancedClassifier", "HeldOut", "Tuned", "group_weights", "tune_on_pool"]
