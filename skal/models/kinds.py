"""Choose the adapter for an estimator."""

import sys
from typing import Any

from skal.data import Estimator
from skal.models.adapter import ClassifierAdapter
from skal.models.boosters import CatBoostAdapter, LightGBMAdapter, XGBoostAdapter
from skal.models.preprocessing import split_pipeline


def adapt(
    estimator: Estimator, seed: int, classes: Any = (), layer: str | None = None
) -> ClassifierAdapter:
    """Return an adapter around a seeded clone of a classifier or Pipeline."""
    return _adapter_class(split_pipeline(estimator)[1])(estimator, seed, classes, layer)


def _adapter_class(classifier: Estimator) -> type[ClassifierAdapter]:
    def is_a(module: str, name: str) -> bool:
        # Whoever holds one of their classifiers has imported the library.
        return isinstance(classifier, getattr(sys.modules.get(module), name, ()))

    if is_a("skorch", "NeuralNet"):
        from skal.models.net import NetAdapter
        from skal.models.resnet import ResNetAdapter

        return ResNetAdapter if is_a("skal.nets", "ResNetClassifier") else NetAdapter
    if is_a("xgboost", "XGBClassifier"):
        return XGBoostAdapter
    if is_a("lightgbm", "LGBMClassifier"):
        return LightGBMAdapter
    return CatBoostAdapter if is_a("catboost", "CatBoostClassifier") else ClassifierAdapter
