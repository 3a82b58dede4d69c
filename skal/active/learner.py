"""ActiveLearner: the query loop as a scikit-learn classifier."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from tqdm.auto import tqdm

from skal._sklearn import HasMethods, Interval, RealNotInt, StrOptions, check_parameters
from skal.active.final import fit_final_model
from skal.active.history import describe_labels
from skal.active.ledger import Ledger
from skal.active.loop import QueryLoop
from skal.active.oracle import Oracle, buy
from skal.active.schedule import Schedule
from skal.active.stopping import Progress, StablePredictions
from skal.balance import BALANCES, BalancedClassifier
from skal.models import Model, as_rows, count_rows, draw_seed, take_rows
from skal.models.labels import read_labels
from skal.strategies import STRATEGIES, Strategy

_FRACTION = Interval(RealNotInt, 0, 1, closed="right")
_COUNT = Interval(Integral, 1, None, closed="left")
_WATCHED_ROWS = 10_000


class ActiveLearner(BalancedClassifier):
    """Choose which rows to label, so that the worst class or group does well.

    Each round fits a plain clone of `estimator` on the labels so far and buys a
    batch of labels for the rows that `strategy` chooses. The returned model is
    then fitted on all of them, under `sampler` and `balance`.

    Parameters
    ----------
    estimator : classifier, default=None
        Any scikit-learn classifier or Pipeline; None is logistic regression. Put
        preprocessing inside it. A `FrozenEstimator` drives every query and is
        never refitted.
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
    balance : {"auto", "per_group", "reweight", None}, default="auto"
        "auto" tunes the decision for worst-group plus average accuracy, from the
        labels and the unlabelled pool; to close a gap between subgroups or to mend
        a model that underfits, it retrains the model on rows of the pool that it
        labels itself. "per_group" gives each subgroup its own thresholds instead,
        and needs `subgroups` as column names. "reweight" trains with weights of
        1 / group size, or on repeated rows if the model takes no weights. None is
        a plain fit.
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
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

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

    __metadata_request__fit = {"subgroups": True, "oracle": True}

    _parameter_constraints = {
        "estimator": [HasMethods(["fit", "get_params"]), None],
        "strategy": [StrOptions(set(STRATEGIES)), Strategy],
        "budget": [_COUNT, _FRACTION],
        "epsilon": [Interval(Real, 0, 1, closed="both")],
        "n_initial": [
            Interval(Integral, 0, None, closed="left"),
            _FRACTION,
            StrOptions({"auto"}),
        ],
        "batch_size": [_COUNT, _FRACTION, StrOptions({"auto"})],
        "balance": [StrOptions(BALANCES), None],
        "sampler": [HasMethods(["fit_resample"]), None],
        "refit": [StrOptions({"scratch", "warm"})],
        "stopping": [StrOptions({"stable"}), callable, None],
        "classes": ["array-like", None],
        "embedding_layer": [str, None],
        "n_jobs": [Interval(Integral, None, -1, closed="right"), _COUNT, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any = None,
        strategy: str | Strategy = "auto",
        budget: float = 100,
        *,
        epsilon: float = 0.0,
        n_initial: float | str = "auto",
        batch_size: float | str = "auto",
        balance: str | None = "auto",
        sampler: Any = None,
        refit: str = "scratch",
        stopping: Any = None,
        classes: Any = None,
        embedding_layer: str | None = None,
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
        self.balance = balance
        self.sampler = sampler
        self.refit = refit
        self.stopping = stopping
        self.classes = classes
        self.embedding_layer = embedding_layer
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        oracle: Oracle | None = None,
        subgroups: Any = None,
    ) -> Self:
        """Buy labels up to the budget, and fit the final model on them.

        Parameters
        ----------
        X : any input that the wrapped estimator takes
            The pool.
        y : array-like of shape (n_rows,), default=None
            Complete and without an oracle: a simulation, in which a label is
            revealed only when bought. With gaps (None, NaN, NA): the labels
            present count as bought, and the oracle supplies more.
        oracle : callable, default=None
            Takes an array of row positions and returns or yields their labels.
        subgroups : array-like, str or list of str, default=None
            A value for each row, several columns of values, or the names of
            columns of X. A group is a class × subgroup cell.

        Returns
        -------
        self : ActiveLearner
            The fitted learner.
        """
        loop = self._make_loop(X, subgroups)
        hidden = _read_y(y, oracle, loop)
        if oracle is not None or "embeddings" in loop.strategy.needs:
            loop.check_input()

        self._start_fit(as_rows(X))
        self.history_: list[dict[str, Any]] = []
        try:
            for _ in self._rounds(loop, oracle, hidden):
                pass
            self._finish(loop)
        except BaseException:
            self.termination_condition_ = "error"
            raise
        finally:
            self._set_labels(loop)
        return self

    def _stages(
        self, X: Any, y: np.ndarray, subgroups: Any, first: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Callable[[], Self]]]:
        """Simulate from given first rows; yield each round's rows and a way to fit."""
        loop, self.history_ = self._make_loop(X, subgroups), []
        loop.ledger.declare(y)
        loop.ledger.add(first, y[first])
        for _ in self._rounds(loop, None, y):
            if loop.strategy.needs:
                loop.query_model()  # needed next round, and the final fit may reuse it
            yield loop.ledger.rows, partial(clone(self)._fit_on_ledger, X, loop)

    def _fit_on_ledger(self, X: Any, loop: QueryLoop) -> Self:
        """Fit on the labels that are in the loop already."""
        self._start_fit(X)
        self.history_ = []
        self._record_round(loop, seconds=0.0)
        self._set_labels(loop)
        self._finish(loop)
        self.termination_condition_ = "campaign"
        return self

    def _make_loop(self, X: Any, subgroups: Any) -> QueryLoop:
        check_parameters(self)
        X = as_rows(X)
        subgroups = self._read_subgroups(subgroups, X)
        seed = draw_seed(self.random_state)
        model = Model(self._template(), seed, layer=self.embedding_layer)
        model.check()
        strategy = self.strategy
        loop = QueryLoop(
            model.open_pool(X),
            subgroups,
            Ledger(self.classes),
            model,
            STRATEGIES[strategy]() if isinstance(strategy, str) else strategy,
            Schedule.for_pool(count_rows(X), self.budget, self.n_initial, self.batch_size),
            epsilon=self.epsilon,
            warm=self.refit == "warm",
            seed=seed,
            n_jobs=self.n_jobs,
        )
        loop.check()
        if model.is_frozen:
            if self.sampler is not None or self.balance == "reweight":
                raise ValueError(
                    "A FrozenEstimator is never refitted, so it takes neither a sampler "
                    "nor balance='reweight'."
                )
            loop.ledger.declare(model.head.classes)
        return loop

    def _rounds(
        self, loop: QueryLoop, oracle: Oracle | None, hidden: np.ndarray
    ) -> Iterator[None]:
        """Buy batches until something ends the run; pause after each."""
        ledger, n_rows = loop.ledger, count_rows(loop.X)
        total = min(loop.schedule.budget, n_rows)
        predictions: list[np.ndarray] = []
        if len(ledger):
            self._record_round(loop, seconds=0.0)
            yield
        with tqdm(
            total=total, initial=len(ledger), unit="label", disable=not self.verbose
        ) as bar:
            while len(ledger) < total:
                started = time.perf_counter()
                if self._should_stop(loop, predictions):
                    self.termination_condition_ = "stopping"
                    return
                rows = loop.ask(loop.schedule.next_size(len(ledger)))
                if oracle is None:
                    ledger.add(rows, hidden[rows])
                else:
                    buy(oracle, rows, ledger)
                self._record_round(loop, time.perf_counter() - started)
                bar.update(len(rows))
                yield
        is_spent = len(ledger) >= loop.schedule.budget
        self.termination_condition_ = "budget" if is_spent else "pool_exhausted"

    def _should_stop(self, loop: QueryLoop, predictions: list[np.ndarray]) -> bool:
        if self.stopping is None or not len(loop.ledger):
            return False
        if (model := loop.query_model()) is None:
            return False
        n_rows, rng = count_rows(loop.X), np.random.default_rng(loop.seed)
        watched = np.sort(rng.choice(n_rows, min(n_rows, _WATCHED_ROWS), replace=False))
        predictions.append(model.predict(take_rows(loop.X, watched)))
        rule = StablePredictions() if self.stopping == "stable" else self.stopping
        return bool(rule(Progress(self.history_, model.estimator, predictions)))

    def _record_round(self, loop: QueryLoop, seconds: float) -> None:
        self.history_.append(
            {
                "round": len(self.history_),
                **describe_labels(loop.ledger, loop.subgroups),
                "seconds": seconds,
                "note": loop.take_notes(),
            }
        )

    def _set_labels(self, loop: QueryLoop) -> None:
        self.labeled_indices_ = loop.ledger.rows
        self.labels_ = loop.ledger.labels
        self.classes_ = loop.ledger.classes

    def _finish(self, loop: QueryLoop) -> None:
        self._set_model(*fit_final_model(loop, self.balance, self.sampler), loop.subgroups)
        last = self.history_[-1]
        last["note"] = f"{last['note']} {loop.take_notes()}".strip()


def _read_y(y: Any, oracle: Oracle | None, loop: QueryLoop) -> np.ndarray:
    """Enter what is known of `y` in the ledger, and return the labels that it holds."""
    if oracle is not None and not callable(oracle):
        raise TypeError(f"oracle must be callable; got {type(oracle).__name__}.")
    if y is None:
        if oracle is None:
            raise ValueError(
                "ActiveLearner requires y to be passed, but the target y is None. Give "
                "a complete y for a simulation, or an oracle for real labels."
            )
        return loop.ledger.labels
    present, labels = read_labels(y, count_rows(loop.X))
    if oracle is None and not present.all():
        raise ValueError(
            f"y has gaps (None, NaN or NA) in {(~present).sum()} rows, and there is no "
            "oracle to fill them. Pass oracle=, or label them through a Campaign."
        )
    if oracle is not None and present.all():
        raise ValueError(
            "A complete y is a simulation and takes no oracle: under cross-validation "
            "the oracle would get positions within a fold. Drop one of the two."
        )
    if oracle is None:
        loop.ledger.declare(labels)
    else:
        loop.ledger.add(np.flatnonzero(present), labels)
    return labels
