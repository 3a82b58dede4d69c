"""The experiments of Tifrea, Hill and Yang on active learning under imbalance.

The quick setting is logistic regression on frozen features of CIFAR10-LT. With --full
it is the paper's ResNet-50, which needs a GPU.
"""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV

from benchmarks.datasets import load_cifar, load_cifar_features, step_imbalanced
from benchmarks.report import make_parser
from skal import ActiveLearner, compare
from skal.metrics import worst_class_accuracy

FOLDERS = ("cifar10_lt", "svhn_lt", "waterbirds", "celeba")


def setting(args):
    """Return the data and the learner with the paper's schedule."""
    if args.folder:
        from benchmarks import paper_data

        split = getattr(paper_data, args.folder)(args.data)
    else:
        split = (load_cifar if args.full else load_cifar_features)(args.data)
        split = step_imbalanced(split, range(5, 10), 0.1, seed=0)
    model = LogisticRegression(C=0.01, max_iter=200)
    if args.full or args.folder:
        from skal.nets import ResNetClassifier

        weights = (
            "timm/resnet50.a1_in1k" if args.folder in FOLDERS[2:] or not args.full else None
        )
        model = ResNetClassifier(
            "resnet50", weights=weights, frozen=not args.full, flip=args.folder != "svhn_lt"
        )
    first, batch = (500, 200) if args.folder == "waterbirds" else (1000, 500)
    learner = ActiveLearner(model, "margin", first + 10 * batch, balance=None)
    return split, learner.set_params(n_initial=first, batch_size=batch)


def compare_on(learners, split, args):
    """Compare, and add the share of the labels in groups smaller than the average one."""
    result = compare(
        learners, **vars(split), n_repeats=args.seeds, n_jobs=args.jobs, random_state=0
    )
    titles = pd.Series(split.y).astype(str)
    if split.subgroups is not None:
        titles += ", " + pd.Series(split.subgroups).astype(str)
    sizes = titles.value_counts()
    rare = result.groups[result.groups.group.isin(sizes.index[sizes < sizes.mean()])]
    shares = (
        rare.groupby(["learner", "repeat", "n_labels"]).share.sum().rename("rare_share")
    )
    return replace(result, curves=result.curves.join(shares, on=shares.index.names))


def curves(args):
    """Accuracy and minority share against labels."""
    split, learner = setting(args)
    variants = {
        "skal": {"strategy": "auto", "balance": "auto"},
        "U-AL": {},
        "U-AL+RW": {"balance": "reweight"},
        "coreset": {"strategy": "coreset"},
        "BADGE": {"strategy": "badge"},
        "SMOTE": {"strategy": "random", "sampler": SMOTE()},
        "undersampling": {"strategy": "random", "sampler": RandomUnderSampler()},
        "PL+ERM": {"strategy": "random"},
        "PL+RW": {"strategy": "random", "balance": "reweight"},
    }
    if split.X.ndim == 1:  # files cannot be interpolated
        del variants["SMOTE"]
    learners = {
        name: clone(learner).set_params(**settings) for name, settings in variants.items()
    }
    result = compare_on(learners, split, args)
    print(result.summary().round(3).to_string())
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
    for metric, ax in zip(
        ("worst_group_accuracy", "accuracy", "rare_share"), axes, strict=True
    ):
        result.plot(metric, ax=ax)
    Path("build").mkdir(exist_ok=True)
    figure.savefig("build/paper_active.png")


def epsilon(args):
    """The random share of each batch, as a grid search on the pool."""
    split, learner = setting(args)
    scoring = {
        "worst class": make_scorer(worst_class_accuracy),
        "average": "balanced_accuracy",
    }
    grid = {"epsilon": [0, 0.2, 0.5, 0.8, 1]}
    search = GridSearchCV(
        learner.set_params(random_state=0),
        grid,
        scoring=scoring,
        refit=False,
        cv=args.seeds,
        n_jobs=args.jobs,
    )
    table = pd.DataFrame(search.fit(split.X, split.y).cv_results_).set_index(
        "param_epsilon"
    )
    print((100 * table.filter(regex="(mean|std)_test")).round(1).to_string())


def query_weight(args):
    """The weight of the rare classes in the querying model."""
    split, learner = setting(args)
    counts, learners = np.bincount(split.y), {}
    for weight in 0.3, 1, 3, 10, 30:
        weights = np.where(counts < counts.mean(), weight, 1.0)
        if isinstance(learner.estimator, LogisticRegression):
            settings = {"estimator__class_weight": dict(enumerate(weights))}
        else:
            import torch

            settings = {"estimator__criterion__weight": torch.tensor(weights).float()}
        learners[f"weight {weight}"] = clone(learner).set_params(**settings)
    result = compare_on(learners, split, args)
    print(result.summary()[["rare_share", "worst_group_accuracy", "accuracy"]].round(3))


def gaussians(args):
    """Two Gaussians in 10 dimensions, 20 + 180 labels, 200 draws for each imbalance."""

    def draw(rng, n_rows, rate):
        y = (rng.random(n_rows) < rate).astype(int)
        return rng.normal(size=(n_rows, 10)) + 3 * np.outer(y, np.eye(10)[0]), y

    rows = []
    for rate in 0.3, 0.1, 0.03, 0.01:
        for seed in range(200):
            rng = np.random.default_rng(seed)
            (X, y), test = draw(rng, 10_000, rate), draw(rng, 4000, 0.5)
            known = np.full(len(y), None)
            first = [*np.flatnonzero(y)[:1], *range(len(y) - 19, len(y))]  # both classes
            known[first] = y[first]
            for name, settings in {
                "U-AL+ERM": ("margin", None),
                "PL+RW": ("random", "reweight"),
            }.items():
                learner = ActiveLearner(
                    None, settings[0], 200, balance=settings[1], random_state=seed
                )
                learner.fit(X, known, oracle=y.__getitem__)
                worst = 100 * worst_class_accuracy(test[1], learner.predict(test[0]))
                rows.append(
                    {
                        "rate": rate,
                        "method": name,
                        "minority": 100 * learner.labels_.mean(),
                        "worst": worst,
                    }
                )
    table = pd.DataFrame(rows).groupby(["rate", "method"], sort=False)
    print(table.agg({"minority": "mean", "worst": ["mean", "std"]}).round(1))


EXPERIMENTS = {f.__name__: f for f in (curves, epsilon, query_weight, gaussians)}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--full", action="store_true")
    parser.add_argument(
        "--folder", choices=FOLDERS, help="read this set from its maker's folder"
    )
    args = parser.parse_args()
    if args.folder and not args.data:
        parser.error("--folder needs --data, the folder that the set's makers ship")
    args.jobs = 1 if args.full else args.jobs
    warnings.simplefilter("ignore", ConvergenceWarning)
    EXPERIMENTS[args.experiment](args)
