"""One row of `history_`."""

from typing import Any

from skal.data import Cells, Labels, Subgroups
from skal.data.subgroups import smallest_share


def describe_round(
    number: int, labels: Labels, subgroups: Subgroups, seconds: float = 0.0, note: str = ""
) -> dict[str, Any]:
    """Count the labels after a round, by class and by group."""
    counts, cells = labels.count(subgroups), Cells(labels.classes, subgroups.names)
    by_class = zip(labels.classes.tolist(), counts.sum(axis=1).tolist(), strict=True)
    return {
        "round": number,
        "n_labels": len(labels),
        "class_counts": dict(by_class),
        "group_counts": dict(zip(cells.names, counts.ravel().tolist(), strict=True)),
        "minority_share": smallest_share(counts),
        "seconds": seconds,
        "note": note,
    }
