"""Fit the model that a learner returns."""

from typing import Any

from skal.active.loop import QueryLoop
from skal.balance import group_weights
from skal.models import Model, TrainingSet


def fit_final_model(loop: QueryLoop, balance: str | None, sampler: Any) -> Model:
    """Fit on all labels in the loop, under the sampler and the balancing."""
    if loop.model.is_frozen:
        return loop.model
    if len(loop.ledger.seen_counts) < 2:
        raise ValueError(
            f"The {len(loop.ledger)} labels bought show only one class, and a classifier "
            "needs two. Raise the budget, or start from a y that holds a rare example."
        )
    model, data, sampled = _prepare(loop, sampler)
    weights = None
    if balance is not None:
        is_corrected = model.head.balances_classes or (
            balance == "auto"
            and (sampled or model.resamples or model.head.has_class_weights)
        )
        if not is_corrected or len(loop.subgroups.names) > 1:
            weights = group_weights(data, keep_class_totals=is_corrected)
    return model.fit_head(data, weights, start=loop.warm_start)


def _prepare(loop: QueryLoop, sampler: Any) -> tuple[Model, TrainingSet, bool]:
    model, data = loop.fresh_model(), loop.training_set()
    try:
        return model, model.prepare(data, sampler), sampler is not None
    except ValueError as error:
        if sampler is None or not loop.excuses(error):
            raise
        loop.notes.append(f"Fitted without the sampler {type(sampler).__name__}: {error}")
    return _prepare(loop, None)
