"""Speed beside scikit-activeml, overhead on varied inputs, and scale."""

import argparse
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, make_scorer
from sklearn.pipeline import make_pipeline

from benchmarks.datasets import make_encoder
from benchmarks.report import clock, timed
from skal import ActiveLearner, Campaign, REDUCRSelector
from skal.metrics import make_worst_group_scorer, worst_class_accuracy
from skal.strategies import STRATEGIES

MODEL = LogisticRegression(max_iter=200)
ESTIMATOR_METHODS = {
    LogisticRegression: ["fit", "predict", "predict_proba"],
    ColumnTransformer: ["fit_transform", "transform"],
}


def best_of(n, function, *args):
    """Return the least time of `n` calls, or of fewer if they take over ten seconds."""
    times = []
    while len(times) < n and sum(times) < 10:
        times.append(timed(function, *args)[1])
    return min(times)


def make_rows(n_rows, width, n_classes):
    return make_classification(
        n_rows,
        width,
        n_informative=min(width, 32),
        n_redundant=0,
        n_classes=n_classes,
        random_state=0,
    )


def race(X, y, n_initial, batch_size):
    """Return both libraries' seconds for four rounds of each strategy that they share."""
    from skactiveml import pool
    from skactiveml.classifier import SklearnClassifier

    theirs = {
        "margin": pool.UncertaintySampling("margin_sampling"),
        "entropy": pool.UncertaintySampling("entropy"),
        "least_confidence": pool.UncertaintySampling("least_confident"),
        "typiclust": pool.TypiClust(),
        "coreset": pool.CoreSet(),
        "badge": pool.Badge(),
        "maxherding": pool.SubSamplingWrapper(  # on as many rows as skal's kernel has
            pool.MaxHerding(), 4096, exclude_non_subsample=True
        ),
    }

    def run_peer(name):
        known = np.full(len(y), np.nan)
        first = np.random.default_rng(0).choice(len(y), n_initial, replace=False)
        known[first] = y[first]
        model = SklearnClassifier(MODEL, classes=np.unique(y))
        needs = {} if name in ("typiclust", "coreset", "maxherding") else {"clf": model}
        for _ in range(4):
            rows = theirs[name].query(X, known, batch_size=batch_size, **needs)
            known[rows] = y[rows]
        model.fit(X, known)

    def ours(name):
        learner = ActiveLearner(MODEL, name, n_initial + 4 * batch_size, balance=None)
        learner.set_params(n_initial=n_initial, batch_size=batch_size).fit(X, y)

    table = {name: [best_of(5, ours, name), best_of(5, run_peer, name)] for name in theirs}
    table = pd.DataFrame(table, index=["skal", "scikit-activeml"]).T
    return table.assign(ratio=table["scikit-activeml"] / table.skal).round(3)


def peer():
    """A whole run on 15,000 x 96, 8 classes, 200 + 4 x 100 labels; seconds."""
    print(race(*make_rows(15_000, 96, 8), 200, 100))


def peer_elsewhere():
    """The same on the other arrays, with a tenth of the budget and then 4 x 10 labels."""
    for label, _, X, y, budget in varied_inputs():
        if isinstance(X, np.ndarray):  # the peer takes neither sparse rows nor strings
            print(f"{label}\n{race(X, y, max(10, budget // 10), 10)}")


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


def paths(model, X, y, budget):
    """Yield each public path as a name and a call."""
    for name in filter("bald".__ne__, STRATEGIES):  # BALD needs an ensemble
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
    by_class = make_scorer(worst_class_accuracy)
    scorer = make_worst_group_scorer("x0") if hasattr(X, "iloc") else by_class
    yield "scorer", partial(scorer, learner, X, y)
    yield "(scikit-learn's)", partial(get_scorer("balanced_accuracy"), learner, X, y)
    row = X[:1]
    yield "predict 100 x one row", lambda: [learner.predict(row) for _ in range(100)]


def time_path(call):
    """Return a call's seconds, and those inside the estimator; the median run's."""
    runs = []
    while len(runs) < 21 and sum(seconds for seconds, _ in runs) < 1:
        with clock(ESTIMATOR_METHODS) as spent:
            runs.append((timed(call)[1], sum(spent)))
    return sorted(runs)[(len(runs) - 1) // 2]


def overhead():
    """Milliseconds of each path, and in brackets what skal adds to the estimator's own."""
    table = {}
    for label, *arguments in varied_inputs():
        for name, call in paths(*arguments):
            seconds, own = time_path(call)
            added = f"+{100 * (seconds / own - 1):.0f}%"
            table.setdefault(label, {})[name] = f"{1000 * seconds:.1f} ({added})"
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


ROWS = {row.__name__: row for row in (peer, peer_elsewhere, overhead, scale)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().rows:
        print(f"\n{ROWS[name].__doc__}")
        ROWS[name]()
