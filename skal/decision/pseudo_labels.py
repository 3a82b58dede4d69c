"""Label rows of the pool by the best decision on their estimated probabilities."""

import numpy as np
from scipy.special import softmax

from skal.decision.evidence import Evidence
from skal.decision.offsets import tune_offsets
from skal.objectives import Objective

#: Each class is left this many rows, as inner five-fold searches need.
_MIN_CLASS_ROWS = 6
# In self-training, all pseudo-labels together weigh this multiple of the real labels, each
# by this power of its confidence. On the benchmark embeddings, 2 to 6 times do alike.
_PSEUDO_WEIGHT, _CONFIDENCE_POWER = 3, 3


def pseudo_label(
    evidence: Evidence, objective: Objective, real: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a class and a confidence for each row; the first rows have `real` labels."""
    logits, by_subgroup = np.log(evidence.proba + 1e-12), objective.reads_subgroups
    offsets, outcome = tune_offsets(logits, evidence, objective, per_subgroup=by_subgroup)
    codes = outcome.predictions
    # No class may drop out, or fall below what the estimator has been fitted with.
    least = np.bincount(real, minlength=logits.shape[1]).clip(max=_MIN_CLASS_ROWS)
    while (is_short := np.bincount(codes, minlength=len(least)) < least).any():
        restored = np.flatnonzero(is_short[real])
        codes[restored] = real[restored]
    logits += offsets[evidence.subgroups if by_subgroup else 0]
    return codes, softmax(logits, axis=1).max(axis=1)


def self_training_weights(confidence: np.ndarray, n_real: int) -> np.ndarray:
    """Return 1 for each of the first `n_real` rows, and less for the pseudo-labelled."""
    weights = confidence[n_real:] ** _CONFIDENCE_POWER
    weights *= min(1, _PSEUDO_WEIGHT * n_real / weights.sum())
    return np.concatenate([np.ones(n_real), weights])
