"""Speed beside scikit-activeml, overhead on varied inputs, and scale."""

import argparse
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from benchmarks.datasets import make_encoder
from benchmarks.report import timed
from skal import ActiveLearner, Campaign, REDUCRSelector
from skal.metrics import make_worst_group_scorer
from skal.models import Head, Model
from skal.strategies import STRATEGIES, MaxHerding, typiclust
from skal.strategies.distances import nearest_squared_distance, squared_distances

MODEL = LogisticRegression(max_iter=200)


def best_of(n, function, *args):
    return min(timed(function, *args)[1] for _ in range(n))


def make_rows(n_rows, width, n_classes):
    return make_classification(
        n_rows,
        width,
        n_informative=min(width, 32),
        n_redundant=0,
        n_classes=n_classes,
        random_state=0,
    )


def peer():
    """A whole run on 15,000 x 96, 8 classes, 200 + 4 x 100 labels; seconds."""
    from skactiveml import pool
    from skactiveml.classifier import SklearnClassifier

    X, y = make_rows(15_000, 96, 8)
    theirs = {
        "margin": pool.UncertaintySampling("margin_sampling"),
        "entropy": pool.UncertaintySampling("entropy"),
        "least_confidence": pool.UncertaintySampling("least_confident"),
        "typiclust": pool.TypiClust(),
        "coreset": pool.CoreSet(),
        "badge": pool.Badge(),
    }

    def run_peer(name):
        known = np.full(len(y), np.nan)
        first = np.random.default_rng(0).choice(len(y), 200, replace=False)
        known[first] = y[first]
        model = SklearnClassifier(MODEL, classes=np.arange(8))
        for _ in range(4):
            needs = {} if name in ("typiclust", "coreset") else {"clf": model}
            rows = theirs[name].query(X, known, batch_size=100, **needs)
            known[rows] = y[rows]
        model.fit(X, known)

    def ours(name):
        ActiveLearner(MODEL, name, 600, n_initial=200, batch_size=100, balance=None).fit(
            X, y
        )

    table = {name: [best_of(5, ours, name), best_of(3, run_peer, name)] for name in theirs}
    table = pd.DataFrame(table, index=["skal", "scikit-activeml"]).T
    print(table.assign(ratio=table["scikit-activeml"] / table.skal).round(3))


def varied_inputs():
    rng = np.random.default_rng(0)
    yield "200 rows", MODEL, *make_rows(200, 10, 2), 50
    yield "100 classes", MODEL, *make_rows(20_000, 64, 100), 2000
    words = sparse.random_array((50_000, 100_000), density=5e-4, format="csr", rng=rng)
    yield "sparse text", MODEL, words, words @ rng.normal(size=100_000) > 3, 500
    numbers, y = make_rows(50_000, 12, 2)
    frame = pd.DataFrame(numbers).add_prefix("x")
    frame = frame.assign(
        **{name: frame[name].round().astype(str) for name in frame.columns[:8]}
    )
    yield "string frame", make_pipeline(make_encoder(), MODEL), frame, y, 500
    wide, y = make_rows(20_000, 2048, 10)
    yield "2,048 wide", MODEL, wide.astype(np.float32), y, 500


@contextmanager
def estimator_clock():
    """Yield a list whose sum is the time spent inside the wrapped estimator."""
    spent = []

    def clocked(method, *args, **kwargs):
        result, seconds = timed(method, *args, **kwargs)
        spent.append(seconds)
        return result

    def clock(owner, name):
        method = getattr(owner, name)
        return patch.object(owner, name, lambda *a, **k: clocked(method, *a, **k))

    fit, proba = clock(LogisticRegression, "fit"), clock(Head, "scores")
    with fit, proba, clock(Model, "prepare"), clock(Model, "transform"):
        yield spent


def paths(model, X, y, budget):
    """Yield each public path as a name and a call."""
    for name in STRATEGIES:
        yield (
            name,
            partial(
                ActiveLearner(model, name, budget, balance=None, random_state=0).fit, X, y
            ),
        )
    learner = ActiveLearner(model, budget=budget, random_state=0)
    yield "default fit", partial(learner.fit, X, y)
    yield "REDUCRSelector", partial(REDUCRSelector(model, random_state=0).fit, X, y)

    def campaign():
        campaign = Campaign(ActiveLearner(model, "margin", budget, random_state=0), X)
        while len(rows := campaign.ask()):
            campaign.tell(rows, y[rows])

    yield "Campaign, margin", campaign
    yield (
        "scorer",
        partial(make_worst_group_scorer("x0"), learner, X, y)
        if hasattr(X, "iloc")
        else None,
    )
    yield "predict 100 x one row", lambda: [learner.predict(X[:1]) for _ in range(100)]


def overhead():
    """Milliseconds of each path, and in brackets what skal adds to the estimator's own."""
    table = {}
    for label, *arguments in varied_inputs():
        for name, call in paths(*arguments):
            if call is not None:
                with estimator_clock() as spent:
                    seconds = timed(call)[1]
                added = f"+{100 * (seconds / sum(spent) - 1):.0f}%"
                table.setdefault(label, {})[name] = f"{1000 * seconds:.0f} ({added})"
    print(pd.DataFrame(table).fillna("").to_string())
    for module in "sklearn.linear_model", "skal":
        command = [sys.executable, "-c", f"import {module}"]
        print(f"import {module}: {best_of(3, subprocess.run, command):.2f} s")


def scale():
    """Seconds and peak MB beyond a memory-mapped pool of 64 float32 columns, 8 classes."""
    rng, n_rows = np.random.default_rng(0), 10_000_000
    centers = rng.normal(0, 0.4, (8, 64)).astype(np.float32)
    y = rng.choice(8, n_rows, p=np.array([64, 16, 8, 4, 4, 2, 1, 1]) / 100)
    with tempfile.TemporaryFile() as file:
        X = np.memmap(file, np.float32, shape=(n_rows, 64))
        for rows in np.split(np.arange(n_rows), 100):
            X[rows] = centers[y[rows]] + rng.standard_normal((len(rows), 64), np.float32)
        for name in "margin", "badge", "auto", "coreset", "typiclust", "uherding":
            largest = n_rows if name in ("margin", "badge", "auto") else n_rows // 10
            for size in largest // 10, largest:
                learner = ActiveLearner(MODEL, name, 1000, batch_size=200, random_state=0)
                tracemalloc.start()
                seconds = timed(learner.fit, X[:size], y[:size])[1]
                peak = tracemalloc.get_traced_memory()[1] / 1e6
                tracemalloc.stop()
                print(f"{name}, {size:,} rows: {seconds:.1f} s, {peak:.0f} MB")


def approximations():
    """First picks among 20,000 rows, made on samples and on all rows."""
    X, _ = make_rows(20_000, 16, 2)
    unit = normalize(X)

    def picks(strategy, n):
        learner = ActiveLearner(
            MODEL, strategy, n, batch_size=n, balance=None, random_state=0
        )
        return Campaign(learner, X).ask(n)

    for max_rows in 4096, 20_000:
        rows = picks(MaxHerding(max_rows), 100)
        cover = np.exp(-nearest_squared_distance(unit, unit[rows])).mean()
        print(f"herding on {max_rows:,} rows: mean cover {cover:.4f}")
    for members in 2048, 20_000:
        with patch.object(typiclust, "_MAX_MEMBERS", members):
            nearest = np.sort(squared_distances(X[picks("typiclust", 8)], X))[:, 1:21]
        print(f"TypiClust on {members:,} rows a cluster: spread {nearest.mean():.1f}")


ROWS = {row.__name__: row for row in (peer, overhead, scale, approximations)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().rows:
        print(f"\n{ROWS[name].__doc__}")
        ROWS[name]()
