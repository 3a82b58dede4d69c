"""Draw rows with known probabilities, and estimate recall and precision from them."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from skal.active.run import LabelingRun
from skal.campaign.assignments import Assignments, Team
from skal.campaign.report.refits import predict_rows
from skal.data.target import class_codes

_MIN_PER_STRATUM = 2


def ask_audit(run: LabelingRun, assignments: Assignments, n: int, team: Team) -> np.ndarray:
    """Make up to `n` random rows of each predicted class pending, and return them."""
    journal, all_rows = assignments.journal, np.arange(assignments.journal.ids.n_rows)
    labels = journal.snapshot()
    strata = np.zeros_like(all_rows)
    if run.query_model(labels) is not None:
        predicted = predict_rows(run, run.fit(labels, borrow=True), all_rows)
        strata = class_codes(labels.classes, predicted)
    with journal.current(write=True) as tally:
        available, room = assignments.availability()
        if not min(n, room):
            return all_rows[:0]
        # Seeded apart from the queries, whose picks would otherwise be drawn again.
        rng = np.random.default_rng(
            [run.seed, len(labels), 1 + len(journal.store.audits())]
        )
        drawn = draw_audit(strata, available, min(n, room), rng)
        rows = drawn.row.to_numpy()
        keys = journal.keys.of(rows)
        was_labeled = [key in tally.labels for key in keys]
        journal.store.add_audit(drawn.assign(row=keys, was_labeled=was_labeled))
        rows = rng.permutation(rows[available[rows]])  # or the order hints at a class
        assignments.deal(rows, team)
    return rows


def draw_audit(
    strata: np.ndarray, available: np.ndarray, n: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Sample each stratum at random until `n` available rows are among those drawn.

    Rows that were labelled earlier are drawn like any other, or the sample would lack
    the hard ones. The strata share `n` by the root of their size.
    """
    names, sizes = np.unique(strata, return_counts=True)
    room = np.bincount(np.searchsorted(names, strata), available).astype(np.intp)
    quotas = room.clip(max=_MIN_PER_STRATUM)
    if n < quotas.sum():
        raise ValueError(
            f"An audit of {len(names)} predicted classes needs {quotas.sum()} rows; "
            f"{n} were asked for or are left in the budget."
        )
    for _ in range(min(n, room.sum()) - quotas.sum()):
        quotas[np.argmax((quotas < room) * np.sqrt(sizes) / (quotas + 1))] += 1

    draws = []
    for name, size, quota in zip(names, sizes, quotas, strict=True):
        members = rng.permutation(np.flatnonzero(strata == name))
        rows = members[np.cumsum(available[members]) <= quota]
        draws.append(pd.DataFrame({"row": rows, "stratum": name, "stratum_size": size}))
    return pd.concat(draws)


def weigh_audits(audits: pd.DataFrame, is_answered: np.ndarray) -> pd.DataFrame:
    """Return the answered rows, with the share of the pool that each stands for.

    Rows still unanswered are stood in for by the other new rows of their stratum, not by
    the hard ones that were labelled before. A draw counts by its number of new answers,
    once it has one wherever it asked. Rows at -1 have left the pool, and so has the share
    that they stood for.
    """
    weighed = []
    for _, drawn in audits.assign(is_answered=is_answered).groupby("draw"):
        strata = drawn.groupby("stratum")
        share = drawn.stratum_size / strata.stratum_size.first().sum()
        drawn = drawn.assign(share=share / strata.row.transform("size"))[drawn.row >= 0]
        response = drawn.groupby(["stratum", "was_labeled"]).is_answered.transform("mean")
        n_new = (drawn.is_answered & (drawn.was_labeled == 0)).sum()
        if n_new and response.all():
            weight = n_new * drawn.share / response
            weighed.append(drawn.assign(weight=weight)[drawn.is_answered])
    return pd.concat(weighed) if weighed else audits[:0].assign(weight=0.0)


def estimate(
    true: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray,
    confidence: float,
    groups: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return recall and precision with intervals, a row a class."""
    n_audited = [np.sum(true == label) for label in classes]
    if groups is not None:  # a group's rows are right or wrong together, as one heavy row
        cells = pd.Series(weights).groupby([groups, true, predicted]).sum()
        _, true, predicted, weights = (c.to_numpy() for _, c in cells.reset_index().items())
    table, heaviest = [], weights.max()
    for label, n_rows in zip(classes, n_audited, strict=True):
        is_true, is_predicted = true == label, predicted == label
        hits = weights[is_true & is_predicted]
        claimed = weights[is_predicted].max() if is_predicted.any() else heaviest
        entry = {"class": label, "n_audited": n_rows}
        for name, misses, unseen_miss in (
            ("recall", weights[is_true & ~is_predicted], heaviest),
            ("precision", weights[~is_true & is_predicted], claimed),
        ):
            total = hits.sum() + misses.sum()
            tail = (1 - confidence) / 2
            entry[name] = hits.sum() / total if total else np.nan
            entry[f"{name}_low"] = _quantile(hits, np.append(misses, unseen_miss), tail)
            entry[f"{name}_high"] = 1 - _quantile(misses, np.append(hits, claimed), tail)
        table.append(entry)
    return pd.DataFrame(table).set_index("class")


def _quantile(part: np.ndarray, rest: np.ndarray, level: float) -> float:
    """Return a quantile of part / (part + rest), with each weighted count as a gamma.

    With equal weights and one more row in `rest`, this is the Clopper-Pearson bound.
    """
    if not len(part):
        return 0.0
    scales = np.array([weights @ weights / weights.sum() for weights in (part, rest)])
    share = betaincinv(part.sum() / scales[0], rest.sum() / scales[1], level)
    return float(scales[0] * share / (scales @ [share, 1 - share]))
