"""Worst-class accuracy of REDUCRSelector at a tenth of the rows, beside its baselines."""

import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from imblearn import FunctionSampler
from imblearn.pipeline import make_pipeline
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier

from benchmarks.datasets import TABLES, load_table
from benchmarks.report import accuracies, make_parser, print_table, run_all, timed
from skal import REDUCRSelector

MODEL = LogisticRegression(max_iter=200)
ALL_ROWS = LogisticRegression(max_iter=200, class_weight="balanced")


def load(args, name, seed, max_pool=20_000):
    warnings.simplefilter("ignore", ConvergenceWarning)
    split = load_table(args.data, name, seed, max_pool)
    return replace(split, subgroups=None, subgroups_test=None)


def score(name, models, split, **fit_params):
    rows = []
    for method, model in models.items():
        _, seconds = timed(
            model.fit, split.X, split.y, **(fit_params if hasattr(model, "rule") else {})
        )
        rows.append(
            {
                "data": name,
                "method": method,
                **accuracies(model, split),
                "ms": 1000 * seconds,
            }
        )
    return rows


def balanced_tenth(X, y, seed):
    """Take equally many rows of each class, from all rows: no holdout is set aside."""
    order = np.random.default_rng(seed).permutation(len(y))
    rank = pd.Series(y[order]).groupby(y[order]).cumcount().to_numpy()
    rows = order[np.argsort(rank, kind="stable")[: len(y) // 10]]
    return X[rows], y[rows]


def methods(seed, rules=("train_loss",)):
    return {
        **{
            rule: REDUCRSelector(MODEL, rule=rule, balance=None, random_state=seed)
            for rule in rules
        },
        "class-balanced sampling": make_pipeline(
            FunctionSampler(func=balanced_tenth, kw_args={"seed": seed}), MODEL
        ),
        "fit_resample, plain fit": make_pipeline(
            REDUCRSelector(MODEL, random_state=seed), MODEL
        ),
        "default": REDUCRSelector(MODEL, random_state=seed),
    }


def clean(name, seed, args):
    """The tables as they are."""
    rules = ("uniform", "balanced", "train_loss", "rho_loss", "reducr")
    tuned = REDUCRSelector(MODEL, rule="balanced", random_state=seed)
    models = {"all rows, reweighted": ALL_ROWS, "balanced, tuned": tuned}
    return score(name, {**models, **methods(seed, rules)}, load(args, name, seed))


def small(name, seed, args):
    """The tables cut to 4,000 rows."""
    models = {"all rows, reweighted": ALL_ROWS, "default": methods(seed)["default"]}
    return score(name, models, load(args, name, seed, max_pool=4000))


def flip(y, rng):
    classes, codes = np.unique(y, return_inverse=True)
    jumps = rng.integers(1, len(classes), len(y)) * (rng.random(len(y)) < 0.1)
    return classes[(codes + jumps) % len(classes)]


def noisy(name, seed, args):
    """A tenth of the labels flipped, with no X_val."""
    split = load(args, name, seed)
    return score(
        name, methods(seed), replace(split, y=flip(split.y, np.random.default_rng(seed)))
    )


def with_validation(name, seed, split, X_val, y_val):
    models = methods(seed)
    del models["fit_resample, plain fit"]
    return score(name, models, split, X_val=X_val, y_val=y_val)


def noisy_with_clean_val(name, seed, args):
    """A tenth of the labels flipped, and a quarter of the pool as a clean X_val."""
    split = load(args, name, seed)
    cut = len(split.y) // 4
    rest = replace(
        split, X=split.X[cut:], y=flip(split.y[cut:], np.random.default_rng(seed))
    )
    return with_validation(name, seed, rest, split.X[:cut], split.y[:cut])


def shifted_val(name, seed, args):
    """X_val and the test set moved by a quarter of a spread in each column, at random."""
    split = load(args, name, seed)
    cut = len(split.y) // 4
    shift = np.random.default_rng(seed).choice(
        [-0.25, 0.25], split.X.shape[1]
    ) * split.X.std(0)
    rest = replace(split, X=split.X[cut:], y=split.y[cut:], X_test=split.X_test + shift)
    return with_validation(name, seed, rest, split.X[:cut] + shift, split.y[:cut])


def stream():
    """Peak memory in each tenth of a stream of 5,000,000 rows."""
    rng, peaks = np.random.default_rng(0), []
    selector = REDUCRSelector(SGDClassifier("log_loss"), random_state=0)
    tracemalloc.start()
    for _ in range(10):
        tracemalloc.reset_peak()
        for _ in range(10):
            y = (rng.random(50_000) < 0.02).astype(int)
            selector.partial_fit(rng.normal(0.5 * y[:, None], size=(len(y), 20)), y)
        peaks.append(round(tracemalloc.get_traced_memory()[1] / 1e6, 1))
    print(pd.Series(peaks, name="peak MB").to_frame().T.to_string())


ROWS = {
    f.__name__: f for f in (clean, small, noisy, noisy_with_clean_val, shifted_val, stream)
}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    for row in map(ROWS.get, args.rows):
        print(f"\n{row.__doc__}")
        if row is stream:
            stream()
        else:
            print_table(run_all(row, TABLES, args))
