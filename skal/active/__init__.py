"""LabelingRun, the one owner of a run, and ActiveLearner, its scikit-learn face."""

from skal.active.learner import ActiveLearner
from skal.active.report import Report
from skal.active.stopping import Progress, StablePredictions

__all__ = ["ActiveLearner", "Progress", "Report", "StablePredictions"]
