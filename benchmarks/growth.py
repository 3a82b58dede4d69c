"""How CPU time and memory grow with the job."""

import argparse
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits

from benchmarks.datasets import generate
from benchmarks.report import cpu_seconds
from skal import REDUCRSelector


def selector_rows():
    """Seconds of the selector with LightGBM, as the rows double."""
    split = generate("3%", 4_000_000, 0, seed=0)
    model = LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1)
    for n_rows in 500_000, 1_000_000, 2_000_000, 4_000_000:
        selector = REDUCRSelector(model, random_state=0)
        seconds = cpu_seconds(selector.fit, split.X[:n_rows], split.y[:n_rows])
        print(f"{n_rows:,} rows: {seconds:.1f} s")


def selector_stream():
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
    tracemalloc.stop()
    print(pd.Series(peaks, name="peak MB").to_frame().T.to_string())


ROWS = {row.__name__: row for row in (selector_rows, selector_stream)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for name in parser.parse_args().rows:
            print(f"\n{ROWS[name].__doc__}")
            ROWS[name]()
