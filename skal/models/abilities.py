"""What a classifier can do, as far as its methods and parameters tell."""

from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import has_fit_parameter

from skal.data import Estimator
from skal.models.committee import is_committee


class Abilities:
    """The half of `ClassifierAdapter` that answers questions before any fit."""

    classifier: Estimator
    is_frozen: bool

    #: Whether the embedding is learnt, rather than the classifier's input.
    learns_embedding = False

    @property
    def name(self) -> str:
        """The class name of the classifier, for messages."""
        return type(self.classifier).__name__

    @property
    def is_costly(self) -> bool:
        """Whether a fit is too slow to be repeated for cross-validation."""
        return False

    @property
    def can_retrain(self) -> bool:
        """Whether a further fit, on thousands of rows, is possible and affordable."""
        return not (self.is_frozen or self.is_costly)

    @property
    def selects_in_training(self) -> bool:
        """Whether batches can be selected inside the classifier's own training loop."""
        return False

    @property
    def has_proba(self) -> bool:
        """Whether the scores are probabilities."""
        return self.offers("predict_proba")

    @property
    def has_scores(self) -> bool:
        """Whether the classifier gives probabilities or a decision value a class."""
        pairwise = getattr(self.classifier, "decision_function_shape", None) == "ovo"
        return self.has_proba or (self.offers("decision_function") and not pairwise)

    @property
    def has_committee(self) -> bool:
        """Whether the classifier can give several predictions for each row."""
        return is_committee(self.classifier)

    @property
    def embedding_classifier(self) -> Estimator:
        """An estimator like the classifier that takes embeddings; a net's last layer."""
        if self.learns_embedding:
            return LogisticRegression(max_iter=1000)
        return FrozenEstimator(self.classifier) if self.is_frozen else self.classifier

    @property
    def takes_weights(self) -> bool:
        """Whether `sample_weight` reaches every predictor in the classifier."""
        return all(has_fit_parameter(part, "sample_weight") for part in self._predictors())

    @property
    def balances_classes(self) -> bool:
        """Whether the classifier makes up for rare classes by itself."""
        return any(
            str(params.get("class_weight")).startswith("balanced")
            or params.get("sampling_strategy") is not None
            or params.get("scale_pos_weight") not in (None, 1)
            or params.get("is_unbalance")
            or params.get("auto_class_weights") not in (None, "None")
            for params in (part.get_params(deep=False) for part in self._predictors())
        )

    @property
    def has_class_weights(self) -> bool:
        """Whether the user weighted the classes, evenly or not."""
        return self.balances_classes or any(
            part.get_params(deep=False).get(name) is not None
            for part in self._predictors()
            for name in ("class_weight", "class_weights")
        )

    @property
    def can_warm_start(self) -> bool:
        """Whether a fit can go on from the last one."""
        # An ensemble's `warm_start` only adds members: the old ones never see new labels.
        params = self.classifier.get_params(deep=False)
        is_ensemble = "n_estimators" in params or "max_leaf_nodes" in params
        return self.is_frozen or ("warm_start" in params and not is_ensemble)

    def offers(self, method: str) -> bool:
        """Tell whether the classifier has this method, or will have it once fitted."""
        # A default stacking model hides all its methods until then, `predict` too.
        is_settled = hasattr(self.classifier, "predict")
        return hasattr(self.classifier if is_settled else type(self.classifier), method)

    def _predictors(self) -> list[Estimator]:
        parts = [self.classifier, *self.classifier.get_params(deep=True).values()]
        return [
            part
            for part in parts
            if all(hasattr(type(part), m) for m in ("predict", "get_params"))
        ]
