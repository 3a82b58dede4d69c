"""The rows of `history_`: what each round kept, and how the model did on the holdout."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skal.data import Dataset
from skal.reducr.priorities import Priorities
from skal.reducr.reference import own_loss
from skal.reducr.rules import Review

N_ROUNDS = 10


@dataclass
class History:
    """Collects notes, and writes them into the next round's row."""

    priorities: Priorities
    rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def review(self, proba: np.ndarray, held: Dataset) -> Review:
        """Judge probabilities, a column for each class, on the rows of a holdout.

        A group with no rows there gets NaN.
        """
        codes, groups = self.priorities.codes(held.y), self.priorities.groups(held)
        sizes = np.bincount(groups, minlength=len(self.priorities))

        def by_group(values: np.ndarray) -> np.ndarray:
            means = np.bincount(groups, values, len(sizes)) / sizes.clip(min=1)
            return np.where(sizes > 0, means, np.nan)

        return Review(
            by_group(own_loss(proba, codes)), by_group(proba.argmax(axis=1) == codes)
        )

    def record(self, groups: np.ndarray, weights: Any, review: Review | None) -> None:
        """Add a round that kept rows of these groups; with no review, it had no model."""
        n_groups, by_name = len(self.priorities), self.priorities.by_name
        review = review or Review(*np.full((2, n_groups), np.nan))
        earlier = self.rows[-1]["n_selected"] if self.rows else 0
        self.rows.append(
            {
                "n_selected": earlier + len(groups),
                "selected": by_name(np.bincount(groups, minlength=n_groups)),
                "weights": by_name(weights),
                "holdout_loss": by_name(review.loss),
                "holdout_accuracy": by_name(review.accuracy),
                "note": " ".join(dict.fromkeys(filter(None, self.notes))),
            }
        )
        self.notes = []
