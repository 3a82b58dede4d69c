"""A wrapped estimator, seen as preprocessing steps and a head."""

import sys
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skal._sklearn import InvalidParameterError, check_parameters
from skal.models.blocks import check_memory, map_rows
from skal.models.head import Head
from skal.models.numbering import NumberingHead
from skal.models.resampling import TrainingSet, reads_raw_rows, resample
from skal.models.rows import NotNumericError, as_rows, count_rows, spread_rows
from skal.models.seeding import seeded_clone

#: Below this many labels in a class, samplers and inner cross-validation may fail.
SCARCE_LABELS = 6
_TRIAL_ROWS = 1000
_UNLABELED_ROWS = 2**14


class Model:
    """A seeded clone of the user's estimator.

    A Pipeline is fitted step by step. Weights can then be computed after its
    samplers have run and handed to its last step, whatever the routing settings.
    """

    def __init__(
        self, estimator: Any, seed: int, classes: Any = (), layer: str | None = None
    ) -> None:
        self.template = estimator
        self.estimator = seeded_clone(estimator, seed)
        *self.steps, last = _flatten(self.estimator)
        self.is_frozen = isinstance(last, FrozenEstimator)
        classifier = last.estimator if self.is_frozen else last
        self.head = _head_class(classifier)(classifier, seed, np.asarray(classes), layer)

    @property
    def name(self) -> str:
        """The class name of the head, for messages."""
        return type(self.head.classifier).__name__

    @property
    def resamples(self) -> bool:
        """Whether one of the steps is a sampler."""
        return any(hasattr(step, "fit_resample") for step in self.steps)

    @property
    def has_supervised_step(self) -> bool:
        """Whether a step before the head declares that it needs labels."""
        return any(
            hasattr(part, "__sklearn_tags__")
            and not isinstance(part, type)
            and get_tags(part).target_tags.required
            for step in self._transformers()
            if not isinstance(step, FrozenEstimator)
            for part in (step, *step.get_params(deep=True).values())
        )

    @property
    def is_incremental(self) -> bool:
        """Whether the model can learn one batch at a time."""
        classifier = self.head.classifier
        needs_all_rows = self.head.balances_classes or getattr(
            classifier, "early_stopping", False
        )
        return not self.steps and hasattr(classifier, "partial_fit") and not needs_all_rows

    @property
    def can_embed_unlabeled(self) -> bool:
        """Whether `fit_unlabeled` is enough for the head's input to be an embedding."""
        return not self.head.learns_embedding and not self.has_supervised_step

    def fresh(self, seed: int, classes: Any = ()) -> Self:
        """Return an unfitted model of the same estimator, for these known classes."""
        return type(self)(self.template, seed, classes, self.head.layer)

    def open_pool(self, X: Any) -> Any:
        """Return X in the form in which all fits of one run share it."""
        return X if self.steps else self.head.open_pool(X)

    def check(self) -> None:
        """Refuse an estimator that is no classifier, or has a bad parameter."""
        kind = get_tags(self.head.classifier).estimator_type
        if kind not in ("classifier", None) or not self.head.offers("predict"):
            raise ValueError(
                f"estimator must be a classifier; {self.name} is a {kind or 'transformer'}."
            )
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                f"{self.name} takes a precomputed kernel or distance matrix, which "
                "cannot be sliced by row. Give it features instead."
            )
        if self.head.layer is not None and not self.head.learns_embedding:
            raise ValueError(f"embedding_layer needs a skorch net; {self.name} is none.")
        check_parameters(self.estimator)

    def check_input(self, X: Any, *, must_embed: bool = False) -> None:
        """Refuse an X that cannot be read, as far as that shows without labels."""
        if self.has_supervised_step:
            return
        trial, sample = self.fresh(0), spread_rows(X, _TRIAL_ROWS)
        if (error := trial._try_steps(sample, None)) is not None:
            # Not every step that needs labels says so. The same error with some is X's.
            made_up = np.arange(count_rows(sample)) % 2
            if repr(trial._try_steps(sample, made_up)) == repr(error):
                raise error
            return
        # Rows that the steps were not fitted on show what the first round would.
        features = trial.transform(spread_rows(X, 4 * _TRIAL_ROWS) if self.steps else X)
        trial.head.check_input(features)
        if must_embed and self.can_embed_unlabeled:
            points = trial.head.embed(spread_rows(as_rows(features), _TRIAL_ROWS))
            if self.steps:  # otherwise X itself serves
                size = points.data.nbytes * count_rows(X) / points.shape[0]
                check_memory(size, "The transformed pool, on which distances are measured,")

    def fit_unlabeled(self, X: Any) -> Self | None:
        """Fit the steps before the head on a sample of X; None if they need labels."""
        # An error of another cause is raised again by the first fit on labels.
        return None if self._try_steps(spread_rows(X, _UNLABELED_ROWS), None) else self

    def prepare(self, data: TrainingSet, sampler: Any = None) -> TrainingSet:
        """Fit the steps before the head, and return what the head is to train on."""
        steps = list(self.steps)
        if sampler is not None:
            position = 0 if reads_raw_rows(sampler) else len(steps)
            steps.insert(position, seeded_clone(sampler, self.head.seed))
        for step in steps:
            if hasattr(step, "fit_resample"):
                data = resample(step, data)
            else:
                data = replace(data, X=_fit_transform(step, data.X, data.y))
        return data

    def fit_head(
        self,
        data: TrainingSet,
        weights: np.ndarray | None = None,
        start: "Model | None" = None,
    ) -> Self:
        """Fit the head on prepared rows, going on from `start` if one is given."""
        if self.is_frozen:
            return self
        if start is not None:
            self.head.start_from(start.head, data.X, data.y)
        self.head.fit(data.X, data.y, weights)
        return self

    def transform(self, X: Any) -> Any:
        """Return the head's input for these rows."""
        for step in self._transformers():
            X = step.transform(X)
        return X

    def scores(self, X: Any) -> np.ndarray:
        """Return probabilities or decision values, a column for each of `head.classes`."""
        return self.head.scores(self.transform(X))

    def scores_of(
        self, X: Any, rows: np.ndarray | None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Return the scores of some or all rows of X, without copying them all at once."""
        return self.map(self.scores, X, rows, n_jobs)

    def map(
        self, function: Any, X: Any, rows: np.ndarray | None, n_jobs: int | None
    ) -> Any:
        """Apply a function that calls this model to blocks of X."""
        # A net fills the cores by itself, and its hooks and modes suit no second thread.
        return map_rows(function, X, rows, None if self.head.learns_embedding else n_jobs)

    def embeddings(self, X: Any) -> Any:
        """Return the embeddings of these rows, or None if they have no numeric form."""
        try:
            return self.head.embed(self.transform(X))
        except NotNumericError:
            return None

    def predict(self, X: Any) -> np.ndarray:
        """Return the head's own predictions."""
        return self.head.predict(self.transform(X))

    def _try_steps(self, X: Any, y: np.ndarray | None) -> Exception | None:
        try:
            for step in self._transformers():
                X = _fit_transform(step, X, y)
        except Exception as error:
            return error
        return None

    def _transformers(self) -> list[Any]:
        return [step for step in self.steps if not hasattr(step, "fit_resample")]


def more_labels_may_cure(error: ValueError, class_counts: np.ndarray) -> bool:
    """Tell whether an estimator's error may be due to a class with few labels."""
    is_scarce = class_counts.min() < SCARCE_LABELS
    return is_scarce and not isinstance(error, InvalidParameterError)


def _head_class(classifier: Any) -> type[Head]:
    # Whoever holds one of their classifiers has imported the library.
    xgboost, skorch = sys.modules.get("xgboost"), sys.modules.get("skorch")
    if xgboost is not None and isinstance(classifier, xgboost.XGBClassifier):
        return NumberingHead
    if skorch is None or not isinstance(classifier, skorch.NeuralNet):
        return Head
    from skal.nets.resnet_head import head_class

    return head_class(classifier)


def _flatten(estimator: Any) -> list[Any]:
    """List the steps of nested Pipelines; those of a frozen one stay frozen."""
    if isinstance(estimator, FrozenEstimator):
        return [FrozenEstimator(step) for step in _flatten(estimator.estimator)]
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [leaf for step in steps for leaf in _flatten(step)]


def _fit_transform(step: Any, X: Any, y: np.ndarray | None) -> Any:
    if isinstance(step, FrozenEstimator):
        return step.transform(X)
    if hasattr(step, "fit_transform"):
        return step.fit_transform(X, y)
    return step.fit(X, y).transform(X)
