"""The spreadsheet round trip."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest

from skal import ActiveLearner, Campaign, DisagreementWarning

X = np.arange(12.0).reshape(6, 2)
TEXTS = ["=1+1", "@SUM(A1)", " -2+3", 'a;b,"c"\nd', "é\x00", "plain"]


def start(classes=("Cat", "dog", "NA")):
    campaign = Campaign(ActiveLearner(classes=list(classes), random_state=0), X)
    campaign.ask(6)
    return campaign


def read(tmp_path, content, campaign=None, **options):
    path = tmp_path / "filled.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return (campaign or start()).read_sheet(path, **options)


def test_a_workbook_keeps_text_as_text_and_reads_back(tmp_path):
    campaign, path = start(), tmp_path / "sheet.xlsx"
    campaign.write_sheet(path, show=pd.DataFrame({"Label": TEXTS, "=n": -X[:, 0]}))
    book = openpyxl.load_workbook(path)
    assert next(book.active.values) == ("row", "label", "Label (data)", "=n")
    assert "f" not in {cell.data_type for line in book.active for cell in line}
    assert {line[0]: line[2] for line in book.active.values}[0] == "=1+1"

    rows = campaign.pending
    book.active["B2"], book.active["B4"] = "DOG ", "na"
    book.active.insert_rows(1, 2)
    book.active["A1"] = "Monday's batch"
    book.create_sheet("notes", 0)
    book.save(path)
    assert campaign.read_sheet(path) == {rows[0]: "dog", rows[2]: "NA"}
    assert len(campaign.pending) == 4
    with pytest.raises(FileExistsError):
        campaign.write_sheet(path)


def test_a_csv_defuses_formulas_but_not_numbers(tmp_path):
    start().write_sheet(
        tmp_path / "sheet.csv", show=pd.DataFrame({"t": TEXTS, "n": -X[:, 1]})
    )
    with open(tmp_path / "sheet.csv", encoding="utf-8-sig", newline="") as file:
        lines = sorted(list(csv.reader(file))[1:])
    assert [line[2] for line in lines[:4]] == ["'=1+1", "'@SUM(A1)", "' -2+3", TEXTS[3]]
    assert lines[0] == ["0", "", "'=1+1", "-1.0"]


@pytest.mark.parametrize(
    "content",
    [
        "row,label,x\n1,Cat,a\n3,dog,b\n4,,c\n",
        "\ufeffrow,label\r\n3,DOG\r\n1, cat \r\n\r\n,\r\n",
        'Pets, batch 1\n\nnote;Label;Row\n"a;\nb";cat;1\n;dog;3,0\n',
        "sep=\t\nrow\tlabel\n1\tCat\n1\tcat\nrow\tlabel\n3.0\tdog\n5\nTotal\t\n",
        b"row,label,x\n1,Cat,caf\xe9\n3,dog,b\n",
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    assert read(tmp_path, content) == {1: "Cat", 3: "dog"}


@pytest.mark.parametrize(
    ("classes", "typed"),
    [
        ([-1, 1], ["-1,0", "+1"]),
        ([0.0, 1.0], ["0", "1"]),
        ([False, True], ["FALSE", "1"]),
        (["A", "a"], ["A", "a"]),
    ],
)
def test_answers_take_the_type_of_their_class(classes, typed, tmp_path):
    found = read(tmp_path, f"row;label\n0;{typed[0]}\n1;{typed[1]}", start(classes))
    assert [(type(v), v) for v in found.values()] == [(type(v), v) for v in classes]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("row,label\n0,cat\n2,dgo\n", "line 3, row 2: 'dgo' is no known class"),
        ("row,label\n0,cat\n6,dog\n", "line 3: '6' is no row"),
        ("row,label\n0,cat\n,dog\n", "line 3: '' is no row"),
        ("row;label\n0;cat\n1.000;dog\n", "'1.000' is no row"),
        ("row,label\n0,cat\n0,dog\n", "an earlier line says 'Cat'"),
        ('row,label,x\n0,cat,"open\n1,dog,b\n', "line 3: unexpected end"),
        ("row,label,label\n0,cat,dog\n", "two columns"),
        ("id,answer\n0,cat\n", "no line with the headings"),
    ],
)
def test_a_bad_file_is_reported_and_nothing_is_stored(content, cause, tmp_path):
    campaign = start()
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content, campaign)
    assert campaign.labels == {}


def test_another_campaigns_sheet_is_refused(tmp_path):
    with pytest.raises(ValueError, match="never asked"):
        read(tmp_path, "row,label\n0,a\n", Campaign(ActiveLearner(classes=["a", "b"]), X))


def test_an_old_sheet_never_overwrites_a_newer_label(tmp_path):
    campaign, sheet = start(), "row,label\n0,cat\n1,cat\n"
    campaign.tell([0], ["dog"])
    with pytest.warns(DisagreementWarning, match="stay as they were"):
        assert read(tmp_path, sheet, campaign) == {1: "Cat"}
    assert read(tmp_path, sheet, campaign) == {}
    assert campaign.labels == {0: "dog", 1: "Cat"}
    assert list(campaign.log.applied) == [True, True, False]


def test_row_numbers_with_thousands_marks(tmp_path):
    campaign = Campaign(ActiveLearner(budget=1.0, classes=["a", "b"]), np.zeros((1300, 1)))
    campaign.ask(1300)
    content = "row;label\n1.204;a\n1,205;a\n1\xa0000;b"
    assert read(tmp_path, content, campaign) == {1204: "a", 1205: "a", 1000: "b"}
