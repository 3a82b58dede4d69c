"""The view of the pool that strategies read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.utils.parallel import Parallel, delayed

from skal.models import Model, row_blocks, take_rows
from skal.models.rows import stack_rows


@dataclass
class Pool:
    """What is known about the pool in one round.

    Arrays with one entry a row cover all of X, labelled rows too, so a position
    means the same everywhere. Model outputs are computed when first read.

    Attributes
    ----------
    available : ndarray of bool, shape (n_rows,)
        Whether a row may be chosen.
    labeled : ndarray of shape (n_labels,)
        Positions of the labelled rows, in ascending order.
    labels : ndarray of shape (n_labels,)
        Their labels, as positions in `classes`.
    classes : ndarray of shape (n_classes,)
        The classes known so far, sorted.
    subgroups : ndarray of shape (n_rows,)
        The subgroup of each row, numbered from 0.
    """

    X: Any
    model: Model | None
    available: np.ndarray
    labeled: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    subgroups: np.ndarray
    needs: tuple[str, ...] = ()
    n_jobs: int | None = None

    @cached_property
    def candidates(self) -> np.ndarray:
        """Positions of the rows that may be chosen."""
        return np.flatnonzero(self.available)

    @cached_property
    def group_counts(self) -> np.ndarray:
        """Labels so far, of shape (n_classes, n_subgroups)."""
        counts = np.zeros((len(self.classes), self.subgroups.max() + 1), dtype=np.intp)
        np.add.at(counts, (self.labels, self.subgroups[self.labeled]), 1)
        return counts

    @property
    def class_counts(self) -> np.ndarray:
        """Labels so far for each class."""
        return self.group_counts.sum(axis=1)

    @cached_property
    def proba(self) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes); 0 for a class not yet seen.

        For a model without probabilities, the softmax of its decision values.
        """
        return self.map_scores(self._as_proba)

    @cached_property
    def margin(self) -> np.ndarray:
        """The gap between each row's two highest probabilities or decision values."""
        return self.map_scores(top_two_gap)

    @property
    def embeddings(self) -> Any:
        """A dense or CSR matrix: the last step's input, or a net's penultimate layer."""
        return self._outputs[1]

    def map_scores(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a row-wise function to the model's scores, without holding them all.

        The scores are probabilities, or else decision values, with a column for
        each class that the model was fitted on.
        """
        model = self._fitted_model()
        if "embeddings" in self.needs and self._outputs[0] is not None:
            return function(self._outputs[0])
        blocks = self._map_blocks(lambda X: function(model.scores(X)))
        return stack_rows(list(blocks))

    def top(self, scores: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return the `n` available rows of highest score, with ties broken at random."""
        return self.candidates[top_positions(scores[self.candidates], n, rng)]

    @cached_property
    def _outputs(self) -> tuple[np.ndarray | None, Any]:
        """Embeddings, and from the same pass the scores if the strategy reads those."""
        model = self._fitted_model()
        features = model.transform(self.X)
        if "scores" in self.needs or "proba" in self.needs:
            return model.head.scores_and_embeddings(features)
        return None, model.head.embed(features)

    def _fitted_model(self) -> Model:
        if self.model is None:
            raise ValueError(
                "The strategy reads the model's output, so it must list that in `needs`."
            )
        return self.model

    def _map_blocks(self, function: Callable[[Any], np.ndarray]) -> Iterator[np.ndarray]:
        blocks = (take_rows(self.X, rows) for rows in row_blocks(self.X))
        if self.n_jobs is None:
            return map(function, blocks)
        parallel = Parallel(self.n_jobs, prefer="threads")
        return iter(parallel(delayed(function)(block) for block in blocks))

    def _as_proba(self, scores: np.ndarray) -> np.ndarray:
        head = self._fitted_model().head
        proba = scores if head.has_proba else softmax(scores, axis=1)
        return head.align(proba, self.classes, fill=0)


def top_two_gap(scores: np.ndarray) -> np.ndarray:
    """Return the difference between the two highest entries of each row."""
    if scores.shape[1] == 2:
        return np.abs(scores[:, 0] - scores[:, 1])
    ordered = np.sort(scores, axis=1)
    return ordered[:, -1] - ordered[:, -2]


def top_positions(scores: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of the `n` highest scores, best first, ties at random."""
    if np.isnan(scores).any():
        raise ValueError("Rows cannot be ranked: the model or the strategy gave NaN.")
    cutoff = np.partition(scores, -n)[-n]
    above = np.flatnonzero(scores > cutoff)
    tied = rng.choice(np.flatnonzero(scores == cutoff), n - len(above), replace=False)
    chosen = rng.permutation(np.concatenate([above, tied]))
    return chosen[np.argsort(scores[chosen], kind="stable")[::-1]]
