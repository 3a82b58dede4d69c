"""Who is to answer which rows."""

from collections import defaultdict
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from skal.active.run import LabelingRun
from skal.campaign.storage.journal import Journal
from skal.campaign.storage.store import ANYONE


def as_name(by: Any) -> str | None:
    """Return a person's name as the log keeps it; None for nobody."""
    if pd.api.types.is_list_like(by):
        raise TypeError(f"by must be one person's name; got {by!r}.")
    return None if pd.isna(by) else str(by).strip() or None


def as_names(by: Any) -> list[str]:
    """Return the names of one person or several; `ANYONE` for nobody."""
    if not pd.api.types.is_list_like(by):
        return [as_name(by) or ANYONE]
    names = [as_name(person) or ANYONE for person in by]
    if not names or ANYONE in names or len(set(names)) < len(names):
        raise ValueError(f"by must hold distinct names; got {by!r}.")
    return sorted(names)


@dataclass(frozen=True)
class Team:
    """The people of one `ask`, and how they share its rows."""

    people: list[str]
    overlap: float
    n_answers: int

    @classmethod
    def read(cls, by: Any, overlap: float, n_answers: int) -> Self:
        """Check the parameters of `ask`."""
        people = as_names(by)
        if not 0 <= overlap <= 1:
            raise ValueError(f"overlap must be a share from 0 to 1; got {overlap!r}.")
        if overlap and people == [ANYONE]:
            raise ValueError("overlap gives rows to more than one person, so it needs by=.")
        if not isinstance(n_answers, Integral) or n_answers < 2:
            raise ValueError(f"n_answers must be 2 or more; got {n_answers!r}.")
        if overlap and 1 < len(people) < n_answers:
            raise ValueError(
                f"n_answers is {n_answers}, but by names {len(people)} people."
            )
        return cls(people, overlap, n_answers)

    def n_shared(self, n: int, rng: np.random.Generator) -> int:
        """Return the overlap of `n` rows, rounded at random to hold for small batches."""
        return int(round(self.overlap * n, 6) + rng.random())

    def deal(self, rows: list[int], rng: np.random.Generator) -> list[tuple[int, str]]:
        """Pair rows with people, such that their loads differ by one at most."""
        if len(self.people) == 1:
            return [(row, self.people[0]) for row in rows]
        is_shared = rng.permutation(len(rows)) < self.n_shared(len(rows), rng)
        loads, pairs = np.zeros(len(self.people)), []
        for row, size in zip(rows, np.where(is_shared, self.n_answers, 1), strict=True):
            least_busy = np.argsort(loads + rng.random(len(loads)))[:size]
            loads[least_busy] += 1
            pairs += [(row, self.people[person]) for person in least_busy]
        return pairs


class Assignments:
    """The rows that are pending or skipped, as positions in the pool."""

    def __init__(self, journal: Journal, budget: int, seed: int) -> None:
        self.journal, self.store = journal, journal.store
        self.budget, self.seed = budget, seed

    def pending(self, person: str | None = None) -> np.ndarray:
        """Return the rows that await an answer, from a person or at all; oldest first."""
        with self.journal.current():
            found = self.store.assignments("pending")
            rows = [entry.row for entry in found if person in (None, entry.person)]
            return self.journal.keys.present(rows)

    def skipped(self) -> np.ndarray:
        """Return the rows that are set aside, and that nobody else is looking at."""
        with self.journal.current():
            rows = [entry.row for entry in self.store.assignments("skipped")]
            return np.setdiff1d(self.journal.keys.present(rows), self.pending())

    def pending_by_person(self) -> dict[str, np.ndarray]:
        """Return the pending rows of all who were ever given one."""
        with self.journal.current():
            found = self.store.assignments("pending", "skipped", "closed")
            return {by: self.pending(by) for by in sorted({e.person for e in found})}

    def spent(self) -> np.ndarray:
        """Return the rows that count against the budget: labelled or pending."""
        with self.journal.current() as tally:
            pending = [entry.row for entry in self.store.assignments("pending")]
            return self.journal.keys.present([*tally.labels, *pending])

    def availability(self, among: np.ndarray | None = None) -> tuple[np.ndarray, int]:
        """Return which rows may be handed out, and how many at most `among` some."""
        available = np.ones(self.journal.ids.n_rows, dtype=bool)
        with self.journal.current():
            spent = self.spent()
            available[spent] = available[self.skipped()] = False
        n_free = np.count_nonzero(available if among is None else available & among)
        return available, max(0, min(self.budget - len(spent), int(n_free)))

    def ask(
        self, run: LabelingRun, n: int, team: Team, among: np.ndarray | None
    ) -> np.ndarray:
        """Make up to `n` rows of the strategy's choice pending, and return them."""
        handed = np.empty(0, dtype=np.intp)
        # Choosing can take minutes, so it holds no lock; rows taken meanwhile are replaced.
        while len(handed) < n:
            available, room = self.availability(among)
            if not room:
                break
            size = min(n - len(handed), room)
            rows = run.ask(self.journal.snapshot(), size, available, among=among)
            with self.journal.current(write=True):
                available, room = self.availability(among)
                rows = rows[available[rows]][:room]
                self.deal(rows, team)
            handed = np.concatenate([handed, rows])
        return handed

    def deal(self, rows: np.ndarray, team: Team) -> None:
        """Make new rows pending, each for some of the team."""
        with self.journal.current(write=True):
            pairs = team.deal(self.journal.keys.of(rows), self._rng())
            self.store.set_assignments(pairs, "pending")

    def assign(self, rows: np.ndarray, people: list[str]) -> None:
        """Make rows pending for each of some people, rather than for anyone."""
        with self.journal.current(write=True):
            keys = self.journal.keys.of(rows)
            self.store.close_assignments(keys, ANYONE)
            pairs = [(key, person) for key in keys for person in people]
            self.store.set_assignments(pairs, "pending")

    def second_opinions(self, n: int, team: Team, among: np.ndarray | None) -> np.ndarray:
        """Draw the overlap of a team of one from the rows that others have or had."""
        if not team.overlap or len(team.people) > 1:
            return np.empty(0, dtype=np.intp)
        with self.journal.current() as tally:
            readers = defaultdict(set, {row: set(by) for row, by in tally.votes.items()})
            for row, person in self.store.assignments("pending"):
                readers[row] |= {person} - {ANYONE}
            rows = self.journal.keys.present(
                row
                for row, people in readers.items()
                if 0 < len(people) < team.n_answers
                and team.people[0] not in people | tally.unsure.get(row, set())
            )
            rng = self._rng()
        rows = np.sort(rows if among is None else rows[among[rows]])
        return rng.permutation(rows)[: team.n_shared(n, rng)]

    def skip(self, rows: np.ndarray) -> None:
        """Set rows aside for everyone."""
        with self.journal.current(write=True) as tally:
            keys = self.journal.keys.of(rows)
            labelled = self.journal.keys.names(k for k in keys if k in tally.labels)
            if labelled:
                raise ValueError(f"The rows {labelled} have labels, so cannot be skipped.")
            self.store.close_assignments(keys)
            self.store.set_assignments([(key, ANYONE) for key in keys], "skipped")

    def release(self, rows: np.ndarray, person: str | None) -> None:
        """Take rows from a person or from everyone."""
        with self.journal.current(write=True):
            self.store.close_assignments(self.journal.keys.of(rows), person)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.spent()), len(self.pending())])
