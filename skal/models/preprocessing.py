"""The steps of a Pipeline before its classifier."""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skal.data import Dataset, Estimator, Rows
from skal.data.containers import source_rows
from skal.models.pool_features import PoolSteps, fit_pool_steps, fit_transform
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

    #: The steps that each fit fits anew.
    steps: list[Estimator]
    #: Those before them, which were fitted once on the pool.
    shared: PoolSteps = field(default_factory=PoolSteps)
    #: The samplers that the last fit left out, and why.
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.shared.steps) + len(self.steps)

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

    def prepare_pool(self, X: Rows, n_steps: int | str) -> Rows:
        """Fit the leading steps that need no labels; return X, with their output kept."""
        if not isinstance(n_steps, str) and len(self._transformers(n_steps)) < n_steps:
            raise ValueError(
                f"pool_steps={n_steps} needs a Pipeline that starts with as many "
                "transformers."
            )
        self.shared, X = fit_pool_steps(self.steps, X, n_steps)
        self.steps = self.steps[len(self.shared.steps) :]
        return X

    def adopt(self, shared: PoolSteps) -> None:
        """Make the first steps of this clone the fitted ones of another."""
        for own, fitted in zip(self.steps, shared.steps, strict=False):
            vars(own).update(vars(fitted))
        self.shared, self.steps = shared, self.steps[len(shared.steps) :]

    def fit(self, data: Dataset, sampler: Estimator = None) -> Dataset:
        """Fit the steps, and return what the classifier is to train on."""
        if sampler is not None and reads_raw_rows(sampler):
            data = self._resample(sampler, replace(data, X=source_rows(data.X)))
            sampler = None
        data = replace(data, X=self.shared.transform(data.X))
        for step in self.steps:
            if _is_sampler(step):
                data = self._resample(step, data)
            else:
                data = replace(data, X=fit_transform(step, data.X, data.y))
        return data if sampler is None else self._resample(sampler, data)

    def try_fit(self, X: Rows, y: np.ndarray | None) -> Exception | None:
        """Fit the transformers alone, and return their error if they fail."""
        X = self.shared.transform(X)
        try:
            for step in self._transformers():
                X = fit_transform(step, X, y)
        except Exception as error:
            return error
        return None

    def transform(self, X: Rows) -> Rows:
        """Return the classifier's input for these rows."""
        X = self.shared.transform(X)
        for step in self._transformers():
            X = step.transform(X)
        return X

    def _resample(self, sampler: Estimator, data: Dataset) -> Dataset:
        try:
            return resample(sampler, data)
        except Exception as error:
            self.notes.append(
                f"Fitted without the sampler {type(sampler).__name__}: {error}"
            )
            return data

    def _transformers(self, n_steps: int | None = None) -> list[Estimator]:
        return [step for step in self.steps[:n_steps] if not _is_sampler(step)]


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
