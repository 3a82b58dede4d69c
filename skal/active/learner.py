"""ActiveLearner: the query loop as a scikit-learn classifier."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from tqdm.auto import tqdm

from skal._sklearn import HasMethods, Interval, RealNotInt, StrOptions, check_parameters
from skal.active.history import describe_round
from skal.active.oracle import Oracle
from skal.active.query import Query
from skal.active.run import LabelingRun
from skal.active.schedule import Schedule
from skal.active.stopping import StablePredictions
from skal.data import (
    Dataset,
    Estimator,
    Labels,
    Rows,
    clone_estimator,
    draw_seed,
    read_labels,
)
from skal.decision.base import METADATA, SHARED_CONSTRAINTS, DecisionClassifier
from skal.decision.final_fit import FinalFit
from skal.models import adapt
from skal.strategies import STRATEGIES, Strategy

_FRACTION = Interval(RealNotInt, 0, 1, closed="right")
_COUNT = Interval(Integral, 1, None, closed="left")


class ActiveLearner(DecisionClassifier):
    """Choose which rows to label, so that the worst class or group does well.

    Each round fits a plain clone of `estimator` on the labels so far and buys a
    batch of labels for the rows that `strategy` chooses. The returned model is
    then fitted on all of them, under `sampler` and `balance`.

    Parameters
    ----------
    estimator : classifier, default=None
        Any scikit-learn classifier or Pipeline. Put preprocessing inside it. None is
        logistic regression, behind an encoding of the columns of a raw frame, or TF-IDF
        for texts. A `FrozenEstimator` drives every query and is never refitted.
    strategy : str or Strategy, default="auto"
        How rows are chosen: a key of `skal.strategies.STRATEGIES`, or an instance.
    budget : int or float, default=100
        The size of the labelled set at the end, first labels included. A float
        is a fraction of the pool, here and in `n_initial` and `batch_size`.
    epsilon : float, default=0.0
        The share of each batch that is drawn at random.
    n_initial : int, float or "auto", default="auto"
        The number of labels drawn at random before the strategy starts. With
        "auto", batches are random only until the strategy has what it needs.
    batch_size : int, float or "auto", default="auto"
        Labels a round; "auto" is a tenth of the budget.
    objective : str, objective or callable, default="worst_group"
        What the decision is tuned for: "worst_group", "accuracy", "balanced_accuracy",
        "f1" (of the rarest class), "f1_macro", an object of `skal.objectives`, or a
        function of a confusion matrix. It never changes which rows are chosen.
    balance : {"auto", "per_group", "reweight", None}, default="auto"
        "auto" tunes the decision for `objective`, from the labels and the unlabelled
        pool. It retrains the model on rows of the pool that it labels itself, where
        that closes a gap between subgroups, mends an underfit or passes on what a row's
        neighbours show. "per_group" gives each subgroup its own thresholds instead,
        and needs `subgroups` as column names. "reweight" trains with weights of
        1 / group size, or on repeated rows if the model takes no weights. None is
        a plain fit.
    infer_subgroups : bool, default=False
        Whether the final fit finds subgroups where none are given, and predicts those of
        the rows whose subgroup is missing. It helps where the model would lean on a
        trait that goes with the class, at a cost in average accuracy.
    sampler : imbalanced-learn sampler, default=None
        Resamples the labelled rows for the returned model. In a Pipeline it acts
        on the last step's input; SMOTENC and SMOTEN act on the raw rows.
    refit : {"scratch", "warm"}, default="scratch"
        Whether each fit starts anew or goes on from the last one.
    stopping : "stable" or callable, default=None
        Called with a `Progress` after each round; True ends the run. "stable" is
        `StablePredictions()`.
    classes : array-like, default=None
        All possible labels. Any other is then refused.
    embedding_layer : str, default=None
        For a skorch net, the submodule whose output strategies measure distances on.
        None is the input of its last linear layer.
    max_candidates : int, default=None
        The most unlabelled rows that the strategy looks at in a round; a new random
        sample each time. None leaves it to the strategy.
    pool_steps : int or "auto", default="auto"
        How many leading steps of a Pipeline are fitted once on all of X, without labels.
        "auto" takes those known to ignore `y`: scikit-learn's unsupervised transformers,
        frozen steps, skal's encoders, and any class with ``label_free = True``. With 0,
        every step is fitted on the model's training rows alone.
    n_jobs : int, default=None
        The number of joblib workers that score the pool.
    verbose : int or bool, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Governs picks and ties, and seeds each nested `random_state` that is None.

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
    labeled_indices_ : ndarray of shape (n_labels,)
        Positions in X of the labelled rows, in order of purchase. Set even when
        `fit` raises.
    labels_ : ndarray of shape (n_labels,)
        Their labels. Set even when `fit` raises.
    history_ : list of dict
        A row a round, ready for ``pandas.DataFrame(learner.history_)``: `round`,
        `n_labels`, `class_counts`, `group_counts`, `minority_share` (the smallest
        group's share of the labels), `seconds` and `note` (what was skipped, and
        why). Labels given in a partly labelled `y` are round 0.
    termination_condition_ : str
        Why the run ended: "budget", "pool_exhausted", "stopping" or "error";
        "campaign" for the result of `Campaign.fit`.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    See Also
    --------
    Campaign : The same run, with people who answer over days.
    TunedDecisionClassifier : The final fit and decision alone.
    REDUCRSelector : Chooses among rows that have labels already.
    compare : Measures learners against each other.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from skal import ActiveLearner
    >>> X, y = make_classification(2000, weights=[0.9], random_state=0)
    >>> learner = ActiveLearner(budget=100, random_state=0).fit(X, y)
    >>> len(learner.labeled_indices_), learner.termination_condition_
    (100, 'budget')

    With real labels, an oracle takes the place of `y`:

    >>> learner.fit(X, oracle=lambda rows: y[rows]).classes_
    array([0, 1])
    """

    __metadata_request__fit = {**METADATA, "oracle": True}

    _parameter_constraints = {
        **SHARED_CONSTRAINTS,
        "strategy": [StrOptions(set(STRATEGIES)), Strategy],
        "budget": [_COUNT, _FRACTION],
        "epsilon": [Interval(Real, 0, 1, closed="both")],
        "n_initial": [
            Interval(Integral, 0, None, closed="left"),
            _FRACTION,
            StrOptions({"auto"}),
        ],
        "batch_size": [_COUNT, _FRACTION, StrOptions({"auto"})],
        "infer_subgroups": ["boolean"],
        "sampler": [HasMethods(["fit_resample"]), None],
        "refit": [StrOptions({"scratch", "warm"})],
        "stopping": [StrOptions({"stable"}), callable, None],
        "classes": ["array-like", None],
        "embedding_layer": [str, None],
        "max_candidates": [_COUNT, None],
        "n_jobs": [Interval(Integral, None, -1, closed="right"), _COUNT, None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Estimator = None,
        strategy: str | Strategy = "auto",
        budget: float = 100,
        *,
        epsilon: float = 0.0,
        n_initial: float | str = "auto",
        batch_size: float | str = "auto",
        objective: Any = "worst_group",
        balance: str | None = "auto",
        infer_subgroups: bool = False,
        sampler: Estimator = None,
        refit: str = "scratch",
        stopping: Any = None,
        classes: Any = None,
        embedding_layer: str | None = None,
        max_candidates: int | None = None,
        pool_steps: int | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.strategy = strategy
        self.budget = budget
        self.epsilon = epsilon
        self.n_initial = n_initial
        self.batch_size = batch_size
        self.objective = objective
        self.balance = balance
        self.infer_subgroups = infer_subgroups
        self.sampler = sampler
        self.refit = refit
        self.stopping = stopping
        self.classes = classes
        self.embedding_layer = embedding_layer
        self.max_candidates = max_candidates
        self.pool_steps = pool_steps
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: Any = None,
        *,
        oracle: Oracle | None = None,
        subgroups: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Buy labels up to the budget, and fit the final model on them.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The pool.
        y : array-like of shape (n_rows,), default=None
            Complete and without an oracle: a simulation, in which a label is
            revealed only when bought. With gaps (None, NaN, NA or blank text): the
            labels present count as bought, and the oracle supplies more.
        oracle : callable, default=None
            Takes an array of row positions and returns or yields their labels.
        subgroups : array-like, str or list of str, default=None
            A value for each row, several columns of values, or the names of
            columns of X. The worst group is the worst class × subgroup cell.
        groups : array-like of shape (n_rows,), default=None
            As in scikit-learn: rows of one group, such as a patient's visits, stay on one
            side of every fold, so that the decision holds for new groups.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts in training, in the objective and in
            `decision_.expected`. It changes neither the picks nor the budget.

        Returns
        -------
        self : ActiveLearner
            The fitted learner.
        """
        run = start_run(self, Dataset.read(X, subgroups, groups, sample_weight))
        labels, source = _read_y(y, oracle, run)
        if oracle is not None or "embeddings" in run.query.strategy.needs:
            run.check_pool()
        self._start_fit(run.data.X)
        try:
            with tqdm(total=run.total, unit="label", disable=not self.verbose) as bar:
                for grown in run.rounds(labels, source):
                    bar.update(len(grown) - bar.n)
            self._finish(run, run.bought, run.history, run.stop_reason)
        except BaseException:
            self._set_record(run.bought, run.history, "error")
            raise
        return self

    def _final_fit(self) -> FinalFit:
        return FinalFit(self.balance, self.objective, self.sampler, self.infer_subgroups)

    def _finish(
        self,
        run: LabelingRun,
        labels: Labels,
        history: list[dict[str, Any]],
        reason: str,
        borrow: bool = False,
    ) -> None:
        self._set_decision(decision := run.fit(labels, borrow=borrow))
        history[-1]["note"] = " ".join([history[-1]["note"], *decision.notes]).strip()
        self._set_record(labels, history, reason)

    def _set_record(
        self, labels: Labels, history: list[dict[str, Any]], reason: str
    ) -> None:
        self.labeled_indices_, self.labels_ = labels.rows, labels.values
        self.classes_ = labels.classes
        self.history_, self.termination_condition_ = history, reason


def start_run(learner: ActiveLearner, data: Dataset) -> LabelingRun:
    """Return the run that a learner's parameters describe on this pool."""
    check_parameters(learner)
    seed, strategy = draw_seed(learner.random_state), learner.strategy
    return LabelingRun(
        data=data,
        declared=Labels.empty(learner.classes),
        model=adapt(learner._template(data.X), seed, layer=learner.embedding_layer),
        query=Query(
            STRATEGIES[strategy]() if isinstance(strategy, str) else strategy,
            learner.epsilon,
            learner.max_candidates,
            learner.n_jobs,
        ),
        schedule=Schedule.for_pool(
            len(data), learner.budget, learner.n_initial, learner.batch_size
        ),
        final_fit=learner._final_fit(),
        stopping=StablePredictions() if learner.stopping == "stable" else learner.stopping,
        pool_steps=learner.pool_steps,
        is_warm=learner.refit == "warm",
        seed=seed,
    )


def fitted_copy(
    learner: ActiveLearner, run: LabelingRun, labels: Labels, *, borrow: bool = False
) -> ActiveLearner:
    """Return a copy of the learner that started `run`, fitted on these labels."""
    fitted = clone_estimator(learner)
    fitted._start_fit(run.data.X)
    history = [describe_round(0, labels, run.data.subgroups)]
    fitted._finish(run, labels, history, "campaign", borrow)
    return fitted


def _read_y(
    y: Any, oracle: Oracle | None, run: LabelingRun
) -> tuple[Labels, Oracle | np.ndarray]:
    """Return the labels to start from, and the source of the others."""
    if oracle is not None and not callable(oracle):
        raise TypeError(f"oracle must be callable; got {type(oracle).__name__}.")
    if y is None:
        if oracle is None:
            raise ValueError(
                "ActiveLearner requires y to be passed, but the target y is None. Give "
                "a complete y for a simulation, or an oracle for real labels."
            )
        return run.declared, oracle
    present, labels = read_labels(y, run.data.X)
    if oracle is None and not present.all():
        raise ValueError(
            f"y has gaps (missing or blank) in {(~present).sum()} rows, and there is no "
            "oracle to fill them. Pass oracle=, or label them through a Campaign."
        )
    if oracle is not None and present.all():
        raise ValueError(
            "A complete y is a simulation and takes no oracle: under cross-validation "
            "the oracle would get positions within a fold. Drop one of the two."
        )
    if oracle is None:
        declared = run.declared.with_classes(labels)
        run.final_fit.check_classes(declared.classes)
        return declared, labels
    return run.declared.with_rows(np.flatnonzero(present), labels), oracle
