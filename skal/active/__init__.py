"""The query loop and the estimator built on it."""

from skal.active.learner import ActiveLearner
from skal.active.stopping import Progress, StablePredictions

__all__ = ["ActiveLearner", "Progress", "StablePredictions"]
