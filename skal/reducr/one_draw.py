"""The default rule for all but nets and streams: rate the rows, draw once, fit once.

It is a tempered form of local case-control sampling (Fithian and Hastie, 2014), with a
guard against wrong labels. The gains in the comments are listed in docs/reducr.md.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from tqdm.auto import tqdm

from skal.data import Dataset, check_memory, sum_by
from skal.data.blocks import cached_blocks
from skal.data.containers import NotNumericError
from skal.data.folds import deal_folds
from skal.decision import Decision
from skal.decision.calibration import Calibration
from skal.models import ClassifierAdapter, RefitError, cross_fit
from skal.reducr.base import N_ROUNDS, Method, Outcome
from skal.reducr.holdout import Split
from skal.reducr.priorities import Priorities
from skal.reducr.references import EvenReference, is_flexible
from skal.reducr.rules import MIN_AGREEMENT

#: The hardest row has 1 more of a chance than an easy one: 0.7 points of worst class. That
#: of an easy one is so many over the kept rows, within these bounds. Small sets need the
#: higher (1 point of average precision), and large ones gain 0.4 from the lower.
_EASY_ROWS, _EASY_CHANCE = 1000, (0.1, 0.3)
#: A group's share grows by this power of the factor that levels the reference's recalls:
#: 0.6 points of worst class.
_LIFT_POWER = 0.5
#: A linear model is pulled by rows far on the wrong side, so they count agreement ** this:
#: 0.4 points of worst class and of accuracy.
_AGREEMENT_POWER = 0.25
#: Each reference trains on half as many rows as are kept, within these bounds. On large
#: sets that buys 0.9 points of worst class over the first; at the second a fit takes 0.2 s.
_REFERENCE_ROWS = 2000, 16_000
#: The calibration, the lifts and the rate of wrong labels are read from so many rows, or
#: from fewer if their probabilities would be over so many numbers.
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2**20
#: In so many steps, a lasting gap of ten points in recall earns a lift of two logits.
_LEVELLING_STEPS = 20
#: The share of all (row, class) pairs, the least likely, where a label counts as wrong.
#: With two classes, that is the half of the rows of which the reference is surest.
_UNLIKELY = 0.25
#: The reference errs too, so a row that it disbelieves keeps a chance.
_MIN_TRUST = 0.02


@dataclass(kw_only=True)
class OneDraw(Method):
    """Keeps the rows near the boundary between the classes, and fits the model on them."""

    reference: EvenReference
    #: Whether the rows must suit a fit without weights, by whatever model.
    is_sampler: bool

    def fit(self, data: Dataset, n_keep: int) -> Outcome:
        """Choose `n_keep` rows; then fit, judge and decide."""
        with tqdm(total=3, unit="step", disable=not self.verbose) as bar:
            split = self.holdout.split(data, self.rng, is_lean=True)
            labels = data.take_without_X(split.candidates)
            rating = Rating.read(self._rate(data, split, n_keep), labels, self.priorities)
            shares = softmax(_LIFT_POWER * rating.lifts)
            places, drawn_weights = self._draw(labels, rating, shares, n_keep)
            # A round is a tenth of the draw, and only the last is followed by a fit.
            groups = self.priorities.of(labels)[places]
            *rounds, last_round = np.array_split(groups, min(N_ROUNDS, len(groups)))
            for selected in rounds:
                self._record(selected, shares, None)
            bar.update()

            order = np.argsort(split.candidates[places])
            kept, weights = split.candidates[places][order], drawn_weights[order]
            training = self._weighted_for_model(data.take(kept), weights)
            self.model = self._refit(training)
            self.notes += self.model.preprocessing.notes
            bar.update()

            self._open_holdout()
            held_out = self._score_holdout(data, split, kept, training, seen=kept)
            held = replace(held_out.data, y=self.model.classes[held_out.data.y])
            self._record(last_round, shares, self._review(held_out.scores, held))
            is_tuned = self.final_fit.is_tuned
            decision = self._decide(held_out) if is_tuned else Decision.untuned(self.model)
            bar.update()
        return Outcome(kept, weights * data.row_weights[kept], decision)

    def _rate(self, data: Dataset, split: Split, n_keep: int) -> np.ndarray:
        """Return the reference's probabilities for the candidates.

        They come from a fit on `X_val`, which buys 1.4 points of worst class where that is
        cleaner; or else, for each half, from a fit on the other.
        """
        shape = len(data), len(self.priorities.classes)
        check_memory(8 * shape[0] * shape[1], f"The reference's output of shape {shape}")
        proba, rows = np.empty(shape, dtype=np.float32), np.sort(split.candidates)
        size = int(np.clip(n_keep // 2, *_REFERENCE_ROWS))
        if self.holdout.is_given or self.reference.template.is_frozen:
            held = self.holdout.held
            reference = self._fit_reference(held, size, np.arange(len(held)))
            proba[rows] = reference.proba(data, rows)
        else:
            halves = deal_folds(data, 2, self.rng, split.bundles)[rows].clip(min=0)
            try:  # on positions, so that only the rows that it trains on are copied
                fits = cross_fit(partial(self._fit_reference, data, size), rows, halves)
                proba[rows] = fits.apply(lambda fit, at: fit.proba(data, rows[at]), halves)
            except RefitError as error:  # there is no model yet to go on with
                raise (error.__cause__ or error) from None
        return proba[split.candidates]

    def _fit_reference(self, data: Dataset, size: int, rows: np.ndarray) -> EvenReference:
        """Fit on up to `size` of the rows: equally many of each cell, so none is missed."""
        if len(rows) > size:
            cells = self.priorities.cells.of(data.y[rows], data.subgroups.codes[rows])
            chances = inclusion_chances(1 / np.bincount(cells)[cells], size)
            rows = rows[draw_systematic(chances, cells, self.rng)]
        sample, reference = data.take(rows), replace(self.reference)
        try:
            self.notes.append(reference.fit(sample, self.rng))
        except NotNumericError:
            reference.template = self.model.fresh(0, self.priorities.classes)
            note = f"The rows are not numeric, so {self.model.name} is the reference."
            self.notes += [note, reference.fit(sample, self.rng)]
        return reference

    def _draw(
        self, labels: Dataset, rating: "Rating", shares: np.ndarray, n_keep: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return places among the candidates, and their weights.

        A row's worth is its part of its group's share. Then

            chance ∝ worth × (reference's error + easy chance),    weight ∝ worth / chance,

        so the weighted rows stand for all. Where no weights can undo the preference
        for hard rows, there is none, and only agreement counts: dropping the rows on the
        reference's wrong side moves the boundary of even a plain fit to the reference's.
        """
        agreement, error = rating.agreement + MIN_AGREEMENT, 1 - rating.agreement
        if self.is_sampler or not (self._can_weigh or is_flexible(self.model)):
            worth, hardness = agreement, np.ones(len(error))
        else:
            power = 0 if is_flexible(self.model) else _AGREEMENT_POWER
            worth = rating.trust * agreement**power
            hardness = error + np.clip(_EASY_ROWS / n_keep, *_EASY_CHANCE)
        groups, codes = self.priorities.of(labels), self.priorities.codes(labels.y)
        worth = _with_totals(worth, groups, shares)

        chances = _chances(worth * hardness, codes, n_keep)
        cells = self.priorities.cells.of(labels.y, labels.subgroups.codes)
        places = draw_systematic(chances, cells, self.rng)
        weights = _with_totals(worth[places] / chances[places], groups[places], shares)
        return places, weights / weights.mean()

    def _weighted_for_model(self, kept: Dataset, weights: np.ndarray) -> Dataset:
        """Multiply the rows' own weights by those of the draw, if the model needs them."""
        # Weights would undo the dense rows at the boundary, which give boosting 2.6 points
        # of average precision.
        is_linear = not is_flexible(self.model)
        if not (self._can_weigh and (is_linear or self.final_fit.is_reweighted)):
            return kept
        if self.model.balances_classes:  # or the rare classes would be lifted twice
            codes = self.priorities.codes(kept.y)
            weights = _with_totals(weights, codes, np.bincount(codes))
        if is_linear:
            # The rows tell more than as many random ones, and less than all. So a penalty
            # gets the geometric mean of its strengths on those: 0.6 points of worst class.
            weights = weights / np.sqrt(self.holdout.fraction)
        return kept.weighted(weights)

    def _refit(self, training: Dataset) -> ClassifierAdapter:
        if self.final_fit.is_reweighted and not self._can_weigh:
            return self.final_fit.fit_model(self._fresh_model(), training)
        return super()._refit(training)

    @property
    def _can_weigh(self) -> bool:
        """Whether weights can follow their rows to the classifier."""
        return self.model.takes_weights and not self.model.preprocessing.resamples


@dataclass(frozen=True)
class Rating:
    """A reference model's view of rows that it did not train on."""

    #: The probability of each row's label, under a decision that levels the groups.
    agreement: np.ndarray
    #: The probability that each row's label is not a random slip.
    trust: np.ndarray
    #: What that decision adds to the logit of each group; weak groups get most.
    lifts: np.ndarray

    @classmethod
    def read(cls, proba: np.ndarray, data: Dataset, priorities: Priorities) -> Self:
        """Read the reference's probabilities for shuffled rows; `data.X` is not used."""
        codes, (n_rows, n_classes) = priorities.codes(data.y), proba.shape
        # Rows are in the sample as often as they count, or heavy ones could pass for slips.
        ends = np.cumsum(data.row_weights[: min(_SAMPLE_ROWS, _SAMPLE_CELLS // n_classes)])
        sample = np.searchsorted(ends, (np.arange(len(ends)) + 0.5) * ends[-1] / len(ends))
        is_label = codes[sample, None] == np.arange(n_classes)
        # Without this, boosting loses 1.8 points of average precision.
        calibration = Calibration.fit(proba[sample], 1.0 * is_label, is_proba=True)
        calibrated = softmax(calibration.logits(proba[sample]), axis=1)

        # Dividing by each cell's expected size evens out the classes within a subgroup.
        subgroups, table = data.subgroups.codes, priorities.group_table
        sizes = sum_by(subgroups[sample], calibrated, len(table)) + 1
        balanced = np.log(calibrated / sizes[subgroups[sample]] + 1e-300)
        lifts = _level(balanced, codes[sample], subgroups[sample], table)
        factors = np.exp(lifts)[table] / sizes

        likelihood, agreement = np.empty((2, n_rows))
        for rows in cached_blocks(n_rows, n_classes):
            block = softmax(calibration.logits(proba[rows]), axis=1)
            own = np.arange(len(block)), codes[rows]
            likelihood[rows] = block[own]
            block *= factors[subgroups[rows]]
            agreement[rows] = block[own] / block.sum(axis=1)
        return cls(agreement, _trust(likelihood, calibrated, is_label), lifts)


def _level(
    logits: np.ndarray, codes: np.ndarray, subgroups: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Return the lifts, by REDUCR's multiplicative weights on the reference's recalls.

    lift ← lift + mean recall − the group's recall under the lifts
    """
    groups = table[subgroups, codes]
    counts = np.bincount(groups, minlength=table.max() + 1)
    lifts, is_seen = np.zeros(len(counts)), counts > 0
    for _ in range(_LEVELLING_STEPS):
        is_right = (logits + lifts[table][subgroups]).argmax(axis=1) == codes
        recall = np.bincount(groups, is_right, len(counts))[is_seen] / counts[is_seen]
        lifts[is_seen] += recall.mean() - recall
    return lifts


def _trust(likelihood: np.ndarray, proba: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """Return P(the label is no slip | x) = 1 − η / P(label | x).

    A slip gives any row any label at the rate η. That is measured where the reference
    finds a class least likely: next to no row really belongs to it there. With a
    tenth of the labels wrong, this buys 3 points of worst class.
    """
    slip_rate = is_label[proba <= np.quantile(proba, _UNLIKELY)].mean()
    return (1 - slip_rate / (likelihood + 1e-300)).clip(min=_MIN_TRUST)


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


def inclusion_chances(sizes: np.ndarray, n_drawn: int) -> np.ndarray:
    """Return min(1, c × size) for each row, with the c at which they sum to `n_drawn`."""
    if n_drawn >= len(sizes):
        return np.ones(len(sizes))
    chances = sizes * (n_drawn / sizes.sum())
    while chances.max() > 1:  # what the sure rows cannot take goes to the others
        is_sure = chances >= 1
        others = np.where(is_sure, 0, chances)
        chances = is_sure + others * ((n_drawn - is_sure.sum()) / others.sum())
    return chances


def draw_systematic(
    chances: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return ascending positions: as many as the chances sum to, and so in each stratum.

    The chances are laid end to end, stratum by stratum, and a row is drawn where its
    stretch holds one of u, u + 1, u + 2, … for one uniform u (Madow, 1949).
    """
    order = np.argsort(strata, kind="stable")
    ends = np.cumsum(chances[order])
    n_drawn = round(ends[-1])
    steps = np.arange(n_drawn)
    places = np.searchsorted(ends, steps + rng.random(), side="right")
    # Rounding must neither draw a row twice nor run past the last.
    n_skipped = np.maximum.accumulate(places - steps).clip(max=len(order) - n_drawn)
    return np.sort(order[steps + n_skipped])
