"""The final model and its decision, shared by skal's estimators."""

from skal.balance.classifier import BalancedClassifier
from skal.balance.survey import HeldOut
from skal.balance.tuning import Tuned, tune_on_holdout, tune_on_pool, underfits
from skal.balance.weights import BALANCES, is_tuning, training_weights

__all__ = [
    "BALANCES",
    "BalancedClassifier",
    "HeldOut",
    "Tuned",
    "is_tuning",
    "training_weights",
    "tune_on_holdout",
    "tune_on_pool",
    "underfits",
]
