"""Out-of-sample scores for the bought labels, with none of them set aside."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skal.active.loop import QueryLoop
from skal.balance import HeldOut
from skal.models import Model, TrainingSet
from skal.models.labels import deal_folds

_N_FOLDS = 3


def score_labels(
    loop: QueryLoop, model: Model, refit: Callable[[TrainingSet], Model]
) -> HeldOut:
    """Score labelled rows as `model` would if it had not trained on them."""
    rows, data = np.sort(loop.ledger.rows), loop.training_set()
    if model.is_frozen:
        return HeldOut.score(model, loop.X, rows, data.y)
    folds = deal_folds(data.y, _N_FOLDS, loop.round_rng())
    if model.head.is_costly and folds.max() >= 0:
        # Labels bought in a round are new to the model that chose them.
        chooser, last_batch = loop.last_choice()
        is_new = np.isin(rows, last_batch)
        if chooser is None or len(chooser.head.classes) != len(model.head.classes):
            is_new = folds == 0
            chooser = refit(data.take(np.flatnonzero(~is_new)))
        return replace(
            HeldOut.score(chooser, loop.X, rows[is_new], data.y[is_new]), is_proxy=True
        )

    held_out = HeldOut.score(model, loop.X, rows, data.y)
    scored_folds = folds[np.isin(rows, held_out.rows)]
    for fold in np.unique(scored_folds[scored_folds >= 0]):
        test = scored_folds == fold
        try:
            fitted = refit(data.take(np.flatnonzero(folds != fold)))
            held_out.scores[test] = fitted.scores_of(loop.X, held_out.rows[test])
        except ValueError as error:
            # The fit on all labels succeeded, so only our smaller fold is at fault.
            loop.notes.append(f"A fold was calibrated on training scores: {error}")
    return held_out
