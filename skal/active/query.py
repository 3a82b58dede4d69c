"""Fill one batch: the strategy's picks, and random rows for the rest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skal.models import ClassifierAdapter
from skal.strategies import Pool, Strategy

#: What a strategy's `needs` may name.
NEEDS = ("scores", "proba", "embeddings", "committee")


@dataclass(frozen=True)
class Query:
    """A strategy, with the settings that hold for every strategy."""

    strategy: Strategy
    epsilon: float
    max_candidates: int | None
    n_jobs: int | None

    def check(self, model: ClassifierAdapter) -> None:
        """Refuse a strategy that the model cannot serve."""
        needs, name = self.strategy.needs, type(self.strategy).__name__
        if isinstance(needs, str) or not set(needs) <= set(NEEDS):
            raise ValueError(f"{name}.needs must be a tuple of {NEEDS}; got {needs!r}.")
        if "proba" in needs and not model.has_proba:
            raise ValueError(
                f"The strategy {name} needs predict_proba, which {model.name} "
                "lacks. Use 'margin', or wrap the model in CalibratedClassifierCV."
            )
        if "scores" in needs and not model.has_scores:
            raise ValueError(
                f"The strategy {name} needs predict_proba or a decision_function "
                f"with one value a class, which {model.name} lacks."
            )
        if "committee" in needs and not model.has_committee:
            raise ValueError(
                f"The strategy {name} needs a forest, a bagging or soft voting ensemble, "
                f"or a net with dropout; {model.name} is none of these."
            )

    def fill(
        self,
        pool: Pool,
        n: int,
        model_for: Callable[[Strategy], ClassifierAdapter | None] | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return `n` available rows; all at random if `model_for` is None."""
        # Rounded at random, so that epsilon also holds for batches of one.
        n_chosen = n - math.floor(self.epsilon * n + rng.random())
        chosen = np.empty(0, dtype=np.intp)
        strategy: Strategy | None = self.strategy
        while n_chosen and model_for is not None and strategy is not None:
            if (model := model_for(strategy)) is not None or not strategy.needs:
                served = replace(
                    pool, model=model, needs=strategy.needs, n_jobs=self.n_jobs
                )
                chosen = self._select(strategy, served, n_chosen, rng)
                break
            strategy = strategy.cold_start
        if len(chosen) == n:
            return chosen
        others = np.setdiff1d(pool.locate(pool.candidates), chosen, assume_unique=True)
        return np.append(chosen, rng.choice(others, n - len(chosen), replace=False))

    def _select(
        self, strategy: Strategy, pool: Pool, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        if (cap := self.max_candidates) is not None and len(pool.candidates) > cap:
            pool = pool.narrowed(pool.sample(max(n, cap), rng))
        available = pool.available.copy()  # the strategy may write to its own
        rows = np.asarray(strategy.select(replace(pool, available=available), n, rng))
        if not _are_distinct_and_available(rows, n, pool.available):
            raise ValueError(
                f"{type(strategy).__name__}.select must return {n} distinct "
                f"positions among pool.candidates; got {rows}."
            )
        return pool.locate(rows)


def _are_distinct_and_available(rows: np.ndarray, n: int, available: np.ndarray) -> bool:
    return (
        rows.shape == (n,)
        and rows.dtype.kind in "iu"
        and len(np.unique(rows)) == n
        and 0 <= rows.min() <= rows.max() < len(available)
        and bool(available[rows].all())
    )
