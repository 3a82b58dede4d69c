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


@Memory("build/cache", verbose=0).cache
def load_cifar_features(folder: Path, name: str = "cifar10") -> Split:
    """Return standardised features of a pretrained ResNet-18 at 128 pixels."""
    from skal.nets import ResNetClassifier

    split = load_cifar(folder, name)
    net = ResNetClassifier(weights=PRETRAINED, frozen=True, image_size=128, max_epochs=0)
    net.fit(split.X, split.y)
    X, X_test = (
        np.concatenate([batch.cpu() for batch, _ in net.get_iterator(net.get_dataset(X))])
        for X in (split.X, split.X_test)
    )
    scaler = StandardScaler().fit(X)
    return replace(split, X=scaler.transform(X), X_test=scaler.transform(X_test))


@Memory("build/cache", verbose=0).cache
def load_text_features(folder: Path, name: str, n_rows: int = 12_000):
    """Embed each pair as u and v; return labels beside |u - v|, u * v, u and v."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    frame = pd.read_parquet(folder / "text" / f"{name}.parquet").sample(
        n_rows, random_state=0
    )
    tokenize, encoder = (
        AutoTokenizer.from_pretrained(SENTENCES),
        AutoModel.from_pretrained(SENTENCES),
    )

    @torch.no_grad()
    def embed(texts):
        tokens = tokenize(
            list(texts), padding=True, truncation=True, max_length=64, return_tensors="pt"
        )
        mask = tokens.attention_mask[..., None]
        return ((encoder(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()

    def embed_all(texts):
        order = np.argsort([len(text) for text in texts])  # little padding in each batch
        parts = [embed(texts[rows]) for rows in np.array_split(order, n_rows // 64)]
        return np.concatenate(parts)[np.argsort(order)]

    u, v = (embed_all(frame[text].to_numpy()) for text in TEXTS[name][1:])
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
