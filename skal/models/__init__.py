"""The one place that knows how to clone, seed, fit, score and embed a wrapped estimator."""

from skal.models.blocks import by_column, cached_blocks, check_memory, map_rows, row_blocks
from skal.models.head import Head
from skal.models.model import SCARCE_LABELS, Model, more_labels_may_cure
from skal.models.resampling import TrainingSet
from skal.models.rows import as_rows, count_rows, take_rows
from skal.models.seeding import draw_seed, seeded_clone

__all__ = [
    "SCARCE_LABELS",
    "Head",
    "Model",
    "TrainingSet",
    "as_rows",
    "by_column",
    "cached_blocks",
    "check_memory",
    "count_rows",
    "draw_seed",
    "map_rows",
    "more_labels_may_cure",
    "row_blocks",
    "seeded_clone",
    "take_rows",
]
