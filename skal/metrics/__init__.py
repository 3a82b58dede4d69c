"""Metrics and scorers for the worst class or group."""

from skal.metrics.accuracy import (
    subgroup_report,
    worst_class_accuracy,
    worst_group_accuracy,
)
from skal.metrics.scorer import make_worst_group_scorer

__all__ = [
    "make_worst_group_scorer",
    "subgroup_report",
    "worst_class_accuracy",
    "worst_group_accuracy",
]
