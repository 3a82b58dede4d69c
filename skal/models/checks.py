"""Refuse an estimator or a pool before a label is bought."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, get_tags

from skal._sklearn import check_parameters
from skal.data import Estimator, Rows, as_rows, count_rows, row_blocks, take_rows
from skal.data.blocks import check_memory
from skal.data.containers import spread_rows
from skal.models.adapter import ClassifierAdapter

_TRIAL_ROWS = 1000


def check_model(model: ClassifierAdapter) -> None:
    """Refuse an estimator that is no classifier, or has a bad parameter."""
    kind = get_tags(model.classifier).estimator_type
    if kind not in ("classifier", None) or not model.offers("predict"):
        raise ValueError(
            f"estimator must be a classifier; {model.name} is a {kind or 'transformer'}."
        )
    if get_tags(model.estimator).input_tags.pairwise:
        raise ValueError(
            f"{model.name} takes a precomputed kernel or distance matrix, which "
            "cannot be sliced by row. Give it features instead."
        )
    if model.layer is not None and not model.learns_embedding:
        raise ValueError(f"embedding_layer needs a skorch net; {model.name} is none.")
    if any(map(_needs_groups, model.estimator.get_params(deep=True).values())):
        raise ValueError(
            f"{model.name} splits by groups, which skal passes to no estimator. Put the "
            "search around skal's estimator, and turn metadata routing on."
        )
    check_parameters(model.estimator)


def _needs_groups(value: Any) -> bool:
    is_splitter = hasattr(value, "get_n_splits") and hasattr(value, "get_metadata_routing")
    return is_splitter and bool(value.get_metadata_routing().consumes("split", ["groups"]))


def check_pool(model: ClassifierAdapter, X: Rows, *, must_embed: bool = False) -> None:
    """Refuse an X that cannot be read, as far as that shows without labels."""
    trial, sample = model.fresh(0), spread_rows(X, _TRIAL_ROWS)
    steps = trial.preprocessing
    if steps.needs_labels:
        return
    if (error := steps.try_fit(sample, None)) is not None:
        # A step may need labels without saying so. If it fails in the same way with
        # made-up ones, X is at fault.
        if repr(steps.try_fit(sample, np.arange(count_rows(sample)) % 2)) == repr(error):
            raise error
        return
    is_transformed = not len(steps) or (
        not steps.steps and bool(getattr(X, "outputs", None))
    )
    # Rows that the steps were not fitted on show what the first round would.
    features = steps.transform(X if is_transformed else spread_rows(X, 4 * _TRIAL_ROWS))
    _check_against_tags(trial.classifier, as_rows(features))
    trial.check_features(features)
    if must_embed and model.can_embed_unlabeled:
        points = trial.embed(sample)
        if not is_transformed:  # otherwise what is in memory serves
            size = points.data.nbytes * count_rows(X) / points.shape[0]
            check_memory(size, "The transformed pool, on which distances are measured,")


def _check_against_tags(classifier: Estimator, features: Rows) -> None:
    # Only the tags of scikit-learn's own plain classifiers can be trusted.
    params = classifier.get_params(deep=True)
    is_plain = not any(hasattr(type(part), "predict") for part in params.values())
    if not (type(classifier).__module__.startswith("sklearn.") and is_plain):
        return
    tags = get_tags(classifier)
    if tags.no_validation or "categorical_features" in params:
        return
    for rows in row_blocks(features):
        check_array(
            take_rows(features, rows),
            accept_sparse=tags.input_tags.sparse,
            ensure_all_finite="allow-nan" if tags.input_tags.allow_nan else True,
            estimator=classifier,
            input_name="X",
        )
