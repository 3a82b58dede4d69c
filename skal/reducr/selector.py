"""REDUCRSelector: row selection as a scikit-learn classifier and a sampler."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from skal._sklearn import Interval, RealNotInt, StrOptions, check_parameters
from skal.data import (
    Dataset,
    Estimator,
    Rows,
    as_rows,
    distinct,
    draw_seed,
    share_of,
    take_rows,
)
from skal.data.containers import on_host
from skal.decision.base import METADATA, SHARED_CONSTRAINTS, DecisionClassifier
from skal.decision.final_fit import FinalFit
from skal.models import ClassifierAdapter, adapt
from skal.models.checks import check_model
from skal.reducr import references, rules
from skal.reducr.base import Outcome
from skal.reducr.batchwise import Batchwise
from skal.reducr.holdout import Holdout
from skal.reducr.one_draw import OneDraw
from skal.reducr.priorities import Priorities

#: The values of `rule`.
RULES = ("auto", "reducr", "rho_loss", "train_loss", "uniform", "balanced")

_HOLDOUT_METADATA = dict.fromkeys(["X_val", "y_val", "subgroups_val"], True)


class REDUCRSelector(DecisionClassifier):
    """Train on a share of the labelled rows, chosen so that the worst group does well.

    By default a cheap reference model rates every row, the rare and the hard ones are
    drawn most often, and the model is fitted on them. A skorch net selects inside its
    training loop instead, anew in each epoch: its `batch_size` is the selected batch.
    The published rules keep a share of each large shuffled batch, and update the model
    or refit it in each of ten rounds. See the guide, docs/reducr.md.

    Parameters
    ----------
    estimator : classifier, default=None
        A classifier or Pipeline with probabilities or decision values. None is
        logistic regression, behind whatever encoding a raw frame or texts need.
    fraction : float, default=0.1
        The share of the rows of X to keep, rounded down; at least one row a class.
    rule : str, default="auto"
        "reducr" is the published rule, and "rho_loss", "train_loss", "uniform" and
        "balanced" are its baselines. "auto" gives weak groups more rows, prefers rows
        near the boundary between classes, and avoids labels that look wrong. For a net,
        "auto" is "reducr" with shifted experts and averaged weights; other rules return
        the net's best epoch.
    reference_estimator : classifier, default=None
        The model that judges the rows; it may be a `FrozenEstimator`. None is a small
        forest or a logistic regression under "auto", and `estimator` for nets, streams
        and the other rules.
    experts : {"auto", "fitted", "shifted"}, default="auto"
        "fitted" trains a reference model for each group, as published. "shifted" trains
        one and shifts its logits, which cannot serve subgroups. "auto" is "fitted" for
        ``rule="reducr"`` or with subgroups, unless the reference is frozen.
    holdout : float, int or "auto", default="auto"
        The share or number of rows to set aside when there is no `X_val`. "auto" is a
        quarter, up to about 10,000 rows, but 750 of each group that can give them. Under
        ``rule="auto"``, `fit` takes an eighth; if that is too few to tune on, or at most
        2,000 rows are kept, it sets nothing aside and cross-validates, in three more
        fits. A group with no row in the holdout is cross-validated too.
    superclasses : dict, default=None
        Maps each class to a superclass, which then takes its place in the groups.
    eta : float or "auto", default="auto"
        The step size of the groups' weights under "reducr", and for nets and streams.
        "auto" is 44 over the number of selections, which moves them as far as the
        paper's long runs do.
    gamma : float, default=9
        An expert counts the rows of its own group 1 + gamma times.
    objective : str, objective or callable, default="worst_group"
        What the decision is tuned for: "worst_group", "accuracy", "balanced_accuracy",
        "f1" (of the rarest class), "f1_macro", an object of `skal.objectives`, or a
        function of a confusion matrix. Here "worst_group" is
        ``WorstGroup(1, average="recall")``.
    balance : {"auto", "per_group", "reweight", None}, default="auto"
        "auto" tunes the decision on the holdout, for `objective`.
        "per_group" does so for each subgroup, and needs `subgroups` as column names.
        "reweight" fits on the kept rows with `sample_weight_`. None is the model as it
        was trained.
    pool_steps : int or "auto", default="auto"
        How many leading steps of a Pipeline are fitted once on all of X, without labels.
        "auto" takes those known to ignore `y`: scikit-learn's unsupervised transformers,
        frozen steps, skal's encoders, and any class with ``label_free = True``. With 0,
        every step is fitted on the model's training rows alone.
    n_jobs : int, default=None
        The number of joblib workers that fit and apply the reference models.
    verbose : int or bool, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Governs the holdout and the selection, and seeds each nested `random_state`
        that is None.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    decision_ : Decision
        What was decided, and what to expect of it.
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    sample_indices_ : ndarray
        Positions of the kept rows, ascending. After `partial_fit`, those of the last
        chunk. For a net, the rows that it selected in most epochs.
    sample_weight_ : ndarray
        A weight for each of `sample_indices_`, with a mean of 1, for fitting another
        model. They even out the groups, undo the default's preference for hard rows,
        and include `sample_weight`.
    history_ : list of dict
        A row a round or epoch: `n_selected` so far and, by group, `selected`,
        `weights`, `holdout_loss` and `holdout_accuracy`; and a `note` of what was
        skipped, and why. The holdout's figures are NaN in rounds that had no model,
        and for a group that has no rows.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    See Also
    --------
    TunedDecisionClassifier : The tuned decision alone, with all rows trained on.

    References
    ----------
    Bankes, Hughes, Bogunovic and Wang, "REDUCR: robust data downsampling using class
    priority reweighting", NeurIPS 2024.

    Fithian and Hastie, "Local case-control sampling: efficient subsampling in imbalanced
    data sets", Annals of Statistics, 2014.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from skal import REDUCRSelector
    >>> X, y = make_classification(5000, weights=[0.9], random_state=0)
    >>> selector = REDUCRSelector(fraction=0.1, random_state=0).fit(X, y)
    >>> len(selector.sample_indices_)
    500
    >>> from sklearn.svm import LinearSVC
    >>> rows, weights = selector.sample_indices_, selector.sample_weight_
    >>> other = LinearSVC().fit(X[rows], y[rows], sample_weight=weights)
    >>> X_small, y_small = selector.fit_resample(X, y)
    >>> X_small.shape
    (500, 20)
    """

    __metadata_request__fit = METADATA | _HOLDOUT_METADATA
    __metadata_request__partial_fit = {
        "subgroups": True,
        "sample_weight": True,
        **_HOLDOUT_METADATA,
    }
    __metadata_request__fit_resample = {"subgroups": True, "groups": True}

    _parameter_constraints = {
        **SHARED_CONSTRAINTS,
        "fraction": [Interval(Real, 0, 1, closed="right")],
        "rule": [StrOptions(set(RULES))],
        "reference_estimator": SHARED_CONSTRAINTS["estimator"],
        "experts": [StrOptions({"auto", "fitted", "shifted"})],
        "holdout": [
            Interval(RealNotInt, 0, 1, closed="neither"),
            Interval(Integral, 1, None, closed="left"),
            StrOptions({"auto"}),
        ],
        "superclasses": [Mapping, None],
        "eta": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "gamma": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Estimator = None,
        *,
        fraction: float = 0.1,
        rule: str = "auto",
        reference_estimator: Estimator = None,
        experts: str = "auto",
        holdout: float | str = "auto",
        superclasses: Mapping[Any, Any] | None = None,
        eta: float | str = "auto",
        gamma: float = 9,
        objective: Any = "worst_group",
        balance: str | None = "auto",
        pool_steps: int | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.fraction = fraction
        self.rule = rule
        self.reference_estimator = reference_estimator
        self.experts = experts
        self.holdout = holdout
        self.superclasses = superclasses
        self.eta = eta
        self.gamma = gamma
        self.objective = objective
        self.balance = balance
        self.pool_steps = pool_steps
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: Any,
        *,
        X_val: Rows = None,
        y_val: Any = None,
        subgroups: Any = None,
        subgroups_val: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Select rows and fit the model on them.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The rows.
        y : array-like of shape (n_rows,)
            Their labels.
        X_val, y_val : default=None
            A holdout of your own, which may come from the distribution that matters or
            have cleaner labels. No row of X is then set aside.
        subgroups : array-like, str or list of str, default=None
            A value for each row, several columns of values, or the names of columns of
            X. A group is a class × subgroup cell.
        subgroups_val : array-like, default=None
            The same for `X_val`; not needed where `subgroups` names columns.
        groups : array-like of shape (n_rows,), default=None
            Rows with one value, such as a patient's id, stay on one side of the holdout
            and of every fold. It is not `subgroups`. Without metadata routing,
            `GridSearchCV` keeps `groups` for its own splitter, and passes none on.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts in training, in the objective and in
            `decision_.expected`. Rows of weight 0 are left out, as if X did not have
            them. The rows of `X_val` count equally.

        Returns
        -------
        self : REDUCRSelector
            The fitted selector.
        """
        data = self._read(X, y, subgroups, groups, sample_weight)
        given = data.read_other(X_val, y_val, subgroups_val, "val")
        return self._fit(data, given, is_sampler=False)

    @available_if(lambda self: hasattr(self._template(), "partial_fit"))
    def partial_fit(
        self,
        X: Rows,
        y: Any,
        classes: Any = None,
        *,
        X_val: Rows = None,
        y_val: Any = None,
        subgroups: Any = None,
        subgroups_val: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Select from one chunk of a stream, and update the model, in bounded memory.

        Needs an estimator with `partial_fit`. `fraction` holds for the stream as a whole,
        so a small chunk may keep no row. A chunk that lacks a group is mixed with kept
        rows of that group, so the stream may be sorted. Those rows and the holdout stay
        in the selector, and so in a pickle of it.

        Parameters
        ----------
        X, y : as for `fit`
            The chunk.
        classes : array-like, default=None
            All classes of the stream; needed unless the first chunk has them all.
        X_val, y_val, subgroups, subgroups_val : as for `fit`
            A holdout replaces the one so far. The first chunk must have every subgroup.
            A stream takes no `groups`: pass rows of other groups as `X_val`.
        sample_weight : as for `fit`
            The weights of the chunk's rows.

        Returns
        -------
        self : REDUCRSelector
            The updated selector.
        """
        if self._final_fit().is_reweighted:
            raise ValueError(
                "balance='reweight' refits on all kept rows, so it cannot stream."
            )
        # Some rows stay in the selector, so they must leave the GPU.
        chunk = self._read(on_host(X), y, subgroups, None, sample_weight)
        if not hasattr(self, "estimator_"):
            known = distinct(chunk.y if classes is None else np.asarray(classes))
            stream = self._batchwise(*self._parts(chunk, known))
            self._start_fit(chunk.X)
            self._stream_, self.classes_ = stream, known
        elif not hasattr(self, "_stream_"):  # go on from `fit`, which keeps no rows
            self._stream_ = self._batchwise(*self._parts(chunk, self.classes_))
            self._stream_.model = self.decision_.model
        self._check_columns(chunk.X, reset=False)
        stream, priorities = self._stream_, self._stream_.priorities
        if not stream.model.is_incremental:
            raise ValueError(
                "class_weight='balanced' and early_stopping rule out partial_fit."
            )
        data, rows = _rows_that_count(priorities.encode(chunk, "The chunk"))
        given = data.read_other(on_host(X_val), y_val, subgroups_val, "val")
        if given is not None:
            stream.holdout.give(priorities.encode(given, "X_val"))
        stream.final_fit = self._final_fit()  # `set_params` may have changed it
        outcome = stream.partial_fit(data, self.fraction, has_new_val=given is not None)
        return self._finish(outcome, rows, stream.history)

    def fit_resample(
        self, X: Rows, y: Any, *, subgroups: Any = None, groups: Any = None
    ) -> tuple[Any, Any]:
        """Select rows and return them, as an imbalanced-learn sampler does.

        No weights go with them, so the default rule keeps rows that suit a plain fit,
        which differ from those of `fit`. A model fitted on them no longer predicts the
        real class rates.

        Parameters
        ----------
        X, y, subgroups, groups : as for `fit`
            The rows and what is known of them. It takes no `sample_weight`, which could
            not follow the rows.

        Returns
        -------
        X_kept, y_kept
            In the same kinds of container.
        """
        data = self._read(X, y, subgroups, groups, None)
        kept = self._fit(data, None, is_sampler=True).sample_indices_
        return take_rows(data.X, kept), take_rows(as_rows(y), kept)

    def _read(self, X: Rows, y: Any, subgroups: Any, groups: Any, weights: Any) -> Dataset:
        check_parameters(self)
        return Dataset.read(X, subgroups, groups, weights).read_y(y)

    def _final_fit(self) -> FinalFit:
        return FinalFit(self.balance, self.objective)

    def _fit(self, data: Dataset, given: Dataset | None, *, is_sampler: bool) -> Self:
        data, rows = _rows_that_count(data)
        classes = distinct(data.y)
        parts, reference = self._parts(data, classes)
        method: OneDraw | Batchwise
        if self.rule == "auto" and not parts["model"].selects_in_training:
            method = self._one_draw(parts, reference, is_sampler)
        else:
            method = self._batchwise(parts, reference)
        self._start_fit(data.X)
        self.classes_ = classes

        if given is not None:
            method.holdout.give(method.priorities.encode(given, "X_val"))
        data = replace(data, X=self._prepare_pool(method, data.X))
        n_keep = max(share_of(len(data), self.fraction), len(classes))
        return self._finish(method.fit(data, n_keep), rows, method.history)

    def _finish(self, outcome: Outcome, rows: np.ndarray, history: list[Any]) -> Self:
        kept, weights, decision = outcome
        self._set_decision(decision)
        self.sample_indices_, self.history_ = rows[kept], history
        self.sample_weight_ = weights / weights.mean() if len(kept) else weights
        return self

    def _parts(
        self, data: Dataset, classes: np.ndarray
    ) -> tuple[dict[str, Any], ClassifierAdapter]:
        """Check the models; return the fields of a `Method`, and the reference model."""
        if len(classes) < 2:
            raise ValueError(
                "y has only one class among the rows that have weight, and a classifier "
                "needs two. In a stream, pass `classes` to the first partial_fit."
            )
        rng = np.random.default_rng(draw_seed(self.random_state))
        model = reference = adapt(self._template(data.X), draw_seed(rng), classes)
        if self.reference_estimator is not None:
            reference = adapt(self.reference_estimator, draw_seed(rng), classes)
        for part in model, reference:
            _check_model(part, classes)
        final_fit = self._final_fit()
        final_fit.check(model, data.subgroups)
        final_fit.check_classes(classes)
        priorities = Priorities(classes, self.superclasses, data.subgroups)
        parts = {
            "model": model,
            "priorities": priorities,
            "holdout": Holdout(priorities.cells, self.holdout, self.fraction),
            "final_fit": final_fit,
            "rng": rng,
            "verbose": self.verbose,
        }
        return parts, reference.fresh(0, classes)

    def _one_draw(
        self, parts: dict[str, Any], template: ClassifierAdapter, is_sampler: bool
    ) -> OneDraw:
        if self.reference_estimator is None and not template.is_frozen:
            template = references.cheap_reference(template)
        reference = references.EvenReference(template, parts["priorities"], self.n_jobs)
        return OneDraw(**parts, reference=reference, is_sampler=is_sampler)

    def _batchwise(self, parts: dict[str, Any], template: ClassifierAdapter) -> Batchwise:
        priorities, name = parts["priorities"], self.rule
        n_groups, shared = len(priorities), (template, priorities, self.n_jobs)
        rule: rules.Rule
        reference: references.Reference | None = None
        if name == "reducr" or (name == "auto" and parts["model"].selects_in_training):
            rule = rules.Reducr(n_groups, len(priorities.classes), self.eta)
            reference = self._experts(template, priorities)(*shared, self.gamma)
        elif name == "auto":
            rule = rules.Quota(n_groups, self.eta)
            reference = references.EvenReference(*shared)
        elif name == "rho_loss":
            rule, reference = rules.RhoLoss(n_groups), references.Reference(*shared)
        else:
            plain = {"train_loss": rules.TrainLoss, "balanced": rules.Balanced}
            rule = plain.get(name, rules.Rule)(n_groups)
        return Batchwise(
            **parts, rule=rule, reference=reference, averages_weights=name == "auto"
        )

    def _experts(
        self, template: ClassifierAdapter, priorities: Priorities
    ) -> type[references.FittedExperts]:
        has_subgroups = len(priorities.subgroups.names) > 1
        must_shift = self.experts == "shifted" or template.is_frozen
        if must_shift and (has_subgroups or self.experts == "fitted"):
            raise ValueError(
                "Subgroups and experts='fitted' need a reference model for each group, so "
                "the reference can be neither shifted nor a FrozenEstimator."
            )
        shifts = must_shift or (self.experts == self.rule == "auto" and not has_subgroups)
        return references.ShiftedExperts if shifts else references.FittedExperts

    def _prepare_pool(self, method: OneDraw | Batchwise, X: Rows) -> Rows:
        """Fit the label-free steps on X, and read it and `X_val` once for all models."""
        model, reference, holdout = method.model, method.reference, method.holdout
        if self.reference_estimator is not None:
            X = model.preprocessing.prepare_pool(X, self.pool_steps)
            if reference is None:
                return X
            steps = reference.template.preprocessing
            return steps.prepare_pool(X, self.pool_steps and "auto")
        X = model.prepare_pool(X, self.pool_steps)
        if reference is not None:
            reference.template.preprocessing.adopt(model.preprocessing.shared)
        if holdout.is_given:
            holdout.give(replace(holdout.held, X=model.open_pool(holdout.held.X)))
        return X


def _rows_that_count(data: Dataset) -> tuple[Dataset, np.ndarray]:
    """Return the rows whose weight is not 0, and their positions."""
    rows = np.flatnonzero(data.row_weights)
    return data if len(rows) == len(data) else data.take(rows), rows


def _check_model(model: ClassifierAdapter, classes: np.ndarray) -> None:
    check_model(model)
    if not model.has_scores:
        raise ValueError(
            f"Selection needs predict_proba or decision_function, which {model.name} lacks."
        )
    if model.selects_in_training and model.preprocessing.resamples:
        raise ValueError(
            "A net selects its own batches, so its Pipeline can have no sampler."
        )
    if model.is_frozen and not np.isin(model.classes, classes).all():
        raise ValueError(
            f"The frozen {model.name} has the classes {model.classes.tolist()}, but y "
            f"has {classes.tolist()}."
        )
