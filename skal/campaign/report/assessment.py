"""The parts of a report that take fits: the audit, the suspect labels and the trend."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skal.active.report import Advice
from skal.campaign.report.audit import estimate
from skal.campaign.report.refits import Refits, predict_rows, subset
from skal.campaign.report.trend import Step, advise, tabulate
from skal.data import Labels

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
        is_trusted, own = np.ones(len(labels), bool), (np.arange(len(labels)), labels.codes)
        for repeat in range(_N_PASSES if len(labels) else 0):
            if (found := self.refits.proba_held_out(labels, is_trusted, repeat)) is None:
                break
            passes.append(found)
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
        return advise(self._steps, self._truth, self.sample.weight.to_numpy())

    @cached_property
    def _audited(self) -> Labels:
        labels = self.labels.by_row
        return subset(labels, np.isin(labels.rows, self.sample.row))

    @cached_property
    def _truth(self) -> np.ndarray:
        return self._audited.values[np.searchsorted(self._audited.rows, self.sample.row)]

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
        parts = (subset(self.labels, age <= i / _N_STEPS) for i in range(1, _N_STEPS))
        earlier = {len(part): part for part in parts if len(part)}
        return [step for step in [*map(self._step, earlier.values()), self._last] if step]

    def _step(self, labels: Labels) -> Step | None:
        watched, audited = self._watched, self._audited
        both = predict_rows(self.refits.run, labels, np.append(watched, audited.rows))
        if both is None:
            return None
        predicted, seen = np.split(both, [len(watched)])
        held_out = self.refits.predict_held_out(labels, audited, watched, predicted)
        if held_out is None or not len(held_out):
            return Step(labels, predicted, None, None)
        places = np.searchsorted(audited.rows, self.sample.row)
        return Step(
            labels, predicted, held_out[places], self._audit(held_out[places], seen[places])
        )

    def _audit(self, held_out: np.ndarray, seen: np.ndarray) -> pd.DataFrame:
        """Estimate from the folds' predictions, with bounds that also span the full fit's.

        The folds lack some labels and the full fit has seen the answers, so its real
        rates tend to lie between the two.
        """
        weights, classes = self.sample.weight.to_numpy(), self.labels.classes
        audit, other = (
            estimate(self._truth, predicted, weights, classes, self.confidence)
            for predicted in (held_out, seen)
        )
        for suffix, outer in ("_low", np.minimum), ("_high", np.maximum):
            audit.update(outer(audit.filter(like=suffix), other.filter(like=suffix)))
        return audit
