"""What a reference tells of each row: how hard it is, and whether its label is right."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from skal.data import Dataset, sum_by
from skal.data.blocks import cached_blocks
from skal.decision.calibration import Calibration
from skal.reducr.priorities import Priorities

# The calibration, the groups' priorities and the rate of wrong labels are read from so
# many rows, or from fewer if their probabilities would be over so many numbers.
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2**20
# In so many steps, a lasting gap of ten points in recall earns a lift of 1.7 logits. The
# decay slows the lift of a group that no lift helps.
_LEVELLING_STEPS, _DECAY = 20, 0.02
#: The share of all (row, class) pairs, the least likely, where a label counts as wrong.
#: With two classes, that is the half of the rows of which the reference is surest.
_UNLIKELY = 0.25
#: The reference errs too, so a row that it disbelieves keeps a chance.
_MIN_TRUST = 0.02


@dataclass(frozen=True)
class Screening:
    """A reference model's view of rows that it did not train on."""

    #: The probability of each row's label, under a decision that levels the groups.
    agreement: np.ndarray
    #: The probability that each row's label is not a random slip.
    trust: np.ndarray
    #: What that decision adds to the logit of each group; weak groups get most.
    lifts: np.ndarray

    @classmethod
    def read(cls, proba: np.ndarray, data: Dataset, priorities: Priorities) -> Self:
        """Read the reference's probabilities for shuffled rows; `data.X` is not used."""
        codes, (n_rows, n_classes) = priorities.codes(data.y), proba.shape
        sample = slice(min(_SAMPLE_ROWS, _SAMPLE_CELLS // n_classes))
        is_label = codes[sample, None] == np.arange(n_classes)
        calibration = Calibration.fit(proba[sample], 1.0 * is_label, is_proba=True)
        calibrated = softmax(calibration.logits(proba[sample]), axis=1)

        # Dividing by each cell's expected size evens out the classes within a subgroup.
        subgroups, table = data.subgroups.codes, priorities.group_table
        sizes = sum_by(subgroups[sample], calibrated, len(table)) + 1
        balanced = np.log(calibrated / sizes[subgroups[sample]] + 1e-300)
        lifts = _level(balanced, codes[sample], subgroups[sample], table)
        factors = np.exp(lifts)[table] / sizes

        likelihood, agreement = np.empty((2, n_rows))
        for rows in cached_blocks(n_rows, n_classes):
            block = softmax(calibration.logits(proba[rows]), axis=1)
            own = np.arange(len(block)), codes[rows]
            likelihood[rows] = block[own]
            block *= factors[subgroups[rows]]
            agreement[rows] = block[own] / block.sum(axis=1)
        return cls(agreement, _trust(likelihood, calibrated, is_label), lifts)


def _level(
    logits: np.ndarray, codes: np.ndarray, subgroups: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Return the lifts, by REDUCR's multiplicative weights on the reference's recalls.

    lift ← (1 − decay) · lift + mean recall − the group's recall under the lifts
    """
    groups = table[subgroups, codes]
    counts = np.bincount(groups, minlength=table.max() + 1)
    lifts, is_seen = np.zeros(len(counts)), counts > 0
    for _ in range(_LEVELLING_STEPS):
        is_right = (logits + lifts[table][subgroups]).argmax(axis=1) == codes
        recall = np.bincount(groups, is_right, len(counts))[is_seen] / counts[is_seen]
        lifts[is_seen] += recall.mean() - recall - _DECAY * lifts[is_seen]
    return lifts


def _trust(likelihood: np.ndarray, proba: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """Return P(the label is no slip | x) = 1 − η / P(label | x).

    A slip gives any row any label at the rate η. That is measured where the reference
    finds a class least likely: next to no row really belongs to it there.
    """
    slip_rate = is_label[proba <= np.quantile(proba, _UNLIKELY)].mean()
    return (1 - slip_rate / (likelihood + 1e-300)).clip(min=_MIN_TRUST)
