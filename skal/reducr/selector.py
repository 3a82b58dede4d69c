"""REDUCRSelector: row selection as a scikit-learn classifier and a sampler."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from skal._sklearn import Interval, RealNotInt, StrOptions, check_parameters
from skal.data import (
    Dataset,
    Estimator,
    Rows,
    Subgroups,
    as_rows,
    distinct,
    read_complete_labels,
    read_subgroups,
    share_of,
    take_rows,
)
from skal.data.containers import on_host
from skal.decision import Decision
from skal.decision.base import SHARED_CONSTRAINTS, DecisionClassifier
from skal.decision.final_fit import FinalFit
from skal.reducr.plan import Plan, Run
from skal.reducr.priorities import Priorities

#: The values of `rule`.
RULES = ("auto", "reducr", "rho_loss", "train_loss", "uniform", "balanced")

_METADATA = dict.fromkeys(["X_val", "y_val", "subgroups", "subgroups_val"], True)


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
        ``rule="auto"``, `fit` takes only an eighth of a rare group; if that is too few
        to tune on, it sets nothing aside and cross-validates on the kept rows, in three
        more fits. A group with no row in the holdout is judged on up to 750 of its own
        rows, which can still be selected.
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
        model. They even out the groups and undo the default's preference for hard rows.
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
        groups: Any = None,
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
        if groups is not None:
            raise NotImplementedError("REDUCRSelector does not take groups yet.")
        return self._fit(X, y, subgroups, (X_val, y_val, subgroups_val), is_sampler=False)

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
        if self._final_fit().is_reweighted:
            raise ValueError(
                "balance='reweight' refits on all kept rows, so it cannot stream."
            )
        X, X_val = on_host(X), on_host(X_val)  # some of their rows stay in the selector
        X, y, found = self._read(X, y, subgroups)
        if not hasattr(self, "estimator_"):
            known = distinct(y if classes is None else np.asarray(classes))
            self._stream_ = self._start(X, known, found).run_in_batches()
        elif not hasattr(self, "_stream_"):  # go on from `fit`, which keeps no rows
            self._stream_ = self._plan(X, self.classes_, found).run_in_batches()
            self._stream_.model = self.decision_.model
        self._check_columns(X, reset=False)
        run = self._stream_
        if not run.model.is_incremental:
            raise ValueError(
                "class_weight='balanced' and early_stopping rule out partial_fit."
            )
        data = run.priorities.encode(X, y, found, "The chunk")
        given = _read_holdout(run.priorities, X_val, y_val, subgroups_val)
        run.final_fit = self._final_fit()  # `set_params` may have changed it
        return self._finish(run, *run.partial_fit(data, given, self.fraction))

    def fit_resample(self, X: Rows, y: Any, *, subgroups: Any = None) -> tuple[Any, Any]:
        """Select rows and return them, as an imbalanced-learn sampler does.

        No weights go with them, so the default rule keeps rows that suit a plain fit,
        which differ from those of `fit`. A model fitted on them no longer predicts the
        real class rates.

        Parameters
        ----------
        X, y, subgroups : as for `fit`
            The rows, their labels and their subgroups.

        Returns
        -------
        X_kept, y_kept
            In the same kinds of container.
        """
        kept = self._fit(X, y, subgroups, (None,) * 3, is_sampler=True).sample_indices_
        return take_rows(as_rows(X), kept), take_rows(as_rows(y), kept)

    def _read(self, X: Rows, y: Any, subgroups: Any) -> tuple[Any, np.ndarray, Subgroups]:
        check_parameters(self)
        X = as_rows(X)
        found = read_subgroups(subgroups, X)
        return X, read_complete_labels(y, X), found

    def _final_fit(self) -> FinalFit:
        return FinalFit(self.balance, self.objective)

    def _fit(
        self, X: Rows, y: Any, subgroups: Any, val: tuple[Any, ...], *, is_sampler: bool
    ) -> Self:
        X, y, found = self._read(X, y, subgroups)
        plan = self._start(X, distinct(y), found)
        run = plan.run_for_fit(is_sampler=is_sampler)
        X, given = plan.open_pool(run, X, _read_holdout(plan.priorities, *val))
        n_keep = max(share_of(len(y), self.fraction), len(self.classes_))
        return self._finish(run, *run.fit(Dataset(X, y, found), given, n_keep))

    def _start(self, X: Rows, classes: np.ndarray, subgroups: Subgroups) -> Plan:
        if len(classes) < 2:
            raise ValueError(
                "y has only one class, and a classifier needs two. In a stream, pass "
                "`classes` to the first partial_fit."
            )
        plan = self._plan(X, classes, subgroups)
        self._start_fit(X)
        self.classes_ = classes
        return plan

    def _plan(self, X: Rows, classes: np.ndarray, subgroups: Subgroups) -> Plan:
        return Plan(self, self._template(X), self._final_fit(), classes, subgroups)

    def _finish(
        self, run: Run, kept: np.ndarray, weights: np.ndarray, decision: Decision
    ) -> Self:
        self._set_decision(decision)
        self.sample_indices_, self.sample_weight_ = kept, weights
        self.history_ = run.history.rows
        return self


def _read_holdout(
    priorities: Priorities, X: Rows, y: Any, subgroups: Any
) -> Dataset | None:
    if X is None:
        if y is not None or subgroups is not None:
            raise ValueError("y_val and subgroups_val need X_val.")
        return None
    X = as_rows(X)
    labels = read_complete_labels(y, X, "y_val")
    found = priorities.subgroups.read_more(subgroups, X, "val")
    return priorities.encode(X, labels, found, "X_val")
