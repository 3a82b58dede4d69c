"""How each data set is split into a pool and test rows, and how it is encoded."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.sources import cached, read

SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
PRETRAINED = "timm/resnet18.a1_in1k"
MAX_POOL = 12_000
#: Each table, with the column that holds its subgroups.
TABLES = {
    "adult": "sex",
    "bank_marketing": None,
    "covertype": None,
    "law_school": "race",
    "letter": None,
    "mammography": None,
    "satimage": None,
    "thyroid": None,
}
#: Each set of pairs: its subgroup column, then its two sentences.
TEXTS = {
    "mnli": ("has_negation", "premise", "hypothesis"),
    "qqp": (None, "question1", "question2"),
}
#: Columns, informative ones, clusters a class, class shares and the share of random labels.
GENERATED = {
    "1%": (50, 20, 3, [0.99, 0.01], 0.001),
    "3%": (40, 14, 6, [0.97, 0.03], 0.005),
    "20%": (20, 10, 8, [0.8, 0.2], 0.02),
    "6 classes": (30, 12, 3, [0.6, 0.25, 0.08, 0.04, 0.02, 0.01], 0.005),
    "10 classes": (24, 16, 2, [0.18] * 5 + [0.02] * 5, 0.01),
}


@dataclass
class Split:
    X: Any
    y: np.ndarray
    subgroups: np.ndarray | None
    X_test: Any
    y_test: np.ndarray
    subgroups_test: np.ndarray | None


def take(X, rows):
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def with_pool(split: Split, rows) -> Split:
    """Keep only these rows of the pool."""
    subgroups = None if split.subgroups is None else split.subgroups[rows]
    return replace(split, X=take(split.X, rows), y=split.y[rows], subgroups=subgroups)


def split_by_mask(X, y, is_test, subgroups=None) -> Split:
    return split_by_rows(X, y, np.flatnonzero(~is_test), np.flatnonzero(is_test), subgroups)


def split_by_rows(X, y, pool, test, subgroups=None) -> Split:
    def parts(rows):
        return take(X, rows), y[rows], None if subgroups is None else subgroups[rows]

    return Split(*parts(pool), *parts(test))


def split_by_class(X, y, seed, subgroups=None, max_pool=MAX_POOL) -> Split:
    """Split 60/40 within each class, and cap the pool."""
    pool, test = train_test_split(
        np.arange(len(y)), test_size=0.4, stratify=y, random_state=seed
    )
    return split_by_rows(X, y, pool[:max_pool], test, subgroups)


def split_frame(frame, column, seed, max_pool) -> Split:
    subgroups = frame[column].to_numpy() if column else None
    X, y = frame.drop(columns="target"), frame.target.to_numpy()
    return split_by_class(X, y, seed, subgroups, max_pool)


def make_encoder():
    """Standardise numbers and one-hot the rest."""
    return make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    )


def encoded(split: Split, encoder) -> Split:
    """Transform all rows by an encoder that sees the pool, and no label."""
    X = encoder.fit_transform(split.X)
    return replace(split, X=X, X_test=encoder.transform(split.X_test))


def load_raw_table(folder: Path | None, name: str, seed: int, max_pool=MAX_POOL) -> Split:
    return split_frame(read(folder, f"tabular/{name}"), TABLES[name], seed, max_pool)


def load_table(folder: Path | None, name: str, seed: int, max_pool=MAX_POOL) -> Split:
    return encoded(load_raw_table(folder, name, seed, max_pool), make_encoder())


def load_pairs(folder: Path | None, name: str, seed: int) -> Split:
    """Encode each sentence of a pair by TF-IDF."""
    column, *sentences = TEXTS[name]
    encoder = make_column_transformer(
        *[(TfidfVectorizer(min_df=2, sublinear_tf=True), text) for text in sentences]
    )
    return encoded(
        split_frame(read(folder, f"text/{name}"), column, seed, MAX_POOL), encoder
    )


def load_cifar(folder: Path | None, name: str = "cifar10") -> Split:
    """Return uint8 images of shape (n, 32, 32, 3)."""
    frame = read(folder, f"images/{name}")
    X = np.stack([Image.open(io.BytesIO(data)).convert("RGB") for data in frame.image])
    return split_by_mask(X, frame.label.to_numpy(), (frame.split == "test").to_numpy())


@cached
def load_cifar_features(folder: Path | None, name: str = "cifar10") -> Split:
    """Return standardised features of a pretrained ResNet-18 at 96 pixels."""
    from skal.encoders import ImageEncoder

    encoder = make_pipeline(ImageEncoder(PRETRAINED, image_size=96), StandardScaler())
    return encoded(load_cifar(folder, name), encoder)


@cached
def load_text_features(folder: Path | None, name: str, n_rows: int = MAX_POOL):
    """Embed each pair as u and v; return labels beside |u - v|, u * v, u and v."""
    from skal.encoders import TextEncoder

    frame = read(folder, f"text/{name}").sample(n_rows, random_state=0)
    u, v = (TextEncoder(SENTENCES).transform(frame[text]) for text in TEXTS[name][1:])
    X = StandardScaler().fit_transform(np.hstack([np.abs(u - v), u * v, u, v]))
    return X, frame.target.to_numpy()


def generate(name: str, n_rows: int, n_test: int, seed: int) -> Split:
    n_columns, n_informative, n_clusters, shares, flip_y = GENERATED[name]
    X, y = make_classification(
        n_rows + n_test, n_columns, n_informative=n_informative, n_classes=len(shares),
        n_clusters_per_class=n_clusters, weights=shares, flip_y=flip_y, random_state=seed,
    )  # fmt: skip
    return split_by_rows(X, y, slice(n_rows), slice(n_rows, None))


def step_imbalanced(split: Split, classes, share: float, seed: int) -> Split:
    """Keep only a share of the pool's rows of these classes; the test set stays whole."""
    rng, keep = np.random.default_rng(seed), np.ones(len(split.y), dtype=bool)
    for label in classes:
        rows = rng.permutation(np.flatnonzero(split.y == label))
        keep[rows[round(share * len(rows)) :]] = False
    return with_pool(split, np.flatnonzero(keep))
