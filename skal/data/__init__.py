"""Rows, labels, subgroups and seeds: what every other package stands on."""

from skal.data.blocks import by_column, cached_blocks, check_memory, map_rows, row_blocks
from skal.data.containers import Rows, as_rows, count_rows, share_of, take_rows
from skal.data.dataset import Dataset
from skal.data.labels import Labels
from skal.data.seeding import Estimator, clone_estimator, draw_seed, seeded_clone
from skal.data.subgroups import Cells, Subgroups, read_subgroups, sum_by
from skal.data.target import distinct, read_complete_labels, read_labels

__all__ = [
    "Cells",
    "Dataset",
    "Estimator",
    "Labels",
    "Rows",
    "Subgroups",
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
