"""Fit the model that a learner returns, and its decision."""

from typing import Any

import numpy as np

from skal.active.loop import QueryLoop
from skal.balance import HeldOut, Tuned, group_weights, tune_on_pool
from skal.models import Model, TrainingSet

_N_FOLDS = 5


def fit_final_model(
    loop: QueryLoop, balance: str | None, sampler: Any
) -> tuple[Model, Tuned | None]:
    """Fit on all labels in the loop, under the sampler and the balancing."""
    is_tuned = balance in ("auto", "per_group") and loop.model.head.has_scores
    if loop.model.is_frozen:
        model = loop.model
    else:
        model, sampler = _fit(loop, balance, sampler, is_tuned)
    if not is_tuned:
        return model, None

    def refit(data: TrainingSet) -> Model:
        fresh = loop.fresh_model()
        return fresh.fit_head(fresh.prepare(data, sampler))

    if model.is_frozen:
        held_out = _score_labels(loop, model, loop.ledger.rows)
    elif model.head.is_costly:
        held_out = _score_last_batch(loop, model, refit)
    else:
        held_out = _cross_validate(loop, model, refit)
    is_retrained = not (model.is_frozen or model.head.is_costly or sampler is not None)
    tuned = tune_on_pool(
        model,
        loop.X,
        loop.subgroups.codes,
        held_out,
        _label_counts(loop, model),
        loop.round_rng(),
        refit=refit if is_retrained else None,
        per_subgroup=balance == "per_group",
    )
    return tuned.model, tuned


def _fit(
    loop: QueryLoop, balance: str | None, sampler: Any, is_tuned: bool
) -> tuple[Model, Any]:
    """Return the model fitted on the real labels, and the sampler if it could run."""
    if len(loop.ledger.seen_counts) < 2:
        raise ValueError(
            f"The {len(loop.ledger)} labels bought show only one class, and a classifier "
            "needs two. Raise the budget, or start from a y that holds a rare example."
        )
    model = loop.fresh_model()
    try:
        data = model.prepare(loop.training_set(), sampler)
    except ValueError as error:
        if sampler is None or not loop.excuses(error):
            raise
        loop.notes.append(f"Fitted without the sampler {type(sampler).__name__}: {error}")
        return _fit(loop, balance, None, is_tuned)

    head, is_sampled = model.head, sampler is not None or model.resamples
    classes_are_settled = (
        is_tuned
        or head.balances_classes
        or (balance != "reweight" and (is_sampled or head.has_class_weights))
    )
    # A model that will be retrained on the pool closes gaps between subgroups there.
    weighs_subgroups = len(loop.subgroups.names) > 1 and (
        not is_tuned or (balance == "auto" and (head.is_costly or sampler is not None))
    )
    weights = None
    if balance is not None and (weighs_subgroups or not classes_are_settled):
        weights = group_weights(data, keep_class_totals=classes_are_settled)
    return model.fit_head(data, weights, start=loop.warm_start), sampler


def _label_counts(loop: QueryLoop, model: Model) -> np.ndarray:
    counts = loop.ledger.count_groups(loop.subgroups)
    return counts[np.searchsorted(loop.ledger.classes, model.head.classes)].T


def _score_labels(loop: QueryLoop, scorer: Model, rows: np.ndarray) -> HeldOut:
    """Score those of these labelled rows whose class the scorer knows."""
    ledger = loop.ledger
    _, chosen, _ = np.intersect1d(ledger.rows, rows, return_indices=True)
    chosen = chosen[np.isin(ledger.labels[chosen], scorer.head.classes)]
    rows = ledger.rows[chosen]
    codes = np.searchsorted(scorer.head.classes, ledger.labels[chosen])
    return HeldOut(rows, codes, scorer.scores_of(loop.X, rows))


def _cross_validate(loop: QueryLoop, model: Model, refit: Any) -> HeldOut:
    held_out, data = _score_labels(loop, model, loop.ledger.rows), loop.training_set()
    folds = _assign_folds(held_out.codes, loop.round_rng())
    for fold in np.unique(folds[folds >= 0]):
        test = np.flatnonzero(folds == fold)
        try:
            fitted = refit(data.take(np.flatnonzero(folds != fold)))
            held_out.scores[test] = fitted.scores(data.take(test).X)
        except ValueError as error:
            # The fit on all labels succeeded, so only our smaller fold is at fault.
            loop.notes.append(f"A fold was calibrated on training scores: {error}")
    return held_out


def _score_last_batch(loop: QueryLoop, model: Model, refit: Any) -> HeldOut:
    """Score the last labels with the model that chose them, or else fit one fold."""
    chooser, unseen = loop.last_choice()
    if chooser is None or not np.array_equal(chooser.head.classes, model.head.classes):
        data = loop.training_set()
        is_test = _assign_folds(np.unique(data.y, return_inverse=True)[1], loop.round_rng())
        is_test = is_test == 0
        if not is_test.any():
            return _score_labels(loop, model, loop.ledger.rows)
        chooser = refit(data.take(np.flatnonzero(~is_test)))
        unseen = np.sort(loop.ledger.rows)[is_test]
    return _score_labels(loop, chooser, unseen)


def _assign_folds(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deal each class out over the folds. A class's only label is never held out."""
    order = np.lexsort((rng.random(len(codes)), codes))
    order = order[np.bincount(codes)[codes[order]] > 1]
    folds = np.full(len(codes), -1)
    folds[order] = np.arange(len(order)) % _N_FOLDS
    return folds
