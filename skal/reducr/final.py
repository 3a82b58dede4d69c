"""Tune the decision of the model that a selector returns."""

import numpy as np

from skal.balance import Tuned, tune_on_holdout
from skal.models import TrainingSet
from skal.models.labels import deal_folds
from skal.reducr.run import SelectionRun

_N_FOLDS = 4


def tune_decision(
    run: SelectionRun, trained: TrainingSet | None, *, per_subgroup: bool
) -> Tuned:
    """Tune on the holdout or, where little was left for one, on a fold of `trained`."""
    model, held = run.model, run.held
    scores = run.holdout_scores()
    shift = run.holdout.log_prior_shift()[run.priorities.codes(model.head.classes)]
    if trained is not None and not model.is_frozen:
        is_test = deal_folds(trained.y, _N_FOLDS, run.rng) == 0
        if len(np.unique(trained.y[is_test])) == len(model.head.classes):
            proxy = run.fit_model(trained.take(np.flatnonzero(~is_test)))
            held = trained.take(np.flatnonzero(is_test))
            scores, shift = proxy.scores(held.X), np.zeros_like(shift)
    n_subgroups = run.priorities.n_subgroups
    return tune_on_holdout(
        model, scores, held, n_subgroups, shift, per_subgroup=per_subgroup
    )
