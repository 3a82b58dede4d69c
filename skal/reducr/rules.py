"""The selection rules, each written once for NumPy and torch arrays."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

#: The paper's η times the rows that its CIFAR-10 run selects.
_TOTAL_STEP = 44.0
#: The selection pressure of Loshchilov and Hutter, as in the paper's baseline.
_LOSS_PRESSURE = 100
#: A row that the reference gets wrong keeps this much of a chance.
MIN_AGREEMENT = 0.01


@dataclass(frozen=True)
class Review:
    """The model's mean loss and its accuracy on each group of the holdout."""

    loss: np.ndarray
    accuracy: np.ndarray

    def without_gaps(self) -> "Review":
        """Give a group that has no rows in the holdout the mean of the others."""
        parts = self.loss, self.accuracy
        return Review(*(np.where(np.isnan(part), np.nanmean(part), part) for part in parts))


class Rule:
    """Keep a uniform sample of each large batch; other rules score its rows."""

    #: Whether the rule looks at the model, so that the model must train as it goes.
    is_adaptive = False
    #: Whether it reads the model's loss on each candidate.
    reads_loss = False

    def __init__(self, n_groups: int) -> None:
        self.n_planned = 0
        #: The paper's A: what each group has been given. It stays 0 unless a rule weighs.
        self.credit: Any = np.zeros(n_groups)

    @property
    def xp(self) -> Any:
        """The module that the arrays come from: numpy or torch."""
        return sys.modules[type(self.credit).__module__]

    def begin(self, n_selected: int, xp: Any = np, device: Any = "cpu") -> None:
        """Plan for this many more selections, with the state in arrays of module `xp`."""
        self.n_planned += n_selected
        self.credit = _moved(self.credit, xp, device)

    def weights(self) -> Any:
        """Return the priority of each group."""
        return self.xp.ones_like(self.credit) / len(self.credit)

    def tabulate(self, reference_loss: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return what `choose` needs to know about each candidate, a row each."""
        return reference_loss

    def choose(self, loss: Any, table: Any, noise: Any, k: int) -> Any:
        """Return the `k` best positions. Batches are shuffled, so ties fall at random."""
        return self.xp.argsort(-self.score(loss, table, noise), stable=True)[:k]

    def score(self, loss: Any, table: Any, noise: Any) -> Any:
        """Return a score for each candidate; `noise` is Gumbel."""
        return noise

    def observe(self, review: Review, n_selected: int) -> None:
        """Take in the model's state on the holdout, after this many selections."""


class Balanced(Rule):
    """Take equally many rows of each group, as far as the batch has them."""

    def tabulate(self, reference_loss: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return each row's group, one-hot."""
        return np.eye(len(self.credit), dtype=np.float32)[groups]

    def score(self, loss: Any, table: Any, noise: Any) -> Any:
        """Prefer the rows that come early among those of their group."""
        return noise / 100 - (table.cumsum(0) * table).sum(1)


class TrainLoss(Rule):
    """Draw rows by the rank of their loss (Loshchilov and Hutter, 2016)."""

    is_adaptive = reads_loss = True

    def score(self, loss: Any, table: Any, noise: Any) -> Any:
        """Make the highest loss a hundred times as likely as the lowest."""
        rank = self.xp.argsort(self.xp.argsort(-loss, stable=True), stable=True)
        return noise - math.log(_LOSS_PRESSURE) / len(loss) * rank


class RhoLoss(Rule):
    """Take the rows that a holdout model fits far better (Mindermann et al., 2022)."""

    is_adaptive = reads_loss = True

    def score(self, loss: Any, table: Any, noise: Any) -> Any:
        """Return the reducible loss."""
        return loss - table[:, 0]


class WeightingRule(Rule):
    """Base of the rules that give each group the weight softmax(−eta × credit)."""

    is_adaptive = True

    def __init__(self, n_groups: int, eta: float | str) -> None:
        super().__init__(n_groups)
        self.eta = eta

    def weights(self) -> Any:
        """Return the priority of each group."""
        eta = _TOTAL_STEP / max(1, self.n_planned) if self.eta == "auto" else self.eta
        odds = self.xp.exp(eta * (self.credit.min() - self.credit))
        return odds / odds.sum()


class Reducr(WeightingRule):
    """Take the rows that weak groups' experts fit far better (Bankes et al., 2024)."""

    reads_loss = True

    def __init__(self, n_groups: int, n_classes: int, eta: float | str) -> None:
        super().__init__(n_groups, eta)
        #: The paper's Λ; an untrained model's loss is log(n_classes).
        self.holdout_loss: Any = np.full(n_groups, math.log(n_classes))

    def begin(self, n_selected: int, xp: Any = np, device: Any = "cpu") -> None:
        """Move the holdout's losses along with the credit."""
        super().begin(n_selected, xp, device)
        self.holdout_loss = _moved(self.holdout_loss, xp, device)

    def observe(self, review: Review, n_selected: int) -> None:
        """Take in each group's loss; in place, so that a captured step sees it."""
        self.holdout_loss[:] = _moved(review.loss, self.xp, self.credit.device)

    def choose(self, loss: Any, table: Any, noise: Any, k: int) -> Any:
        """Take the top `k`, and credit each group with their excess over its loss."""
        chosen = super().choose(loss, table, noise, k)
        self.credit += _excess(loss[chosen], table[chosen]).sum(0) - k * self.holdout_loss
        return chosen

    def score(self, loss: Any, table: Any, noise: Any) -> Any:
        """Return the weighted excess loss."""
        return (_excess(loss, table) * self.weights()).sum(1)


class Quota(WeightingRule):
    """Share each batch out by the groups' weights, among rows that a fair model gets right.

    The default for a stream. Dropping the rows on the wrong side of a balanced reference
    removes wrong labels, and moves a plain fit's boundary to where the reference has it.
    """

    def tabulate(self, reference_loss: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return each row's group, and the log of its chance within that group."""
        agreement = np.exp(-reference_loss[:, 0].astype(np.float64)) + MIN_AGREEMENT
        chance = agreement / np.bincount(groups, agreement)[groups]
        return np.column_stack([groups, np.log(chance)])

    def score(self, loss: Any, table: Any, noise: Any) -> Any:
        """Add the log of each group's weight, and noise."""
        groups = self.xp.asarray(table[:, 0], dtype=self.xp.int64)
        return self.xp.log(self.weights() + 1e-12)[groups] + table[:, 1] + noise

    def observe(self, review: Review, n_selected: int) -> None:
        """Credit each group with its accuracy, so that the weak ones gain weight."""
        self.credit += n_selected * _moved(review.accuracy, self.xp, self.credit.device) / 2


def _moved(values: Any, xp: Any, device: Any) -> Any:
    # Apple's GPUs have no float64.
    dtype = xp.float32 if str(device).startswith("mps") else xp.float64
    return xp.asarray(values.tolist(), dtype=dtype, device=device)


def _excess(loss: Any, reference_loss: Any) -> Any:
    return (loss[:, None] - reference_loss).clip(min=0)
