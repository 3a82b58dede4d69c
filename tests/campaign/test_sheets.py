"""The spreadsheet round trip."""

import csv
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from skal import ActiveLearner, Campaign, DisagreementWarning
from skal.data.containers import RowView
from tests.campaign import helpers as campaigns
from tests.campaign.helpers import filled

X = np.arange(12.0).reshape(6, 2)
TEXTS = ["=1+1", "@SUM(A1)", " -2+3", 'a;b,"c"\nd', "é\x00", "plain"]


def start(classes=("Cat", "dog", "NA")):
    campaign = Campaign(ActiveLearner(classes=list(classes), random_state=0), X)
    campaign.ask(6)
    return campaign


def read(tmp_path, content, campaign=None, **options):
    """Read a sheet that is typed out in short, as one of format 1 is."""
    campaign = campaign or start()
    query = "REPLACE INTO keyless SELECT row FROM assignments"
    campaign._journal.store._db.execute(query)
    path = tmp_path / "filled.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return campaign.read_sheet(path, **options)


def test_a_workbook_keeps_text_as_text_and_reads_back(tmp_path):
    campaign, path = start(), tmp_path / "sheet.xlsx"
    campaign.write_sheet(path, show=pd.DataFrame({"Label": TEXTS, "=n": -X[:, 0]}))
    book = openpyxl.load_workbook(path)
    assert next(book.active.values) == ("row", "label", "Label (data)", "=n", "skal_key")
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
    assert lines[0][:4] == ["0", "", "'=1+1", "-1.0"]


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
        (["007", "1.10"], ["7", "1,1"]),
        (["+", "=>"], ["'+", "=>"]),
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


def test_a_sheet_without_keys_must_hold_rows_that_were_asked_for(tmp_path):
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


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_sheet_of_a_twin_campaign_is_refused(suffix, tmp_path):
    ours, twin, path = start(), start(), tmp_path / f"sheet.{suffix}"
    twin.write_sheet(path)
    is_csv = suffix == "csv"
    sheet = (pd.read_csv if is_csv else pd.read_excel)(path).assign(label="dog")[::-2]
    sheet = sheet.rename(columns={"skal_key": "Skal Key"})
    (sheet.to_csv if is_csv else sheet.to_excel)(path)
    with pytest.raises(ValueError, match="another campaign's sheet"):
        ours.read_sheet(path)
    assert twin.read_sheet(path) == dict.fromkeys(sheet.row, "dog")


@pytest.mark.parametrize("ids", [None, "index"])
@pytest.mark.parametrize("keys", [{}, {"skal_key": lambda sheet: sheet.skal_key[:3]}])
def test_answers_that_lost_their_keys_are_refused(ids, keys, tmp_path):
    (campaign := campaigns.start(ids=ids)).ask(4)
    sheet = pd.read_csv(path := filled(campaign, tmp_path, "no"))
    (sheet.assign(**keys) if keys else sheet.drop(columns="skal_key")).to_csv(path)
    with pytest.raises(ValueError, match=r"no skal_key.*tell"):
        campaign.read_sheet(path)
    assert not campaign.labels


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("ids", [None, ["label", "row", "id", "a", "b", "c"]])
def test_data_in_the_words_of_a_heading_is_no_heading(suffix, ids, tmp_path):
    campaign, path = (
        campaigns.start(X, ids=ids, classes=["ID", "Label"]),
        tmp_path / "s.csv",
    )
    rows = campaign.ask(6)
    show = pd.DataFrame({"a": "Label", "b": "skal key", "c": ["x, id, label, y"] * 6})
    campaign.write_sheet(path, show=show)
    sheet = pd.read_csv(path).assign(label=["ID", None, "Label"] * 2)
    if suffix == "csv":
        sheet.to_csv(path, sep=";")
    else:
        sheet.to_excel(path := tmp_path / "s.xlsx")
    assert list(campaign.read_sheet(path)) == list(rows[[0, 2, 3, 5]])
    content = "row,label,x\n1,ID,Label\n2,Label,ID\n"
    assert read(tmp_path, content, start(["ID", "Label"])) == {1: "ID", 2: "Label"}


def test_answers_that_were_sorted_above_the_headings_are_not_passed_over(tmp_path):
    path = filled(campaign := start(), tmp_path, "dog")
    heading, *lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:2], heading, *lines[2:]]))
    with pytest.raises(ValueError, match="line 1 has no line with the headings"):
        campaign.read_sheet(path)


def test_a_stray_cell_far_away_takes_no_memory(tmp_path):
    (campaign := start()).write_sheet(path := tmp_path / "sheet.xlsx")
    book = openpyxl.load_workbook(path)
    book.active["B2"], book.active["XFD100000"] = "dog", " "
    book.save(path)
    tracemalloc.start()
    try:
        assert list(campaign.read_sheet(path).values()) == ["dog"]
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_a_sheet_that_is_too_large_or_no_workbook_is_refused(tmp_path):
    with open(path := tmp_path / "big.csv", "wb") as file:
        file.truncate(101_000_000)
    with pytest.raises(ValueError, match=r"big\.csv takes 101 MB.*up to 100 MB"):
        start().read_sheet(path)
    for size, cause in (201_000_000, "201 MB unpacked"), (4, "not an XLSX workbook"):
        with zipfile.ZipFile(path := tmp_path / "big.xlsx", "w") as archive:
            archive.writestr("sheet.xml", "text")
            archive.getinfo("sheet.xml").file_size = size
        with pytest.raises(ValueError, match=cause):
            start().read_sheet(path)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_text_that_no_cell_holds_is_cut_with_a_mark(suffix, tmp_path):
    texts = ["=" * 40_000, "\N{CAT}" * 20_000, *["a" * 32_000] * 4]
    start().write_sheet(path := tmp_path / f"s.{suffix}", show=texts)
    shown = (pd.read_csv if suffix == "csv" else pd.read_excel)(path).set_index("row").data
    assert shown[0].endswith("= [cut: the text has 40,000 characters]")
    assert shown[1].startswith("[cut: the text has 20,000 characters] \N{CAT}")
    assert shown[2] == texts[2]
    assert max(len(text.encode("utf-16-le")) for text in shown) <= 2 * 32_767


@pytest.mark.parametrize(
    ("classes", "saved"),
    [(["1.1", "1.10"], "1,1"), (["2.5", "2.500"], "2.5"), (["1000", "1e3"], "1000")],
)
def test_a_csv_cannot_hold_classes_that_are_one_number(classes, saved, tmp_path):
    with pytest.raises(ValueError, match=r"Write an \.xlsx file"):
        start(classes).write_sheet(tmp_path / "sheet.csv")
    with pytest.raises(ValueError, match="could be any of"):
        read(tmp_path, f"row;label\n0;{saved}", start(classes))
    content = f"row;label\n0;'{classes[0]}\n1;{classes[1]}"
    assert read(tmp_path, content, start(classes)) == dict(enumerate(classes))


@pytest.mark.parametrize("ids", [None, "index"])
def test_sorting_only_some_columns_is_noticed(ids, tmp_path):
    (campaign := campaigns.start(ids=ids)).ask(4)
    sheet = pd.read_csv(path := filled(campaign, tmp_path, "no"))
    sheet.assign(skal_key=list(sheet.skal_key[::-1])).to_csv(path)
    with pytest.raises(ValueError, match="only some columns sorted"):
        campaign.read_sheet(path)


def test_sheets_of_several_people_may_be_joined(tmp_path):
    (campaign := campaigns.start()).ask(3, by=["a", "b"], overlap=1)
    parts = [
        pd.read_csv(filled(campaign, tmp_path, *job)) for job in [("no", "a"), ("yes", "b")]
    ]
    read(tmp_path, pd.concat(parts).to_csv(), campaign)
    assert (len(campaign.report().ties), len(campaign.pending)) == (3, 0)


@pytest.mark.parametrize(
    "ids", [[10**18 + row for row in range(6)], ["007", "7", "07", "7.0", "1e3", "1000"]]
)
def test_ids_are_shown_whole_and_survive_becoming_numbers(ids, tmp_path):
    campaign = campaigns.start(X, ids=ids)
    rows = campaign.ask(6)
    campaign.write_sheet(path := tmp_path / "sheet.xlsx")
    book, labels = openpyxl.load_workbook(path), ["no", "yes", "maybe"] * 2
    assert [cell.value for cell in book.active["A"]] == ["id", *map(str, rows)]
    for (name, label, *_), answer in zip(book.active[2:7], labels, strict=True):
        name.value, label.value = float(name.value), answer
    book.save(path)
    assert campaign.read_sheet(path) == dict(zip(rows, labels, strict=True))


def test_classes_that_are_the_same_number_are_kept_apart(tmp_path):
    campaign, path = start(["1.1", "1.10", "2.50"]), tmp_path / "sheet.xlsx"
    campaign.write_sheet(path)
    sheet = (book := openpyxl.load_workbook(path)).active
    assert {cell.number_format for cell in sheet["B"][1:]} == {"@"}
    sheet["B2"], sheet["B3"], sheet["B4"] = "1.10", 2.5, 1.1
    book.save(path)
    with pytest.raises(ValueError, match=r"1\.1 could be any of"):
        campaign.read_sheet(path)
    sheet["B4"] = "1.1"
    book.save(path)
    assert list(campaign.read_sheet(path).values()) == ["1.10", "2.50", "1.1"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_any_value_can_be_shown(suffix, tmp_path):
    values = ["half \ud83d", "\uffff", 10**19 + 1, np.timedelta64(2, "D"), pd.NaT, np.inf]
    start().write_sheet(
        path := tmp_path / f"s.{suffix}", show=pd.Series(values, dtype=object)
    )
    sheet = (pd.read_csv if suffix == "csv" else pd.read_excel)(path, dtype=str)
    expected = ["half \ufffd", "\ufffd", str(10**19 + 1), "2 days 00:00:00", "", "inf"]
    assert list(sheet.sort_values("row").data.fillna("")) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_as_the_cause(encoding, tmp_path):
    campaign, content = start(["café", "thé"]), "row,label\n0,thé\n".encode(encoding)
    with pytest.raises(ValueError, match="pass encoding="):
        read(tmp_path, content, campaign)
    assert read(tmp_path, content, campaign, encoding=encoding) == {0: "thé"}


def test_a_workbook_is_laid_out_for_filling_in(tmp_path):
    classes = ["=1+1", "a, b", *(f"long class name {i:02d}" for i in range(30))]
    start(classes).write_sheet(tmp_path / "sheet.xlsx", show=["word " * 100] * 6)
    sheet = (book := openpyxl.load_workbook(tmp_path / "sheet.xlsx")).active
    (rule,) = sheet.data_validations.dataValidation
    title, _, cells = rule.formula1.partition("!")
    assert [cell.value for (cell,) in book[title][cells]] == [*classes, "unsure"]
    assert book[title]["A1"].data_type == "s"
    assert (rule.sqref, sheet.freeze_panes) == ("B2:B7", "C2")
    assert sheet["C2"].alignment.wrap_text
    assert sheet.row_dimensions[2].height > 5 * sheet.row_dimensions[1].height


GREYS = np.arange(6, dtype=np.uint8)[:, None, None, None] * 50 + np.zeros(
    (12, 9, 3), np.uint8
)


def as_files(folder):
    for row, pixels in enumerate(GREYS):
        Image.fromarray(pixels).save(folder / f"{row}.png")
    return sorted(folder.glob("*.png"))


@pytest.mark.parametrize(
    "make_show",
    [
        lambda folder: GREYS,
        lambda folder: GREYS.transpose(0, 3, 1, 2) / 255,
        lambda folder: GREYS[..., 0],
        lambda folder: list(map(Image.fromarray, GREYS)),
        lambda folder: RowView([(pixels, "target") for pixels in GREYS], np.arange(6)),
        lambda folder: [{"bytes": path.read_bytes()} for path in as_files(folder)],
        lambda folder: pd.DataFrame({"n": range(6), "file": map(str, as_files(folder))}),
    ],
)
def test_each_line_shows_its_own_picture(make_show, tmp_path):
    start().write_sheet(tmp_path / "sheet.xlsx", show=make_show(tmp_path))
    sheet = openpyxl.load_workbook(tmp_path / "sheet.xlsx").active
    assert len(sheet._images) == 6
    for image in sheet._images:
        row, picture = (
            sheet.cell(image.anchor._from.row + 1, 1).value,
            Image.open(image.ref),
        )
        assert np.mean(picture) == pytest.approx(50 * row, abs=2)
        assert picture.size == (120, 160)
    assert "target" not in str(list(sheet.values))


def test_a_missing_picture_is_reported_and_leaves_its_path(tmp_path):
    (paths := as_files(tmp_path))[2].unlink()
    with pytest.warns(UserWarning, match=r"1 images.*2\.png"):
        start().write_sheet(tmp_path / "sheet.xlsx", show=paths)
    assert set(pd.read_excel(tmp_path / "sheet.xlsx").data) == set(map(str, paths))


def test_a_picture_that_is_too_large_is_named(tmp_path, monkeypatch):
    Image.new("L", (300, 300)).save((paths := as_files(tmp_path))[4])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 30_000)
    with pytest.warns(UserWarning, match=r"4\.png: Image size"):
        start().write_sheet(tmp_path / "sheet.xlsx", show=paths)
    with pytest.raises(OSError, match=r"4\.png: Image size"):
        pytest.importorskip("skal.nets.images").open_photo(paths[4], (8, 8))


@pytest.mark.parametrize("key", ["label", "target", "y", "Class", "class_name", "y_true"])
def test_a_datasets_own_labels_are_not_shown(key, tmp_path):
    class Tickets:
        def __len__(self):
            return 60

        def __getitem__(self, row):
            return {"text": f"ticket {row}", key: "secret"}

    (campaign := Campaign(ActiveLearner(), np.eye(60))).ask(3)
    campaign.write_sheet(path := tmp_path / "sheet.csv", show=Tickets())
    assert "ticket" in path.read_text()
    assert "secret" not in path.read_text()
