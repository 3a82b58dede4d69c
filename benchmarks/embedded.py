"""Texts and images as pretrained embeddings, some with a misleading subgroup."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from benchmarks.datasets import (
    PRETRAINED,
    SENTENCES,
    Split,
    cached,
    load_cifar,
    step_imbalanced,
)

DINO = "timm/vit_small_patch14_dinov2.lvd142m"


def first(split, n_rows, n_test=None):
    return Split(
        split.X[:n_rows],
        split.y[:n_rows],
        None,
        split.X_test[:n_test],
        split.y_test[:n_test],
        None,
    )


def embed_texts(pool, test):
    """Return unit-length embeddings of two frames with the columns `text` and `target`."""
    from skal.encoders import TextEncoder

    X, X_test = (
        normalize(TextEncoder(SENTENCES).transform(part.text)) for part in (pool, test)
    )
    return Split(X, pool.target.to_numpy(), None, X_test, test.target.to_numpy(), None)


def embed_images(split, model, size):
    """Return embeddings that are centred on the pool, and then of unit length."""
    from skal.encoders import ImageEncoder

    encoder = ImageEncoder(model, image_size=size)
    X, X_test = encoder.transform(split.X), encoder.transform(split.X_test)
    return replace(split, X=normalize(X - X.mean(0)), X_test=normalize(X_test - X.mean(0)))


def read_banking77(folder: Path):
    frame = pd.read_parquet(folder / "text" / "banking77.parquet")
    return frame[frame.split != "test"], frame[frame.split == "test"]


@cached
def banking77(folder: Path) -> Split:
    return embed_texts(*read_banking77(folder))


@cached
def clinc150(folder: Path) -> Split:
    parts = json.loads((folder / "text" / "clinc150.json").read_text())
    return embed_texts(
        *(
            pd.DataFrame(parts[name], columns=["text", "target"])
            for name in ("train", "test")
        )
    )


@cached
def cifar10_lt(folder: Path) -> Split:
    split = step_imbalanced(first(load_cifar(folder), 25_000), range(5, 10), 0.1, seed=0)
    return embed_images(split, DINO, 98)


@cached
def cifar100(folder: Path) -> Split:
    return embed_images(first(load_cifar(folder, "cifar100"), 25_000), PRETRAINED, 96)


def banking77_words(folder: Path) -> Split:
    pool, test = read_banking77(folder)
    words = TfidfVectorizer(sublinear_tf=True).fit(pool.text)
    X, X_test = words.transform(pool.text), words.transform(test.text)
    return Split(X, pool.target.to_numpy(), None, X_test, test.target.to_numpy(), None)


def frame(images, colours):
    framed = np.tile(colours[:, None, None], (1, 40, 40, 1))
    framed[:, 4:-4, 4:-4] = images
    return framed


def tint(images, colours):
    return (0.75 * images + 0.25 * colours[:, None, None]).astype(np.uint8)


@cached
def marked(folder: Path, mark, classes) -> Split:
    """Two CIFAR-10 classes with a green or blue mark.

    Its colour agrees with the class in 95% of the pool, and in half of the test set.
    """
    split, rng = load_cifar(folder), np.random.default_rng(0)

    def part(X, y, agreement):
        rows = np.isin(y, classes)
        y = (y[rows] == classes[1]).astype(int)
        subgroups = np.where(rng.random(len(y)) < agreement, y, 1 - y)
        colours = np.array([[60, 160, 60], [60, 90, 190]])[subgroups]
        colours = (colours + rng.integers(-25, 26, colours.shape)).astype(np.uint8)
        return mark(X[rows], colours), y, subgroups

    parts = *part(split.X, split.y, 0.95), *part(split.X_test, split.y_test, 0.5)
    return embed_images(Split(*parts), PRETRAINED, 84)


@cached
def celeba_attributes(folder: Path) -> Split:
    """The first 36,000 files of the sample, split by identity; `y` has every attribute."""
    paths = np.array(sorted((folder / "images" / "celeba").glob("*.jpg"))[:36_000])
    identities, names = zip(*(path.name.split("_") for path in paths), strict=True)
    table = pd.read_csv(folder / "images" / "celeba.csv.zip", index_col="filename")
    table, in_pool = table.loc[list(names)] > 0, np.array(identities, int) % 5 < 3
    split = Split(
        paths[in_pool], table[in_pool], None, paths[~in_pool], table[~in_pool], None
    )
    return embed_images(split, PRETRAINED, 112)


def celeba(folder: Path, label: str, subgroup: str = "Male") -> Split:
    split = celeba_attributes(folder)
    pool, test = (
        part[[label, subgroup]].to_numpy(int).T for part in (split.y, split.y_test)
    )
    return Split(split.X, *pool, split.X_test, *test)
