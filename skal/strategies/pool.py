"""The view of the pool that strategies read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from skal.data import Cells, Estimator, Rows, take_rows
from skal.models import ClassifierAdapter

_FEW_CLASSES = 12


@dataclass
class Pool:
    """What is known about the pool in one round.

    Arrays with one entry a row cover all of X, labelled rows too, so a position
    means the same everywhere. Model outputs are computed when first read. Under
    `max_candidates` the pool is a sample of X; see `locate`.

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

    X: Rows
    model: ClassifierAdapter | None
    available: np.ndarray
    labeled: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    subgroups: np.ndarray
    needs: tuple[str, ...] = ()
    n_jobs: int | None = None
    _rows: np.ndarray | None = None

    @cached_property
    def candidates(self) -> np.ndarray:
        """Positions of the rows that may be chosen."""
        return np.flatnonzero(self.available)

    @cached_property
    def taken(self) -> np.ndarray:
        """Positions of the other rows: those labelled, or awaiting an answer."""
        return np.flatnonzero(~self.available)

    @property
    def has_proba(self) -> bool:
        """Whether the model's scores are probabilities, not decision values."""
        return self._fitted_model().has_proba

    @property
    def classifier(self) -> Estimator:
        """A classifier of the model's kind, to clone and fit on `embeddings`."""
        return self._fitted_model().embedding_classifier

    @property
    def modelled(self) -> np.ndarray:
        """For each of `classes`, whether the model was fitted on it."""
        return np.isin(self.classes, self._fitted_model().classes)

    @cached_property
    def group_counts(self) -> np.ndarray:
        """Labels so far, of shape (n_classes, n_subgroups)."""
        cells = Cells(np.arange(len(self.classes)), list(range(self.subgroups.max() + 1)))
        return cells.count(self.labels, self.subgroups[self.labeled])

    @property
    def class_counts(self) -> np.ndarray:
        """Labels so far for each class."""
        return self.group_counts.sum(axis=1)

    @cached_property
    def proba(self) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes); 0 for a class not yet seen.

        For a model without probabilities, the softmax of its decision values.
        """
        return self.map_scores(partial(self._fitted_model().as_proba, classes=self.classes))

    @cached_property
    def margin(self) -> np.ndarray:
        """The gap between each row's two highest probabilities or decision values."""
        return self.map_scores(lambda scores: top_two_gap(scores)[1])

    @cached_property
    def embeddings(self) -> Any:
        """A dense or CSR matrix: the last step's input, or a net's penultimate layer."""
        model = self._fitted_model()
        if model.learns_embedding:
            return np.ascontiguousarray(self._net_outputs[:, len(model.classes) :])
        return model.embed(self.X)

    def map_scores(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a row-wise function to the model's scores, without holding them all.

        The scores are probabilities, or else decision values, with a column for
        each class that the model was fitted on.
        """
        model = self._fitted_model()
        if model.learns_embedding and "embeddings" in self.needs:
            return function(self._net_outputs[:, : len(model.classes)])
        return model.map(lambda X: function(model.scores(X)), self.X, None, self.n_jobs)

    def map_committee(
        self, function: Callable[[Iterable[np.ndarray]], np.ndarray]
    ) -> np.ndarray:
        """Apply a row-wise function to the probabilities of a committee's members."""
        model = self._fitted_model()
        return model.map(
            lambda X: function(model.committee_proba(X)), self.X, None, self.n_jobs
        )

    def locate(self, rows: np.ndarray) -> np.ndarray:
        """Return the positions in the user's X, which differ if the pool is a sample."""
        return rows.astype(np.intp) if self._rows is None else self._rows[rows]

    def narrowed(self, candidates: np.ndarray) -> Self:
        """Return the pool of only these available rows, and those that are taken."""
        rows = np.union1d(self.taken, candidates)
        return replace(
            self,
            X=take_rows(self.X, rows),
            available=self.available[rows],
            labeled=np.searchsorted(rows, self.labeled),
            subgroups=self.subgroups[rows],
            _rows=self.locate(rows),
        )

    def proba_of(self, rows: np.ndarray) -> np.ndarray:
        """Return `proba` for some rows only."""
        model = self._fitted_model()
        return model.as_proba(model.scores_of(self.X, rows, self.n_jobs), self.classes)

    def embeddings_of(self, rows: np.ndarray) -> Any:
        """Return `embeddings` for some rows only, or None if they have no numeric form."""
        return self._fitted_model().embed_if_numeric(take_rows(self.X, rows))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `n` available rows at random, in ascending order."""
        if len(self.candidates) <= n:
            return self.candidates
        return np.sort(rng.choice(self.candidates, n, replace=False))

    def top(self, scores: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return the `n` available rows of highest score, with ties broken at random."""
        return self.candidates[top_positions(scores[self.candidates], n, rng)]

    @cached_property
    def _net_outputs(self) -> np.ndarray:
        model = self._fitted_model()
        return model.map(model.scores_beside_embeddings, self.X)

    def _fitted_model(self) -> ClassifierAdapter:
        if self.model is None:
            raise ValueError(
                "The strategy reads the model's output, so it must list that in `needs`."
            )
        return self.model


def top_two_gap(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest entry of each row, and its lead over the second highest."""
    if scores.shape[1] > _FEW_CLASSES and not scores.flags.f_contiguous:
        ordered = np.sort(scores, axis=1)
        return ordered[:, -1], ordered[:, -1] - ordered[:, -2]
    first, second, *others = scores.T
    first, second = np.maximum(first, second), np.minimum(first, second)
    for column in others:
        np.maximum(second, np.minimum(first, column), out=second)
        np.maximum(first, column, out=first)
    return first, first - second


def draw_positions(
    scores: np.ndarray, n: int, power: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw `n` distinct positions, each in turn in proportion to score ** power."""
    log_scores = np.log(np.maximum(scores, np.finfo(np.float32).tiny))
    noise = -np.log(rng.standard_exponential(len(scores)))  # Gumbel, but quicker
    return top_positions(power * log_scores + noise, n, rng)


def top_positions(scores: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of the `n` highest scores, best first, ties at random."""
    if np.isnan(scores).any():
        raise ValueError("Rows cannot be ranked: the model or the strategy gave NaN.")
    cutoff = np.partition(scores, -n)[-n]
    above = np.flatnonzero(scores > cutoff)
    tied = rng.choice(np.flatnonzero(scores == cutoff), n - len(above), replace=False)
    chosen = rng.permutation(np.concatenate([above, tied]))
    return chosen[np.argsort(scores[chosen], kind="stable")[::-1]]
