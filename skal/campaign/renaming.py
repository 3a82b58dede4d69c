"""Keep an objective true to its classes after those were renamed, merged or removed."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from skal.campaign.storage.journal import Journal
from skal.campaign.storage.tally import Tally
from skal.objectives import Cost, MinPrecision, MinRecall, as_names, as_objective


def check_objective(objective: Any, journal: Journal) -> None:
    """Refuse an objective that has become ambiguous, or does not suit declared classes."""
    objective = as_objective(objective_today(objective, journal))
    if journal.declared.is_closed:
        with journal.current() as tally:
            classes = (journal.classes() if tally.retired else journal.declared).classes
        objective.check_classes(classes, classes)


def objective_today(objective: Any, journal: Journal) -> Any:
    """Return the objective with today's names for its classes, or refuse it."""
    with journal.current() as tally:
        if not tally.retired:
            return objective
        classes = journal.classes().classes.tolist()
        if isinstance(objective, MinPrecision | MinRecall):
            return _floor_today(objective, tally)
        if isinstance(objective, Cost):
            return _cost_today(objective, tally, classes)
        if callable(objective) and set(journal.declared.classes.tolist()) != set(classes):
            _check_function(objective, tally, classes)
        return objective


def _floor_today(floor: MinPrecision | MinRecall, tally: Tally) -> Any:
    if floor.label not in tally.retired:
        return floor
    if (label := tally.resolve(floor.label)) is None:
        raise ValueError(f"{floor!r} is about a class that was removed.")
    return copy(floor).set_params(label=label)


def _cost_today(cost: Cost, tally: Tally, classes: list[Any]) -> Cost:
    costs, known = np.asarray(cost.matrix, dtype=float), [*classes, *tally.retired]
    today = dict(zip(as_names(known), map(tally.resolve, known), strict=True))
    axes = getattr(cost.matrix, "axes", [])
    named = [set(as_names(axis)) for axis in axes if not isinstance(axis, pd.RangeIndex)]
    named = [names for names in named if not names.isdisjoint(today)]
    advice = f"Give Cost a pandas frame whose index and columns are {classes}."
    if not named:
        for former, order in _former_orders(tally, classes):
            if len(former) != len(costs):
                continue
            if not order or not np.array_equal(costs[np.ix_(order, order)], costs):
                raise ValueError(
                    f"A Cost without names may be for the former classes {former}. {advice}"
                )
        return cost
    axes = [names for names in map(as_names, axes) if set(names) in named]
    axes = [[today.get(name, name) for name in names] for names in axes]
    frame = pd.DataFrame(costs, *(pd.Index(axis, object) for axis in (axes[0], axes[-1])))
    frame = frame.loc[frame.index.notna(), frame.columns.notna()]  # removed classes go
    if not frame.index.is_unique:
        raise ValueError(f"Cost has prices for classes that were merged. {advice}")
    return Cost(frame)


def _check_function(function: Any, tally: Tally, classes: list[Any]) -> None:
    """Refuse a function whose value depends on an order of classes that has changed."""
    probe = np.random.default_rng(0).uniform(1, 100, (len(classes), len(classes)))
    for former, order in _former_orders(tally, classes):
        if order and order == sorted(order):
            continue
        with_order = order or [*range(1, len(classes)), 0]
        try:
            values = function(probe), function(probe[np.ix_(with_order, with_order)])
        except (IndexError, ValueError):  # it is for more classes
            values = 0, 1
        if not np.isclose(*values):
            raise ValueError(
                f"objective is a function that may be for the former classes {former}. "
                f"Write it for {classes}, in that order, and confirm that with "
                f"classes={classes}."
            )


def _former_orders(
    tally: Tally, classes: list[Any]
) -> Iterator[tuple[list[Any], list[int]]]:
    """Yield the sorted classes before each change, and where each of them is today.

    The places are empty if those classes and today's do not pair off.
    """
    is_original: dict[Any, bool] = {}
    for entry in tally.entries:
        is_original.setdefault(entry.label, entry.action != "add_class")
        is_original.setdefault(entry.new_label, False)
    former = {name for name in [*is_original, *classes] if is_original.get(name, True)}
    for entry in tally.entries:
        if entry.action == "add_class":
            former.add(entry.label)
        elif entry.action in ("rename_class", "remove_class"):
            names = sorted(former - {None})
            today = list(map(tally.resolve, names))
            are_paired = len(today) == len(classes) and set(today) == set(classes)
            yield names, list(map(classes.index, today)) if are_paired else []
            former = former - {entry.label} | {entry.new_label}
