"""The scoreboard's figures, its downloads, and the manual's tables."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, recall_score
from torchvision import datasets as torchvision_sets

from benchmarks import datasets, sources
from benchmarks.scoreboard import measures, rivals, running, tables, tasks
from benchmarks.scoreboard.contests import CONTESTS

RAW = CONTESTS["Raw tables, 250 labels"]


@pytest.fixture(autouse=True)
def _no_cache_and_no_network(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr(running, "run_method", running.run_method.func)
    monkeypatch.setattr(sources, "download", sources.download.func)
    monkeypatch.setattr(sources, "fetch_openml", refuse)


def made_up_runs(lead):
    """Runs in which seeds differ far more than methods, so only pairing shows a lead."""
    rng = np.random.default_rng(0)
    rows = [
        {"contest": RAW.name, "task": task, "method": method, "seed": seed}
        | dict.fromkeys(RAW.shown, level + lead[task] * (method == "skal") + rng.normal())
        for task in lead
        for seed, level in enumerate(rng.normal(50, 20, 12))
        for method in RAW.methods
    ]
    return pd.DataFrame(rows)


def test_a_difference_is_a_paired_t_test():
    figures = tables.figures_of(made_up_runs({"a": 1, "b": 0}), RAW, "worst")
    gap = tables.Mean.of(figures.skal - figures["balanced forest"])
    by_seed = figures.groupby("seed").mean()
    test = stats.ttest_rel(by_seed.skal, by_seed["balanced forest"])
    assert gap.value / gap.error == pytest.approx(test.statistic)
    assert gap.is_clear == (test.pvalue < 0.05)


def test_a_loss_on_one_task_shows_behind_a_winning_mean():
    losses = tables.losses(made_up_runs({"won": 9, "lost": -4}))
    assert losses.count("lost: -") == len(RAW.judged)
    assert "**" not in losses
    assert RAW.name not in tables.losses(made_up_runs({"won": 9, "also won": 4}))
    assert "| worst | **-" in tables.losses(made_up_runs({"lost": -9, "won": 4}))


def test_changes_are_paired_with_the_earlier_runs():
    earlier = made_up_runs({"a": 0})
    now = earlier[earlier.seed < 3].assign(
        worst=lambda runs: runs.worst - runs.seed / 9 - 2
    )
    assert "**worst -2.1 ± 0.1**; average +0.0 ± 0.0" in tables.changes(now, earlier)


def test_the_manual_shows_the_recorded_runs():
    runs = tables.final_runs(pd.read_csv(tables.RECORD))
    assert set(runs.contest) == set(CONTESTS)
    made = tables.all_tables(runs)
    for page in (path.read_text("utf-8") for path in tables.PAGES):
        assert page == tables.filled(page, made)


def test_measures_agree_with_scikit_learn():
    X, y = make_classification(1500, weights=[0.2], random_state=0)
    split = tasks.WithFloor(**vars(datasets.split_by_class(X, y, 0)), precision_floor=0.5)
    model = LogisticRegression().fit(split.X, split.y)
    predicted, scores = model.predict(split.X_test), model.decision_function(split.X_test)
    found = measures.quality(model, split) | measures.goals(model, split, 0.8)
    expected = {
        "worst": recall_score(split.y_test, predicted, average=None).min(),
        "AP": average_precision_score(split.y_test == 0, -scores),
        "F1": f1_score(split.y_test, predicted),
        "cost 1:1": np.mean(predicted != split.y_test),
    }
    assert {name: found[name] / 100 for name in expected} == pytest.approx(expected)


def test_a_contest_runs_on_a_folder_and_skips_by_name(tmp_path, capsys):
    X, y = make_classification(1200, 5, weights=[0.8], random_state=0)
    (tmp_path / "tabular").mkdir()
    frame = pd.DataFrame(X).add_prefix("x").assign(sex=list("fm") * 600, target=y)
    frame.to_parquet(tmp_path / "tabular" / "adult.parquet")
    contest = replace(RAW, tasks={name: RAW.tasks[name] for name in ("adult", "letter")})
    runs = running.run([contest], lambda _: [0, 1], tmp_path)
    assert "Skipped letter" in capsys.readouterr().err
    assert len(runs) == 2 * len(RAW.methods)
    assert runs.worst.between(50, 100).all()
    assert runs["size held"].notna().tolist() == (runs.method == "skal").tolist()
    assert f"**{RAW.name}** (1 × 2)" in tables.all_tables(runs)["tables"]


def test_only_the_runs_of_skal_depend_on_its_code(monkeypatch, tmp_path):
    def versions():
        modules = running.entries, rivals
        return [running.code_version.__wrapped__(module.__name__) for module in modules]

    monkeypatch.setattr(running.skal, "__file__", str(tmp_path / "__init__.py"))
    ours, theirs = versions()
    (tmp_path / "new.py").write_text("a change")
    assert [a == b for a, b in zip(versions(), (ours, theirs), strict=True)] == [
        False,
        True,
    ]


def test_openml_and_covertype(monkeypatch):
    def table(*names, n_rows=4):
        data = pd.DataFrame(1, range(n_rows), names)
        return SimpleNamespace(
            data=data, target=pd.Series(["1"] * n_rows, dtype="category")
        )

    tables_by_id = {1590: table("sex", "fnlwgt"), 1461: table("V1", "V12")}
    monkeypatch.setattr(sources, "fetch_openml", lambda data_id, **_: tables_by_id[data_id])
    monkeypatch.setattr(sources, "fetch_covtype", lambda **_: table("Slope", n_rows=30_000))
    read = partial(sources.read, None)
    assert list(read("tabular/adult")) == ["sex", "target"]
    assert list(read("tabular/bank_marketing")) == ["V1", "target"]
    assert read("tabular/covertype").shape == (20_000, 2)


def test_files_of_repositories(monkeypatch, tmp_path):
    files = {
        "law_school_clean.csv": "race,pass_bar\nWhite,1.0",
        "train.csv": "text,category\nlost,card",
        "test.csv": "text,category\nfee,cost",
        "Nagtegaal_2019/output/Nagtegaal_2019.csv": "title,abstract,label_included\nA,,1",
        "clinc.json": json.dumps({"train": [["hi", "greet"]], "test": [["bye", "leave"]]}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (thyroid := tmp_path / "ann_thyroid").mkdir()
    pd.DataFrame({"A1": [0.5], "target": 3}).to_csv(
        thyroid / "ann_thyroid.tsv.gz", sep="\t"
    )
    for name in "LAW_SCHOOL", "BANKING77", "REVIEWS", "PMLB":
        monkeypatch.setattr(sources, name, tmp_path)
    monkeypatch.setattr(sources, "CLINC150", (tmp_path / "clinc.json").as_uri())
    assert sources.read(None, "tabular/law_school").target.tolist() == [1]
    assert sources.read(None, "tabular/thyroid").target.tolist() == [3]
    assert sources.read(None, "rare/review_nagtegaal").values.tolist() == [["A. ", 1]]
    for name, labels in {
        "banking77": ("card", "cost"),
        "clinc150": ("greet", "leave"),
    }.items():
        split = tasks.intents(None, 0, name, is_embedded=False)
        assert (*split.y, *split.y_test) == labels


def test_the_hub_and_torchvision(monkeypatch):
    comments = pd.DataFrame({"text": "so", "labels": [[14], [11, 14], [27], [24]] * 5})
    pairs = pd.DataFrame({"hypothesis": ["No one."] * 10, "label": 2, "idx": 0})
    monkeypatch.setattr(
        sources, "from_hub", lambda name, _: pairs if "glue" in name else comments
    )
    split = tasks.rare_text(None, 0, "fear", is_embedded=False)
    assert split.y.sum() + split.y_test.sum() == 30
    assert sources.read(None, "text/mnli").values.tolist() == [["No one.", 2, 1]]

    images = [(Image.new("RGB", (32, 32), (1, 2, 3)), 7)]
    monkeypatch.setattr(torchvision_sets, "CIFAR10", lambda *_, download: images)
    split = datasets.load_cifar(None)
    assert (split.X[0, 0, 0].tolist(), *split.y_test) == ([1, 2, 3], 7)
