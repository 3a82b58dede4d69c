"""Find what to add to each class's logit, so that an objective is highest."""

import numpy as np

from skal.data import cached_blocks
from skal.decision.evidence import Evidence, Outcome, pick
from skal.objectives import Objective

_MAX_SWEEPS = 10
#: In one sweep a row can go only to so many of its leading classes, which bounds the work.
_N_CONTENDERS = 100
#: The search ends once a sweep over the classes adds less than this share of the merit.
_MIN_GAIN = 2.5e-4
#: A class tries these multiples of the rows that it now wins, fine steps and coarse ones,
_GROWTH = np.exp(np.sinh(np.linspace(-5, 5, 41)) / 25)
#: and these powers of the number of rows.
_POWERS = np.linspace(0, 1, 24)


class Sweep(Outcome):
    """The outcomes, along a first axis, of trying several offsets for one class.

    The class wins one of `rows` once its offset exceeds that row's price.
    """

    def __init__(
        self,
        start: Outcome,
        logits: np.ndarray,
        offsets: np.ndarray,
        label: int,
        rows: np.ndarray,
    ) -> None:
        rivals = start.predictions[rows]
        is_won = rivals == label
        others = logits[rows[is_won]] + offsets
        others[:, label] = -np.inf
        # Where all others are impossible, the price is -inf and any of them will do.
        rivals[is_won] = np.where((best := others.argmax(axis=1)) == label, 1, best)
        super().__init__(start.evidence, start.predictions.copy())
        self.predictions[rows] = rivals
        self.label, self.rows, self.rivals = label, rows, rivals
        self.prices = logits[rows, rivals] + offsets[rivals] - logits[rows, label]
        self.trials = _trial_offsets(self.prices, int(is_won.sum()), offsets[label])
        first_win = np.searchsorted(self.trials, self.prices, side="right")
        subgroups = self.evidence.subgroups[rows]
        self._bins = first_win * self.support.size + subgroups * len(self.classes)

    def tally(self, values: np.ndarray) -> np.ndarray:
        """Start from the class winning no row, and add up what each trial changes."""
        size = (len(self.trials) + 1) * self.support.size
        won = np.bincount(
            self._bins + self.label, pick(values, self.rows, self.label), size
        )
        lost = np.bincount(
            self._bins + self.rivals, pick(values, self.rows, self.rivals), size
        )
        changes = (won - lost).reshape(-1, *self.support.shape)[:-1]
        return super().tally(values) + changes.cumsum(axis=0)

    def outcome(self, offset: float) -> Outcome:
        """Return the outcome of one offset."""
        predictions = self.predictions.copy()
        predictions[self.rows[self.prices < offset]] = self.label
        return Outcome(self.evidence, predictions)


def tune_offsets(
    logits: np.ndarray,
    evidence: Evidence,
    objective: Objective,
    *,
    per_subgroup: bool = False,
) -> tuple[np.ndarray, Outcome]:
    """Return offsets for calibrated logits, a row for each subgroup or one for all.

    Starts from the better of the likeliest class and the class-balanced decision, and moves
    one offset at a time while that raises the merit. Also returns the outcome.
    """
    support = evidence.support if per_subgroup else evidence.support.sum(0, keepdims=True)
    part = evidence.subgroups if per_subgroup else np.zeros(len(logits), dtype=np.intp)
    members = [np.flatnonzero(part == index) for index in range(len(support))]

    def start(offsets: np.ndarray) -> tuple[np.ndarray, Outcome]:
        return offsets, Outcome(evidence, (logits + offsets[part]).argmax(axis=1))

    offsets, outcome = start(np.zeros_like(support))
    if (target := objective.target(outcome)) is None:
        starts = (offsets, outcome), start(-np.log(support + 1))
        offsets, outcome = max(starts, key=lambda found: float(objective.merit(found[1])))
    merit = objective.merit(outcome)
    for _ in range(_MAX_SWEEPS):
        for rows, own in zip(members, offsets, strict=True):
            contends = _contenders(logits, own, rows)
            for label in range(logits.shape[1]) if target is None else [target]:
                # One class alone must be free to take any row.
                at_stake = rows[contends[label]] if target is None else rows
                sweep = Sweep(outcome, logits, own, label, at_stake)
                merits = objective.merit(sweep)
                # Among equals, stay near where the search is.
                best = sweep.trials[np.isclose(merits, merits.max(), rtol=1e-9, atol=0)]
                own[label] = best[np.abs(best - own[label]).argmin()]
                outcome = sweep.outcome(own[label])
        outcome = start(offsets)[1]  # with any rows that a class won from afar
        before, merit = merit, objective.merit(outcome)
        if merit <= before + _MIN_GAIN * abs(merit):
            break
    return offsets, outcome


def _contenders(logits: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Tell for each class in which of the rows it is among the leading ones."""
    contends = np.ones((len(offsets), len(rows)), dtype=bool)
    if len(offsets) > _N_CONTENDERS:
        for span in cached_blocks(len(rows), len(offsets)):
            shifted = logits[rows[span]] + offsets
            cutoff = np.partition(shifted, -_N_CONTENDERS, axis=1)[:, -_N_CONTENDERS]
            contends[:, span] = cutoff <= shifted.T
    return contends


def _trial_offsets(prices: np.ndarray, n_won: int, current: float) -> np.ndarray:
    """Return sorted offsets that win more or fewer rows, each midway between two prices."""
    ordered = np.sort(prices[np.isfinite(prices)])
    if not len(ordered):
        return np.array([current])
    ordered = np.concatenate([ordered[:1] - 2, ordered, ordered[-1:] + 2])  # none, and all
    steps = np.flatnonzero(np.diff(ordered) > 1e-9)
    n_won -= int(np.count_nonzero(prices == -np.inf))
    counts = np.concatenate([[0], max(n_won, 1) * _GROWTH, len(ordered) ** _POWERS])
    cuts = steps[np.minimum(np.searchsorted(steps, counts), len(steps) - 1)]
    return np.unique(np.append((ordered[cuts] + ordered[cuts + 1]) / 2, current))
