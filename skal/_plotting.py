"""Reach matplotlib only when something is drawn."""

from typing import Any


def axes(ax: Any, size: tuple[float, float] | None = None) -> Any:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install skal's `plot` extra.") from error
    return plt.subplots(figsize=size, layout="constrained")[1]
