"""Whether to go on labelling, from how the model has moved with the labels."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from skal.active.report import Advice
from skal.data import Labels, distinct

_SETTLED_KAPPA = 0.9
_MIN_LABELS, _MIN_PER_CLASS = 100, 10
#: A smaller gain in mean recall is not worth two fifths of the labels.
_WORTHWHILE_GAIN = 0.02
_N_RESAMPLES, _GAIN_LEVEL = 500, 0.9
_COLUMNS = ["n_labels", "changed", "stability", "mean_recall", "worst_recall"]


class Step(NamedTuple):
    """The model that some of the labels give."""

    labels: Labels
    #: Its predictions for a sample of the pool, and for the audit's rows.
    predicted: np.ndarray
    audited: np.ndarray | None
    audit: pd.DataFrame | None


def tabulate(steps: list[Step]) -> pd.DataFrame:
    """Return a row for each step; see `Report.trend`."""
    table: list[dict[str, float]] = [{"n_labels": len(step.labels)} for step in steps]
    for entry, (before, after) in zip(table[1:], pairwise(steps), strict=True):
        entry["changed"] = np.mean(before.predicted != after.predicted)
        entry["stability"] = _stability(before, after)
    for entry, step in zip(table, steps, strict=True):
        if step.audit is not None:
            worst = step.audit.iloc[step.audit.recall.argmin()]
            entry["mean_recall"] = step.audit.recall.mean()
            entry["worst_recall"] = worst.recall
            entry["worst_recall_low"] = worst.recall_low
            entry["worst_recall_high"] = worst.recall_high
    return pd.DataFrame(table, columns=[*_COLUMNS, "worst_recall_low", "worst_recall_high"])


def advise(
    steps: list[Step], truth: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> Advice:
    """Say to stop only if the last labels hardly moved the predictions or the audit."""
    if len(steps) < 3 or len(steps[-1].labels) < _MIN_LABELS:
        return Advice(True, "there are too few labels to see a trend")
    earlier, previous, last = steps[-3:]
    counts = np.bincount(last.labels.codes, minlength=len(last.labels.classes))
    if counts.min() < _MIN_PER_CLASS:
        rarest = last.labels.classes.tolist()[counts.argmin()]
        return Advice(True, f"the class {rarest!r} has under {_MIN_PER_CLASS} labels")

    stability = _stability(previous, last)
    is_settled = stability >= _SETTLED_KAPPA
    moved = (
        f"the last {len(last.labels) - len(previous.labels)} labels changed "
        f"{np.mean(previous.predicted != last.predicted):.1%} of the predictions, and the "
        f"least stable class {'has' if is_settled else 'has not'} settled (kappa "
        f"{stability:.2f})"
    )
    if earlier.audited is None or last.audited is None:
        return Advice(not is_settled, moved)
    low, high = _gain_in_mean_recall(truth, earlier.audited, last.audited, weights, groups)
    gained = (
        f"since {len(earlier.labels)} labels, the audit's mean recall has moved by "
        f"{low:+.2f} to {high:+.2f}"
    )
    is_flat = max(-low, high) <= _WORTHWHILE_GAIN
    go_on = low > _WORTHWHILE_GAIN or not (is_settled or is_flat)
    return Advice(go_on, f"{moved}; {gained}")


def _stability(before: Step, after: Step) -> float:
    """Return the lowest kappa of a class against the rest; 0 if one is never predicted."""
    kappas = []
    for label in distinct(after.labels.values):
        old, new = before.predicted == label, after.predicted == label
        kappas.append(cohen_kappa_score(old, new) if 0 < new.mean() < 1 else 0.0)
    return min(kappas)


def _gain_in_mean_recall(
    truth: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[float, float]:
    """Return an interval, by a Bayesian bootstrap that keeps each row's two predictions."""
    units = np.arange(len(truth)) if groups is None else pd.factorize(groups)[0]
    draws = np.random.default_rng(0).exponential(size=(_N_RESAMPLES, units.max() + 1))
    draws = weights * draws[:, units]
    gain = (after == truth).astype(float) - (before == truth)
    members = truth[:, None] == distinct(truth)
    gains = np.mean((draws * gain) @ members / (draws @ members), axis=1)
    low, high = np.quantile(gains, [(1 - _GAIN_LEVEL) / 2, (1 + _GAIN_LEVEL) / 2])
    return float(low), float(high)
