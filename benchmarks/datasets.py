"""The data sets, and how each is split and encoded."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from PIL import Image
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
PRETRAINED = "timm/resnet18.a1_in1k"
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
#: Each text set: its subgroup column, then its two sentences.
TEXTS = {
    "mnli": ("has_negation", "premise", "hypothesis"),
    "qqp": (None, "question1", "question2"),
}
cached = Memory("build/cache", verbose=0).cache


@dataclass
class Split:
    X: Any
    y: np.ndarray
    subgroups: np.ndarray | None
    X_test: Any
    y_test: np.ndarray
    subgroups_test: np.ndarray | None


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


def split_frame(frame, column, encoder, seed, max_pool):
    """Split 60/40 by class, cap the pool, and encode without labels."""
    pool, test = train_test_split(
        frame, test_size=0.4, stratify=frame.target, random_state=seed
    )
    pool = pool.iloc[:max_pool]
    encoder.fit(pool.drop(columns="target"))

    def parts(rows):
        subgroups = rows[column].to_numpy() if column else None
        X = encoder.transform(rows.drop(columns="target"))
        return X, rows.target.to_numpy(), subgroups

    return Split(*parts(pool), *parts(test))


def load_table(folder: Path, name: str, seed: int, max_pool: int = 12_000) -> Split:
    frame = pd.read_parquet(folder / "tabular" / f"{name}.parquet")
    return split_frame(frame, TABLES[name], make_encoder(), seed, max_pool)


def load_text(folder: Path, name: str, seed: int, max_pool: int = 12_000) -> Split:
    """Encode each sentence of a pair by TF-IDF."""
    frame = pd.read_parquet(folder / "text" / f"{name}.parquet")
    column, *sentences = TEXTS[name]
    encoder = make_column_transformer(
        *[(TfidfVectorizer(min_df=2, sublinear_tf=True), text) for text in sentences]
    )
    return split_frame(frame, column, encoder, seed, max_pool)


def load(folder: Path, name: str, seed: int, max_pool: int = 12_000) -> Split:
    return (load_table if name in TABLES else load_text)(folder, name, seed, max_pool)


def load_cifar(folder: Path, name: str = "cifar10") -> Split:
    """Return uint8 images of shape (n, 32, 32, 3)."""
    frame = pd.read_parquet(folder / "images" / f"{name}.parquet")
    X = np.stack([Image.open(io.BytesIO(data)).convert("RGB") for data in frame.image])
    y, is_test = frame.label.to_numpy(), (frame.split == "test").to_numpy()
    return Split(X[~is_test], y[~is_test], None, X[is_test], y[is_test], None)


@cached
def load_cifar_features(folder: Path, name: str = "cifar10") -> Split:
    """Return standardised features of a pretrained ResNet-18 at 96 pixels."""
    from skal.encoders import ImageEncoder

    split = load_cifar(folder, name)
    encoder = make_pipeline(ImageEncoder(PRETRAINED, image_size=96), StandardScaler())
    X = encoder.fit_transform(split.X)
    return replace(split, X=X, X_test=encoder.transform(split.X_test))


@cached
def load_text_features(folder: Path, name: str, n_rows: int = 12_000):
    """Embed each pair as u and v; return labels beside |u - v|, u * v, u and v."""
    from skal.encoders import TextEncoder

    frame = pd.read_parquet(folder / "text" / f"{name}.parquet")
    frame = frame.sample(n_rows, random_state=0)
    u, v = (TextEncoder(SENTENCES).transform(frame[text]) for text in TEXTS[name][1:])
    X = StandardScaler().fit_transform(np.hstack([np.abs(u - v), u * v, u, v]))
    return X, frame.target.to_numpy()


def step_imbalanced(split: Split, classes, share: float, seed: int) -> Split:
    """Keep only a share of the pool's rows of these classes; the test set stays whole."""
    rng, keep = np.random.default_rng(seed), np.ones(len(split.y), dtype=bool)
    for label in classes:
        rows = rng.permutation(np.flatnonzero(split.y == label))
        keep[rows[round(share * len(rows)) :]] = False
    rows = np.flatnonzero(keep)
    subgroups = None if split.subgroups is None else split.subgroups[rows]
    return replace(split, X=split.X[rows], y=split.y[rows], subgroups=subgroups)
