"""The rules of docs/campaign.md in dicts and sets: no file, no log and no positions."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

UNSURE = "?"


class RefusedError(Exception):
    """A campaign must refuse this call, and stay as it was."""


@dataclass
class Sheet:
    number: int
    person: str | None
    #: The latest answer that was taken from each cell, after each reading that had news.
    versions: list[dict] = field(default_factory=list)
    #: The classes that each cell has given.
    gave: dict = field(default_factory=lambda: defaultdict(set))


class Reference:
    def __init__(self, classes):
        self.classes, self.former = set(classes), {}
        self.labels, self.final, self.votes = {}, set(), defaultdict(dict)
        #: "pending" or "skipped", by row and person; None is anyone.
        self.tasks = {}
        self.answered, self.sheets, self.newest_read = set(), [], {}

    def rows(self, state, *people):
        found = (pair for pair, own in self.tasks.items() if own == state)
        return {row for row, by in found if by in people or not people}

    def ties(self):
        return {
            row for row in self.labels.keys() - self.final if len(self._leaders(row)) > 1
        }

    def assign(self, rows, by):
        for row in rows:
            self.tasks.pop((row, None), None)
            self.tasks[row, by] = "pending"

    def release(self, rows, by):
        for row, person in list(self.tasks):
            if row in rows and by in (person, None):
                del self.tasks[row, person]

    def skip(self, rows, by):
        if by is None:
            refuse_if(self.labels.keys() & set(rows))
            self.release(rows, None)
        for row in rows:
            self._hear(row, UNSURE, by, is_vote=by is not None)

    def tell(self, answers, by):
        refuse_if(not {*map(self._meaning, answers.values())} <= self.classes)
        for row, name in answers.items():
            self.labels[row] = self._meaning(name)
            self.final.add(row)
            self._hear(row, self._meaning(name), by, is_vote=by is not None)

    def withdraw(self, rows):
        refuse_if(set(rows) - self.labels.keys())
        for row in rows:
            del self.labels[row]
            self.final.discard(row)
            self.votes[row].clear()

    def add_class(self, name):
        self.classes.add(name)
        self.former.pop(name, None)

    def rename_class(self, old, new):
        refuse_if(new in self.classes)
        self.merge_classes([old], new)

    def merge_classes(self, names, into):
        refuse_if(set(names) - self.classes or self._meaning(into) not in (into, *names))
        for old in sorted(set(names) - {into}):
            self._replace(old, into)
            self.add_class(into)

    def remove_class(self, name):
        refuse_if(name not in self.classes)
        self._replace(name, None)

    def write_sheet(self, by):
        self.sheets.append(Sheet(len(self.sheets), by))

    def read_sheet(self, sheet, cells):
        refuse_if(set(cells.values()) - {UNSURE, *self.classes, *self.former})
        if not all(self._news(cells, version) for version in [{}, *sheet.versions]):
            return
        last, by = sheet.versions[-1] if sheet.versions else {}, sheet.person
        is_late = not sheet.versions and sheet.number < self.newest_read.get(by, -1)
        news = self._news(cells, last)
        for row, name in news.items():
            label = self._meaning(name)
            if label is None:
                self.answered.add((row, by))
                continue
            is_settled = row in self.final or self.votes[row]
            if by is None and label != UNSURE:
                if not is_settled and self.labels.get(row) in sheet.gave[row]:
                    self.labels[row] = label
                sheet.gave[row].add(label)
            is_vote = by is not None and (not is_late or self._is_harmless(row, label, by))
            self._hear(row, label, by, is_vote)
        sheet.versions.append(last | news)
        self.newest_read[by] = max(sheet.number, self.newest_read.get(by, -1))

    def _meaning(self, name):
        return self.former.get(name, name)

    def _news(self, cells, version):
        return {
            row: name
            for row, name in cells.items()
            if row not in version or self._meaning(name) != self._meaning(version[row])
        }

    def _is_harmless(self, row, label, by):
        """Tell whether a vote would change neither a label nor that person's answer."""
        if (row, by) in self.answered:
            return False
        leaders = self._leaders(row, **{by: label})
        keeps_label = len(leaders) > 1 or self.labels.get(row, label) == leaders[0]
        return row in self.final or keeps_label

    def _hear(self, row, label, by, is_vote):
        self.answered.add((row, by))
        self.tasks.pop((row, None), None)
        self.tasks.pop((row, by), None)
        if label == UNSURE:
            self.tasks[row, by] = "skipped"
            if is_vote:
                self.votes[row].pop(by, None)
        else:
            self.labels.setdefault(row, label)
            if is_vote:
                self.votes[row][by] = label
        self._count(row)
        if row in self.labels:
            self.tasks = {
                pair: state
                for pair, state in self.tasks.items()
                if (pair[0], state) != (row, "skipped")
            }

    def _leaders(self, row, **more):
        counts = Counter((self.votes[row] | more).values())
        return [label for label, n in counts.items() if n == max(counts.values())]

    def _count(self, row):
        leaders = self._leaders(row)
        if (
            leaders
            and row not in self.final
            and (len(leaders) == 1 or row not in self.labels)
        ):
            self.labels[row] = leaders[0]

    def _replace(self, old, new):
        def renamed(labels):
            labels = {key: new if label == old else label for key, label in labels.items()}
            return {key: label for key, label in labels.items() if label is not None}

        self.classes.remove(old)
        self.former = {
            name: new if now == old else now for name, now in self.former.items()
        }
        self.former[old] = new
        self.labels = renamed(self.labels)
        self.final &= self.labels.keys()
        for row, votes in self.votes.items():
            self.votes[row] = renamed(votes)
            self._count(row)
        for sheet in self.sheets:
            for row, gave in sheet.gave.items():
                sheet.gave[row] = set(renamed(dict(enumerate(gave))).values())


def refuse_if(condition):
    if condition:
        raise RefusedError
