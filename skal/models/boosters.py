"""Adapters for the boosting libraries, whose settings assume that every class is seen."""

import numpy as np

from skal.data import Rows
from skal.models.adapter import ClassifierAdapter

_LIGHTGBM_MULTICLASS = ("multi", "softmax", "ova", "ovr")


class XGBoostAdapter(ClassifierAdapter):
    """Numbers the classes of each fit: XGBoost takes 0, 1, 2, … with none left out."""

    def _fit(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        self._seen, places = np.unique(y, return_inverse=True)
        if len(self._seen) == 2 and str(self.classifier.objective).startswith("multi:"):
            self.classifier.set_params(objective="binary:logistic", num_class=None)
        super()._fit(X, places, weights)

    def _predict(self, X: Rows) -> np.ndarray:
        return self.classes[super()._predict(X)]


class LightGBMAdapter(ClassifierAdapter):
    """Fits the number of classes and their weights to the classes of each fit."""

    def _fit(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        seen, by_class = np.unique(y).tolist(), self.classifier.class_weight
        if str(self.classifier.objective).startswith(_LIGHTGBM_MULTICLASS):
            self.classifier.set_params(num_class=len(seen))
        if isinstance(by_class, dict):
            self.classifier.set_params(class_weight={c: by_class.get(c, 1) for c in seen})
        super()._fit(X, y, weights)


class CatBoostAdapter(ClassifierAdapter):
    """Sorts CatBoost's columns, and drops those of classes that it only knows by name."""

    @property
    def classes(self) -> np.ndarray:
        """The labels that the columns of `scores` stand for, sorted."""
        return np.sort(super().classes)

    def _fit(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        self._seen, params = np.unique(y), self.classifier.get_params()
        by_class, seen = params.get("class_weights"), self._seen.tolist()
        if isinstance(by_class, list | tuple) and len(by_class) > len(seen):
            # While classes are unknown, so is the class that each weight is meant for.
            names = params.get("class_names") or self.known_classes.tolist()
            named = (
                dict(zip(names, by_class, strict=True))
                if len(names) == len(by_class)
                else {}
            )
            self.classifier.set_params(class_weights={c: named.get(c, 1) for c in names})
        n_named = max(
            len(params.get(key) or ()) for key in ("class_names", "class_weights")
        )
        if n_named > 2 and not {"loss_function", "objective"} & set(params):
            # Two labels imply Logloss.
            self.classifier.set_params(loss_function="MultiClass")
        super()._fit(X, y, weights)

    def _predict(self, X: Rows) -> np.ndarray:
        return self.classes[self._proba(X).argmax(axis=1)]

    def _proba(self, X: Rows) -> np.ndarray:
        own = self.classifier.classes_.tolist()
        proba = super()._proba(X)[:, [own.index(label) for label in self.classes.tolist()]]
        return proba / proba.sum(axis=1, keepdims=True)
