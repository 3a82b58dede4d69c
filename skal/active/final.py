"""Fit the model that a learner returns, and its decision."""

from typing import Any

import numpy as np

from skal.active.held_out import score_labels
from skal.active.loop import QueryLoop
from skal.balance import Tuned, is_tuning, training_weights, tune_on_pool
from skal.models import Model, TrainingSet, more_labels_may_cure


def fit_final_model(
    loop: QueryLoop, balance: str | None, sampler: Any
) -> tuple[Model, Tuned | None]:
    """Fit on all labels in the loop, under the sampler and the balancing."""
    model = loop.model
    if not model.is_frozen:
        model, sampler = _fit_on_labels(loop, balance, sampler)
    if not is_tuning(balance, model):
        return model, None

    def refit(data: TrainingSet) -> Model:
        fresh = loop.fresh_model()
        return fresh.fit_head(fresh.prepare(data, sampler))

    counts = loop.ledger.count_groups(loop.subgroups)
    tuned = tune_on_pool(
        model,
        loop.X,
        loop.subgroups.codes,
        score_labels(loop, model, refit),
        counts[np.searchsorted(loop.ledger.classes, model.head.classes)].T,
        loop.round_rng(),
        refit=refit if _may_retrain(model, sampler) else None,
        per_subgroup=balance == "per_group",
    )
    return tuned.model, tuned


def _may_retrain(model: Model, sampler: Any) -> bool:
    """Tell whether the model may be trained on rows that the tuning labels."""
    return not (model.is_frozen or model.head.is_costly or sampler is not None)


def _fit_on_labels(loop: QueryLoop, balance: str | None, sampler: Any) -> tuple[Model, Any]:
    """Return the model fitted on the real labels, and the sampler if it could run."""
    if len(loop.ledger.seen_counts) < 2:
        raise ValueError(
            f"The {len(loop.ledger)} labels show only one class or none, and a classifier "
            "needs two. Raise the budget, or start from a y that holds a rare example."
        )
    model = loop.fresh_model()
    try:
        data = model.prepare(loop.training_set(), sampler)
    except ValueError as error:
        if sampler is None or not more_labels_may_cure(error, loop.ledger.seen_counts):
            raise
        loop.notes.append(f"Fitted without the sampler {type(sampler).__name__}: {error}")
        return _fit_on_labels(loop, balance, None)

    # Retraining closes the gaps between subgroups better than weights do.
    is_plain = is_tuning(balance, model) and _may_retrain(model, sampler)
    weights = None if is_plain else training_weights(model, data, balance, sampler)
    if weights is None and sampler is None and (fitted := loop.current_model()):
        return fitted, None
    return model.fit_head(data, weights, start=loop.warm_start), sampler
