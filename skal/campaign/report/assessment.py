"""The parts of a report that take fits: the audit, the suspect labels and the trend."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skal.active.report import Advice
from skal.campaign.report.audit import estimate
from skal.campaign.report.refits import Refits, TooFewLabelsError, predict_rows
from skal.campaign.report.trend import Step, advise, tabulate
from skal.data import Labels, distinct
from skal.models import RefitError
from skal.models.cross_fit import refitting

#: Each pass after the first trains without the most doubtful labels, up to this share.
_N_PASSES, _DOUBTED_SHARE = 3, 0.1
_N_STEPS = 5
_MAX_WATCHED = 5000


@dataclass
class Assessment:
    """Works each part out when it is first read, from the labels as they were."""

    refits: Refits
    labels: Labels
    #: The answered audit rows: `row`, `weight` and `was_labeled`. A row may repeat.
    sample: pd.DataFrame
    #: What the user calls each row of the pool.
    names: np.ndarray
    confidence: float

    @cached_property
    def audit(self) -> pd.DataFrame | None:
        """Recall and precision with intervals, a row a class."""
        return self._last.audit if len(self.sample) and self._last else None

    @cached_property
    def suspects(self) -> pd.DataFrame | None:
        """All labels, from the one that the other labels make least probable."""
        labels, passes = self.labels.by_row, []
        if not (len(labels) and self.refits.run.model.has_scores):
            return None
        is_trusted, own = np.ones(len(labels), bool), (np.arange(len(labels)), labels.codes)
        with _going_on_without("some or all of the search for wrong labels"):
            for repeat in range(_N_PASSES):
                passes.append(self.refits.proba_held_out(labels, is_trusted, repeat))
                proba = np.mean(passes, axis=0)
                is_unlikely = proba[own] <= np.quantile(proba[own], _DOUBTED_SHARE)
                is_trusted = ~is_unlikely | (proba.argmax(axis=1) == labels.codes)
        if not passes:
            return None
        table = {
            "row": self.names[labels.rows],
            "label": labels.values,
            "probability": proba[own],
            "likeliest": labels.classes[proba.argmax(axis=1)],
        }
        return pd.DataFrame(table).sort_values(
            "probability", kind="stable", ignore_index=True
        )

    @cached_property
    def trend(self) -> pd.DataFrame:
        """How predictions and the audit moved as the labels came in."""
        return tabulate(self._steps)

    @cached_property
    def advice(self) -> Advice:
        """Whether more labels are likely to help, and why."""
        if self._last is None and len(distinct(self.labels.values)) > 1:
            return Advice(True, "the model fails on the labels so far")
        return advise(self._steps, self._truth, self.sample.weight.to_numpy(), self._groups)

    @cached_property
    def _audited(self) -> Labels:
        labels = self.labels.by_row
        return labels.take(np.flatnonzero(np.isin(labels.rows, self.sample.row)))

    @cached_property
    def _truth(self) -> np.ndarray:
        return self._audited.values[np.searchsorted(self._audited.rows, self.sample.row)]

    @cached_property
    def _groups(self) -> np.ndarray | None:
        groups = self.refits.run.data.groups
        return None if groups is None else groups[self.sample.row]

    @cached_property
    def _folds(self) -> pd.Series:
        """The audit's folds, which the other rows of a group leave training with."""
        return self.refits.deal(self._audited, np.append(self.labels.rows, self._watched))

    @cached_property
    def _watched(self) -> np.ndarray:
        """A sample of the pool, on which models are compared."""
        n_rows, rng = len(self.names), np.random.default_rng(self.refits.run.seed)
        return np.sort(rng.choice(n_rows, min(n_rows, _MAX_WATCHED), replace=False))

    @cached_property
    def _last(self) -> Step | None:
        return self._step(self.labels)

    @cached_property
    def _steps(self) -> list[Step]:
        """The models of the first fifth of the labels, the first two fifths, and so on.

        Audit labels are spread evenly over these: they teach less than chosen ones, so
        a late audit would look as if learning had stopped.
        """
        is_drawn = np.isin(self.labels.rows, self.sample.row[self.sample.was_labeled == 0])
        age = pd.Series(range(len(self.labels))).groupby(is_drawn).rank(pct=True).to_numpy()
        parts = (
            self.labels.take(np.flatnonzero(age <= i / _N_STEPS))
            for i in range(1, _N_STEPS)
        )
        earlier = {len(part): part for part in parts if len(part)}
        return [step for step in [*map(self._step, earlier.values()), self._last] if step]

    def _step(self, labels: Labels) -> Step | None:
        """Fit on some labels and audit that model, as far as either can be done."""
        step, run, rows = None, self.refits.run, self.sample.row.to_numpy()
        with _going_on_without(f"all or part of the results for {len(labels)} labels"):
            decision = self.refits.decide(labels)
            both = predict_rows(run, decision, np.append(self._watched, rows))
            predicted, seen = np.split(both, [len(self._watched)])
            step = Step(labels, predicted, None, None)
            if len(rows):
                watched = pd.Series(predicted, self._watched)
                held_out = self.refits.predict_held_out(
                    labels, decision, rows, self._folds, watched
                )
                step = Step(labels, predicted, held_out, self._audit(held_out, seen))
        return step

    def _audit(self, held_out: np.ndarray, seen: np.ndarray) -> pd.DataFrame:
        """Estimate from the folds' predictions, with bounds that also span the full fit's.

        The folds lack some labels and the full fit has seen the answers, so its real
        rates tend to lie between the two.
        """
        weights, classes = self.sample.weight.to_numpy(), self.labels.classes
        audit, other = (
            estimate(
                self._truth, predicted, weights, classes, self.confidence, self._groups
            )
            for predicted in (held_out, seen)
        )
        for suffix, outer in ("_low", np.minimum), ("_high", np.maximum):
            audit.update(outer(audit.filter(like=suffix), other.filter(like=suffix)))
        return audit


@contextmanager
def _going_on_without(part: str) -> Iterator[None]:
    """Warn if the model fails within the block, and leave the rest of the report whole."""
    try:
        with refitting():
            yield
    except TooFewLabelsError:
        pass  # no failure: a report says itself that it takes labels of several classes
    except RefitError as error:
        warnings.warn(
            f"The report lacks {part}, as the model failed: {error}", stacklevel=1
        )
