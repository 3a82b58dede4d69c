"""Rows, labels, groups and seeds: what every other package stands on."""

from skal.data.blocks import by_column, cached_blocks, check_memory, map_rows, row_blocks
from skal.data.groups import Cells, Subgroups, read_subgroups, sum_by
from skal.data.label_set import Labels
from skal.data.labels import distinct, read_complete_labels, read_labels
from skal.data.rows import Rows, as_rows, count_rows, share_of, take_rows
from skal.data.seeding import Estimator, clone_estimator, draw_seed, seeded_clone
from skal.data.training_set import TrainingSet

__all__ = [
    "Cells",
    "Estimator",
    "Labels",
    "Rows",
    "Subgroups",
    "TrainingSet",
    "as_rows",
    "by_column",
    "cached_blocks",
    "check_memory",
    "clone_estimator",
    "count_rows",
    "distinct",
    "draw_seed",
    "map_rows",
    "read_complete_labels",
    "read_labels",
    "read_subgroups",
    "row_blocks",
    "seeded_clone",
    "share_of",
    "sum_by",
    "take_rows",
]
