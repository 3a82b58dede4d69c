"""The steps of a Pipeline before its classifier."""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skal.data import Estimator, Rows, TrainingSet
from skal.models.resampling import reads_raw_rows, resample


def split_pipeline(estimator: Estimator) -> tuple[list[Estimator], Estimator, bool]:
    """Return the steps before the classifier, the classifier, and whether it is frozen."""
    *steps, last = _flatten(estimator)
    is_frozen = isinstance(last, FrozenEstimator)
    return steps, last.estimator if is_frozen else last, is_frozen


@dataclass
class Preprocessing:
    """Fits transformers and samplers one by one.

    Weights can then be computed after the samplers and handed to the classifier,
    whatever the routing settings.
    """

    steps: list[Estimator]
    #: The samplers that the last fit left out, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def resamples(self) -> bool:
        """Whether one of the steps is a sampler."""
        return any(map(_is_sampler, self.steps))

    @property
    def needs_labels(self) -> bool:
        """Whether a transformer declares that it needs labels."""
        return any(
            hasattr(part, "__sklearn_tags__")
            and not isinstance(part, type)
            and get_tags(part).target_tags.required
            for step in self._transformers()
            if not isinstance(step, FrozenEstimator)
            for part in (step, *step.get_params(deep=True).values())
        )

    def fit(self, data: TrainingSet, sampler: Estimator = None) -> TrainingSet:
        """Fit the steps, and return what the classifier is to train on."""
        steps = list(self.steps)
        if sampler is not None:
            steps.insert(0 if reads_raw_rows(sampler) else len(steps), sampler)
        for step in steps:
            if not _is_sampler(step):
                data = replace(data, X=_fit_transform(step, data.X, data.y))
                continue
            try:
                data = resample(step, data)
            except Exception as error:
                name = type(step).__name__
                self.notes.append(f"Fitted without the sampler {name}: {error}")
        return data

    def try_fit(self, X: Rows, y: np.ndarray | None) -> Exception | None:
        """Fit the transformers alone, and return their error if they fail."""
        try:
            for step in self._transformers():
                X = _fit_transform(step, X, y)
        except Exception as error:
            return error
        return None

    def transform(self, X: Rows) -> Rows:
        """Return the classifier's input for these rows."""
        for step in self._transformers():
            X = step.transform(X)
        return X

    def _transformers(self) -> list[Estimator]:
        return [step for step in self.steps if not _is_sampler(step)]


def _is_sampler(step: Estimator) -> bool:
    return hasattr(step, "fit_resample")


def _flatten(estimator: Estimator) -> list[Estimator]:
    """List the steps of nested Pipelines; those of a frozen one stay frozen."""
    if isinstance(estimator, FrozenEstimator):
        return [FrozenEstimator(step) for step in _flatten(estimator.estimator)]
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [leaf for step in steps for leaf in _flatten(step)]


def _fit_transform(step: Estimator, X: Rows, y: np.ndarray | None) -> Rows:
    if isinstance(step, FrozenEstimator):
        return step.transform(X)
    if hasattr(step, "fit_transform"):
        return step.fit_transform(X, y)
    return step.fit(X, y).transform(X)
