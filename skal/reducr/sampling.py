"""Draw an exact number of rows, each with a known chance."""

import numpy as np


def inclusion_chances(sizes: np.ndarray, n_drawn: int) -> np.ndarray:
    """Return min(1, c × size) for each row, with the c at which they sum to `n_drawn`."""
    if n_drawn >= len(sizes):
        return np.ones(len(sizes))
    chances = sizes * (n_drawn / sizes.sum())
    while chances.max() > 1:  # what the sure rows cannot take goes to the others
        is_sure = chances >= 1
        others = np.where(is_sure, 0, chances)
        chances = is_sure + others * ((n_drawn - is_sure.sum()) / others.sum())
    return chances


def draw_systematic(
    chances: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return ascending positions: as many as the chances sum to, and so in each stratum.

    The chances are laid end to end, stratum by stratum, and a row is drawn where its
    stretch holds one of u, u + 1, u + 2, … for one uniform u (Madow, 1949).
    """
    order = np.argsort(strata, kind="stable")
    ends = np.cumsum(chances[order])
    n_drawn = round(ends[-1])
    steps = np.arange(n_drawn)
    places = np.searchsorted(ends, steps + rng.random(), side="right")
    # Rounding must neither draw a row twice nor run past the last.
    n_skipped = np.maximum.accumulate(places - steps).clip(max=len(order) - n_drawn)
    return np.sort(order[steps + n_skipped])
