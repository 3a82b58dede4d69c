"""Latency of a Campaign on 1,000,000 x 50 rows with 10,000 labels."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from benchmarks.report import timed
from skal import ActiveLearner, Campaign

if __name__ == "__main__":
    X, y = make_classification(
        1_000_000, 50, n_informative=20, weights=[0.9], random_state=0
    )
    known = np.arange(10_000)
    names = pd.Index([f"ticket-{number:09d}" for number in range(len(y))])[::-1]

    def bare():
        return LogisticRegression().fit(X[known], y[known]).predict_proba(X)

    for strategy, ids in ("auto", None), ("margin", None), ("margin", names):
        learner = ActiveLearner(LogisticRegression(), strategy, 20_000, random_state=0)
        truth = pd.Series(y, ids)
        with tempfile.TemporaryDirectory() as folder:
            options, seconds = {"ids": ids, "path": Path(folder) / "labels.db"}, []
            campaign, first = timed(Campaign, learner, X, **options)
            campaign.tell(truth.index[known], y[known])
            for _ in range(7):
                campaign, opening = timed(Campaign, learner, X, **options)
                rows, asking = timed(campaign.ask, 100)
                _, telling = timed(campaign.tell, rows, truth[rows])
                seconds.append([opening, telling, asking, timed(bare)[1]])
                campaign.close()
        medians = 1000 * np.median(seconds, axis=0)
        report = "reopen {:.0f} ms, tell {:.1f} ms, ask(100) {:.0f} ms, bare {:.0f} ms"
        name = strategy if ids is None else f"{strategy}, string ids"
        print(f"{name}: first open {1000 * first:.0f} ms,", report.format(*medians))
