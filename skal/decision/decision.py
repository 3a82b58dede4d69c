"""From a fitted model's scores to classes and probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from skal.data import Rows, Subgroups, read_subgroups
from skal.decision.calibration import Calibration
from skal.models import ClassifierAdapter


@dataclass(frozen=True)
class Decision:
    """Predict as the model does. Columns stand for `model.classes`."""

    model: ClassifierAdapter
    #: What was left out or added on the way, and why.
    notes: list[str]

    def predict(self, X: Rows) -> np.ndarray:
        """Return the class of each row."""
        return self.model.predict(X)

    def proba(self, X: Rows) -> np.ndarray:
        """Return the probabilities behind `predict`."""
        return self.model.scores(X)

    def decision_values(self, X: Rows) -> np.ndarray:
        """Return the decision values behind `predict`."""
        return self.model.decision_values(X)


@dataclass(frozen=True)
class TunedDecision(Decision):
    """Predict the class with the highest calibrated logit plus offset."""

    calibration: Calibration
    #: A row for each subgroup that has its own, and a last row for all others.
    offsets: np.ndarray
    #: The fit on real labels, often `model` itself, and its calibration to the population.
    base: ClassifierAdapter
    base_calibration: Calibration
    #: The names and columns of the subgroups, if they have offsets of their own.
    subgroups: Subgroups | None

    def predict(self, X: Rows) -> np.ndarray:
        """Return the class of each row."""
        return self.model.classes[self.decision_values(X).argmax(axis=1)]

    def proba(self, X: Rows) -> np.ndarray:
        """Return the probabilities behind `predict`."""
        return softmax(self.decision_values(X), axis=1)

    def decision_values(self, X: Rows) -> np.ndarray:
        """Return the shifted logits."""
        logits = self.calibration.logits(self.model.scores(X))
        if self.subgroups is None:
            return logits + self.offsets[-1]
        found = read_subgroups(self.subgroups.columns, X, by_name=True)
        return logits + self.offsets[found.codes_among(self.subgroups.names)]

    def calibrated_proba(self, X: Rows) -> np.ndarray:
        """Return probabilities at the population's class rates."""
        return softmax(self.base_calibration.logits(self.base.scores(X)), axis=1)
