"""The final decision: from a model's scores to classes and probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skal.balance.calibration import Calibration
from skal.balance.offsets import Evidence, tune_offsets


@dataclass(frozen=True)
class Decision:
    """Predict the class with the highest calibrated logit plus offset.

    `offsets` has a row for each subgroup that has its own, and a last row for all others.
    """

    calibration: Calibration
    offsets: np.ndarray

    @classmethod
    def tune(
        cls,
        calibration: Calibration,
        scores: np.ndarray,
        evidence: Evidence,
        *,
        per_subgroup: bool = False,
    ) -> Self:
        """Find the offsets that serve the worst group on the rows of `evidence`."""
        logits = calibration.logits(scores)
        offsets = tune_offsets(logits, evidence)
        if per_subgroup:
            own = tune_offsets(logits, evidence, per_subgroup=True)
            own[~evidence.label_counts.any(axis=1)] = offsets
            offsets = np.vstack([own, offsets])
        return cls(calibration, offsets)

    def logits(self, scores: np.ndarray, subgroups: np.ndarray | int = -1) -> np.ndarray:
        """Return the shifted logits; a subgroup of -1 takes the shared offsets."""
        return self.calibration.logits(scores) + self.offsets[subgroups]
