"""A run on raw rows, beside one on rows that were transformed beforehand."""

import numpy as np
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.datasets import SENTENCES, make_encoder
from benchmarks.report import make_parser, timed
from benchmarks.sources import read
from skal import ActiveLearner

MODEL = LogisticRegression(max_iter=200)


def learner(estimator, seed):
    return ActiveLearner(estimator, budget=500, random_state=seed)


def default_run(name, encoder, X, y, seeds):
    def inside(seed):
        learner(make_pipeline(encoder, MODEL), seed).fit(X, y)

    def beforehand(seed):
        learner(MODEL, seed).fit(clone(encoder).fit_transform(X), y)

    times = [[timed(f, seed)[1] for f in (inside, beforehand)] for seed in range(seeds)]
    ours, theirs = np.median(times, axis=0)
    counts = []
    counter = FunctionTransformer(lambda rows: counts.append(len(rows)) or rows)
    learner(make_pipeline(counter, encoder, MODEL), 0).fit(X, y)
    print(
        f"{name}: {ours:.2f} s against {theirs:.2f}, {ours / theirs:.2f} times; "
        f"{sum(counts) / len(y):.2f} passes over the pool"
    )


def grid_search(texts, y):
    """Twelve settings and three folds, each way on texts that no cache has met."""
    from skal.encoders import TextEncoder

    grid = {"strategy": ["auto", "margin", "badge", "random"], "epsilon": [0, 0.2, 0.5]}
    encoder = TextEncoder(SENTENCES)
    encoder.transform(["loads the model"])

    def search(estimator, X):
        GridSearchCV(ActiveLearner(estimator, budget=200, random_state=0), grid, cv=3).fit(
            X, y
        )

    ours = timed(search, make_pipeline(encoder, MODEL), [f"{t} !" for t in texts])[1]
    theirs = timed(lambda: search(MODEL, encoder.transform([f"{t} ?" for t in texts])))[1]
    print(f"grid search: {ours:.1f} s against {theirs:.1f}, {ours / theirs:.2f} times")


if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=9)
    parser.add_argument("--no-encoder", action="store_true")
    args = parser.parse_args()
    adult = read(args.data, "tabular/adult")[:12_000]
    default_run(
        "adult", make_encoder(), adult.drop(columns="target"), adult.target, args.seeds
    )
    mnli = read(args.data, "text/mnli")[:12_000]
    default_run("TF-IDF", TfidfVectorizer(), mnli.premise, mnli.target, args.seeds)
    if not args.no_encoder:
        grid_search(mnli.hypothesis[:3000], mnli.target[:3000])
