"""From runs to paired differences, and from those to the manual's tables."""

import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.scoreboard.contests import CONTESTS, WORK

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "docs" / "scoreboard.csv"
PAGES = [ROOT / "README.md", ROOT / "docs" / "scoreboard.md"]
#: Seeds below this one are for developing, and stay out of the manual.
FIRST_FINAL_SEED = 1000
INTERVALS = ("size held", "recall held", "precision held", "recall width")
HEADLINES = {
    "Raw tables, 500 labels": "Eight raw tables, as in the call above; 500 labels",
    "Scaled tables, logistic, 500 labels": "The same, scaled, with logistic regression",
    "banking77, 308 labels": "Customers' questions in 77 classes; 308 labels",
    "CIFAR10-LT, 100 labels": "CIFAR-10 with five rare classes; 100 labels",
    "Rare class on TF-IDF, 300 labels": "A class of 1 to 5% in text; 300 labels",
    "Hidden groups: CelebA, blond hair, 1,000 labels": (
        "CelebA with `infer_subgroups=True`; 1,000 labels"
    ),
    "Selector: tables": "`REDUCRSelector` on a tenth of the eight tables' rows",
}
_MARKED = re.compile(r"(<!-- scoreboard: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Mean(NamedTuple):
    """A mean over the tasks and then the seeds, with its standard error over the seeds."""

    value: float
    error: float
    n_seeds: int

    @classmethod
    def of(cls, figures: pd.Series):
        by_seed = figures.groupby("seed").mean().dropna()
        return cls(by_seed.mean(), by_seed.sem(), len(by_seed))

    @property
    def is_clear(self):
        """Whether a two-sided t-test at 5% tells it from zero."""
        return abs(self.value) > stats.t.ppf(0.975, self.n_seeds - 1) * self.error

    def __format__(self, spec):
        return (
            ""
            if np.isnan(self.value)
            else f"{self.value:{spec}} ± {self.error:{spec[-3:]}}"
        )


def digits(measure):
    return ".2f" if measure == "seconds" or measure.startswith("cost") else ".1f"


def sign(measure):
    """Return -1 for a figure that should be low."""
    return -1 if measure in ("seconds", "recall width") or measure.startswith("cost") else 1


def figures_of(runs, contest, measure, task=None):
    """Return a column for each method, and a row for each task and seed."""
    runs = runs[(runs.contest == contest.name) & ((runs.task == task) | (task is None))]
    return runs.pivot(index=["task", "seed"], columns="method", values=measure)


def strongest_rival(figures, contest, measure):
    """Return its name, and skal's figure less its own."""
    name = (sign(measure) * figures[list(contest.rivals)].mean()).idxmax()
    return name, Mean.of(figures.skal - figures[name])


def contests_in(runs, contests=None):
    names = set(runs.contest)
    return [contest for contest in contests or CONTESTS.values() if contest.name in names]


def tasks_in(runs, contest):
    return list(runs.task[runs.contest == contest.name].unique())


def markdown(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def losses(runs):
    """Where skal is clearly behind, on the mean or on one task; chief figures first."""
    found = []
    for contest in contests_in(runs):
        for rank, measure in enumerate(contest.judged):
            gaps = {
                task: strongest_rival(
                    figures_of(runs, contest, measure, task), contest, measure
                )
                for task in [None, *tasks_in(runs, contest)]
            }
            lost = {
                task: sign(measure) * gap.value
                for task, (_, gap) in gaps.items()
                if gap.is_clear and sign(measure) * gap.value < 0
            }
            if not lost:
                continue
            cells = {
                task: f"{gap:+{digits(measure)}}, {name}"
                for task, (name, gap) in gaps.items()
            }
            mean = f"**{cells[None]}**" if None in lost else cells[None]
            task = min(lost, key=lost.get)
            detail = "" if task is None or len(gaps) == 2 else f"{task}: {cells[task]}"
            found.append((rank, [contest.name, measure, mean, detail]))
    heading = [
        "Contest",
        "Figure",
        "skal less the strongest rival",
        "Largest loss on one task",
    ]
    return markdown(heading, [row for _, row in sorted(found, key=lambda pair: pair[0])])


def method_rows(runs, contest):
    """Each method's figures, with skal's less those in brackets."""
    columns = {measure: figures_of(runs, contest, measure) for measure in contest.shown}
    n_seeds = runs.seed[runs.contest == contest.name].nunique()
    for method in contest.methods:
        cells = []
        for measure, figures in columns.items():
            spec, mean = digits(measure), Mean.of(figures[method])
            gap = Mean.of(figures.skal - figures[method])
            is_alone = method == "skal" or np.isnan(gap.value)
            cells.append(
                f"{mean:{spec}}" if is_alone else f"{mean.value:{spec}} ({gap:+{spec}})"
            )
        title = f"**{contest.name}** ({len(tasks_in(runs, contest))} × {n_seeds})"
        yield [title if method == "skal" else method, *cells]


def task_row(runs, contest):
    """The chief figure on each task, with skal's less the strongest rival's in brackets."""
    measure, cells = contest.judged[0], []
    for task in tasks_in(runs, contest):
        figures = figures_of(runs, contest, measure, task)
        gap = strongest_rival(figures, contest, measure)[1]
        cells.append(f"{figures.skal.mean():.1f} ({gap:+.1f})")
    return [f"{contest.name}: {measure}", *cells]


def work_tables(runs, work):
    contests = contests_in(runs, WORK[work])
    found = [
        markdown(
            ["skal, then the others", *shown],
            [row for c in like for row in method_rows(runs, c)],
        )
        for shown, like in groupby(contests, lambda contest: contest.shown)
    ]
    found += [
        markdown(["By task", *tasks], [task_row(runs, contest) for contest in like])
        for tasks, like in groupby(contests, lambda contest: tasks_in(runs, contest))
        if len(tasks) > 1
    ]
    return "\n".join(found)


def intervals(runs):
    """How often the intervals hold, for each method that states any and buys equally."""
    rows = []
    for contest in contests_in(runs) if INTERVALS[0] in runs else []:
        columns = [figures_of(runs, contest, measure) for measure in INTERVALS]
        for method in contest.methods:
            cells = [f"{Mean.of(figures[method]):.1f}" for figures in columns]
            if any(cells):
                rows.append([contest.name if method == "skal" else method, *cells])
    return markdown(["Contest, or strategy", *INTERVALS], rows)


def floors(runs):
    """How often a floor holds among the runs in which skal says that it does."""
    rows = []
    for contest in contests_in(runs):
        if "floor claimed" in contest.shown:
            held, claimed = (
                figures_of(runs, contest, measure).skal
                for measure in (contest.judged[0], "floor claimed")
            )
            rows.append([contest.name, f"{Mean.of(held[claimed > 0]):.1f}"])
    return markdown(["Contest", "held where claimed"], rows)


def headlines(runs):
    rows = []
    for contest in contests_in(runs, [CONTESTS[name] for name in HEADLINES]):
        figures = figures_of(runs, contest, "worst")
        name, gap = strongest_rival(figures, contest, "worst")
        rival = f"{figures[name].mean():.1f}, {name}"
        rows.append(
            [HEADLINES[contest.name], f"{figures.skal.mean():.1f}", rival, f"{gap:+.1f}"]
        )
    return markdown(["Work", "skal", "Strongest rival", "Difference"], rows)


def changes(runs, earlier):
    """How skal's figures moved on the same splits and seeds; clear changes in bold."""
    rows = []
    for contest in contests_in(runs, contests_in(earlier)):
        cells = []
        for measure in contest.shown:
            now, before = (
                figures_of(each, contest, measure).skal for each in (runs, earlier)
            )
            change = Mean.of(now - before)
            cell = f"{measure} {change:+{digits(measure)}}"
            cells.append(f"**{cell}**" if change.is_clear else cell)
        rows.append([contest.name, "; ".join(cells)])
    return markdown(["Contest", "Change in skal's figures"], rows)


def all_tables(runs):
    return {
        "losses": losses(runs),
        **{work: work_tables(runs, work) for work in WORK},
        "intervals": intervals(runs),
        "floors": floors(runs),
        "headlines": headlines(runs),
    }


def final_runs(runs):
    return runs[runs.seed >= FIRST_FINAL_SEED]


def filled(page, tables):
    """Return a page with each `<!-- scoreboard: name -->` followed by that table."""
    return _MARKED.sub(lambda found: f"{found[1]}\n{tables[found[2]]}\n{found[3]}", page)


def write_pages(runs):
    tables = all_tables(final_runs(runs))
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8"), tables), "utf-8")
