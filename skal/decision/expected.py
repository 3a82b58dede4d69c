"""Tables of what a decision is expected to do."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skal.decision.evidence import Evidence, Outcome
from skal.decision.offsets import Sweep

#: The ends of a 90% interval.
_QUANTILES = np.array([0.05, 0.95])


def expected_table(outcome: Outcome, subgroup_names: list[Any]) -> pd.DataFrame:
    """Return size, recall and precision with intervals, a row for each group."""
    tables = []
    for label, name in enumerate(outcome.classes.tolist()):
        size, unit = outcome.support[:, label], outcome.evidence.unit
        table: dict[str, Any] = {
            "class": [name] * len(size),
            "subgroup": subgroup_names,
            "n_labels": outcome.label_counts[:, label].astype(int),
            **_with_bounds(
                "size", unit * size, unit * _size_bounds(outcome.evidence, label)
            ),
        }
        for rate, total in ("recall", size), ("precision", outcome.predicted[:, label]):
            bounds = outcome.bound(rate, label, _QUANTILES[:, None], pooled=False)
            total = np.where(total > 0, total, np.nan)  # a rate over no rows
            table |= _with_bounds(rate, outcome.hits[:, label] / total, bounds)
        tables.append(table)
    joined = pd.DataFrame(
        {key: [v for table in tables for v in table[key]] for key in tables[0]}
    )
    return joined if len(subgroup_names) > 1 else joined.drop(columns="subgroup")


def tradeoff_table(outcome: Outcome, logits: np.ndarray) -> pd.DataFrame:
    """Return each class's recall and precision as its offset moves from the chosen one."""
    curves, rows = [], np.arange(len(logits))
    for label in range(len(outcome.classes)):
        sweep = Sweep(outcome, logits, np.zeros(logits.shape[1]), label, rows)
        is_predicted = sweep.predicted[..., label].sum(axis=-1) > 1e-6
        rates = [sweep.rate(name, label) for name in ("recall", "precision")]
        curves.append(np.column_stack([*rates, sweep.trials == 0])[is_predicted])
    table = pd.DataFrame(np.vstack(curves), columns=["recall", "precision", "is_chosen"])
    table.insert(0, "class", outcome.classes.repeat([len(curve) for curve in curves]))
    return table.astype({"is_chosen": bool})


def _size_bounds(evidence: Evidence, label: int) -> np.ndarray:
    """Return log-normal bounds, from the calibration's error and that of counting."""
    size, own = evidence.support[:, label].clip(min=1e-12), evidence.mass[:, [label]]
    counted = own * evidence.weights[:, None] if evidence.n_calibrated is None else own
    counted = counted * evidence.design_effect
    errors = evidence.by_subgroup(evidence.calibration_errors(label))
    spread = (
        np.sqrt(np.square(errors).sum(axis=1) + evidence.by_subgroup(counted)[:, 0]) / size
    )
    bounds = size * np.exp(np.outer(ndtri(_QUANTILES), spread.clip(max=10)))
    return np.minimum(bounds, evidence.support.sum(axis=1))


def _with_bounds(
    name: str, values: np.ndarray, bounds: np.ndarray
) -> dict[str, np.ndarray]:
    low, high = np.minimum(bounds[0], values), np.maximum(bounds[1], values)
    return {name: values, f"{name}_low": low, f"{name}_high": high}
