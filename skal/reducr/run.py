"""Selection batch by batch, while the model trains: published rules, streams and nets."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from skal.data import Dataset, draw_seed, share_of, take_rows
from skal.data.containers import RowView
from skal.data.folds import deal_folds
from skal.decision import Decision
from skal.decision.final_fit import FinalFit
from skal.decision.held_out import HeldOut
from skal.models import ClassifierAdapter, attempt_fit
from skal.reducr.history import N_ROUNDS, History
from skal.reducr.holdout import Holdout
from skal.reducr.priorities import Priorities
from skal.reducr.reference import Reference, own_loss
from skal.reducr.replay import Replay
from skal.reducr.rules import Rule

_MIN_BATCH = 32
_MAX_BATCHES = 200
#: References are fitted again each time that a stream's holdout has grown so much.
_REFERENCE_GROWTH = 1.5
_N_FOLDS = 4


@dataclass
class SelectionRun:
    """Holds all that lasts from one chunk of a stream to the next."""

    model: ClassifierAdapter
    rule: Rule
    reference: Reference | None
    priorities: Priorities
    holdout: Holdout
    rng: np.random.Generator
    verbose: int
    final_fit: FinalFit
    #: Whether a net ends on averaged weights, rather than on its best epoch.
    averages_weights: bool

    _replay: Replay | None = None
    _reference_rows: int = 0
    _holdout_input: Any = None
    _kept_classes: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.history = History(self.priorities)

    def _split(
        self, data: Dataset, given: Dataset | None, *, is_stream: bool
    ) -> np.ndarray:
        """Bring the holdout and the reference up to date; return the candidates."""
        if given is not None:
            self.holdout.give(given)
        before, n_cells = self.holdout.data, np.count_nonzero(self.holdout.counts)
        candidates = self.holdout.split(data, self.rng, is_stream=is_stream)
        held = self.holdout.held
        if given is not None or held is not before:
            self._holdout_input = self.model.open_pool(held.X)
        has_grown = len(held.y) >= _REFERENCE_GROWTH * self._reference_rows
        has_new_cell = np.count_nonzero(self.holdout.counts) > n_cells
        if self.reference is not None and (given is not None or has_grown or has_new_cell):
            note = self.reference.fit(held, self.rng, self.holdout.is_given)
            self.history.notes.append(note)
            self._reference_rows = len(held.y)
        return candidates

    def fit(
        self, data: Dataset, given: Dataset | None, n_keep: int
    ) -> tuple[np.ndarray, np.ndarray, Decision]:
        """Return the kept rows, ascending, their weights and the decision."""
        candidates = self._split(data, given, is_stream=False)
        if self.model.selects_in_training:
            kept = self._select_in_training(data, candidates, n_keep)
        else:
            kept = self._select(data, candidates, n_keep)
        if self.final_fit.is_reweighted:
            self.model = self.final_fit.fit_model(self._fresh_model(), data.take(kept))
        elif not self.model.is_fitted:
            self.model = self._fresh_model().fit(data.take(kept))
        trained = data.take(kept) if self.holdout.is_crowded else None
        return kept, _even_weights(data, kept), self._decide(trained)

    def partial_fit(
        self, data: Dataset, given: Dataset | None, fraction: float
    ) -> tuple[np.ndarray, np.ndarray, Decision]:
        """Keep as many rows as bring the whole stream up to `fraction`; perhaps none."""
        candidates = self._split(data, given, is_stream=True)
        replay = self._replay = self._replay or Replay(self.priorities.cells)
        replay.start_chunk(data)
        n_due = share_of(replay.n_seen.sum(), fraction) - int(replay.n_kept.sum())
        kept = self._select(data, candidates, max(0, n_due))
        if len(kept):
            replay.remember(data.take(kept), self.rng)
        return kept, _even_weights(data, kept), self._decide()

    def _select(self, data: Dataset, candidates: np.ndarray, n_keep: int) -> np.ndarray:
        """Keep `n_keep` of the shuffled candidates, one large batch at a time."""
        groups = self.priorities.groups(data)
        table = self._tabulate(data, candidates)
        firsts = self._first_of_each_class(data.y[candidates])
        kept = [candidates[firsts]]
        places = np.delete(np.arange(len(candidates)), firsts)
        n_left = min(n_keep - len(firsts), len(places))
        self.rule.begin(n_keep)
        self._learn(data, kept)

        batches, n_reviewed = self._plan_batches(places, n_left, n_keep), 0
        for batch, k, ends_round in tqdm(batches, unit="batch", disable=not self.verbose):
            rows, noise = candidates[batch], self.rng.gumbel(size=len(batch))
            chosen = self.rule.choose(self._loss(data, rows), table[batch], noise, k)
            kept.append(rows[chosen])
            self._learn(data, kept)
            if ends_round:
                self.review(groups[np.concatenate(kept[n_reviewed:])])
                n_reviewed = len(kept)
        if not batches:
            self.review(groups[kept[0]])
        return np.sort(np.concatenate(kept))

    def _plan_batches(
        self, places: np.ndarray, n_left: int, n_keep: int
    ) -> list[tuple[np.ndarray, int, bool]]:
        """Return each batch's places, how many it keeps, and whether it ends a round."""
        if n_left <= 0:
            return []
        n_rounds = n_batches = math.ceil(N_ROUNDS * n_keep / max(1, self.rule.n_planned))
        if self.model.is_incremental:
            n_batches = int(np.clip(n_left // _MIN_BATCH, n_rounds, _MAX_BATCHES))
        n_batches = min(n_batches, n_left)
        n_kept = np.linspace(0, n_left, n_batches + 1).round().astype(np.intp)
        batches = np.split(places, n_kept[1:-1] * len(places) // n_left)
        ends_round = np.diff(np.arange(n_batches + 1) * n_rounds // n_batches) > 0
        return list(zip(batches, np.diff(n_kept).tolist(), ends_round, strict=True))

    def _select_in_training(
        self, data: Dataset, candidates: np.ndarray, n_keep: int
    ) -> np.ndarray:
        """Let a net select as it trains; return the rows that it selected most often."""
        groups = self.priorities.groups(data)[candidates]
        table = self._tabulate(data, candidates)
        is_mapped = isinstance(data.X, np.memmap) and not len(self.model.preprocessing)
        X = (RowView if is_mapped else take_rows)(data.X, candidates)
        pool = Dataset.of(X, data.y[candidates])
        with tqdm(unit="epoch", disable=not self.verbose) as bar:
            selection = _NetSelection(self, table, groups, bar)
            self.model.fit_selecting(pool, selection)
        self.rule.begin(0)  # back to NumPy

        order = np.argsort(-selection.counts, kind="stable")
        firsts = self._first_of_each_class(pool.y[order])
        ranked = np.concatenate([order[firsts], np.delete(order, firsts)])
        return np.sort(candidates[ranked[:n_keep]])

    def _fresh_model(self) -> ClassifierAdapter:
        """Return an unfitted model with a new seed."""
        return self.model.fresh(draw_seed(self.rng), self.priorities.classes)

    def _decide(self, trained: Dataset | None = None) -> Decision:
        """Tune on the holdout or, where little was left for one, on a fold of `trained`."""
        model = self.model
        if not self.final_fit.is_tuned:
            return Decision.untuned(model)
        judge, held = model, replace(self.holdout.held, X=self._holdout_input)
        weights = self.holdout.class_weights(model.classes)
        if trained is not None:
            is_test = deal_folds(trained, _N_FOLDS, self.rng) == 0
            if len(np.unique(trained.y[is_test])) == len(model.classes):
                judge = self._fresh_model().fit(trained.take(np.flatnonzero(~is_test)))
                held = trained.take(np.flatnonzero(is_test))
                weights = np.full(len(weights), len(is_test) / is_test.sum())
        held_out = HeldOut.score(judge, held)
        return self.final_fit.decide_on_holdout(model, held_out, weights)

    def review(self, selected_groups: np.ndarray) -> float:
        """Judge the model on the holdout, tell the rule, and return the worst accuracy."""
        review = None
        if self.model.is_fitted:
            scores = self.model.scores_of(self._holdout_input)
            proba = self.model.as_proba(scores, self.priorities.classes)
            review = self.history.review(proba, self.holdout.held)
            self.rule.observe(review.without_gaps(), len(selected_groups))
        self.history.record(selected_groups, self.rule.weights(), review)
        return math.nan if review is None else float(np.nanmin(review.accuracy))

    def _loss(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        if not (self.rule.reads_loss and self.model.is_fitted):
            return np.full(len(rows), math.log(len(self.priorities.classes)))
        proba = self.model.as_proba(
            self.model.scores_of(data.X, rows), self.priorities.classes
        )
        return own_loss(proba, self.priorities.codes(data.y[rows]))

    def _tabulate(self, data: Dataset, candidates: np.ndarray) -> np.ndarray:
        losses = np.zeros((len(candidates), 1), dtype=np.float32)
        if self.reference is not None:
            losses = self.reference.losses(data, candidates)
        return self.rule.tabulate(losses, self.priorities.groups(data)[candidates])

    def _first_of_each_class(self, y: np.ndarray) -> np.ndarray:
        """Return the first place of each class of which no row has been kept yet."""
        codes, firsts = np.unique(self.priorities.codes(y), return_index=True)
        is_new = [code not in self._kept_classes for code in codes.tolist()]
        self._kept_classes.update(codes.tolist())
        return firsts[np.array(is_new, dtype=bool)]

    def _learn(self, data: Dataset, kept: list[np.ndarray]) -> None:
        """Train on the last batch of `kept` or, if the model cannot, on all of them."""
        if not len(kept[-1]):
            return
        if self.model.is_incremental:
            batch = data.take(kept[-1])
            self.model.update(self._replay.mix(batch, self.rng) if self._replay else batch)
        elif self.rule.is_adaptive and len(kept) > 1:
            rows, self.model = np.sort(np.concatenate(kept)), self._fresh_model()
            fit = partial(self.model.fit, data.take(rows))
            _, cause = attempt_fit(fit, self.model, data.X, rows)
            self.history.notes += [
                cause and f"No model yet: {cause}",
                *self.model.preprocessing.notes,
            ]


def _even_weights(data: Dataset, kept: np.ndarray) -> np.ndarray:
    """Return weights of 1 / group size among the kept rows."""
    labels = replace(data, X=None).take(kept)
    return labels.evened("cells").row_weights if len(kept) else np.empty(0)


@dataclass
class _NetSelection:
    """The run as a net's training loop sees it; see `skal.nets.selection`."""

    run: SelectionRun
    table: np.ndarray
    groups: np.ndarray
    bar: tqdm

    def __post_init__(self) -> None:
        self.fraction = self.run.holdout.fraction
        self.averages_weights = self.run.averages_weights
        self.counts = np.zeros(len(self.groups), dtype=np.intp)

    def begin(self, n_selected: int, xp: Any, device: Any) -> None:
        self.run.rule.begin(n_selected, xp, device)

    def choose(self, loss: Any, table: Any, noise: Any, k: int) -> Any:
        return self.run.rule.choose(loss, table, noise, k)

    def review(self, selected: np.ndarray) -> float:
        np.add.at(self.counts, selected, 1)
        self.bar.update()
        return self.run.review(self.groups[selected])
