"""Latency of a Campaign on 1,000,000 x 50 rows with 10,000 labels."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from benchmarks.report import timed
from skal import ActiveLearner, Campaign

if __name__ == "__main__":
    X, y = make_classification(
        1_000_000, 50, n_informative=20, weights=[0.9], random_state=0
    )
    known = np.arange(10_000)

    def bare():
        return LogisticRegression().fit(X[known], y[known]).predict_proba(X)

    for strategy in "auto", "margin":
        learner = ActiveLearner(LogisticRegression(), strategy, 20_000, random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            path, seconds = Path(folder) / "labels.db", []
            Campaign(learner, X, path=path).tell(known, y[known])
            for _ in range(7):
                campaign, opening = timed(Campaign, learner, X, path=path)
                rows, asking = timed(campaign.ask, 100)
                _, telling = timed(campaign.tell, rows, y[rows])
                seconds.append([opening, telling, asking, timed(bare)[1]])
                campaign.close()
        medians = 1000 * np.median(seconds, axis=0)
        report = "reopen {:.0f} ms, tell {:.1f} ms, ask(100) {:.0f} ms, bare {:.0f} ms"
        print(f"{strategy}:", report.format(*medians))
