"""TunedDecisionClassifier: the decision alone, on labels that are there already."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from skal._sklearn import HasMethods, check_parameters
from skal.data import (
    Dataset,
    Estimator,
    Labels,
    Rows,
    draw_seed,
    read_labels,
)
from skal.decision.base import METADATA, SHARED_CONSTRAINTS, DecisionClassifier
from skal.decision.final_fit import FinalFit
from skal.models import adapt
from skal.models.checks import check_model


class TunedDecisionClassifier(DecisionClassifier):
    """Fit a classifier, and tune its decision for an objective.

    Like `sklearn.model_selection.TunedThresholdClassifierCV`, but for many classes, for
    groups, and for labels that are no random sample: rows without a label are the pool on
    which the outcome is estimated. `ActiveLearner` ends in the same way, so this changes
    its objective without buying labels again.

    Parameters
    ----------
    estimator : classifier, default=None
        As for `ActiveLearner`. A `FrozenEstimator` is never refitted, so tune it on rows
        that it was not trained on.
    objective : str, objective or callable, default="worst_group"
        "worst_group", "accuracy", "balanced_accuracy", "f1" (of the rarest class),
        "f1_macro", an object of `skal.objectives`, or a function that takes a confusion
        matrix of expected counts and returns a number to maximise.
    balance : {"auto", "per_group", "reweight", None}, default="auto"
        As for `ActiveLearner`.
    infer_subgroups : bool, default=False
        As for `ActiveLearner`.
    sampler : imbalanced-learn sampler, default=None
        Resamples the labelled rows.
    pool_steps : int or "auto", default="auto"
        As for `ActiveLearner`.
    random_state : int, RandomState or None, default=None
        Governs the folds, and seeds each nested `random_state` that is None.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    decision_ : Decision
        What was decided, and what to expect of it.
    subgroups_ : ndarray of shape (n_rows,)
        With `infer_subgroups`, the subgroup of each row of X; found ones are numbered.
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    See Also
    --------
    ActiveLearner : Chooses the rows to label, and then makes this decision.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_classification
    >>> from skal import TunedDecisionClassifier
    >>> X, y = make_classification(3000, weights=[0.9], random_state=0)
    >>> y_with_gaps = np.where(np.arange(3000) < 500, y, np.nan)
    >>> model = TunedDecisionClassifier(objective="f1", random_state=0).fit(X, y_with_gaps)
    >>> int(model.decision_.expected.n_labels.sum())
    500
    """

    __metadata_request__fit = METADATA

    _parameter_constraints = {
        **SHARED_CONSTRAINTS,
        "infer_subgroups": ["boolean"],
        "sampler": [HasMethods(["fit_resample"]), None],
    }

    def __init__(
        self,
        estimator: Estimator = None,
        objective: Any = "worst_group",
        *,
        balance: str | None = "auto",
        infer_subgroups: bool = False,
        sampler: Estimator = None,
        pool_steps: int | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.objective = objective
        self.balance = balance
        self.infer_subgroups = infer_subgroups
        self.sampler = sampler
        self.pool_steps = pool_steps
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: Any,
        *,
        subgroups: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit on the labelled rows, and tune the decision on all.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.
        y : array-like of shape (n_rows,)
            Their labels, with gaps (None, NaN, NA or blank text) for the unlabelled pool.
        subgroups : array-like, str or list of str, default=None
            As for `ActiveLearner.fit`.
        groups, sample_weight : array-like of shape (n_rows,), default=None
            As for `ActiveLearner.fit`.

        Returns
        -------
        self : TunedDecisionClassifier
            The fitted classifier.
        """
        check_parameters(self)
        data = Dataset.read(X, subgroups, groups, sample_weight)
        final_fit = self._final_fit()
        present, values = read_labels(y, data.X)
        model = adapt(self._template(data.X), draw_seed(self.random_state))
        check_model(model)
        final_fit.check(model, data.subgroups)
        labels = Labels.empty().with_rows(np.flatnonzero(present), values)
        labels = labels.with_classes(model.classes) if model.is_fitted else labels
        if len(labels.classes) < 2:
            raise ValueError("y has only one class or none, and a classifier needs two.")
        final_fit.check_classes(labels.classes)

        self._start_fit(data.X)
        pool = replace(data, X=model.prepare_pool(data.X, self.pool_steps))
        self._set_decision(final_fit.fit(model, pool, labels))
        self.classes_ = labels.classes
        return self

    def _final_fit(self) -> FinalFit:
        return FinalFit(self.balance, self.objective, self.sampler, self.infer_subgroups)
