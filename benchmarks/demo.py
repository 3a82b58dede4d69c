"""Active against passive learning on scikit-learn's digits, with five digits made rare."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skal import ActiveLearner
from skal.metrics import worst_class_accuracy

BUDGET, SEEDS = 100, 10
METHODS = {
    "passive": {"strategy": "random", "balance": None},
    "passive, reweighted": {"strategy": "random", "balance": "reweight"},
    "margin sampling": {"strategy": "margin", "balance": None},
    "skal's default": {},
}


def run(seed):
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=seed)
    keep = (y < 5) | (np.random.default_rng(seed).random(len(y)) < 0.15)
    for method, settings in METHODS.items():
        learner = ActiveLearner(LogisticRegression(), budget=BUDGET, random_state=seed)
        predicted = learner.set_params(**settings).fit(X[keep], y[keep]).predict(X_test)
        yield {
            "method": method,
            "worst class": worst_class_accuracy(y_test, predicted),
            "average": np.mean(predicted == y_test),
        }


if __name__ == "__main__":
    results = pd.DataFrame([row for seed in range(SEEDS) for row in run(seed)])
    print(f"Digits with 5 to 9 made rare; {BUDGET} labels; test accuracy in percent,")
    print(f"mean of {SEEDS} seeds.\n")
    print((100 * results.groupby("method", sort=False).mean()).round(1).to_string())
