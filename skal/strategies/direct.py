"""Label around the cut that best separates each class from the rest."""

import numpy as np

from skal.data import by_column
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

    See Also
    --------
    MinoritySeeking : Also favours rare classes, and reads subgroups.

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
        shuffled = rng.permutation(len(pool.available))  # so that ties fall at random
        labels = np.full(len(shuffled), -1)
        labels[pool.labeled] = pool.labels
        labels, available = labels[shuffled], pool.available[shuffled]
        by_class = by_column(pool.proba, shuffled)
        confidence, is_labeled = by_class.max(axis=0), labels >= 0
        picks = []
        for label, share in zip(classes, shares, strict=False):
            # How far the class trails or, where it leads, minus its probability.
            order = np.argsort(
                confidence * (by_class[label] < confidence) - by_class[label]
            )
            signs = np.int8(2) * (labels == label) - is_labeled
            picks.append(order[_near_cut(signs[order], available[order], share, rng)])
            available[picks[-1]] = False
        return shuffled[np.concatenate(picks)]


def _near_cut(
    signs: np.ndarray, available: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `n` places along one class's order; `signs` is +1 or -1 where labelled."""
    quality = np.cumsum(signs, dtype=np.int32)
    best = np.flatnonzero(quality == quality.max())
    cut = best[len(best) // 2]
    first_other = np.argmax(signs < 0)
    last_member = len(signs) - np.argmax(signs[::-1] > 0)
    unsure = available[min(first_other, best[0]) : max(last_member, best[-1])]
    width = max(n // 2, int(np.sqrt(np.count_nonzero(unsure) * (n // 2))))

    places = np.flatnonzero(available)
    middle, reach = np.searchsorted(places, cut), n + width
    places = places[max(0, middle - reach) : middle + reach]
    nearest = places[np.argsort(np.abs(places - cut), kind="stable")]
    exploited, rest = nearest[: n - n // 2], nearest[n - n // 2 :]

    # Dropping the worse end of the stretch, again and again, leaves the highest levels.
    start, stop = places[0], places[-1] + 1
    rising = np.maximum.accumulate(quality[start:stop])
    falling = np.maximum.accumulate(quality[start:stop][::-1])[::-1]
    level = np.minimum(
        np.maximum(rising, quality[: start + 1].max()),
        np.maximum(falling, quality[stop - 1 :].max()),
    )
    stretch = rest[np.argsort(-level[rest - start], kind="stable")[:width]]
    return np.concatenate([exploited, rng.choice(stretch, n // 2, replace=False)])
