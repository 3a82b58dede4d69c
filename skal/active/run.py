"""LabelingRun: the rounds, the history and the final fit of one pool."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skal.active.history import describe_round
from skal.active.oracle import Oracle, buy
from skal.active.query import Query
from skal.active.schedule import Schedule
from skal.active.stopping import Progress
from skal.data import Dataset, Labels, distinct, take_rows
from skal.decision import Decision
from skal.decision.final_fit import FinalFit
from skal.models import ClassifierAdapter, attempt_fit
from skal.models.checks import check_model, check_pool
from skal.strategies import Pool, Strategy

_WATCHED_ROWS = 10_000


class _QueryFit(NamedTuple):
    """A plain fit on one version of the labels, or why there is none."""

    version: Any = None
    model: ClassifierAdapter | None = None
    note: str = ""


@dataclass
class LabelingRun:
    """Chooses rows and fits models, for `ActiveLearner`, `Campaign` and `compare`.

    What `ask` and `fit` return depends only on the seed and on the set of labels that
    they are given (unless refits are warm), so a resumed run equals an unbroken one,
    and several threads may call them at once.
    """

    #: The user's rows, as they were given.
    data: Dataset
    #: The classes that are known before any label.
    declared: Labels
    model: ClassifierAdapter
    query: Query
    schedule: Schedule
    final_fit: FinalFit
    stopping: Callable[[Progress], bool] | None
    pool_steps: int | str
    is_warm: bool
    seed: int

    def __post_init__(self) -> None:
        check_model(self.model)
        self.query.check(self.model)
        self.final_fit.check(self.model, self.data.subgroups)
        if self.is_warm and not self.model.can_warm_start:
            raise ValueError(
                f"refit='warm' needs a net, or a model whose warm_start goes on from its "
                f"last solution; {self.model.name} is neither. Use refit='scratch'."
            )
        if self.declared.is_closed:
            self.final_fit.check_classes(self.declared.classes)
        if self.model.is_fitted:
            self.declared = self.declared.with_classes(self.model.classes)
        #: The same rows, in the form that all fits share.
        X = self.model.prepare_pool(self.data.X, self.pool_steps)
        self.pool = replace(self.data, X=X)
        #: The number of labels at which `rounds` ends.
        self.total = min(self.schedule.budget, len(self.data))
        #: What `rounds` has bought and recorded, also after an error, and why it ended.
        self.bought, self.stop_reason = self.declared, ""
        self.history: list[dict[str, Any]] = []
        self._last_fit = _QueryFit()
        # Weights say what the final model is for, and change no pick.
        self._queried = replace(self.final_fit.as_known(self.pool), weights=None)

    def check_pool(self) -> None:
        """Refuse an X that the model or the strategy cannot read."""
        must_embed = (
            "embeddings" in self.query.strategy.needs or self.final_fit.infer_subgroups
        )
        check_pool(self.model, self.pool.X, must_embed=must_embed)

    def rounds(self, labels: Labels, source: Oracle | np.ndarray) -> Iterator[Labels]:
        """Buy from an oracle or a complete `y`, and yield the labels after each round."""
        self.bought, self.history = labels, []
        predictions: list[np.ndarray] = []
        if len(labels):
            self.history.append(describe_round(0, labels, self.data.subgroups))
            yield labels
        while len(before := self.bought) < self.total:
            started, error = time.perf_counter(), None
            if self._should_stop(before, predictions):
                self.stop_reason = "stopping"
                return
            rows = self.ask(before, self.schedule.next_size(len(before)))
            if callable(source):
                self.bought, error = buy(source, rows, self.data.X, before)
            else:
                self.bought = before.with_rows(rows, source[rows])
            if error is not None:
                raise error
            note = self._last_fit.note if self._last_fit.version == before.version else ""
            seconds = time.perf_counter() - started
            self.history.append(
                describe_round(
                    len(self.history), self.bought, self.data.subgroups, seconds, note
                )
            )
            yield self.bought
        is_spent = len(self.bought) >= self.schedule.budget
        self.stop_reason = "budget" if is_spent else "pool_exhausted"

    def ask(
        self,
        labels: Labels,
        n: int,
        available: np.ndarray | None = None,
        *,
        among: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return up to `n` distinct rows that have no label and are in both masks.

        Rows that are not `available` count as covered; those not `among` are ignored.
        """
        available = np.ones(len(self.data), bool) if available is None else available.copy()
        available[labels.rows] = False
        known = labels.by_row
        pool = Pool(
            X=self.pool.X,
            model=None,
            available=available,
            labeled=known.rows,
            labels=known.codes,
            classes=known.classes,
            subgroups=self._queried.subgroups.codes,
        )
        if among is not None and (available & among).any():
            pool = pool.narrowed(np.flatnonzero(available & among))
        is_initial = len(labels) < self.schedule.n_initial
        model_for = None if is_initial else partial(self._model_for, labels)
        n = min(n, int(np.count_nonzero(available if among is None else available & among)))
        return self.query.fill(pool, n, model_for, self._round_rng(labels))

    def query_model(self, labels: Labels) -> ClassifierAdapter | None:
        """Return a plain fit on the labels, or None if they are too few for one."""
        if (fit := self._last_fit).version != labels.version:
            fit = self._last_fit = self._fit_query_model(labels)
        return fit.model

    def fit(self, labels: Labels, *, borrow: bool = False) -> Decision:
        """Return the final model and its decision.

        With `borrow`, that model may be the querying one, and must only be read.
        """
        if not self._can_fit(labels):
            raise ValueError(
                f"The {len(labels)} labels show only one class or none, and a classifier "
                "needs two. Raise the budget, or start from a y that holds a rare example."
            )
        is_plain = borrow and self.final_fit.fits_plainly(self.model, self.pool)
        plain = self.query_model(labels) if is_plain else None
        return self.final_fit.fit(
            self.model, self.pool, labels, plain=plain, start=self._warm_start
        )

    @property
    def _warm_start(self) -> ClassifierAdapter | None:
        return self._last_fit.model if self.is_warm else None

    def _round_rng(self, labels: Labels) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(labels)])

    def _can_fit(self, labels: Labels) -> bool:
        return self.model.is_fitted or len(distinct(labels.values)) > 1

    def _fit_query_model(self, labels: Labels) -> _QueryFit:
        if not self._can_fit(labels):
            return _QueryFit(labels.version)
        fresh = self.model.fresh_for(labels)
        fit = partial(fresh.fit, labels.on(self._queried), start=self._warm_start)
        model, cause = attempt_fit(fit, fresh, self.pool.X, labels.rows)
        if model is None:
            return _QueryFit(labels.version, None, f"No querying model yet: {cause}")
        return _QueryFit(labels.version, model, " ".join(model.preprocessing.notes))

    def _model_for(self, labels: Labels, strategy: Strategy) -> ClassifierAdapter | None:
        if not strategy.needs:
            return None
        if set(strategy.needs) != {"embeddings"} or not self.model.can_embed_unlabeled:
            return self.query_model(labels)
        if not self.model.preprocessing.steps:
            return self.model
        return self.query_model(labels) or self.model.fresh_for(labels).fit_unlabeled(
            self.pool.X
        )

    def _should_stop(self, labels: Labels, predictions: list[np.ndarray]) -> bool:
        if self.stopping is None or not len(labels):
            return False
        if (model := self.query_model(labels)) is None:
            return False
        n_rows, rng = len(self.data), np.random.default_rng(self.seed)
        watched = np.sort(rng.choice(n_rows, min(n_rows, _WATCHED_ROWS), replace=False))
        predictions.append(model.predict(take_rows(self.pool.X, watched)))
        return bool(self.stopping(Progress(self.history, model.estimator, predictions)))
