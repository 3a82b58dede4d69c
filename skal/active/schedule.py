"""How many labels to buy, in all and in each round."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from skal.data import share_of

_DEFAULT_ROUNDS = 10


@dataclass(frozen=True)
class Schedule:
    """Counts of labels. `n_initial` is 0 where the strategy picks from the start."""

    budget: int
    n_initial: int
    batch_size: int

    @classmethod
    def for_pool(
        cls, n_rows: int, budget: float, n_initial: float | str, batch_size: float | str
    ) -> Self:
        """Resolve counts, fractions of the pool and "auto"."""

        def count(size: float | str, auto: int) -> int:
            if isinstance(size, str):
                return auto
            if isinstance(size, Integral):
                return int(size)
            return max(1, share_of(n_rows, size))

        total = count(budget, auto=n_rows)
        first = count(n_initial, auto=0)
        if first > total:
            raise ValueError(
                f"n_initial ({first} labels) exceeds budget ({total}), which includes it."
            )
        per_round = math.ceil(min(total, n_rows) / _DEFAULT_ROUNDS)
        return cls(total, first, count(batch_size, auto=per_round))

    def next_size(self, n_labels: int) -> int:
        """Return the size of the batch that follows `n_labels` labels."""
        if n_labels < self.n_initial:
            return self.n_initial - n_labels
        return max(0, min(self.batch_size, self.budget - n_labels))
