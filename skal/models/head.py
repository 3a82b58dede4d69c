"""The classifier at the end of a wrapped estimator."""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import has_fit_parameter

from skal.models.blocks import row_blocks
from skal.models.labels import ignoring_class_count_warning
from skal.models.rows import NotNumericError, as_matrix, as_rows, take_rows
from skal.models.selection import Selection
from skal.models.threads import threads_for


class Head:
    """Fit, score and embed with a scikit-learn classifier.

    Other kinds of classifier, such as nets, override what differs for them.
    """

    #: Whether the embedding is learnt, rather than the classifier's input.
    learns_embedding = False
    #: Whether batches are selected inside the classifier's own loop, by `fit_selecting`.
    selects_in_training = False
    #: The labels of the last fit, where the classifier was only given numbers for them.
    _seen: np.ndarray | None = None

    def __init__(
        self, classifier: Any, seed: int, known_classes: np.ndarray, layer: str | None
    ) -> None:
        self.classifier = classifier
        self.seed = seed
        self.known_classes = known_classes
        self.layer = layer

    @property
    def is_costly(self) -> bool:
        """Whether a fit is too slow to be repeated for cross-validation."""
        return False

    @property
    def classes(self) -> np.ndarray:
        """The labels that the columns of `scores` stand for."""
        return np.asarray(self.classifier.classes_) if self._seen is None else self._seen

    @property
    def has_proba(self) -> bool:
        """Whether `scores` gives probabilities."""
        return self.offers("predict_proba")

    @property
    def has_scores(self) -> bool:
        """Whether the classifier gives probabilities or a decision value a class."""
        pairwise = getattr(self.classifier, "decision_function_shape", None) == "ovo"
        return self.has_proba or (self.offers("decision_function") and not pairwise)

    @property
    def takes_weights(self) -> bool:
        """Whether `sample_weight` reaches every predictor in the classifier."""
        return all(has_fit_parameter(part, "sample_weight") for part in self._predictors())

    @property
    def balances_classes(self) -> bool:
        """Whether the classifier evens out the classes by itself."""
        return any(
            str(getattr(part, "class_weight", None)).startswith("balanced")
            or getattr(part, "sampling_strategy", None) is not None
            for part in self._predictors()
        )

    @property
    def has_class_weights(self) -> bool:
        """Whether the user weighted the classes, evenly or not."""
        return self.balances_classes or any(
            getattr(part, "class_weight", None) is not None for part in self._predictors()
        )

    @property
    def can_warm_start(self) -> bool:
        """Whether a fit can go on from the last one."""
        # An ensemble's `warm_start` only adds members: the old ones never see new labels.
        params = self.classifier.get_params(deep=False)
        is_ensemble = "n_estimators" in params or "max_leaf_nodes" in params
        return "warm_start" in params and not is_ensemble

    def offers(self, method: str) -> bool:
        """Tell whether the classifier has this method, or will have it once fitted."""
        # A default stacking model hides all its methods until then, `predict` too.
        is_settled = hasattr(self.classifier, "predict")
        return hasattr(self.classifier if is_settled else type(self.classifier), method)

    def open_pool(self, X: Any) -> Any:
        """Return X in the form in which all fits of one run share it."""
        return X

    def check_input(self, X: Any) -> None:
        """Refuse input that the classifier is known not to take."""
        # Only the tags of scikit-learn's own plain classifiers can be trusted.
        is_own = type(self.classifier).__module__.startswith("sklearn.")
        if not is_own or isinstance(self.classifier, FrozenEstimator):
            return
        tags = get_tags(self.classifier)
        takes_categories = hasattr(self.classifier, "categorical_features")
        if len(self._predictors()) > 1 or tags.no_validation or takes_categories:
            return
        for rows in row_blocks(X := as_rows(X)):
            check_array(
                take_rows(X, rows),
                accept_sparse=tags.input_tags.sparse,
                ensure_all_finite="allow-nan" if tags.input_tags.allow_nan else True,
                estimator=self.classifier,
                input_name="X",
            )

    def start_from(self, previous: "Head", X: Any, y: np.ndarray) -> None:
        """Make the next fit go on from `previous`, if classes and columns still match."""
        width = getattr(previous.classifier, "n_features_in_", None)
        if np.shape(X)[1:] != (width,) or len(previous.classes) != len(np.unique(y)):
            return
        vars(self.classifier).update(deepcopy(vars(previous.classifier)))
        self.classifier.set_params(warm_start=True)
        # An MLP would hold its loss on the new rows against its best on the old, and stop.
        if getattr(self.classifier, "best_loss_", None) is not None:
            self.classifier.best_loss_ = np.inf
        if getattr(self.classifier, "best_validation_score_", None) is not None:
            self.classifier.best_validation_score_ = -np.inf

    def fit(self, X: Any, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Fit in place; a classifier that takes no weights gets repeated rows."""
        X, y, weights = self._weigh_or_repeat(X, y, weights)
        fit_params = {} if weights is None else {"sample_weight": weights}
        # The weights are skal's own, so the user need not have requested them.
        no_routing = config_context(enable_metadata_routing=False)
        with no_routing, threads_for(X), ignoring_class_count_warning():
            self.classifier.fit(X, y, **fit_params)

    def fit_selecting(self, X: Any, y: np.ndarray, selection: Selection) -> None:
        """Train on the part of each large batch that `selection` chooses; nets only."""
        raise NotImplementedError

    def update(self, X: Any, y: np.ndarray) -> None:
        """Learn from one more batch, through `partial_fit`."""
        with ignoring_class_count_warning():
            self.classifier.partial_fit(X, y, classes=self.known_classes)

    def predict(self, X: Any) -> np.ndarray:
        """Return the classifier's own predictions."""
        return self.classifier.predict(X)

    def as_proba(self, scores: np.ndarray) -> np.ndarray:
        """Return probabilities as they are, or the softmax of decision values."""
        return scores if self.has_proba else softmax(scores, axis=1)

    def scores(self, X: Any) -> np.ndarray:
        """Return probabilities or, failing those, decision values; a column a class."""
        if self.has_proba:
            return np.asarray(self.classifier.predict_proba(X))
        return self.decision_values(X)

    def decision_values(self, X: Any) -> np.ndarray:
        """Return `decision_function` with a column a class, for two classes too."""
        values = np.asarray(self.classifier.decision_function(X))
        return np.column_stack([-values, values]) / 2 if values.ndim == 1 else values

    def align(self, scores: np.ndarray, classes: np.ndarray, fill: float) -> np.ndarray:
        """Give `scores` a column for each of `classes`, filling those never seen."""
        if np.array_equal(self.classes, classes):
            return scores
        aligned = np.full((len(scores), len(classes)), fill, dtype=scores.dtype)
        aligned[:, np.searchsorted(classes, self.classes)] = scores
        return aligned

    def embed(self, X: Any) -> Any:
        """Return the matrix on which distances between rows are measured."""
        try:
            return as_matrix(X)
        except (TypeError, ValueError) as error:
            raise NotNumericError(
                "The strategy measures distances on the input of "
                f"{type(self.classifier).__name__}, which must be numeric. Encode it in "
                f"an earlier step of a Pipeline. {error}"
            ) from error

    def scores_beside_embeddings(self, X: Any) -> np.ndarray:
        """Return both side by side, from one pass; only where the embedding is learnt."""
        raise NotImplementedError

    def _weigh_or_repeat(
        self, X: Any, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        if weights is None or self.takes_weights:
            return X, y, weights
        rows = _repeat_by_weight(weights, self.seed)
        return take_rows(as_rows(X), rows), y[rows], None

    def _predictors(self) -> list[Any]:
        nested = self.classifier.get_params(deep=True).values()
        parts = [self.classifier, *nested]
        return [p for p in parts if hasattr(type(p), "predict")]


def _repeat_by_weight(weights: np.ndarray, seed: int) -> np.ndarray:
    """Return positions in proportion to the weights, with every row at least once."""
    rng = np.random.default_rng(seed)
    copies = weights / weights.min()
    counts = np.floor(copies + rng.random(len(copies))).astype(np.intp)
    return np.repeat(np.arange(len(weights)), counts)
