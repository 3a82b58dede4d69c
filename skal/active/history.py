"""One row of `history_`."""

from typing import Any

from skal.active.ledger import Ledger
from skal.metrics.subgroups import Subgroups


def describe_labels(ledger: Ledger, subgroups: Subgroups) -> dict[str, Any]:
    """Count the labels so far by class and by group."""
    classes = ledger.classes.tolist()
    counts = ledger.count_groups(subgroups)
    class_counts = dict(zip(classes, counts.sum(axis=1).tolist(), strict=True))
    group_counts = {
        (label, name): count
        for label, row in zip(classes, counts.tolist(), strict=True)
        for name, count in zip(subgroups.names, row, strict=True)
    }
    # An empty cell may not exist in the pool at all, but an empty class does.
    has_all_classes = len(classes) > 1 and all(class_counts.values())
    smallest = counts[counts > 0].min() if has_all_classes else 0
    return {
        "n_labels": len(ledger),
        "class_counts": class_counts,
        "group_counts": group_counts if len(subgroups.names) > 1 else class_counts,
        "minority_share": float(smallest / max(1, len(ledger))),
    }
