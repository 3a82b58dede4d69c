"""The head for XGBoost, which only takes the labels 0, 1, 2, … with none left out."""

from typing import Any

import numpy as np

from skal.models.head import Head


class NumberingHead(Head):
    """Numbers the classes of each fit, since a rare one may have no label yet."""

    def fit(self, X: Any, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Fit on each label's place among those in `y`."""
        self._seen, places = np.unique(y, return_inverse=True)
        if len(self._seen) == 2 and str(self.classifier.objective).startswith("multi:"):
            self.classifier.set_params(objective="binary:logistic", num_class=None)
        super().fit(X, places, weights)

    def predict(self, X: Any) -> np.ndarray:
        """Return the labels that the classifier's numbers stand for."""
        return self.classes[super().predict(X)]
