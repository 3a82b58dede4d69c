"""Whatever is done to a campaign, in whatever order, it does what `Reference` does."""

import csv
import sqlite3
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.campaign.helpers import FRAME, start
from tests.campaign.reference import UNSURE, Reference, RefusedError

IDS, BUDGET = list(FRAME.index[:7]), 5
CLASSES, PEOPLE = ["maybe", "no", "yes"], ["a", "b", "c"]

names = st.sampled_from([*CLASSES, "other"])
anyone = st.sampled_from([None, *PEOPLE])
#: Places are taken modulo the length of a list: of rows, sheets, or the lines of one.
place = st.integers(0, len(IDS) - 1)
places = st.lists(place, min_size=1, max_size=3)
#: What is typed into a sheet: a blank, "unsure", or the name at a place.
typing = st.lists(st.sampled_from([0, 1, 2, 3, "", UNSURE]), min_size=1, max_size=4)


def pick(options, number):
    return options[number % len(options)]


class CampaignMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.reference, self.people = (
            TemporaryDirectory(),
            Reference(CLASSES),
            set(),
        )
        self.open(IDS[:4])

    def teardown(self):
        self.campaign.close()
        self.folder.cleanup()

    def open(self, pool):
        self.pool, path = pool, Path(self.folder.name, "labels.db")
        self.campaign = start(FRAME.loc[pool], path=path, budget=BUDGET, classes=CLASSES)

    def rows(self, places):
        return list(dict.fromkeys(pick(self.pool, number) for number in places))

    def both(self, expected, call):
        """Do one thing to the reference and to the campaign, or see both refuse it."""
        try:
            expected()
        except RefusedError:
            with pytest.raises(ValueError, match=r"class|label"):
                call()
        else:
            return call()

    def same(self, method, *args):
        self.both(
            lambda: getattr(self.reference, method)(*args),
            lambda: getattr(self.campaign, method)(*args),
        )

    @property
    def spent(self):
        return (self.reference.labels.keys() | self.reference.rows("pending")) & {
            *self.pool
        }

    @rule(n=st.integers(1, 4), by=anyone)
    def ask(self, n, by):
        free = set(self.pool) - self.spent - self.reference.rows("skipped")
        rows = self.campaign.ask(n, by=by).tolist()
        assert len(free & set(rows)) == len(rows)
        assert len(rows) == min(n, len(free), max(0, BUDGET - len(self.spent)))
        self.reference.assign(rows, by)
        self.people |= {by} - {None} if rows else set()

    @rule(places=places, by=anyone)
    def assign(self, places, by):
        self.same("assign", self.rows(places), by)
        self.people |= {by} - {None}

    @rule(places=places, labels=st.lists(names, min_size=3, max_size=3), by=anyone)
    def tell(self, places, labels, by):
        answers = dict(zip(self.rows(places), labels, strict=False))
        self.both(
            lambda: self.reference.tell(answers, by),
            lambda: self.campaign.tell(list(answers), list(answers.values()), by=by),
        )

    @rule(place=place)
    def withdraw(self, place):
        self.same("withdraw", self.rows([place]))

    @rule(method=st.sampled_from(["skip", "release"]), places=places, by=anyone)
    def skip_or_release(self, method, places, by):
        rows = self.rows(places)
        self.both(
            lambda: getattr(self.reference, method)(rows, by),
            lambda: getattr(self.campaign, method)(rows, by=by),
        )

    @rule(name=names)
    def add_class(self, name):
        self.same("add_class", name)

    @rule(old=names, new=names)
    def rename_class(self, old, new):
        self.same("rename_class", old, new)

    @rule(old=names, new=names, number=place, before=typing, after=typing)
    def bring_a_name_back(self, old, new, number, before, after):
        """Take steps that chance alone seldom puts in this order."""
        self.fill_sheet(number, before)
        self.merge_classes([old], new)
        self.read_sheets([number])
        self.add_class(old)
        self.read_sheets([number])
        self.correct_and_read(number, after)

    @rule(parts=st.lists(names, min_size=1, max_size=2), into=names)
    def merge_classes(self, parts, into):
        self.same("merge_classes", parts, into)

    @rule(name=names)
    def remove_class(self, name):
        self.same("remove_class", name)

    @initialize(people=st.lists(anyone, min_size=2, max_size=4), typed=typing)
    def start_with_sheets_out(self, people, typed):
        for number, by in enumerate(people):
            self.write_sheet([0, 1], by)
            self.fill_sheet(number, typed[number % len(typed) :])

    @rule(places=places, by=anyone)
    def write_sheet(self, places, by):
        self.assign(places, by)
        self.reference.write_sheet(by)
        path = self.path_of(self.reference.sheets[-1])
        self.campaign.write_sheet(path, by=by)
        pending = self.reference.rows("pending", *filter(None, [by])) & set(self.pool)
        assert sorted(line[0] for line in read_csv(path)[1:]) == sorted(pending)

    @rule(number=place, typed=typing)
    def fill_sheet(self, number, typed):
        """Fill in or correct the first lines, and turn the sheet's order round."""
        path = self.path_of(pick(self.reference.sheets, number))
        heading, *lines = read_csv(path)
        known = sorted({*self.reference.classes, *self.reference.former})
        for line, cell in zip(lines, typed, strict=False):
            line[1] = cell if isinstance(cell, str) else pick(known, cell)
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([heading, *lines[::-1]])

    @rule(numbers=places)
    def read_sheets(self, numbers):
        for number in numbers:
            sheet, before = pick(self.reference.sheets, number), dict(self.reference.labels)
            cells = {
                row: name for row, name, *_ in read_csv(self.path_of(sheet))[1:] if name
            }
            self.reference.read_sheet(sheet, cells)
            changed = self.campaign.read_sheet(self.path_of(sheet))
            assert changed == dict(self.reference.labels.items() - before.items())

    @rule(number=place, typed=typing)
    def correct_and_read(self, number, typed):
        self.fill_sheet(number, typed)
        self.read_sheets([number])

    @rule()
    def reopen(self):
        self.reopen_with_export(self.pool, len(self.pool))

    @rule(order=st.permutations(IDS), size=st.integers(3, len(IDS)))
    def reopen_with_export(self, order, size):
        self.campaign.close()
        self.open(order[:size])

    @rule()
    def report(self):
        report, expected, pool = self.campaign.report(), self.reference, set(self.pool)
        counts = Counter(expected.labels.get(row) for row in pool)
        assert report.class_counts == {name: counts[name] for name in expected.classes}
        assert report.n_absent == len(expected.labels.keys() - pool)
        assert report.n_skipped == len(
            pool & expected.rows("skipped") - expected.rows("pending")
        )
        assert report.budget_left == max(0, BUDGET - len(self.spent))
        assert set(report.ties) == expected.ties() & pool

    @invariant()
    def labels_and_pending_rows_agree(self):
        expected, pool = self.reference, set(self.pool)
        labels = {row: label for row, label in expected.labels.items() if row in pool}
        assert self.campaign.labels == labels
        assert sorted(self.campaign.pending) == sorted(expected.rows("pending") & pool)
        for by in self.people:
            assert set(self.campaign.pending_for(by)) == expected.rows("pending", by) & pool

    def path_of(self, sheet):
        return Path(self.folder.name, f"{sheet.number}.csv")


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.filterwarnings("ignore::skal.DisagreementWarning")
@pytest.mark.filterwarnings("ignore:.*was read before", "ignore:None of the")
def test_a_campaign_does_what_the_reference_does(monkeypatch):
    def without_waiting_for_the_disk(*args, connect=sqlite3.connect, **options):
        db = connect(*args, **options)
        db.execute("PRAGMA synchronous = OFF")
        return db

    monkeypatch.setattr(sqlite3, "connect", without_waiting_for_the_disk)
    run_state_machine_as_test(
        CampaignMachine,
        settings=settings(
            max_examples=50,
            stateful_step_count=40,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
