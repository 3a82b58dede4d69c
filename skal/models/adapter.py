"""The one interface through which skal fits and reads a wrapped estimator."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from inspect import signature
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn import config_context

from skal.data import (
    Dataset,
    Estimator,
    Labels,
    Rows,
    as_rows,
    draw_seed,
    map_rows,
    seeded_clone,
)
from skal.data.containers import NotNumericError, as_matrix, spread_rows, take_rows
from skal.data.dataset import Evening
from skal.data.target import ignoring_class_count_warning
from skal.data.threads import threads_for
from skal.models.abilities import Abilities
from skal.models.committee import member_proba
from skal.models.preprocessing import Preprocessing, split_pipeline

if TYPE_CHECKING:
    from skal.nets.selection import Selection

_UNLABELED_ROWS = 2**14
#: Repeating rows by their weights makes no more than about this many times as many.
_MAX_REPEATS = 20


class ClassifierAdapter(Abilities):
    """A seeded clone of a scikit-learn classifier or Pipeline.

    A frozen one is fitted from the start, and stays as it is. Adapters for other
    libraries override the private methods, which get the classifier's own input.
    """

    #: The labels of the last fit, where the classifier's `classes_` are something else.
    _seen: np.ndarray | None = None

    def __init__(
        self, estimator: Estimator, seed: int, classes: Any = (), layer: str | None = None
    ) -> None:
        self.template, self.seed, self.layer = estimator, seed, layer
        self.estimator = seeded_clone(estimator, seed)
        steps, self.classifier, self.is_frozen = split_pipeline(self.estimator)
        self.preprocessing = Preprocessing(steps)
        self.is_fitted = self.is_frozen
        #: All classes that the caller knows of, with labels or not.
        self.known_classes = np.asarray(classes)

    @property
    def classes(self) -> np.ndarray:
        """The labels that the columns of `scores` stand for, sorted."""
        return np.asarray(self.classifier.classes_) if self._seen is None else self._seen

    @property
    def numbers_classes(self) -> bool:
        """Whether the classifier on its own predicts numbers in place of the labels."""
        own = np.sort(self.classifier.classes_)
        return repr(own.tolist()) != repr(self.classes.tolist())  # tells False from 0

    @property
    def is_incremental(self) -> bool:
        """Whether `update` can take one batch at a time."""
        stops_early = getattr(self.classifier, "early_stopping", False)
        needs_all_rows = len(self.preprocessing) or self.balances_classes or stops_early
        return self.is_frozen or (self.offers("partial_fit") and not needs_all_rows)

    @property
    def can_embed_unlabeled(self) -> bool:
        """Whether `fit_unlabeled` is enough for `embed` to work."""
        return not self.learns_embedding and not self.preprocessing.needs_labels

    def fresh(self, seed: int, classes: Any = ()) -> Self:
        """Return an unfitted model of the same estimator, for these known classes."""
        model = type(self)(self.template, seed, classes, self.layer)
        model.preprocessing.adopt(self.preprocessing.shared)
        return model

    def fresh_for(self, labels: Labels) -> Self:
        """Return an unfitted model whose seed follows from this one's and the labels."""
        return self.fresh(draw_seed([self.seed, len(labels)]), labels.classes)

    def prepare_pool(self, X: Rows, n_steps: int | str) -> Rows:
        """Fit the steps that need no labels, for all `fresh` models; return X opened."""
        return self.open_pool(self.preprocessing.prepare_pool(X, n_steps))

    def open_pool(self, X: Rows) -> Rows:
        """Return X in the form in which all fits of one run share it."""
        return self.preprocessing.shared.open(X)

    def check_features(self, features: Rows) -> None:
        """Refuse input that the classifier cannot read, where its tags would not tell."""

    def fit(
        self,
        data: Dataset,
        *,
        evening: Evening = None,
        sampler: Estimator = None,
        start: "ClassifierAdapter | None" = None,
    ) -> Self:
        """Fit in place, from `start` if given. `evening` comes after the samplers."""
        if self.is_frozen:
            return self
        if sampler is not None:
            sampler = seeded_clone(sampler, self.seed)
        data = self.preprocessing.fit(data, sampler)
        weights = data.evened(evening).weights
        if weights is not None and not self.takes_weights:
            data, weights = data.take(repeat_by_weight(data, self.seed, evening)), None
        if start is not None:
            self._start_from(start, data)
        # The weights are skal's own, so the user need not have requested them.
        with config_context(enable_metadata_routing=False), ignoring_class_count_warning():
            self._fit(data.X, data.y, weights)
        self.is_fitted = True
        return self

    def fit_unlabeled(self, X: Rows) -> Self | None:
        """Fit the preprocessing alone on a sample of X; None if it needs labels."""
        # An error of another cause is raised again by the first fit on labels.
        failed = self.preprocessing.try_fit(spread_rows(X, _UNLABELED_ROWS), None)
        return None if failed else self

    def fit_selecting(self, data: Dataset, selection: "Selection") -> None:
        """Train on the part of each large batch that `selection` chooses; nets only."""
        raise NotImplementedError

    def update(self, data: Dataset) -> None:
        """Learn from one more batch."""
        if not self.is_frozen:
            weights = data.weights
            if weights is not None and not self._updates_with_weights:
                data, weights = data.take(repeat_by_weight(data, self.seed)), None
            self._update(data.X, data.y, weights)
        self.is_fitted = True

    def portable(self) -> Estimator:
        """Return a copy of the fitted estimator that takes the rows `scores` takes."""
        return deepcopy(self.estimator)

    def predict(self, X: Rows) -> np.ndarray:
        """Return the classifier's own predictions."""
        return self._predict(self.preprocessing.transform(X))

    def scores(self, X: Rows) -> np.ndarray:
        """Return probabilities or, failing those, decision values; a column a class."""
        if self.has_proba:
            return self._proba(self.preprocessing.transform(X))
        return self.decision_values(X)

    def decision_values(self, X: Rows) -> np.ndarray:
        """Return `decision_function` with a column a class, for two classes too."""
        features = self.preprocessing.transform(X)
        values = np.asarray(self.classifier.decision_function(features))
        return np.column_stack([-values, values]) / 2 if values.ndim == 1 else values

    def committee_proba(self, X: Rows) -> Iterator[np.ndarray]:
        """Yield the probabilities of each member, if the model `has_committee`."""
        return member_proba(self.classifier, self.preprocessing.transform(X))

    def embed(self, X: Rows) -> Any:
        """Return the dense or CSR matrix on which distances between rows are measured."""
        return self._embed(self.preprocessing.transform(X))

    def embed_if_numeric(self, X: Rows) -> Any:
        """Do as `embed`, but return None for rows that have no numeric form."""
        try:
            return self.embed(X)
        except NotNumericError:
            return None

    def scores_beside_embeddings(self, X: Rows) -> np.ndarray:
        """Return both side by side, from one pass; only where the embedding is learnt."""
        raise NotImplementedError

    def scores_of(
        self, X: Rows, rows: np.ndarray | None = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Return the scores of some or all rows of X, without copying them all at once."""
        return self.map(self.scores, X, rows, n_jobs)

    def scores_for(
        self, classes: np.ndarray, X: Rows, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Do as `scores_of`, with the lowest score for a class that this fit lacked."""
        scores = self.scores_of(X, rows)
        return self.align(scores, classes, fill=scores.min())

    def map(
        self,
        function: Callable[[Rows], np.ndarray],
        X: Rows,
        rows: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Apply a function that calls this model to blocks of X."""
        # A net fills the cores by itself, and its hooks and modes suit no second thread.
        return map_rows(function, X, rows, None if self.learns_embedding else n_jobs)

    def as_logits(self, scores: np.ndarray) -> np.ndarray:
        """Return decision values as they are, or the log of probabilities; -inf for 0."""
        with np.errstate(divide="ignore"):
            return (
                np.log(scores, dtype=np.float64) if self.has_proba else scores.astype(float)
            )

    def as_proba(self, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return probabilities, or the softmax of decision values, for these classes."""
        proba = scores if self.has_proba else softmax(scores, axis=1)
        return self.align(proba, classes, fill=0)

    def align(self, scores: np.ndarray, classes: np.ndarray, fill: float) -> np.ndarray:
        """Give `scores` a column for each of `classes`, filling those never seen."""
        if np.array_equal(self.classes, classes):
            return scores
        aligned = np.full((len(scores), len(classes)), fill, dtype=scores.dtype)
        aligned[:, np.searchsorted(classes, self.classes)] = scores
        return aligned

    def _start_from(self, previous: "ClassifierAdapter", data: Dataset) -> None:
        """Make the next fit go on from `previous`, if classes and columns still match."""
        width = getattr(previous.classifier, "n_features_in_", None)
        if np.shape(data.X)[1:] != (width,) or len(previous.classes) != len(set(data.y)):
            return
        self.classifier.__dict__.update(deepcopy(vars(previous.classifier)))
        self.classifier.set_params(warm_start=True)
        # An MLP would hold its loss on the new rows against its best on the old, and stop.
        if getattr(self.classifier, "best_loss_", None) is not None:
            self.classifier.best_loss_ = np.inf
        if getattr(self.classifier, "best_validation_score_", None) is not None:
            self.classifier.best_validation_score_ = -np.inf

    def _fit(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        with threads_for(X):
            self.classifier.fit(
                X, y, **({} if weights is None else {"sample_weight": weights})
            )
        if any(hasattr(part, "n_neighbors") for part in self._predictors()):
            # Too few rows only show here.
            self._predict(take_rows(as_rows(X), np.arange(1)))

    @property
    def _updates_with_weights(self) -> bool:
        return "sample_weight" in signature(self.classifier.partial_fit).parameters

    def _update(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        weighted = {} if weights is None else {"sample_weight": weights}
        with config_context(enable_metadata_routing=False), ignoring_class_count_warning():
            self.classifier.partial_fit(X, y, classes=self.known_classes, **weighted)

    def _predict(self, X: Rows) -> np.ndarray:
        return self.classifier.predict(X)

    def _proba(self, X: Rows) -> np.ndarray:
        return np.asarray(self.classifier.predict_proba(X))

    def _embed(self, X: Rows) -> Any:
        try:
            return as_matrix(X)
        except (TypeError, ValueError) as error:
            raise NotNumericError(
                f"The strategy measures distances on the input of {self.name}, which must "
                f"be numeric. Encode it in an earlier step of a Pipeline. {error}"
            ) from error


def repeat_by_weight(data: Dataset, seed: int, evening: Evening = None) -> np.ndarray:
    """Return positions that stand for the weights, times those that even the rows out.

    A row of the usual weight is there at least once, and so is each class. Lighter rows
    are drawn by chance: copies of all the others would defeat a model such as neighbours.
    """
    rng, weights = np.random.default_rng(seed), data.row_weights
    unit = max(np.median(weights[weights > 0]), weights.mean() / _MAX_REPEATS)
    factors = replace(data, weights=None).evened(evening).row_weights
    copies = weights / unit * factors / factors.min()
    counts = np.floor(copies + rng.random(len(copies))).astype(np.intp)
    heaviest = pd.Series(copies).groupby(data.y).idxmax().to_numpy()
    counts[heaviest] = np.maximum(counts[heaviest], weights[heaviest] > 0)
    return np.repeat(np.arange(len(weights)), counts)
