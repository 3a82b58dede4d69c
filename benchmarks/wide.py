"""The default on embeddings, on many classes, and on groups that it is not told of."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks import embedded
from benchmarks.datasets import TABLES, load_table
from benchmarks.report import make_parser, run_all, timed
from skal import ActiveLearner
from skal.metrics import subgroup_report
from skal.strategies import ScikitActiveML

#: A loader and a budget for each set. The method was fixed before the HELD_OUT ones ran.
SETS = {
    "banking77 308": (embedded.banking77, 308),
    "banking77 770": (embedded.banking77, 770),
    "cifar10-lt": (embedded.cifar10_lt, 100),
    "cifar100": (embedded.cifar100, 1000),
    "celeba blond": (partial(embedded.celeba, label="Blond_Hair"), 1000),
    "framed": (partial(embedded.marked, mark=embedded.frame, classes=(1, 9)), 500),
    "adult": (None, 500),
    "law_school": (None, 500),
}
HELD_OUT = {
    "clinc150": (embedded.clinc150, 600),
    "banking77 words": (embedded.banking77_words, 500),
    "celeba big nose": (partial(embedded.celeba, label="Big_Nose"), 1000),
    "tinted": (partial(embedded.marked, mark=embedded.tint, classes=(3, 6)), 500),
}
N_ANNOTATED = 100


def peer(name):
    from skactiveml import pool

    strategies = {
        "TypiClust": pool.TypiClust(),
        "MaxHerding": pool.SubSamplingWrapper(
            pool.MaxHerding(), 4096, exclude_non_subsample=True
        ),
    }
    return {"strategy": ScikitActiveML(strategies[name]), "balance": "reweight"}


def settings_of(method):
    """Return the learner's settings, and for how many rows it is given the subgroup."""
    if method.startswith("skactiveml "):
        return peer(method.split()[1]), 0
    return {
        "default": ({}, 0),
        "margin, plain": ({"strategy": "margin", "balance": None}, 0),
        "random, reweighted": ({"strategy": "random", "balance": "reweight"}, 0),
        "inferred": ({"infer_subgroups": True}, 0),
        "100 known": ({"infer_subgroups": True}, N_ANNOTATED),
        "told": ({}, np.inf),
    }.get(method, ({"strategy": method}, 0))


def tail(split, predicted):
    """The worst group's recall; among 20 classes or more, the mean of the worst tenth."""
    recalls = subgroup_report(split.y_test, predicted, split.subgroups_test).recall.dropna()
    return recalls.nsmallest(round(len(recalls) / 10) if len(recalls) >= 20 else 1).mean()


def run(name, seed, args):
    warnings.simplefilter("ignore")
    loader, budget = (SETS | HELD_OUT)[name]
    split = load_table(args.data, name, seed) if name in TABLES else loader(args.data)
    model = LogisticRegression(C=1 if name in TABLES else 20, max_iter=300)
    if args.drop_subgroup:
        marks = pd.factorize(split.subgroups)[0]
        kept = [abs(np.corrcoef(column, marks)[0, 1]) < 0.999 for column in split.X.T]
        split = replace(split, X=split.X[:, kept], X_test=split.X_test[:, kept])
    rows = []
    for method in args.methods:
        (settings, n_known), subgroups = settings_of(method), None
        if split.subgroups is not None and (n_known or args.drop_subgroup):
            is_known = np.random.default_rng(seed).permutation(len(split.y)) < (
                n_known or np.inf
            )
            subgroups = np.where(is_known, split.subgroups, None)
        learner = ActiveLearner(model, budget=budget, random_state=seed, **settings)
        _, seconds = timed(learner.fit, split.X, split.y, subgroups=subgroups)
        predicted = learner.predict(split.X_test)
        scores = {
            "tail": 100 * tail(split, predicted),
            "average": 100 * np.mean(predicted == split.y_test),
        }
        rows.append({"data": name, "method": method, "seconds": seconds, **scores})
    return rows


if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=10)
    parser.add_argument(
        "--sets", nargs="+", choices=SETS | HELD_OUT, default=list(SETS)[:4]
    )
    parser.add_argument(
        "--methods", nargs="+", default=["default", "uherding", "margin, plain"]
    )
    parser.add_argument(
        "--drop-subgroup",
        action="store_true",
        help="give the subgroup, but not as an input",
    )
    args = parser.parse_args()
    means = run_all(run, args.sets, args).groupby(["data", "method"], sort=False).mean()
    print(means.round(1).to_string())
