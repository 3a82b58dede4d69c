"""How well people agree on the rows that several of them answered."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd


def agreement_by_pair(votes: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return the shared rows, the share agreed on and Cohen's kappa of each two people."""
    shared = defaultdict(list)
    for answers in votes:
        for first, second in combinations(sorted(answers), 2):
            shared[first, second].append((answers[first], answers[second]))
    table = []
    for pair, answers_of_pair in sorted(shared.items()):
        n_rows = len(answers_of_pair)
        agreed = sum(one == other for one, other in answers_of_pair) / n_rows
        ones, others = map(Counter, zip(*answers_of_pair, strict=True))
        by_chance = sum(ones[label] * others[label] for label in ones) / n_rows**2
        table.append([*pair, n_rows, agreed, _beyond_chance(agreed, by_chance)])
    return pd.DataFrame(table, columns=["person", "other", "n_rows", "agreed", "kappa"])


def krippendorff_alpha(votes: Iterable[dict[str, Any]]) -> float:
    """Return the agreement of all people beyond chance; NaN if there is none to measure."""
    rows = [Counter(answers.values()) for answers in votes if len(answers) > 1]
    if not rows:
        return np.nan
    totals = sum(rows, Counter())
    agreed = sum(row.total() * _share_of_equal_pairs(row) for row in rows) / totals.total()
    return _beyond_chance(agreed, _share_of_equal_pairs(totals))


def _share_of_equal_pairs(counts: Counter[Any]) -> float:
    return sum(n * (n - 1) for n in counts.values()) / counts.total() / (counts.total() - 1)


def _beyond_chance(agreed: float, by_chance: float) -> float:
    return (agreed - by_chance) / (1 - by_chance) if by_chance < 1 else np.nan
