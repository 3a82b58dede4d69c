"""What the entries of a log add up to: labels, votes and classes.

Files hold the log and not its result, so `Tally.add` is part of their format.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

_DIRECT_SOURCES = ("tell", "y", "format 1")


class Entry(NamedTuple):
    """One line of the log. Its `row` is a key."""

    #: "answer", "unsure", "withdraw", "add_class", "rename_class" or "remove_class".
    action: str
    row: Any = None
    label: Any = None
    new_label: Any = None
    by: str | None = None
    #: "tell", "y", "sheet", "label studio" or "format 1".
    source: str | None = None
    #: "final"; "vote"; "filler", which only labels a row that has no label; or
    #: "correction", which replaces the label that its own unnamed cell gave.
    standing: str | None = None
    #: The number of the sheet or batch of tasks; 0 for a sheet without keys.
    handout: int | None = None
    annotation: int | None = None
    time: str | None = None

    @property
    def origin(self) -> tuple[Any, ...]:
        """Equal for two readings of one cell of a sheet, or of one annotation."""
        return self.row, self.source, self.by, self.handout, self.annotation

    @property
    def sheet(self) -> tuple[Any, ...]:
        """Equal for all answers in one person's sheet."""
        return self.source, self.by, self.handout


class Tally:
    """The state after some entries."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        #: For each entry, whether it took effect; an answer does if it sets the label.
        self.applied: list[bool] = []
        self.labels: dict[int, Any] = {}
        self.final: set[int] = set()
        #: Each named person's latest answer, by row.
        self.votes: dict[int, dict[str, Any]] = defaultdict(dict)
        self.unsure: dict[int, set[str | None]] = defaultdict(set)
        self.added_classes: set[Any] = set()
        #: Former classes, with the class that each became, or None if it was removed.
        self.retired: dict[Any, Any] = {}
        #: Today's class of each answer, even if its name has since gone to a new class.
        self.meant: dict[Entry, Any] = {}
        self._history: dict[int, list[Entry]] = defaultdict(list)
        self._last_sheet: dict[str | None, int] = {}
        #: What each reading of a sheet added, by sheet and time.
        self._readings: dict[Any, dict[Any, list[Entry]]] = defaultdict(dict)

    def add(self, entry: Entry) -> None:
        """Take in the next entry."""
        is_applied = True
        match entry.action:
            case "answer":
                self.meant[entry] = self.resolve(entry.label)
                is_applied = self._answer(entry)
            case "unsure":
                is_applied = self._unsure(entry)
            case "withdraw":
                self._drop_label(entry.row)
                self.votes.pop(entry.row, None)
                self.unsure.pop(entry.row, None)
            case "add_class":
                self._add_class(entry.label)
            case "rename_class" | "remove_class":
                self._retire_class(entry.label, entry.new_label)
        self.entries.append(entry)
        self.applied.append(is_applied)
        if entry.action in ("answer", "unsure"):
            self._history[entry.row].append(entry)
        if entry.source == "sheet":
            self._readings[entry.sheet].setdefault(entry.time, []).append(entry)
            if not self._is_from_old_sheet(entry):
                self._last_sheet[entry.by] = entry.handout or 0

    def resolve(self, label: Any) -> Any:
        """Return the class that a label stands for today; None if that was removed."""
        return self.retired.get(label, label)

    def is_repeat(self, answer: Entry) -> bool:
        """Tell whether an answer was only read again, and so is no news."""
        if answer.source == "tell":
            return False
        history = self._history.get(answer.row, [])
        earlier = [entry for entry in history if entry.origin == answer.origin][-1:]
        if answer.source == "y":
            earlier = [entry for entry in history if entry.source in _DIRECT_SOURCES]
        elif answer.handout == 0 and not earlier:  # format 1 did not log the sheet
            earlier = [entry for entry in history if entry.source == "format 1"]
        return self._meaning(answer) in map(self._meaning, earlier)

    def was_read(self, answers: list[Entry]) -> bool:
        """Tell whether the answers of one sheet all are as they were at some reading."""
        given = {answer.row: self._meaning(answer) for answer in answers}
        known: dict[int, Any] = {}
        for reading in self._readings.get(answers[0].sheet, {}).values():
            known |= {entry.row: self._meaning(entry) for entry in reading}
            if given.items() <= known.items():
                return True
        return False

    def standing_of(self, answer: Entry) -> str:
        """Return how much a new answer, which has its time already, may change."""
        row, label = answer.row, self.resolve(answer.label)
        if answer.source == "tell":
            return "final"
        if answer.source == "y":
            return "final" if self.labels.get(row, label) == label else "filler"
        history = self._history.get(row, [])
        own = [entry for entry in history if entry.origin == answer.origin]
        # All sheets without keys have the number 0, so two of them may pass for one.
        if answer.by is None:
            said = [self.meant[entry] for entry in own if entry.action == "answer"]
            is_own_label = (
                answer.handout and row in self.labels and self.labels[row] in said
            )
            is_settled = row in self.final or self.votes.get(row)
            return "correction" if is_own_label and not is_settled else "filler"
        first_read = next(iter(self._readings.get(answer.sheet, {})), answer.time)
        is_edit = own or (answer.handout and first_read != answer.time)
        if answer.source != "sheet" or is_edit or not self._is_from_old_sheet(answer):
            return "vote"
        # Sheets come back in any order, so an old one votes where it replaces nothing.
        has_answered = any(entry.by == answer.by for entry in history)
        winner = self._winner(row, {**self.votes.get(row, {}), answer.by: label})
        is_harmless = row in self.final or self.labels.get(row, winner) == winner
        return "vote" if is_harmless and not has_answered else "filler"

    def ties(self) -> list[int]:
        """Return the rows whose votes have no one winner, and that nobody has settled."""
        return [
            row
            for row, votes in self.votes.items()
            if row not in self.final and len(_leaders(votes)) > 1
        ]

    def _meaning(self, answer: Entry) -> tuple[str, Any]:
        return answer.action, self.resolve(answer.label)

    def _is_from_old_sheet(self, answer: Entry) -> bool:
        return (answer.handout or 0) < self._last_sheet.get(answer.by, 0)

    def _answer(self, entry: Entry) -> bool:
        row, before = entry.row, self.labels.get(entry.row)
        if (label := self.resolve(entry.label)) is None:
            return False
        if entry.standing != "filler" and entry.by is not None and entry.source != "y":
            self.votes[row][entry.by] = label
            self.unsure.get(row, set()).discard(entry.by)
        if entry.standing == "final":
            self.labels[row] = label
            self.final.add(row)
            return True
        if before is None or entry.standing == "correction":
            self.labels[row] = label
        self._recount(row)
        return self.labels[row] == label != before

    def _unsure(self, entry: Entry) -> bool:
        if entry.standing != "filler" and entry.by is not None:
            self.votes[entry.row].pop(entry.by, None)
            self._recount(entry.row)
        if entry.by not in self.votes.get(entry.row, {}):
            self.unsure[entry.row].add(entry.by)
        return False

    def _add_class(self, label: Any) -> None:
        self.retired.pop(label, None)
        self.added_classes.add(label)

    def _retire_class(self, old: Any, new: Any) -> None:
        self.retired = {a: new if b == old else b for a, b in self.retired.items()}
        self.retired[old] = new
        self.meant = {a: new if b == old else b for a, b in self.meant.items()}
        self.added_classes.discard(old)
        if new is not None:
            self._add_class(new)
        for row in [row for row, label in self.labels.items() if label == old]:
            if new is None:
                self._drop_label(row)
            else:
                self.labels[row] = new
        for row, votes in self.votes.items():
            renamed = {by: new if label == old else label for by, label in votes.items()}
            self.votes[row] = {by: v for by, v in renamed.items() if v is not None}
            self._recount(row)

    def _drop_label(self, row: int) -> None:
        self.labels.pop(row, None)
        self.final.discard(row)

    def _recount(self, row: int) -> None:
        if row not in self.final and (votes := self.votes.get(row)):
            self.labels[row] = self._winner(row, votes)

    def _winner(self, row: int, votes: dict[str, Any]) -> Any:
        leaders = _leaders(votes)
        return leaders[0] if len(leaders) == 1 else self.labels.get(row, leaders[0])


def _leaders(votes: dict[str, Any]) -> list[Any]:
    counts = Counter(votes.values())
    most = max(counts.values(), default=0)
    return [label for label, count in counts.items() if count == most]
