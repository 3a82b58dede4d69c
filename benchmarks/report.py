"""The command line, clocks and measures that the benchmarks share."""

import argparse
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skal.metrics import worst_group_accuracy


def make_parser(description, seeds=5):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="see docs/scoreboard.md")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--jobs", type=int, default=-1)
    return parser


def timed(function, *args, **kwargs):
    """Return the function's result and its seconds."""
    started = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - started


def cpu_seconds(function, *args, **kwargs):
    started = time.process_time()
    function(*args, **kwargs)
    return time.process_time() - started


@contextmanager
def clock(methods):
    """Yield a list whose sum is the time spent in some methods, named by their class."""
    spent = []

    def clocked(method):
        def call(*args, **kwargs):
            result, seconds = timed(method, *args, **kwargs)
            spent.append(seconds)
            return result

        return call

    with ExitStack() as patches:
        for owner, names in methods.items():
            for name in names:
                patches.enter_context(
                    patch.object(owner, name, clocked(getattr(owner, name)))
                )
        yield spent


def accuracies(model, split):
    predicted = model.predict(split.X_test)
    classes, counts = np.unique(split.y_test, return_counts=True)
    rarest = classes[counts.argmin()]
    claimed = split.y_test[predicted == rarest]
    return {
        "worst": 100 * worst_group_accuracy(split.y_test, predicted, split.subgroups_test),
        "average": 100 * np.mean(predicted == split.y_test),
        "rarest precision": 100 * np.sum(claimed == rarest) / max(1, len(claimed)),
    }


def run_all(run, names, args):
    """Call `run(name, seed, args)` for every data set and seed; return all its rows."""
    batches = Parallel(args.jobs)(
        delayed(run)(name, seed, args) for name in names for seed in range(args.seeds)
    )
    return pd.DataFrame([row for batch in batches for row in batch])
