"""One run of selection, for a model with `fit`, with `partial_fit`, or a net."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from skal.balance import training_weights
from skal.models import Model, TrainingSet, draw_seed
from skal.models.rows import RowView, take_rows
from skal.reducr.holdout import Holdout
from skal.reducr.priorities import Priorities
from skal.reducr.reference import References, own_loss
from skal.reducr.rules import Review, Rule

_N_ROUNDS = 10
_MIN_BATCH = 32
_MAX_BATCHES = 200
_REFERENCE_GROWTH = 1.5


@dataclass
class SelectionRun:
    """Holds all that lasts from one chunk of a stream to the next."""

    model: Model
    rule: Rule
    priorities: Priorities
    holdout: Holdout
    references: References
    rng: np.random.Generator
    verbose: int

    is_fitted: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    _reference_rows: int = 0
    _holdout_input: Any = None
    _kept_classes: set[int] = field(default_factory=set)

    def split(
        self, data: TrainingSet, given: TrainingSet | None, *, is_stream: bool
    ) -> np.ndarray:
        """Bring the holdout and the references up to date; return the candidates."""
        if given is not None:
            self.holdout.give(given)
        before = self.holdout.data
        candidates = self.holdout.split(data, self.rng, is_stream=is_stream)
        held = self.held
        if given is not None or held is not before:
            self._holdout_input = self.model.open_pool(held.X)
        if given is not None or len(held.y) >= _REFERENCE_GROWTH * self._reference_rows:
            self.references.fit(held, self.rng, is_given=self.holdout.is_given)
            self._reference_rows = len(held.y)
        return candidates

    @property
    def held(self) -> TrainingSet:
        """The rows of the holdout."""
        assert self.holdout.data is not None
        return self.holdout.data

    def holdout_scores(self) -> np.ndarray:
        """Return the model's scores on the holdout."""
        return self.model.scores_of(self._holdout_input, None)

    def select(self, data: TrainingSet, candidates: np.ndarray, n_keep: int) -> np.ndarray:
        """Keep `n_keep` of the shuffled candidates, one large batch at a time."""
        groups = self.priorities.groups(data)
        table = self.rule.tabulate(
            self.references.losses(data, candidates), groups[candidates]
        )
        firsts = self._first_of_each_class(data.y[candidates])
        kept = [candidates[firsts]]
        places = np.delete(np.arange(len(candidates)), firsts)
        n_left = min(n_keep - len(firsts), len(places))
        self.rule.begin(n_keep)
        self._learn(data, kept)

        n_rounds = math.ceil(_N_ROUNDS * n_keep / self.rule.n_planned)
        n_batches = n_rounds
        if self.model.is_incremental:
            n_batches = int(np.clip(n_left // _MIN_BATCH, n_rounds, _MAX_BATCHES))
        n_batches = max(0, min(n_batches, n_left))
        quotas = np.linspace(0, max(0, n_left), n_batches + 1).round().astype(np.intp)
        edges = quotas * len(places) // max(1, n_left)
        n_reviewed = 0
        for step in tqdm(range(n_batches), unit="batch", disable=not self.verbose):
            batch = places[edges[step] : edges[step + 1]]
            rows, k = candidates[batch], int(quotas[step + 1] - quotas[step])
            noise = self.rng.gumbel(size=len(rows))
            kept.append(
                rows[self.rule.choose(self._loss(data, rows), table[batch], noise, k)]
            )
            self._learn(data, kept)
            if (step + 1) * n_rounds // n_batches > step * n_rounds // n_batches:
                self.review(groups[np.concatenate(kept[n_reviewed:])])
                n_reviewed = len(kept)
        if not n_batches:
            self.review(groups[kept[0]])
        return np.sort(np.concatenate(kept))

    def select_in_training(
        self,
        data: TrainingSet,
        candidates: np.ndarray,
        n_keep: int,
        fraction: float,
        averages_weights: bool,
    ) -> np.ndarray:
        """Let a net select as it trains; return the rows that it selected most often."""
        groups = self.priorities.groups(data)[candidates]
        table = self.rule.tabulate(self.references.losses(data, candidates), groups)
        is_mapped = isinstance(data.X, np.memmap) and not self.model.steps
        X = (RowView if is_mapped else take_rows)(data.X, candidates)
        pool = self.model.prepare(TrainingSet(X, data.y[candidates], groups))
        self.is_fitted = True
        with tqdm(unit="epoch", disable=not self.verbose) as bar:
            selection = _NetSelection(self, fraction, table, averages_weights, groups, bar)
            self.model.head.fit_selecting(pool.X, pool.y, selection)
        self.rule.begin(0)  # back to NumPy

        order = np.argsort(-selection.counts, kind="stable")
        firsts = self._first_of_each_class(pool.y[order])
        ranked = np.concatenate([order[firsts], np.delete(order, firsts)])
        return np.sort(candidates[ranked[:n_keep]])

    def fit_model(self, data: TrainingSet, balance: str | None = None) -> Model:
        """Return a fresh model, fitted on these rows and reweighted if so asked."""
        model = self.model.fresh(draw_seed(self.rng), self.priorities.classes)
        prepared = model.prepare(data)
        weights = training_weights(
            model, prepared, balance if balance == "reweight" else None
        )
        return model.fit_head(prepared, weights)

    def review(self, selected_groups: np.ndarray) -> float:
        """Judge the model on the holdout, tell the rule, and return the worst accuracy."""
        n_groups, by_name = len(self.priorities), self.priorities.by_name
        review = Review(*np.full((2, n_groups), np.nan))
        if self.is_fitted:
            review = self._judge()
            self.rule.observe(review, len(selected_groups))
        earlier = self.history[-1]["n_selected"] if self.history else 0
        self.history.append(
            {
                "n_selected": earlier + len(selected_groups),
                "selected": by_name(np.bincount(selected_groups, minlength=n_groups)),
                "weights": by_name(self.rule.weights()),
                "holdout_loss": by_name(review.loss),
                "holdout_accuracy": by_name(review.accuracy),
            }
        )
        return float(review.accuracy.min())

    def _judge(self) -> Review:
        proba, codes = (
            self._as_proba(self.holdout_scores()),
            self.priorities.codes(self.held.y),
        )
        groups, n_groups = self.priorities.groups(self.held), len(self.priorities)
        sizes = np.bincount(groups, minlength=n_groups)

        def by_group(values: np.ndarray) -> np.ndarray:
            means = np.bincount(groups, values, n_groups) / sizes.clip(min=1)
            return np.where(sizes > 0, means, means[sizes > 0].mean())  # no such rows exist

        return Review(
            by_group(own_loss(proba, codes)), by_group(proba.argmax(axis=1) == codes)
        )

    def _loss(self, data: TrainingSet, rows: np.ndarray) -> np.ndarray:
        if not (self.rule.reads_loss and self.is_fitted):
            return np.full(len(rows), math.log(len(self.priorities.classes)))
        proba = self._as_proba(self.model.scores_of(data.X, rows))
        return own_loss(proba, self.priorities.codes(data.y[rows]))

    def _as_proba(self, scores: np.ndarray) -> np.ndarray:
        head = self.model.head
        return head.align(head.as_proba(scores), self.priorities.classes, fill=0)

    def _first_of_each_class(self, y: np.ndarray) -> np.ndarray:
        """Return the first place of each class of which no row has been kept yet."""
        codes, firsts = np.unique(self.priorities.codes(y), return_index=True)
        is_new = [code not in self._kept_classes for code in codes.tolist()]
        self._kept_classes.update(codes.tolist())
        return firsts[is_new]

    def _learn(self, data: TrainingSet, kept: list[np.ndarray]) -> None:
        """Train on the last batch of `kept` or, if the model cannot, on all of them."""
        if self.model.is_frozen or not len(kept[-1]):
            return
        if self.model.is_incremental:
            self.model.head.update(take_rows(data.X, kept[-1]), data.y[kept[-1]])
            self.is_fitted = True
        elif self.rule.is_adaptive and len(kept) > 1:
            rows = data.take(np.sort(np.concatenate(kept)))
            try:
                self.model, self.is_fitted = self.fit_model(rows), True
                self.model.predict(rows.take(np.arange(1)).X)  # neighbours fail only here
            except ValueError:  # perhaps too few rows; if not, the final fit raises it
                self.is_fitted = False


@dataclass
class _NetSelection:
    """The run as a net's training loop sees it; see `skal.models.selection`."""

    run: SelectionRun
    fraction: float
    table: np.ndarray
    averages_weights: bool
    groups: np.ndarray
    bar: tqdm

    def __post_init__(self) -> None:
        self.counts = np.zeros(len(self.groups), dtype=np.intp)

    def begin(self, n_selected: int, xp: Any, device: Any) -> None:
        self.run.rule.begin(n_selected, xp, device)

    def choose(self, loss: Any, table: Any, noise: Any, k: int) -> Any:
        return self.run.rule.choose(loss, table, noise, k)

    def review(self, selected: np.ndarray) -> float:
        np.add.at(self.counts, selected, 1)
        self.bar.update()
        return self.run.review(self.groups[selected])
