"""Draw tidy tables: a mean over the repeats, with two standard errors around it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skal._plotting import axes

_AXIS_TITLES = {
    "n_labels": "Labels",
    "n_selected": "Rows selected",
    "share": "Share of the labels",
}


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
    table: pd.DataFrame, x: str, y: str, hue: str, ax: Any, title: str = ""
) -> ComparisonDisplay:
    """Draw a line for each value of `hue`; a single point gets an error bar."""
    ax, artists, bands = axes(ax), {}, {}
    for name, part in table.groupby(hue, sort=False):
        mean, reach = _mean_and_reach(part.groupby(x)[y])
        (artists[name],) = ax.plot(mean.index, mean, marker="o", markersize=3)
        color = artists[name].get_color()
        if len(mean) > 1:
            bands[name] = ax.fill_between(
                mean.index, mean - reach, mean + reach, color=color, alpha=0.15, lw=0
            )
        else:
            bands[name] = ax.errorbar(
                mean.index, mean, reach, fmt="o", color=color, capsize=3
            )
    return _finish(ax, x, y, title, artists, bands)


def bars(table: pd.DataFrame, x: str, y: str, hue: str, ax: Any) -> ComparisonDisplay:
    """Draw a cluster of bars for each value of `x`."""
    ax, artists = axes(ax), {}
    ticks, width = table[x].unique(), 0.8 / table[hue].nunique()
    for place, (name, part) in enumerate(table.groupby(hue, sort=False)):
        mean, reach = (
            values.reindex(ticks) for values in _mean_and_reach(part.groupby(x)[y])
        )
        centers = np.arange(len(ticks)) - 0.4 + (place + 0.5) * width
        artists[name] = ax.bar(centers, mean, width, yerr=reach)
    ax.set_xticks(range(len(ticks)), ticks, parse_math=False)
    if sum(map(len, ticks)) > 50:
        ax.tick_params(axis="x", labelrotation=90)
    ax.margins(y=0.1 * (1 + len(artists) // 2))  # room for the legend
    return _finish(
        ax, x, y, "", artists, {name: bar.errorbar for name, bar in artists.items()}
    )


def _mean_and_reach(grouped: Any) -> tuple[pd.Series, pd.Series]:
    return grouped.mean(), 2 * grouped.sem().fillna(0)


def _finish(
    ax: Any, x: str, y: str, title: str, artists: Any, bands: Any
) -> ComparisonDisplay:
    titles = [
        _AXIS_TITLES.get(name, name.replace("_", " ").capitalize()) for name in (x, y)
    ]
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.set_title(title, parse_math=False)
    legend = ax.legend(artists.values(), map(str, artists), ncols=1 + len(artists) // 9)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a "$" in a name is no formula
    return ComparisonDisplay(ax, ax.figure, artists, bands)
