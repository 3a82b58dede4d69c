"""Draw tidy tables: a mean over the repeats, with two standard errors around it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd

from skal._plotting import axes

#: In inches: a slide's shape, with room for a legend beside the axes.
_SIZE = 9, 4.5
#: After ten colours, each comes again with other dashes or hatches.
_COLORS = [f"C{number}" for number in range(10)]
_DASHES, _HATCHES = ["-", "--", ":", "-."], ["", "//", "..", "xx"]
#: Names of more characters than this, all told, do not fit side by side under the axes.
_MAX_LEVEL_TEXT = 50


@dataclass(frozen=True)
class ComparisonDisplay:
    """What a plot of a `Comparison` drew.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    artists_ : dict
        The line or the bars of each entry in the legend.
    bands_ : dict
        The band or the error bars around each.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skal import ActiveLearner, compare
    >>> learners = {"skal": ActiveLearner(budget=20, batch_size=10)}
    >>> result = compare(learners, *load_iris(return_X_y=True), n_repeats=2, verbose=0)
    >>> list(result.plot().artists_)
    ['skal']
    """

    ax_: Any
    figure_: Any
    artists_: dict[Any, Any]
    bands_: dict[Any, Any]


def lines(
    table: pd.DataFrame, x: str, y: str, hue: str, names: Mapping[Any, str], ax: Any
) -> ComparisonDisplay:
    """Draw a line for each value of `hue`, in grey unless `names` has a name for it."""
    ax, artists, bands = axes(ax, _SIZE), {}, {}
    alpha = min(0.15, 0.4 / len(names))  # many bands would blend into one
    is_rate = _is_rate(table[y])
    for key, (dashes, color) in zip(names, cycle(product(_DASHES, _COLORS))):
        mean, low, high = _mean_and_bounds(table[table[hue] == key], x, y, is_rate)
        style = {"color": color, "marker": "o", "markersize": 3 if len(mean) > 1 else 7}
        (artists[key],) = ax.plot(mean, linestyle=dashes, label=names[key], **style)
        if len(mean) > 1:
            bands[key] = ax.fill_between(mean.index, low, high, fc=color, alpha=alpha)
        else:
            bands[key] = ax.vlines(mean.index, low, high, color=color)
    entries = list(artists.values())
    others = table[~table[hue].isin(list(names))]
    if len(others):
        means = others.pivot_table(y, x, hue)
        label = f"{means.shape[1]} more"
        entries += ax.plot(means, color="0.8", linewidth=0.8, zorder=0, label=label)[:1]
    _finish(ax, entries, is_rate)
    return ComparisonDisplay(ax, ax.figure, artists, bands)


def bars(
    table: pd.DataFrame, x: str, y: str, hue: str, ticks: list[str], ax: Any
) -> ComparisonDisplay:
    """Draw a cluster of bars for each of `ticks`, which are values of `x`."""
    ax, artists, width = axes(ax, _SIZE), {}, 0.8 / table[hue].nunique()
    styles, is_rate = cycle(product(_HATCHES, _COLORS)), _is_rate(table[y])
    for place, (key, part) in enumerate(table.groupby(hue, sort=False)):
        summary = _mean_and_bounds(part, x, y, is_rate)
        mean, low, high = (values.reindex(ticks) for values in summary)
        centers = np.arange(len(ticks)) - 0.4 + (place + 0.5) * width
        hatch, color = next(styles)
        style = {"color": color, "hatch": hatch, "error_kw": {"elinewidth": 1}}
        errors = mean - low, high - mean
        artists[key] = ax.bar(centers, mean, width, yerr=errors, label=key, **style)
    is_crowded = sum(map(len, ticks)) > _MAX_LEVEL_TEXT
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(range(len(ticks)), ticks, parse_math=False, **slant)
    _finish(ax, list(artists.values()), is_rate)
    bands = {key: cluster.errorbar for key, cluster in artists.items()}
    return ComparisonDisplay(ax, ax.figure, artists, bands)


def _mean_and_bounds(table: pd.DataFrame, x: str, y: str, is_rate: bool) -> list[pd.Series]:
    grouped = table.groupby(x)[y]
    mean, reach = grouped.mean(), 2 * grouped.sem().fillna(0)
    ends = (0, 1) if is_rate else (None, None)
    return [mean, (mean - reach).clip(*ends), (mean + reach).clip(*ends)]


def _is_rate(values: pd.Series) -> bool:
    return bool(values.dropna().between(0, 1).all())


def _finish(ax: Any, entries: list[Any], is_rate: bool) -> None:
    if is_rate:
        ax.set_ylim(np.clip(ax.get_ylim(), 0, 1))
        for line in ax.lines:
            line.set_clip_on(False)  # or half of a line at 0 or 1 would be cut off
    ax.grid(axis="y", alpha=0.3)
    ax.set_axisbelow(True)
    # Given apart from their lines, names that start with "_" are shown too.
    names = [entry.get_label() for entry in entries]
    legend = ax.legend(entries, names, loc="upper left", bbox_to_anchor=(1, 1))
    legend.set_frame_on(False)
    for text in ax.title, *legend.get_texts():
        text.set_parse_math(False)  # a "$" in a name is no formula
