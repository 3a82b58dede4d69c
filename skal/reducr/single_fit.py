"""The default rule for all but nets and streams: screen the rows, draw once, fit once.

It is a tempered form of local case-control sampling (Fithian and Hastie, 2014), with a
guard against wrong labels.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax
from tqdm.auto import tqdm

from skal.data import Dataset, check_memory, draw_seed
from skal.data.containers import NotNumericError
from skal.data.folds import deal_folds, find_copies
from skal.decision import Decision
from skal.decision.final_fit import FinalFit
from skal.decision.held_out import HeldOut
from skal.models import ClassifierAdapter, attempt_fit
from skal.reducr.cheap import is_flexible
from skal.reducr.history import N_ROUNDS, History
from skal.reducr.holdout import LeanHoldout
from skal.reducr.priorities import Priorities
from skal.reducr.reference import WeightedReference
from skal.reducr.rules import MIN_AGREEMENT, Review
from skal.reducr.sampling import draw_systematic, inclusion_chances
from skal.reducr.screening import Screening

# The chances and the powers were chosen on the benchmark tables, and on generated sets.
#: An easy row has this much of a chance, and the hardest 1 more.
_EASY_CHANCE = 0.3
#: From so many kept rows on, a flexible model has easy ones enough at a lower chance.
_AMPLE_ROWS, _AMPLE_EASY_CHANCE = 5000, 0.1
#: A group's share grows by this power of the factor that levels the reference's recalls.
_LIFT_POWER = 0.5
#: A linear model is pulled by rows far on the wrong side, so they count agreement ** this.
_AGREEMENT_POWER = 0.25
#: Each reference trains on half as many rows as are kept, within these bounds. On the
#: tables, more than the first changed nothing; at the second, a fit takes about 0.2 s.
_REFERENCE_ROWS = 2000, 16_000
#: As for bought labels, in `skal.decision.held_out`.
_N_FOLDS = 3


@dataclass
class SingleFitRun:
    """Keeps the rows near the boundary between the classes, and fits the model on them."""

    model: ClassifierAdapter
    reference: WeightedReference
    priorities: Priorities
    holdout: LeanHoldout
    rng: np.random.Generator
    verbose: int
    final_fit: FinalFit
    #: Whether the rows must suit a fit without weights, by whatever model.
    is_sampler: bool

    def __post_init__(self) -> None:
        self.history = History(self.priorities)

    def fit(
        self, data: Dataset, given: Dataset | None, n_keep: int
    ) -> tuple[np.ndarray, np.ndarray, Decision]:
        """Return the kept rows, ascending, their weights and the decision."""
        if given is not None:
            self.holdout.give(given)
        with tqdm(total=3, unit="step", disable=not self.verbose) as bar:
            candidates = self.holdout.split(data, self.rng, is_stream=False)
            labels = replace(data, X=None).take(candidates)
            proba = self._reference_proba(data, candidates, n_keep)
            screening = Screening.read(proba, labels, self.priorities)
            shares = softmax(_LIFT_POWER * screening.lifts)
            places, weights = self._draw(labels, screening, shares, n_keep)
            # A round is a tenth of the draw, and only the last is followed by a fit.
            groups = self.priorities.groups(labels)[places]
            *rounds, last_round = np.array_split(groups, min(N_ROUNDS, len(groups)))
            for selected in rounds:
                self.history.record(selected, shares, None)
            bar.update()

            order = np.argsort(candidates[places])
            kept, weights = candidates[places][order], weights[order]
            self._fit(self.model, data.take(kept), weights)
            self.history.notes += self.model.preprocessing.notes
            bar.update()

            held_out = self._score_holdout(data, kept, weights)
            self.history.record(last_round, shares, self._review(held_out))
            decision = self._decide(held_out)
            bar.update()
        return kept, weights, decision

    @property
    def _can_weigh(self) -> bool:
        """Whether weights can follow their rows to the classifier."""
        return self.model.takes_weights and not self.model.preprocessing.resamples

    def _reference_proba(
        self, data: Dataset, candidates: np.ndarray, n_keep: int
    ) -> np.ndarray:
        """Score the candidates by a fit on `X_val`, or each half by a fit on the other."""
        shape = len(data.y), len(self.priorities.classes)
        check_memory(8 * shape[0] * shape[1], f"The reference's output of shape {shape}")
        proba, rows = np.empty(shape, dtype=np.float32), np.sort(candidates)
        size = int(np.clip(n_keep // 2, *_REFERENCE_ROWS))
        if self.holdout.is_given or self.reference.template.is_frozen:
            held = self.holdout.held
            self._fit_reference(held, np.arange(len(held.y)), size)
            proba[rows] = self.reference.proba(data, rows)
        else:
            is_first = deal_folds(data, 2, self.rng)[rows] == 0
            for is_scored in is_first, ~is_first:
                self._fit_reference(data, rows[~is_scored], size)
                proba[rows[is_scored]] = self.reference.proba(data, rows[is_scored])
        return proba[candidates]

    def _fit_reference(self, data: Dataset, rows: np.ndarray, size: int) -> None:
        """Fit on up to `size` of the rows, equally many of each cell."""
        if len(rows) > size:
            cells = self.priorities.cells.of(data.y[rows], data.subgroups.codes[rows])
            chances = inclusion_chances(1 / np.bincount(cells)[cells], size)
            rows = rows[draw_systematic(chances, cells, self.rng)]
        fit = partial(self.reference.fit, data.take(rows), self.rng, self.holdout.is_given)
        try:
            note = fit()
        except NotNumericError:
            self.reference.template = self.model.fresh(0, self.priorities.classes)
            note = f"The rows are not numeric, so {self.model.name} is the reference. "
            note += fit()
        self.history.notes.append(note.strip())

    def _draw(
        self, labels: Dataset, screening: Screening, shares: np.ndarray, n_keep: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return places among the candidates, and their weights.

        A row's worth is its part of its group's share. Then

            chance ∝ worth × (reference's error + easy chance),    weight ∝ worth / chance,

        so the weighted rows stand for all. Where no weights can undo the preference
        for hard rows, there is none, and only agreement counts: dropping the rows on the
        reference's wrong side moves the boundary of even a plain fit to the reference's.
        """
        agreement, error = screening.agreement + MIN_AGREEMENT, 1 - screening.agreement
        if self.is_sampler or not (self._can_weigh or is_flexible(self.model)):
            worth, hardness = agreement, np.ones(len(error))
        elif is_flexible(self.model):
            easy_chance = _AMPLE_EASY_CHANCE if n_keep >= _AMPLE_ROWS else _EASY_CHANCE
            worth, hardness = screening.trust, error + easy_chance
        else:
            worth = screening.trust * agreement**_AGREEMENT_POWER
            hardness = error + _EASY_CHANCE
        groups, codes = self.priorities.groups(labels), self.priorities.codes(labels.y)
        worth = _with_totals(worth, groups, shares)

        chances = _chances(worth * hardness, codes, n_keep)
        cells = self.priorities.cells.of(labels.y, labels.subgroups.codes)
        places = draw_systematic(chances, cells, self.rng)
        weights = _with_totals(worth[places] / chances[places], groups[places], shares)
        return places, weights / weights.mean()

    def _fit(
        self, model: ClassifierAdapter, kept: Dataset, weights: np.ndarray
    ) -> ClassifierAdapter:
        if self.final_fit.is_reweighted and not self._can_weigh:
            return self.final_fit.fit_model(model, kept)
        # A flexible model gains from dense rows at the boundary; weights would undo that.
        needs_weights = self.final_fit.is_reweighted or not is_flexible(model)
        if not (needs_weights and self._can_weigh):
            return model.fit(kept)
        if model.balances_classes:  # or the rare classes would be lifted twice
            codes = self.priorities.codes(kept.y)
            weights = _with_totals(weights, codes, np.bincount(codes))
        if not is_flexible(model):
            # The rows tell more than as many random ones, and less than all. So a penalty
            # gets the geometric mean of the strengths that it would have on those two.
            weights = weights / np.sqrt(self.holdout.fraction)
        return model.fit(kept.weighted(weights))

    def _score_holdout(
        self, data: Dataset, kept: np.ndarray, weights: np.ndarray
    ) -> HeldOut:
        """Score the holdout; its rows that were kept, by models that did without them."""
        model, held = self.model, self.holdout.held
        held = replace(held, X=model.open_pool(held.X))
        held_out = HeldOut.score(model, held)
        if self.holdout.shared_rows is None or model.is_frozen:
            return held_out

        trained = data.take(kept)
        folds = deal_folds(trained, _N_FOLDS, self.rng)
        fold_of_row = np.full(len(data.y), -1)
        first_copy, _ = find_copies(data.X)
        fold_of_row[first_copy[kept]] = folds
        held_folds = fold_of_row[first_copy[self.holdout.shared_rows[held_out.rows]]]
        for fold in np.unique(held_folds[held_folds >= 0]):
            rest, is_scored = np.flatnonzero(folds != fold), held_folds == fold
            fresh = model.fresh(draw_seed(self.rng), self.priorities.classes)
            fit = partial(self._fit, fresh, trained.take(rest), weights[rest])
            fitted, cause = attempt_fit(fit, model, data.X, kept[rest])
            if fitted is None:
                self.history.notes.append(f"Judged on some of its training rows: {cause}")
                continue
            rows = held_out.rows[is_scored]
            held_out.scores[is_scored] = fitted.scores_for(model.classes, held.X, rows)
        return held_out

    def _decide(self, held_out: HeldOut) -> Decision:
        model = self.model
        if not self.final_fit.is_tuned:
            return Decision.untuned(model)
        weights = self.holdout.class_weights(model.classes)
        return self.final_fit.decide_on_holdout(model, held_out, weights)

    def _review(self, held_out: HeldOut) -> Review:
        proba = self.model.as_proba(held_out.scores, self.priorities.classes)
        y = self.model.classes[held_out.data.y]
        return self.history.review(proba, Dataset(None, y, held_out.data.subgroups))


def _with_totals(values: np.ndarray, groups: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Scale the values so that those of each group sum to its total."""
    return values * totals[groups] / np.bincount(groups, values)[groups]


def _chances(sizes: np.ndarray, codes: np.ndarray, n_keep: int) -> np.ndarray:
    """Return chances that follow the sizes, and leave each class at least one row."""
    chances = inclusion_chances(sizes, n_keep)
    totals = np.bincount(codes, chances)
    if totals[codes].min() >= 1:
        return chances
    firsts = pd.Series(sizes).groupby(codes).idxmax().to_numpy()
    others = np.delete(np.arange(len(sizes)), firsts)
    chances[firsts] = 1
    chances[others] = inclusion_chances(sizes[others], n_keep - len(firsts))
    return chances
