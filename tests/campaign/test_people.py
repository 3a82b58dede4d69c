"""Assignments, votes, and changes to labels and classes."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from skal import DisagreementWarning
from skal.objectives import Cost, MinRecall
from tests.campaign.helpers import FRAME, TRUTH, filled, start, vote

pytestmark = pytest.mark.filterwarnings("error::skal.DisagreementWarning")


@pytest.mark.parametrize(("overlap", "n_answers"), [(0, 2), (0.25, 2), (1, 3)])
def test_a_team_shares_rows_evenly_and_the_budget_counts_rows(overlap, n_answers):
    campaign = start(budget=30)
    rows = campaign.ask(20, by=list("abc"), overlap=overlap, n_answers=n_answers)
    own = [campaign.pending_for(person) for person in "abc"]
    readers = Counter(np.concatenate(own))
    assert set(readers) == set(rows) == set(campaign.pending)
    assert Counter(readers.values()) == Counter(
        {n_answers: 20 * overlap, 1: 20 - 20 * overlap}
    )
    assert np.ptp([len(part) for part in own]) <= 1
    assert campaign.report().budget_left == len(campaign.ask(100)) == 10


def test_one_persons_overlap_is_rows_of_others():
    campaign = start(budget=20)
    first, second = campaign.ask(10, by="a"), campaign.ask(10, by="b", overlap=0.3)
    assert (len(set(second)), len(set(first) & set(second))) == (10, 3)
    assert campaign.report().budget_left == 3
    assert len(set(campaign.ask(20, by="b", overlap=1)) & set(first)) == 7


def test_a_row_is_pending_for_each_person_until_they_answer(tmp_path):
    campaign = start()
    rows = campaign.ask(4, by=["a", "b"], overlap=1)
    mine = campaign.ask(2, by="a")
    assert len(campaign.read_sheet(filled(campaign, tmp_path, TRUTH, "a"))) == 6
    assert set(campaign.log.by) == {"a"}
    assert list(campaign.pending) == list(campaign.pending_for("b")) == list(rows)
    campaign.tell(rows[0], TRUTH[rows[0]], by="b")
    campaign.release(rows[1], by="b")
    assert campaign.report().pending_counts == {"a": 0, "b": 2}
    assert set(campaign.labels) == {*rows, *mine}
    with pytest.raises(ValueError, match=r"people so far are \['a', 'b'\]"):
        campaign.write_sheet(tmp_path / "sheet.csv", by="A")
    with pytest.warns(UserWarning, match=r"was written for \['b'\]"):
        campaign.read_sheet(filled(campaign, tmp_path, TRUTH, "b"), by="c")


@pytest.mark.parametrize("strategy", ["random", "margin", "coreset"])
def test_among_limits_the_search(strategy):
    campaign, is_wanted = start(strategy=strategy), FRAME.x0 > 0
    campaign.tell(TRUTH.index[:15], TRUTH[:15])
    rows = [
        *campaign.ask(3, among=is_wanted),
        *campaign.ask(60, among=FRAME.index[is_wanted]),
    ]
    assert sorted(rows) == sorted(FRAME[15:].query("x0 > 0").index)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"overlap": 0.5}, "needs by="),
        ({"by": ["a", "a"]}, "distinct names"),
        ({"by": "a", "overlap": 20}, "from 0 to 1"),
        ({"by": ["a", "b"], "overlap": 1, "n_answers": 3}, "names 2 people"),
        ({"among": [True]}, "the pool has 60"),
        ({"among": [0, 1] * 30}, "boolean mask"),
        ({"among": (FRAME.x0 > 0)[::-1]}, "another order"),
        ({"among": ["r1"], "audit": True}, "whole pool"),
    ],
)
def test_a_bad_ask_hands_out_nothing(options, cause):
    campaign = start()
    with pytest.raises(ValueError, match=cause):
        campaign.ask(5, **options)
    assert not len(campaign.pending)


def test_the_majority_wins_and_a_tie_keeps_the_label(tmp_path):
    campaign = start()
    assert vote(campaign, tmp_path, "a", r1="no") == {"r1": "no"}
    assert vote(campaign, tmp_path, "b", r1="yes") == {}
    assert list(campaign.report().ties) == ["r1"]
    with pytest.warns(DisagreementWarning, match="row r1 had 'no' and got 'yes'"):
        assert vote(campaign, tmp_path, "c", r1="yes") == {"r1": "yes"}
    assert not len(campaign.report().ties)
    with pytest.warns(DisagreementWarning):
        assert vote(campaign, tmp_path, "b", r1="no") == {"r1": "no"}


def test_labels_from_tell_and_y_are_final(tmp_path):
    campaign = start(y=["no"] + [None] * 59)
    campaign.tell("r1", "no")
    for person in "ab":
        with pytest.warns(DisagreementWarning, match="stay as they were"):
            vote(campaign, tmp_path, person, r0="yes", r1="yes")
    assert (campaign.labels, len(campaign.log)) == ({"r0": "no", "r1": "no"}, 6)


def test_anonymous_answers_fill_but_neither_replace_nor_vote(tmp_path):
    campaign = start()
    assert vote(campaign, tmp_path, None, r1="no") == {"r1": "no"}
    with pytest.warns(DisagreementWarning, match="stay as they were"):
        vote(campaign, tmp_path, None, r1="yes")
    with pytest.warns(DisagreementWarning, match="new labels count"):
        assert vote(campaign, tmp_path, "a", r1="maybe") == {"r1": "maybe"}


def test_an_older_sheet_replaces_nothing_but_still_gives_what_is_new(tmp_path):
    campaign = start()
    vote(campaign, tmp_path, None, r3="yes")
    campaign.assign(["r1", "r2", "r3"], "a")
    older = filled(campaign, tmp_path, "no", "a")
    vote(campaign, tmp_path, "a", r1="yes")
    with pytest.warns(DisagreementWarning, match="r1 had 'yes'.*r3 had 'yes'.*stay"):
        assert campaign.read_sheet(older) == {"r2": "no"}
    assert not len(campaign.pending)
    vote(campaign, tmp_path, "b", r2="yes")
    assert list(campaign.report().ties) == ["r2"]


def test_every_answer_is_logged_once_and_a_mended_sheet_counts(tmp_path):
    campaign = start()
    campaign.ask(3)
    sheet = filled(campaign, tmp_path, "no")
    for person in "abab":
        campaign.read_sheet(sheet, by=person)
    assert list(campaign.log.by) == list("aaabbb")
    sheet.write_text(sheet.read_text().replace(",no,", ",yes,", 1))
    campaign.read_sheet(sheet, by="a")
    assert (len(campaign.log), len(campaign.report().ties)) == (7, 1)


def refill(sheet, labels):
    pd.read_csv(sheet).assign(label=labels).to_csv(sheet, index=False)
    return sheet


@pytest.mark.parametrize("by", ["a", None])
def test_what_changed_in_a_sheet_counts_and_an_earlier_version_does_not(by, tmp_path):
    def read(*labels):
        return start(path=tmp_path / "c.db").read_sheet(refill(first, labels))

    campaign = start(path=tmp_path / "c.db")
    campaign.assign(["r1", "r2", "r3"], by)
    first = filled(campaign, tmp_path, "no", by)
    read("no", "no", None)
    vote(campaign, tmp_path, by, r3="maybe")
    with pytest.warns(DisagreementWarning, match="new labels count"):
        assert read("yes", "no", None) == {"r1": "yes"}
    log = campaign.log
    with pytest.warns(UserWarning, match=r"read before.*\['r1'\]"):
        assert read("no", "no", None) == {}
    assert read("yes", "no", None) == {}
    assert campaign.log.equals(log)
    with pytest.warns(DisagreementWarning):  # without a name, r3 is another sheet's
        changes = read("no", "no", "yes")
    assert changes == {"r1": "no"} | ({"r3": "yes"} if by else {})


def test_a_warning_that_is_raised_stores_nothing(tmp_path):
    campaign = start()
    campaign.tell("r1", "no")
    with pytest.raises(DisagreementWarning):
        campaign.tell(["r2", "r1"], ["no", "yes"])
    campaign.tell("r3", "yes")
    assert campaign.labels == {"r1": "no", "r3": "yes"}


def test_unsure_sets_a_row_aside_unless_someone_else_knows(tmp_path):
    campaign = start(FRAME[:3])
    campaign.assign("r1", "b")
    assert vote(campaign, tmp_path, "a", r0=" Unsure", r1="?", r2="no") == {"r2": "no"}
    report = campaign.report()
    assert (list(report.unsure), report.n_skipped, report.n_pending) == (["r0", "r1"], 1, 1)
    assert not len(campaign.ask(3))
    vote(campaign, tmp_path, "b", r1="yes")
    campaign.release("r0")
    assert list(campaign.ask(3, by="b")) == ["r0"]
    campaign.skip("r0", by="b")
    assert list(campaign.log.query("action == 'unsure'").by) == ["a", "a", "b"]
    assert campaign.labels == {"r2": "no", "r1": "yes"}


def test_a_class_called_unsure_is_a_class(tmp_path):
    campaign = start(classes=["sure", "unsure"])
    assert vote(campaign, tmp_path, "a", r0="UNSURE", r1="?") == {"r0": "unsure"}


def test_a_withdrawn_label_stays_withdrawn(tmp_path):
    options = {"y": ["no", None], "path": tmp_path / "c.db"}
    campaign = start(FRAME[:2], **options)
    campaign.ask(1, by="a")
    campaign.read_sheet(sheet := filled(campaign, tmp_path, "no", "a"))
    campaign.withdraw(["r0", "r1"], by="lead")
    campaign = start(FRAME[:2], **options)
    assert campaign.read_sheet(sheet) == campaign.labels == {}
    assert list(campaign.log.action) == ["answer", "answer", "withdraw", "withdraw"]
    with pytest.raises(ValueError, match=r"\['r0'\] have no label"):
        campaign.withdraw("r0")
    assert len(campaign.ask(5)) == 2
    assert vote(campaign, tmp_path, "b", r1="yes") == {"r1": "yes"}


def test_a_renamed_class_is_understood_by_its_old_name(tmp_path):
    options = {"y": ["yes", "no"] + [None] * 58, "path": tmp_path / "c.db"}
    campaign = start(**options)
    campaign.assign("r2", "a")
    sheet, before = filled(campaign, tmp_path, "YES", "a"), campaign.log
    campaign.rename_class("yes", "fraud")
    campaign = start(**options)
    campaign.read_sheet(sheet)
    campaign.tell("r3", "yes")
    assert list(campaign.labels.values()) == ["fraud", "no", "fraud", "fraud"]
    assert list(campaign.log.label[:2]) == list(before.label)
    assert campaign.log.new_label[2] == "fraud"
    assert (model := campaign.fit()).classes == list(model.classes_)
    campaign.rename_class("fraud", "yes")
    assert campaign.report().class_counts == {"maybe": 0, "no": 1, "yes": 3}


@pytest.mark.parametrize("by", ["a", None])
def test_a_name_that_comes_back_leaves_old_answers_as_they_were_meant(by, tmp_path):
    campaign = start()
    campaign.assign("r1", by)
    sheet = filled(campaign, tmp_path, "yes", by)
    campaign.rename_class("yes", "fraud")
    assert campaign.read_sheet(sheet) == {"r1": "fraud"}
    vote(campaign, tmp_path, by, r1="fraud")
    campaign.add_class("yes")
    assert campaign.read_sheet(sheet) == {}
    assert campaign.report().disagreements.empty
    with pytest.warns(DisagreementWarning, match="new labels count"):
        assert campaign.read_sheet(refill(sheet, "no")) == {"r1": "no"}


def test_merging_recounts_the_votes(tmp_path):
    campaign = start()
    for person, label in zip("abc", ["no", "maybe", "yes"], strict=True):
        vote(campaign, tmp_path, person, r1=label)
    with pytest.warns(DisagreementWarning, match="had 'no' and got 'yes'"):
        campaign.merge_classes(["maybe", "yes"], "yes")
    assert campaign.report().class_counts == {"no": 0, "yes": 1}


def test_a_removed_class_takes_its_labels_and_votes_along(tmp_path):
    campaign = start()
    vote(campaign, tmp_path, "a", r1="maybe", r2="maybe")
    vote(campaign, tmp_path, "b", r2="no")
    campaign.assign(["r3", "r4"], "a")
    sheet = filled(campaign, tmp_path, {"r3": "maybe", "r4": "yes"}, "a")
    campaign.remove_class("maybe")
    with pytest.warns(DisagreementWarning, match="r3 got 'maybe', which was removed"):
        campaign.read_sheet(sheet)
    assert (campaign.labels, list(campaign.pending)) == ({"r2": "no", "r4": "yes"}, ["r3"])
    with pytest.raises(ValueError, match="add_class"):
        campaign.tell("r5", "maybe")
    campaign.add_class("maybe")
    campaign.tell("r5", "maybe")
    assert campaign.report().class_counts == {"maybe": 1, "no": 1, "yes": 1}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("no", "yes", "merge_classes joins"),
        ("never", "x", "not among the classes"),
        ("no", 0, "cannot be a class"),
        ("no", None, "cannot be a class"),
        ("no", "maybe", "was the name of another class"),
    ],
)
def test_a_bad_renaming_is_refused(old, new, cause):
    (campaign := start()).rename_class("maybe", "perhaps")
    with pytest.raises(ValueError, match=cause):
        campaign.rename_class(old, new)


def test_told_text_takes_the_class_that_it_matches_but_for_case_and_spaces():
    campaign = start(classes=None)
    campaign.tell(FRAME.index[:5], ["yes ", "Yes", "yes", "yes", "not  sure"])
    campaign.tell(FRAME.index[5:7], [" YES", "Not sure"])
    assert campaign.report().class_counts == {"not  sure": 2, "yes": 5}


def test_exact_matches_win_and_y_is_never_folded():
    campaign = start(y=["yes", "Yes", "yes "] + [None] * 57, classes=None)
    campaign.tell(["r3", "r4"], ["Yes", "yes "])
    assert campaign.report().class_counts == {"Yes": 2, "yes": 1, "yes ": 2}
    with pytest.raises(ValueError, match="could be any of"):
        campaign.tell("r5", "YES")
    campaign.merge_classes(["Yes", "yes "], "yes")
    campaign.tell("r5", "YES")
    assert campaign.report().class_counts == {"yes": 6}


COSTS = pd.DataFrame([[0, 20], [1, 0]], ["yes", "no"], ["yes", "no"])


def yes_recall(matrix):
    return matrix[1, 1] / matrix[1].sum() + 0.1 * matrix[0, 0] / matrix[0].sum()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("objective", "name"),
    [
        (MinRecall(0.8, "yes"), "fraud"),
        (Cost(COSTS), "fraud"),
        (Cost(COSTS.reset_index(drop=True)), "fraud"),
        (Cost([[0, 1], [20, 0]]), "true"),  # which sorts as "yes" does
        (Cost(1 - np.eye(2)), "fraud"),
        (yes_recall, "true"),
        (np.trace, "fraud"),
    ],
)
def test_an_objective_keeps_its_meaning_after_a_rename(objective, name, tmp_path):
    options = {"objective": objective, "path": tmp_path / "c.db"}
    campaign = start(y=TRUTH[:50].reindex(FRAME.index), classes=["no", "yes"], **options)
    before = campaign.fit().predict(FRAME) == "yes"
    campaign.rename_class("yes", name)
    reopened = [start(classes=c, **options) for c in (None, ["no", "yes"], ["no", name])]
    for own in campaign, *reopened:
        assert np.mean(((model := own.fit()).predict(FRAME) == name) == before) > 0.9
    assert model.decision_.objective_met
    assert len(campaign.ask(4, audit=True)) == 4
    assert campaign.report().n_pending == 4


@pytest.mark.parametrize(
    ("objective", "change", "cause"),
    [
        (Cost(np.tri(3)), lambda c: c.rename_class("yes", "fraud"), "pandas frame"),
        (Cost(pd.DataFrame(np.tri(3))), lambda c: c.rename_class("no", "z"), "frame"),
        (Cost(np.tri(3)), lambda c: c.remove_class("no"), "former classes"),
        (
            Cost(pd.DataFrame(np.tri(3), ["yes", "no", "maybe"])),
            lambda c: c.merge_classes(["maybe"], "no"),
            "were merged",
        ),
        (MinRecall(0.8, "maybe"), lambda c: c.remove_class("maybe"), "was removed"),
        (
            yes_recall,
            lambda c: c.rename_class("yes", "fraud"),
            "confirm that with classes=",
        ),
    ],
)
def test_an_objective_that_became_ambiguous_is_refused(objective, change, cause, tmp_path):
    campaign = start(y=TRUTH, objective=objective, path=tmp_path / "c.db")
    with pytest.warns(UserWarning, match="cannot be fitted now"):
        change(campaign)
    campaign.add_class("other")  # so that a removed class has a successor
    with pytest.raises(ValueError, match=cause):
        campaign.fit()
    with pytest.raises(ValueError, match=cause):
        start(objective=objective, path=tmp_path / "c.db")


def test_a_cost_frame_follows_renamed_numbers_and_drops_a_removed_class():
    costs = pd.DataFrame(np.arange(9.0).reshape(3, 3), [0, 2, 1], [0, 2, 1])
    campaign = start(y=(TRUTH == "yes") * 1, classes=[0, 1, 2], objective=Cost(costs))
    campaign.rename_class(0, 7)
    campaign.remove_class(2)
    found = campaign.fit().objective.matrix
    assert found.to_dict("index") == {7: {7: 0, 1: 2}, 1: {7: 6, 1: 8}}


def test_an_objective_may_be_written_anew_for_the_new_classes(tmp_path):
    campaign = start(y=TRUTH, path=tmp_path / "c.db")
    campaign.merge_classes(["maybe", "yes"], "fraud")
    for objective in MinRecall(0.8, "fraud"), Cost([[0, 20], [1, 0]]), yes_recall:
        options = {"classes": ["fraud", "no"]} if callable(objective) else {}
        model = start(objective=objective, path=tmp_path / "c.db", **options).fit()
        assert model.decision_.objective_met
