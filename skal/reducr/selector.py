"""REDUCRSelector: row selection as a scikit-learn classifier and a sampler."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from skal._sklearn import Interval, RealNotInt, StrOptions, check_parameters
from skal.data import (
    Estimator,
    Rows,
    Subgroups,
    TrainingSet,
    as_rows,
    distinct,
    draw_seed,
    read_complete_labels,
    read_subgroups,
    share_of,
    take_rows,
)
from skal.data.rows import on_host
from skal.decision.balancing import Balancing
from skal.decision.base import SHARED_CONSTRAINTS, DecisionClassifier
from skal.models import ClassifierAdapter, adapt
from skal.models.checks import check_model
from skal.reducr import rules
from skal.reducr.holdout import Holdout
from skal.reducr.priorities import Priorities
from skal.reducr.reference import (
    BalancedReference,
    FittedExperts,
    Reference,
    ShiftedExperts,
)
from skal.reducr.run import SelectionRun

#: The values of `rule`.
RULES = ("auto", "reducr", "rho_loss", "train_loss", "uniform", "balanced")

_MAX_FRACTION_WITH_HOLDOUT = 0.9
_METADATA = dict.fromkeys(["X_val", "y_val", "subgroups", "subgroups_val"], True)


class REDUCRSelector(DecisionClassifier):
    """Train on a share of the labelled rows, chosen so that the worst group does well.

    Rows are shuffled and taken in large batches, and `rule` keeps a share of each. A
    skorch net selects inside its training loop, anew in each epoch: its `batch_size`
    is the selected batch. A model with `partial_fit` is updated on each selected
    batch. Any other model is refitted in each of ten rounds.

    Parameters
    ----------
    estimator : classifier, default=None
        A classifier or Pipeline with probabilities or decision values. None is
        logistic regression, behind whatever encoding a raw frame or texts need.
    fraction : float, default=0.1
        The share of the rows of X to keep, rounded down; at least one row a class.
    rule : str, default="auto"
        "reducr" is the published rule, and "rho_loss", "train_loss", "uniform" and
        "balanced" are its baselines. "auto" shares each batch out among the groups by
        weights that follow their accuracy on the holdout, and prefers rows that a
        balanced reference model gets right. For a net, "auto" is "reducr" with shifted
        experts and averaged weights; other rules return the net's best epoch.
    reference_estimator : classifier, default=None
        The model that is fitted on the holdout to judge the rows; None is `estimator`.
        It may be smaller, or a `FrozenEstimator`.
    experts : {"auto", "fitted", "shifted"}, default="auto"
        "fitted" trains a reference model for each group, as published. "shifted" trains
        one and shifts its logits, which cannot serve subgroups. "auto" is "fitted" for
        ``rule="reducr"`` or with subgroups, unless the reference is frozen.
    holdout : float, int or "auto", default="auto"
        The share or number of rows to set aside when there is no `X_val`. "auto" is a
        quarter, up to about 10,000 rows. A group with no row in the holdout lends it
        some, which can still be selected.
    superclasses : dict, default=None
        Maps each class to a superclass, which then takes its place in the groups.
    eta : float or "auto", default="auto"
        The step size of the groups' weights. "auto" is 44 over the number of
        selections, which moves them as far as the paper's long runs do.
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
        "reweight" refits on the kept rows with weights of 1 / group size. None is the
        model as it was trained.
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
    history_ : list of dict
        A row a round or epoch: `n_selected` so far and, by group, `selected`,
        `weights`, `holdout_loss` and `holdout_accuracy`; and a `note` of what was
        skipped, and why.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

    References
    ----------
    Bankes, Hughes, Bogunovic and Wang, "REDUCR: robust data downsampling using class
    priority reweighting", NeurIPS 2024.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from skal import REDUCRSelector
    >>> X, y = make_classification(5000, weights=[0.9], random_state=0)
    >>> selector = REDUCRSelector(fraction=0.1, random_state=0).fit(X, y)
    >>> len(selector.sample_indices_)
    500
    >>> X_small, y_small = selector.fit_resample(X, y)
    >>> X_small.shape
    (500, 20)
    """

    __metadata_request__fit = _METADATA
    __metadata_request__partial_fit = _METADATA
    __metadata_request__fit_resample = {"subgroups": True}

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

        Returns
        -------
        self : REDUCRSelector
            The fitted selector.
        """
        X, y, found = self._read(X, y, subgroups)
        run = self._start(X, distinct(y), found)
        given = _read_holdout(run.priorities, X_val, y_val, subgroups_val)
        X, given = self._open(run, X, given)
        data = TrainingSet(X, y, found.codes)
        candidates = run.split(data, given, is_stream=False)
        n_keep = max(share_of(len(y), self.fraction), len(self.classes_))

        if is_net := run.model.selects_in_training:
            kept = run.select_in_training(
                data, candidates, n_keep, self.fraction, self.rule == "auto"
            )
        else:
            kept = run.select(data, candidates, n_keep)
        # One pass of `partial_fit` is enough to steer by, but seldom a finished model.
        is_unfinished = self.rule == "auto" and run.model.is_incremental and not is_net
        if is_unfinished or not run.model.is_fitted or self._balancing().is_reweighted:
            run.model = run.fresh_model()
            if self._balancing().is_reweighted:
                self._balancing().fit_model(run.model, data.take(kept))
            else:
                run.model.fit(data.take(kept))
        is_crowded = given is None and self.fraction > _MAX_FRACTION_WITH_HOLDOUT
        return self._finish(run, kept, data.take(kept) if is_crowded else None)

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

        Returns
        -------
        self : REDUCRSelector
            The updated selector.
        """
        if self._balancing().is_reweighted:
            raise ValueError(
                "balance='reweight' refits on all kept rows, so it cannot stream."
            )
        X, X_val = on_host(X), on_host(X_val)  # some of their rows stay in the selector
        X, y, found = self._read(X, y, subgroups)
        if not hasattr(self, "estimator_"):
            known = distinct(y if classes is None else np.asarray(classes))
            self._stream_ = self._start(X, known, found)
        elif not hasattr(self, "_stream_"):  # go on from `fit`, which keeps no rows
            self._stream_ = self._make_run(X, self.classes_, found)
            self._stream_.model = self.decision_.model
        self._check_columns(X, reset=False)
        run = self._stream_
        if not run.model.is_incremental:
            raise ValueError(
                "class_weight='balanced' and early_stopping rule out partial_fit."
            )
        data = run.priorities.encode(X, y, found, "The chunk")
        given = _read_holdout(run.priorities, X_val, y_val, subgroups_val)
        candidates = run.split(data, given, is_stream=True)
        return self._finish(run, run.select_from_chunk(data, candidates, self.fraction))

    def fit_resample(self, X: Rows, y: Any, *, subgroups: Any = None) -> tuple[Any, Any]:
        """Return the rows that `fit` keeps, as an imbalanced-learn sampler does.

        A model fitted on them no longer predicts the real class rates.

        Parameters
        ----------
        X, y, subgroups : as for `fit`
            The rows, their labels and their subgroups.

        Returns
        -------
        X_kept, y_kept
            In the same kinds of container.
        """
        kept = self.fit(X, y, subgroups=subgroups).sample_indices_
        return take_rows(as_rows(X), kept), take_rows(as_rows(y), kept)

    def _read(self, X: Rows, y: Any, subgroups: Any) -> tuple[Any, np.ndarray, Subgroups]:
        check_parameters(self)
        X = as_rows(X)
        found = read_subgroups(subgroups, X)
        return X, read_complete_labels(y, X), found

    def _balancing(self) -> Balancing:
        return Balancing(self.balance, self.objective)

    def _start(self, X: Rows, classes: np.ndarray, subgroups: Subgroups) -> SelectionRun:
        if len(classes) < 2:
            raise ValueError(
                "y has only one class, and a classifier needs two. In a stream, pass "
                "`classes` to the first partial_fit."
            )
        run = self._make_run(X, classes, subgroups)
        self._start_fit(X)
        self.classes_ = classes
        return run

    def _open(
        self, run: SelectionRun, X: Rows, given: TrainingSet | None
    ) -> tuple[Rows, TrainingSet | None]:
        """Fit the label-free steps on X, and read it and `X_val` once for all models."""
        if self.reference_estimator is None:
            X = run.model.fit_on_pool(X, self.pool_steps)
            if run.reference is not None:
                run.reference.template = run.model.fresh(0, self.classes_)
            return X, given and replace(given, X=run.model.open_pool(given.X))
        X = run.model.preprocessing.fit_on_pool(X, self.pool_steps)
        if run.reference is not None:
            n_steps = "auto" if self.pool_steps else 0
            X = run.reference.template.preprocessing.fit_on_pool(X, n_steps)
        return X, given

    def _make_run(self, X: Rows, classes: np.ndarray, subgroups: Subgroups) -> SelectionRun:
        rng = np.random.default_rng(draw_seed(self.random_state))
        model = reference = adapt(self._template(X), draw_seed(rng), classes)
        if self.reference_estimator is not None:
            reference = adapt(self.reference_estimator, draw_seed(rng), classes)
        for part in model, reference:
            _check_model(part, classes)
        self._balancing().check(model, subgroups)
        self._balancing().check_classes(classes)

        priorities = Priorities(classes, self.superclasses, subgroups)
        rule, judge = self._make_rule(model, reference.fresh(0, classes), priorities)
        holdout = Holdout(priorities.cells, self.holdout, 1 - self.fraction)
        return SelectionRun(model, rule, judge, priorities, holdout, rng, self.verbose)

    def _make_rule(
        self, model: ClassifierAdapter, reference: ClassifierAdapter, priorities: Priorities
    ) -> tuple[rules.Rule, Reference | None]:
        """Return the rule, and the reference whose losses it reads."""
        n_groups, shared = len(priorities), (reference, priorities, self.n_jobs)
        if self.rule == "reducr" or (self.rule == "auto" and model.selects_in_training):
            is_shifted = self._shifts_experts(reference, priorities)
            experts = (ShiftedExperts if is_shifted else FittedExperts)(*shared, self.gamma)
            return rules.Reducr(n_groups, len(priorities.classes), self.eta), experts
        if self.rule == "auto":
            return rules.Quota(n_groups, self.eta), BalancedReference(*shared)
        if self.rule == "rho_loss":
            return rules.RhoLoss(n_groups), Reference(*shared)
        plain = {
            "train_loss": rules.TrainLoss,
            "balanced": rules.Balanced,
            "uniform": rules.Rule,
        }
        return plain[self.rule](n_groups), None

    def _shifts_experts(self, reference: ClassifierAdapter, priorities: Priorities) -> bool:
        has_subgroups = len(priorities.subgroups.names) > 1
        must_shift = self.experts == "shifted" or reference.is_frozen
        if must_shift and (has_subgroups or self.experts == "fitted"):
            raise ValueError(
                "Subgroups and experts='fitted' need a reference model for each group, so "
                "the reference can be neither shifted nor a FrozenEstimator."
            )
        return must_shift or (self.experts == self.rule == "auto" and not has_subgroups)

    def _finish(
        self, run: SelectionRun, kept: np.ndarray, trained: TrainingSet | None = None
    ) -> Self:
        self._set_decision(run.decide(self._balancing(), trained))
        self.sample_indices_, self.history_ = kept, run.history
        return self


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


def _read_holdout(
    priorities: Priorities, X: Rows, y: Any, subgroups: Any
) -> TrainingSet | None:
    if X is None:
        if y is not None or subgroups is not None:
            raise ValueError("y_val and subgroups_val need X_val.")
        return None
    X = as_rows(X)
    labels = read_complete_labels(y, X, "y_val")
    found = priorities.subgroups.read_more(subgroups, X, "val")
    return priorities.encode(X, labels, found, "X_val")
