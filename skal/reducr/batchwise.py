"""Selection batch by batch, while the model trains: published rules, streams and nets."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from skal.data import Cells, Dataset, share_of, take_rows
from skal.data.containers import RowView
from skal.decision import Decision
from skal.decision.held_out import HeldOut
from skal.models import attempt_fit
from skal.models.adapter import repeat_by_weight
from skal.reducr.base import N_ROUNDS, Method, Outcome
from skal.reducr.holdout import rank_in_cell
from skal.reducr.references import Reference, own_loss
from skal.reducr.rules import Rule

_MIN_BATCH = 32
_MAX_BATCHES = 200
#: References are fitted again each time that a stream's holdout has grown so much.
_REFERENCE_GROWTH = 1.5
#: A stream remembers so many kept rows, and at least so many of each cell.
_REPLAY_ROWS, _REPLAY_PER_CELL = 1024, 32


@dataclass(kw_only=True)
class Batchwise(Method):
    """Holds all that lasts from one chunk of a stream to the next."""

    rule: Rule
    reference: Reference | None
    #: Whether a net ends on averaged weights, rather than on its best epoch.
    averages_weights: bool

    _replay: "Replay | None" = None
    #: The holdout's count of each cell when the reference was last fitted.
    _reference_counts: Any = 0
    _kept_classes: set[int] = field(default_factory=set)

    def fit(self, data: Dataset, n_keep: int) -> Outcome:
        """Select `n_keep` rows while the model trains; then decide."""
        split = self.holdout.split(data, self.rng, is_lean=False)
        self._open_holdout()
        self._update_reference()
        if self.model.selects_in_training:
            kept = self._select_in_training(data, split.candidates, n_keep)
            seen = split.candidates
        else:
            kept = seen = self._select(data, split.candidates, n_keep)
        training = data.take(kept)
        if self.final_fit.is_reweighted:
            self.model = self.final_fit.fit_model(self._fresh_model(), training)
        elif not self.model.is_fitted:
            self.model = self._refit(training)

        decision = Decision.untuned(self.model)
        if self.final_fit.is_tuned:
            decision = self._decide(self._score_holdout(data, split, kept, training, seen))
            self._write_notes()
        return Outcome(kept, _even_weights(data, kept), decision)

    def partial_fit(self, data: Dataset, fraction: float, *, has_new_val: bool) -> Outcome:
        """Keep as many rows as bring the whole stream up to `fraction`; perhaps none."""
        split = self.holdout.split_chunk(data, self.rng)
        if has_new_val:
            self._reference_counts = 0
        if has_new_val or len(split.held):
            self._open_holdout()
        self._update_reference()
        replay = self._replay = self._replay or Replay(self.priorities.cells)
        replay.start_chunk(data)
        n_due = share_of(replay.n_seen.sum(), fraction) - int(replay.n_kept.sum())
        kept = self._select(data, split.candidates, max(0, n_due))
        if len(kept):
            replay.remember(data.take(kept), self.rng)

        decision = Decision.untuned(self.model)
        if self.final_fit.is_tuned:
            decision = self._decide(HeldOut.score(self.model, self._held))
        return Outcome(kept, _even_weights(data, kept), decision)

    def _update_reference(self) -> None:
        """Fit the reference if the holdout has grown enough, or has a new cell."""
        counts, before = self.holdout.counts, self._reference_counts
        has_grown = counts.sum() >= _REFERENCE_GROWTH * np.sum(before)
        has_new_cell = np.count_nonzero(counts) > np.count_nonzero(before)
        if self.reference is not None and (has_grown or has_new_cell):
            self.notes.append(self.reference.fit(self.holdout.held, self.rng))
            self._reference_counts = counts

    def _select(self, data: Dataset, candidates: np.ndarray, n_keep: int) -> np.ndarray:
        """Keep `n_keep` of the shuffled candidates, one large batch at a time."""
        groups = self.priorities.of(data)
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
                self.end_round(groups[np.concatenate(kept[n_reviewed:])])
                n_reviewed = len(kept)
        if not batches:
            self.end_round(groups[kept[0]])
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
        places = np.arange(len(candidates))
        if data.weights is not None and not self.model.takes_weights:
            places = repeat_by_weight(data.take_without_X(candidates), self.model.seed)
            data = replace(data, weights=None)
        rows, table = candidates[places], self._tabulate(data, candidates)[places]
        is_mapped = isinstance(data.X, np.memmap) and not len(self.model.preprocessing)
        X = (RowView if is_mapped else take_rows)(data.X, rows)
        pool = replace(data.take_without_X(rows), X=X)
        with tqdm(unit="epoch", disable=not self.verbose) as bar:
            selection = _NetSelection(self, table, self.priorities.of(pool), bar)
            self.model.fit_selecting(pool, selection)
        self.rule.begin(0)  # back to NumPy

        order = np.argsort(-np.bincount(places, selection.counts), kind="stable")
        firsts = self._first_of_each_class(data.y[candidates[order]])
        ranked = np.concatenate([order[firsts], np.delete(order, firsts)])
        return np.sort(candidates[ranked[:n_keep]])

    def end_round(self, selected_groups: np.ndarray) -> float:
        """Judge the model on the holdout, tell the rule, and return the worst accuracy."""
        review = None
        if self.model.is_fitted:
            review = self._review(self.model.scores_of(self._held.X), self._held)
            self.rule.observe(review.without_gaps(), len(selected_groups))
        self._record(selected_groups, self.rule.weights(), review)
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
        return self.rule.tabulate(losses, self.priorities.of(data)[candidates])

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
            self.notes += [
                cause and f"No model yet: {cause}",
                *self.model.preprocessing.notes,
            ]


def _even_weights(data: Dataset, kept: np.ndarray) -> np.ndarray:
    """Return the kept rows' weights, times 1 / the size of their cell among them."""
    labels = data.take_without_X(kept)
    return labels.evened("cells").row_weights if len(kept) else np.empty(0)


@dataclass
class _NetSelection:
    """The method as a net's training loop sees it; see `skal.nets.selection`."""

    method: Batchwise
    table: np.ndarray
    groups: np.ndarray
    bar: tqdm

    def __post_init__(self) -> None:
        self.fraction = self.method.holdout.fraction
        self.averages_weights = self.method.averages_weights
        self.counts = np.zeros(len(self.groups), dtype=np.intp)

    def begin(self, n_selected: int, xp: Any, device: Any) -> None:
        self.method.rule.begin(n_selected, xp, device)

    def choose(self, loss: Any, table: Any, noise: Any, k: int) -> Any:
        return self.method.rule.choose(loss, table, noise, k)

    def review(self, selected: np.ndarray) -> float:
        np.add.at(self.counts, selected, 1)
        self.bar.update()
        return self.method.end_round(self.groups[selected])


class Replay:
    """A sample of each cell's kept rows, so that a sorted stream erases no class."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.capacity = max(_REPLAY_PER_CELL, _REPLAY_ROWS // len(cells))
        self.data: Dataset | None = None
        self.n_seen, self.n_kept = np.zeros((2, len(cells)))
        self._priority = np.empty(0)
        self._rates = np.zeros(len(cells))

    def start_chunk(self, chunk: Dataset) -> None:
        """Find the cells with under half their usual share of this chunk."""
        arrived = self.cells.count(chunk.y, chunk.subgroups.codes).ravel()
        self.n_seen += arrived
        is_lacking = arrived / arrived.sum() < self.n_seen / self.n_seen.sum() / 2
        # For each new row, enough to restore the mix of the kept rows; at most one a cell.
        present = self.n_kept[~is_lacking].sum()
        self._rates = is_lacking * np.minimum(1, self.n_kept / max(1, present))

    def mix(self, batch: Dataset, rng: np.random.Generator) -> Dataset:
        """Return the batch, shuffled with remembered rows of the cells that it lacks."""
        if self.data is None or not self._rates.any():
            return batch
        cells = self.cells.of(self.data.y, self.data.subgroups.codes)
        copies = len(batch.y) * self._rates[cells] / np.bincount(cells)[cells]
        rows = np.arange(len(cells)).repeat(
            np.floor(copies + rng.random(len(cells))).astype(int)
        )
        mixed = batch.after(self.data.take(rows)) if len(rows) else batch
        return mixed.take(rng.permutation(len(mixed.y)))

    def remember(self, kept: Dataset, rng: np.random.Generator) -> None:
        """Add kept rows. Those with the lowest random priorities in their cell stay."""
        self.n_kept += self.cells.count(kept.y, kept.subgroups.codes).ravel()
        data = kept.after(self.data)
        priority = np.append(self._priority, rng.random(len(kept.y)))
        stays = (
            rank_in_cell(priority, self.cells.of(data.y, data.subgroups.codes))
            <= self.capacity
        )
        self.data, self._priority = data.take(np.flatnonzero(stays)), priority[stays]
