"""The one query loop: ask for rows, be told their labels, fit the final model."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skal.active.ledger import Ledger
from skal.active.schedule import Schedule
from skal.metrics.subgroups import Subgroups
from skal.models import (
    SCARCE_LABELS,
    Model,
    TrainingSet,
    count_rows,
    draw_seed,
    more_labels_may_cure,
    take_rows,
)
from skal.strategies import Pool, Strategy


@dataclass
class QueryLoop:
    """Choose rows from the labels in `ledger`, which the caller fills.

    What `ask` returns depends only on the seed and on the set of labels, not on
    their order or on earlier calls, so a resumed run equals an unbroken one.
    """

    X: Any
    subgroups: Subgroups
    ledger: Ledger
    model: Model
    strategy: Strategy
    schedule: Schedule
    epsilon: float
    warm: bool
    seed: int
    n_jobs: int | None = None

    #: Why something was skipped, since the caller last took the notes.
    notes: list[str] = field(default_factory=list, init=False)
    #: The last two querying models, each with the number of labels that it saw.
    _fits: list[tuple[Model | None, int]] = field(default_factory=list, init=False)

    def check(self) -> None:
        """Refuse a model that cannot serve the strategy or the kind of refit."""
        head, needs = self.model.head, self.strategy.needs
        strategy = type(self.strategy).__name__
        if "proba" in needs and not head.has_proba:
            raise ValueError(
                f"The strategy {strategy} needs predict_proba, which {self.model.name} "
                "lacks. Use 'margin', or wrap the model in CalibratedClassifierCV."
            )
        if "scores" in needs and not head.has_scores:
            raise ValueError(
                f"The strategy {strategy} needs predict_proba or a decision_function "
                f"with one value a class, which {self.model.name} lacks."
            )
        if self.warm and not (head.can_warm_start or self.model.is_frozen):
            raise ValueError(
                f"refit='warm' needs a net, or a model whose warm_start goes on from its "
                f"last solution; {self.model.name} is neither. Use refit='scratch'."
            )

    def check_input(self) -> None:
        """Refuse an X that the model or the strategy cannot read."""
        self.model.check_input(self.X, must_embed="embeddings" in self.strategy.needs)

    def ask(self, n: int, available: np.ndarray | None = None) -> np.ndarray:
        """Return up to `n` distinct rows that have no label and are `available`."""
        if available is None:
            available = np.ones(count_rows(self.X), dtype=bool)
        available[self.ledger.rows] = False
        n = min(n, int(np.count_nonzero(available)))
        rng = self.round_rng()
        # Rounded at random, so that epsilon also holds for batches of one.
        n_chosen = n - math.floor(self.epsilon * n + rng.random())
        chosen = self._choose(n_chosen, available, rng)
        if len(chosen) == n:
            return chosen
        available[chosen] = False
        explored = rng.choice(np.flatnonzero(available), n - len(chosen), replace=False)
        return np.concatenate([chosen, explored])

    def take_notes(self) -> str:
        """Return the notes since the last call, as one text."""
        notes, self.notes = self.notes, []
        return " ".join(notes)

    def round_rng(self) -> np.random.Generator:
        """Return the generator for the current number of labels."""
        return np.random.default_rng([self.seed, len(self.ledger)])

    def fresh_model(self) -> Model:
        """Return an unfitted model, seeded for the current number of labels."""
        return self.model.fresh(draw_seed(self.round_rng()), self.ledger.classes)

    @property
    def warm_start(self) -> Model | None:
        """The model that the next fit goes on from, if any."""
        return self._fits[-1][0] if self.warm and self._fits else None

    def training_set(self) -> TrainingSet:
        """Return the labelled rows in the order of X."""
        order = np.argsort(self.ledger.rows)
        rows = self.ledger.rows[order]
        labels, subgroups = self.ledger.labels[order], self.subgroups.codes[rows]
        return TrainingSet(take_rows(self.X, rows), labels, subgroups)

    def query_model(self) -> Model | None:
        """Return a plain fit on the labels so far, or None if there can be none yet."""
        if self.model.is_frozen:
            return self.model
        if not self._has_current_fit():
            self._fits = [*self._fits[-1:], (self._fit_query_model(), len(self.ledger))]
        return self._fits[-1][0]

    def current_model(self) -> Model | None:
        """Return the querying model if one is at hand for the labels so far."""
        return self._fits[-1][0] if self._has_current_fit() else None

    def last_choice(self) -> tuple[Model | None, np.ndarray]:
        """Return the last querying model that has unseen labelled rows, and those."""
        for model, n_labels in reversed(self._fits):
            if n_labels < len(self.ledger):
                return model, self.ledger.rows[n_labels:]
        return None, self.ledger.rows

    def _has_current_fit(self) -> bool:
        return bool(self._fits) and self._fits[-1][1] == len(self.ledger)

    def _fit_query_model(self) -> Model | None:
        if len(self.ledger.seen_counts) < 2:
            return None
        model, data = self.fresh_model(), self.training_set()
        try:
            prepared = model.prepare(data)
            model.fit_head(prepared, start=self.warm_start)
            if self.ledger.seen_counts.min() < SCARCE_LABELS:
                # Nearest neighbours only complain of too few rows when they predict.
                model.head.predict(prepared.take(np.arange(1)).X)
        except ValueError as error:
            if not more_labels_may_cure(error, self.ledger.seen_counts):
                error.add_note(
                    f"The model was fitted on the first {len(self.ledger)} labels. If it "
                    "needs more rows than that, raise n_initial."
                )
                raise
            self.notes.append(f"No querying model yet: {error}")
            return None
        return model

    def _choose(
        self, n: int, available: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the strategy's `n` picks, or none while it cannot be served."""
        nothing = np.empty(0, dtype=np.intp)
        if n == 0 or len(self.ledger) < self.schedule.n_initial:
            return nothing
        strategy: Strategy | None = self.strategy
        while strategy is not None:
            model = self._model_for(strategy)
            if model is not None or not strategy.needs:
                return self._select(strategy, model, n, available, rng)
            strategy = strategy.cold_start
        return nothing

    def _select(
        self,
        strategy: Strategy,
        model: Model | None,
        n: int,
        available: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        order = np.argsort(self.ledger.rows)
        pool = Pool(
            self.X,
            model,
            available.copy(),
            labeled=self.ledger.rows[order],
            labels=self.ledger.codes[order],
            classes=self.ledger.classes,
            subgroups=self.subgroups.codes,
            needs=strategy.needs,
            n_jobs=self.n_jobs,
        )
        rows = np.asarray(strategy.select(pool, n, rng))
        if not _are_distinct_and_available(rows, n, available):
            raise ValueError(
                f"{type(strategy).__name__}.select must return {n} distinct "
                f"positions among pool.candidates; got {rows}."
            )
        return rows.astype(np.intp)

    def _model_for(self, strategy: Strategy) -> Model | None:
        needs = set(strategy.needs)
        if not needs:
            return None
        if needs != {"embeddings"} or not self.model.can_embed_unlabeled:
            return self.query_model()
        if self.model.is_frozen or not self.model.steps:
            return self.model
        return self.query_model() or self.fresh_model().fit_unlabeled(self.X)


def _are_distinct_and_available(rows: np.ndarray, n: int, available: np.ndarray) -> bool:
    return (
        rows.shape == (n,)
        and rows.dtype.kind in "iu"
        and len(np.unique(rows)) == n
        and 0 <= rows.min() <= rows.max() < len(available)
        and bool(available[rows].all())
    )
