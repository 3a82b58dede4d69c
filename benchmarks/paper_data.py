"""The papers' data sets, from the folders that their makers ship."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from torchvision import datasets

from benchmarks.datasets import Split, step_imbalanced
from skal.data import take_rows

RARE_CLASSES = range(5, 10)
GLUE = {
    "mnli": (["dev_matched", "dev_mismatched"], "sentence1", "sentence2", "gold_label"),
    "qqp": (["dev"], "question1", "question2", "is_duplicate"),
}


def from_table(frame, is_pool, is_test):
    """Split a table with the columns `x`, `y` and perhaps `subgroup`."""

    def parts(rows):
        subgroups = rows.subgroup.to_numpy() if "subgroup" in rows else None
        return rows.x.to_numpy(), rows.y.to_numpy(), subgroups

    return Split(*parts(frame[is_pool]), *parts(frame[is_test]))


def cifar10_lt(root: Path, seed: int = 0) -> Split:
    """`root` holds cifar-10-batches-py."""
    pool, test = (datasets.CIFAR10(root, train) for train in (True, False))
    split = Split(
        pool.data, np.array(pool.targets), None, test.data, np.array(test.targets), None
    )
    return step_imbalanced(split, RARE_CLASSES, 0.1, seed)


def svhn_lt(root: Path, seed: int = 0) -> Split:
    """`root` holds train_32x32.mat and test_32x32.mat. Each rare digit keeps a tenth."""
    pool, test = (datasets.SVHN(root, part) for part in ("train", "test"))
    split = Split(pool.data, pool.labels, None, test.data, test.labels, None)
    return step_imbalanced(split, RARE_CLASSES, 0.1, seed)


def waterbirds(root: Path, seed: int = 0) -> Split:
    """`root` holds metadata.csv. The subgroup is the background."""
    table = pd.read_csv(root / "metadata.csv")
    table = table.assign(
        x=[root / name for name in table.img_filename], subgroup=table.place
    )
    return from_table(table, table.split == 0, table.split == 2)


def celeba(root: Path, seed: int = 0) -> Split:
    """`root` holds img_align_celeba and the two lists, as .txt or as Kaggle's .csv."""
    # torchvision's reader also wants the identity, box and landmark lists, and no .csv.
    images = root / "img_align_celeba"
    if (root / "list_attr_celeba.txt").exists():
        table = pd.read_csv(root / "list_attr_celeba.txt", sep=r"\s+", skiprows=1)
        part = pd.read_csv(
            root / "list_eval_partition.txt", sep=r"\s+", header=None, index_col=0
        )
    else:
        table, part = (
            pd.read_csv(root / f"list_{name}.csv", index_col="image_id")
            for name in ("attr_celeba", "eval_partition")
        )
        images /= "img_align_celeba"
    part = part.iloc[:, 0].reindex(table.index)
    table = pd.DataFrame(
        {
            "x": [images / name for name in table.index],
            "y": (table.Blond_Hair == 1).astype(int),
            "subgroup": (table.Male == 1).astype(int),
        }
    )
    return from_table(table, part == 0, part == 2)


def cinic10(root: Path) -> tuple[Split, dict]:
    """`root` holds train, valid and test. Returns the split and the holdout."""
    parts = {}
    for name in "train", "valid", "test":
        paths, labels = zip(*datasets.ImageFolder(root / name).samples, strict=True)
        parts[name] = np.array(paths, dtype=object), np.array(labels)
    return with_holdout(parts["train"], parts["valid"], parts["test"])


def clothing1m(root: Path) -> tuple[Split, dict]:
    """`root` holds images and the lists. The pool is noisy; holdout and test are clean."""

    def part(keys, kind):
        labels = pd.read_csv(
            root / f"{kind}_label_kv.txt", sep=" ", header=None, index_col=0
        )[1]
        names = (root / f"{keys}_key_list.txt").read_text().split()
        return np.array([root / name for name in names]), labels[names].to_numpy()

    return with_holdout(
        part("noisy_train", "noisy"),
        part("clean_val", "clean"),
        part("clean_test", "clean"),
    )


def glue(root: Path, name: str) -> pd.DataFrame:
    """Read GLUE's train and dev .tsv files into `first`, `second`, `target`."""
    dev, *columns = GLUE[name]
    options = {
        "sep": "\t",
        "quoting": csv.QUOTE_NONE,
        "usecols": columns,
        "keep_default_na": False,
    }
    parts = [
        pd.read_csv(root / f"{part}.tsv", **options)[columns] for part in ("train", *dev)
    ]
    return pd.concat(parts, ignore_index=True).set_axis(
        ["first", "second", "target"], axis=1
    )


def cut_text(X, y, name: str) -> tuple[Split, dict]:
    """Cut rows as the REDUCR paper does; for QQP, half of the pool's positives go."""
    n_rows = len(y)
    rest, test = np.split(np.arange(n_rows), [int(0.9 * n_rows)])
    pool, holdout = np.split(rest, [n_rows // 2])
    if name == "qqp":
        positives = rest[y[rest] == 1]
        rest = np.setdiff1d(rest, positives[len(positives) // 2 :])
        pool, holdout = rest[::2], rest[1::2]
    return with_holdout(*((take_rows(X, rows), y[rows]) for rows in (pool, holdout, test)))


def with_holdout(pool, holdout, test):
    return Split(*pool, None, *test, None), {"X_val": holdout[0], "y_val": holdout[1]}
