"""The benchmarks' loaders, on small generated folders of the real layouts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from benchmarks import paper_data
from benchmarks.paper_reducr import cifar100_superclasses

LABELS = np.arange(200) % 10


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4)).save(path)


def test_cifar10_lt(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    batch = {"data": np.zeros((200, 3072), "u1"), "labels": LABELS.tolist()}
    for name in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
        (folder / name).write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("0123456789")}))
    split = paper_data.cifar10_lt(tmp_path)
    assert list(np.bincount(split.y)) == [100] * 5 + [10] * 5
    assert (split.X.shape, len(split.y_test)) == ((550, 32, 32, 3), 200)


def test_svhn_lt(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.svhn, "check_integrity", lambda *_: True)
    for part in "train", "test":
        arrays = {"X": np.zeros((32, 32, 3, 200), "u1"), "y": LABELS[:, None] + 1}
        savemat(tmp_path / f"{part}_32x32.mat", arrays)
    assert list(np.bincount(paper_data.svhn_lt(tmp_path).y)) == [20] * 5 + [2] * 5


def test_waterbirds(tmp_path):
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    lines += [f"{i},a/{i}.jpg,{i % 2},{i % 3},{i // 3},p.jpg" for i in range(6)]
    write(tmp_path / "metadata.csv", "\n".join(lines))
    split = paper_data.waterbirds(tmp_path)
    assert list(split.X) == [tmp_path / "a/0.jpg", tmp_path / "a/3.jpg"]
    assert (list(split.y_test), list(split.subgroups_test)) == ([0, 1], [0, 1])


@pytest.mark.parametrize("from_kaggle", [False, True])
def test_celeba(tmp_path, from_kaggle):
    if from_kaggle:
        write(
            tmp_path / "list_attr_celeba.csv",
            "image_id,Blond_Hair,Male\n1.jpg,1,-1\n2.jpg,-1,1",
        )
        write(tmp_path / "list_eval_partition.csv", "image_id,partition\n1.jpg,0\n2.jpg,2")
    else:
        write(
            tmp_path / "list_attr_celeba.txt",
            "2\nBlond_Hair Male \n1.jpg  1 -1\n2.jpg -1  1",
        )
        write(tmp_path / "list_eval_partition.txt", "1.jpg 0\n2.jpg 2")
    split = paper_data.celeba(tmp_path)
    assert split.X[0] == tmp_path.joinpath(
        *["img_align_celeba"] * (1 + from_kaggle), "1.jpg"
    )
    assert [*split.y, *split.subgroups, *split.y_test, *split.subgroups_test] == [
        1,
        0,
        0,
        1,
    ]


def test_cinic10(tmp_path):
    for part in "train", "valid", "test":
        for name in "bird", "cat":
            write_image(tmp_path / part / name / "0.png")
    split, holdout = paper_data.cinic10(tmp_path)
    assert holdout["X_val"][1] == str(tmp_path / "valid/cat/0.png")
    assert list(split.y) == list(split.y_test) == [0, 1]


def test_clothing1m(tmp_path):
    write(tmp_path / "noisy_label_kv.txt", "images/a.jpg 3\nimages/b.jpg 9\n")
    write(tmp_path / "clean_label_kv.txt", "images/b.jpg 4\nimages/c.jpg 5\n")
    for name, key in ("noisy_train", "a"), ("clean_val", "b"), ("clean_test", "c"):
        write(tmp_path / f"{name}_key_list.txt", f"images/{key}.jpg\n")
    split, holdout = paper_data.clothing1m(tmp_path)
    assert [*split.y, *holdout["y_val"], *split.y_test] == [3, 4, 5]
    assert split.X[0] == tmp_path / "images/a.jpg"


@pytest.mark.parametrize(("name", "n_rows"), [("mnli", 6), ("qqp", 4)])
def test_glue(tmp_path, name, n_rows):
    dev, *columns = paper_data.GLUE[name]
    for part in "train", *dev:
        write(
            tmp_path / f"{part}.tsv",
            "\t".join(["id", *columns]) + '\n0\t"Hi\tn/a\t1\n1\ta\tb\t0\n',
        )
    frame = paper_data.glue(tmp_path, name)
    assert (len(frame), list(frame.iloc[0])) == (n_rows, ['"Hi', "n/a", 1])


@pytest.mark.parametrize(
    ("name", "sizes"), [("mnli", [100, 80, 20]), ("qqp", [68, 67, 20])]
)
def test_text_is_cut_as_in_the_paper(name, sizes):
    split, holdout = paper_data.cut_text(np.arange(200), LABELS % 2, name)
    parts = split.X, holdout["X_val"], split.X_test
    assert list(map(len, parts)) == sizes
    assert len(np.unique(np.concatenate(parts))) == sum(sizes)


def test_cifar100_has_twenty_superclasses_of_five():
    assert list(pd.Series(cifar100_superclasses()).value_counts()) == [5] * 20
