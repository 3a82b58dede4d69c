"""The scoreboard's tasks. Each takes the data folder and a seed, and returns a Split."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets, embedded
from benchmarks.datasets import Split
from benchmarks.sources import read

#: For each rare class in text, its set and its label.
RARE_TEXTS = {
    "ace": ("rare/review_ace", 1),
    "kitchenham": ("rare/review_kitchenham", 1),
    "nagtegaal": ("rare/review_nagtegaal", 1),
    "fear": ("rare/goemotions", "fear"),
    "remorse": ("rare/goemotions", "remorse"),
    "disgust": ("rare/goemotions", "disgust"),
    "top-up": ("text/banking77", "automatic_top_up"),
    "spare card": ("text/banking77", "getting_spare_card"),
}


@dataclass
class WithFloor(Split):
    """A split of two classes, with a precision that is hard but possible to reach."""

    precision_floor: float


@dataclass
class WithValidation(Split):
    X_val: np.ndarray
    y_val: np.ndarray


def raw_table(folder, seed, name):
    return datasets.load_raw_table(folder, name, seed)


def scaled_table(folder, seed, name):
    return datasets.load_table(folder, name, seed)


def rarest_against_rest(folder, seed, name):
    """The floor is the precision, at 40% recall, of logistic regression on all labels."""
    split = datasets.load_table(folder, name, seed)
    rarest = pd.Series(split.y).value_counts().idxmin()
    y, y_test = ((labels == rarest).astype(int) for labels in (split.y, split.y_test))
    scores = (
        LogisticRegression(max_iter=200).fit(split.X, y).decision_function(split.X_test)
    )
    precision, recall, _ = precision_recall_curve(y_test, scores)
    floor = round(precision[recall >= 0.4][-1], 2)
    return WithFloor(split.X, y, None, split.X_test, y_test, None, min(floor, 0.99))


def texts_or_embeddings(folder, source, is_embedded):
    frame = read(folder, source)
    return frame, embedded.text_embeddings(folder, source) if is_embedded else frame.text


def intents(folder, seed, name, is_embedded=True):
    frame, X = texts_or_embeddings(folder, f"text/{name}", is_embedded)
    is_test = (frame.split == "test").to_numpy()
    return datasets.split_by_mask(X, frame.target.to_numpy(), is_test)


def rare_text(folder, seed, name, is_embedded):
    source, label = RARE_TEXTS[name]
    frame, X = texts_or_embeddings(folder, source, is_embedded)
    # A comment may have several emotions.
    y = frame.target.explode().eq(label).groupby(level=0).any().to_numpy(int)
    return datasets.split_by_class(X, y, seed)


def cifar10_lt(folder, seed):
    return embedded.cifar10_lt(folder, seed)


def cifar100(folder, seed):
    return embedded.cifar100(folder)


def marked(folder, seed, name):
    return embedded.marked(folder, name)


def celeba(folder, seed, name):
    return embedded.celeba(folder, name)


def without_subgroup_column(folder, seed, name):
    split, column = raw_table(folder, seed, name), datasets.TABLES[name]
    X, X_test = (rows.drop(columns=column) for rows in (split.X, split.X_test))
    return datasets.encoded(replace(split, X=X, X_test=X_test), datasets.make_encoder())


def labelled_table(folder, seed, name, max_pool=20_000):
    split = datasets.load_table(folder, name, seed, max_pool)
    return replace(split, subgroups=None, subgroups_test=None)


def flip_a_tenth(split, seed):
    rng, (classes, codes) = np.random.default_rng(seed), np.unique_inverse(split.y)
    jumps = rng.integers(1, len(classes), len(codes)) * (rng.random(len(codes)) < 0.1)
    return replace(split, y=classes[(codes + jumps) % len(classes)])


def set_a_quarter_aside(split):
    cut = len(split.y) // 4
    rest = datasets.with_pool(split, slice(cut, None))
    return WithValidation(**vars(rest), X_val=split.X[:cut], y_val=split.y[:cut])


def flipped_table(folder, seed, name):
    return flip_a_tenth(labelled_table(folder, seed, name), seed)


def flipped_table_with_clean_validation(folder, seed, name):
    return flip_a_tenth(set_a_quarter_aside(labelled_table(folder, seed, name)), seed)


def shifted_table(folder, seed, name):
    """Validation and test rows are moved by a quarter of each column's spread."""
    split = set_a_quarter_aside(labelled_table(folder, seed, name))
    signs = np.random.default_rng(seed).choice([-1, 1], split.X.shape[1])
    shift = 0.25 * signs * split.X.std(0)
    return replace(split, X_val=split.X_val + shift, X_test=split.X_test + shift)


def generated(folder, seed, name, n_rows):
    return datasets.generate(name, n_rows, min(100_000, n_rows // 2), seed)


def standardised(folder, seed, task):
    return datasets.encoded(task(folder, seed), StandardScaler())
