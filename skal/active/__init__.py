"""The one query loop, and its two faces: ActiveLearner and Campaign."""

from skal.active.campaign import Campaign, DisagreementWarning, Report, TerminalOracle
from skal.active.learner import ActiveLearner
from skal.active.stopping import Progress, StablePredictions

__all__ = [
    "ActiveLearner",
    "Campaign",
    "DisagreementWarning",
    "Progress",
    "Report",
    "StablePredictions",
    "TerminalOracle",
]
