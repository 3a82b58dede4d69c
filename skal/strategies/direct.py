"""Label around the cut that best separates each class from the rest."""

import numpy as np

from skal.strategies.base import Strategy
from skal.strategies.pool import Pool


class DIRECT(Strategy):
    """Choose rows near each class's best one-against-the-rest cut (`"direct"`).

    For each class, the rows are sorted by how far that class trails the likeliest,
    and a cut is scored by the labels that it puts on the right side. Half of the
    class's share of the batch is drawn from the stretch in which the best cut may
    lie; the other half are the rows nearest the best cut so far.

    The published method narrows that stretch with answers that arrive within a
    round. Here they arrive between rounds, so use a small `batch_size`.

    References
    ----------
    Nuggehalli, Zhang, Jain and Nowak, "Improved algorithm for deep active learning
    under imbalance via optimal separation", ICML 2025.

    Examples
    --------
    >>> from skal import ActiveLearner
    >>> from skal.strategies import DIRECT
    >>> learner = ActiveLearner(strategy=DIRECT(), budget=400, batch_size=20)
    """

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Split the batch evenly over the classes seen so far."""
        classes = rng.permutation(np.flatnonzero(pool.modelled))
        shares = np.bincount(np.arange(n) % len(classes))
        available = pool.available.copy()
        confidence = pool.proba.max(axis=1)
        shuffled = rng.permutation(len(available))  # so that ties fall at random
        picks = []
        for label, share in zip(classes, shares, strict=False):
            proba = pool.proba[:, label]
            # How far the class trails or, where it leads, minus its probability.
            lag = np.where(proba < confidence, confidence - proba, -proba)
            order = shuffled[np.argsort(lag[shuffled])]
            signs = np.zeros(len(available), dtype=np.intp)
            signs[pool.labeled] = np.where(pool.labels == label, 1, -1)
            picks.append(order[_near_cut(signs[order], available[order], share, rng)])
            available[picks[-1]] = False
        return np.concatenate(picks)


def _near_cut(
    signs: np.ndarray, available: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `n` places along one class's order; `signs` is +1 or -1 where labelled."""
    quality = np.cumsum(signs)
    best = np.flatnonzero(quality == quality.max())
    cut = best[len(best) // 2]
    places = np.flatnonzero(available)
    nearest = places[np.argsort(np.abs(places - cut), kind="stable")]
    exploited, rest = np.split(nearest, [n - n // 2])

    # Dropping the worse end of the stretch, again and again, leaves the highest levels.
    level = np.minimum(
        np.maximum.accumulate(quality), np.maximum.accumulate(quality[::-1])[::-1]
    )
    first_other = np.argmax(signs < 0)
    last_member = len(signs) - np.argmax(signs[::-1] > 0)
    n_unsure = available[min(first_other, best[0]) : max(last_member, best[-1])].sum()
    width = max(n // 2, int(np.sqrt(n_unsure * (n // 2))))
    stretch = rest[np.argsort(-level[rest], kind="stable")[:width]]
    return np.concatenate([exploited, rng.choice(stretch, n // 2, replace=False)])
