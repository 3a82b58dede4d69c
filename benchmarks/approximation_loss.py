"""What TypiClust and herding lose by working on samples, beside their exact forms."""

import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from benchmarks.datasets import Split, load_cifar_features, load_pairs, load_table
from benchmarks.learner_speed import MODEL, make_rows
from benchmarks.report import accuracies, make_parser, timed
from skal import ActiveLearner
from skal.data.distances import Points
from skal.strategies import MaxHerding, typiclust

N_LABELS = 100
MAX_KERNEL_ROWS = 20_000


def splits(folder):
    yield "letter", load_table(folder, "letter", seed=0)
    yield "MNLI, TF-IDF", load_pairs(folder, "mnli", seed=0)
    cifar = load_cifar_features(folder)
    pool = cifar.X[:MAX_KERNEL_ROWS], cifar.y[:MAX_KERNEL_ROWS]
    yield "CIFAR-10 features", Split(*pool, None, cifar.X_test, cifar.y_test, None)
    X, y = make_rows(1_010_000, 64, 8)
    X = X.astype(np.float32)
    yield (
        "1,000,000 rows",
        Split(X[10_000:], y[10_000:], None, X[:10_000], y[:10_000], None),
    )


def choose(strategy, split, seed):
    """Return one batch of picks, and the accuracy and time of a fit on them."""
    learner = ActiveLearner(MODEL, strategy, N_LABELS)
    learner.set_params(batch_size=N_LABELS, balance=None, random_state=seed)
    seconds = timed(learner.fit, split.X, split.y)[1]
    accuracy = accuracies(learner, split)["average"]
    return learner.labeled_indices_, {"accuracy": accuracy, "seconds": seconds}


def spread(X, cluster):
    """Return the mean squared distance from a row to its cluster's mean."""
    members = sparse.csr_array((np.ones(len(cluster)), (cluster, np.arange(len(cluster)))))
    explained = row_norms(members @ X, squared=True) / np.bincount(cluster).clip(min=1)
    total = row_norms(X, squared=True).sum(dtype=np.float64)
    return (total - explained.sum()) / len(cluster)


def typiclust_row(split, seed, is_exact):
    """Measure the spread of the clusters, and of each pick's 20 nearest rows."""
    sampled, found = typiclust.find_clusters, []

    def cluster(X, n_clusters, rng):
        exact = KMeans(n_clusters, random_state=seed)
        found.append(exact.fit_predict(X) if is_exact else sampled(X, n_clusters, rng))
        return found[-1].copy()

    members = len(split.y) if is_exact else typiclust._MAX_MEMBERS
    with patch.multiple(typiclust, find_clusters=cluster, _MAX_MEMBERS=members):
        picks, row = choose("typiclust", split, seed)
    nearest = np.sort(Points(split.X).between(picks, slice(None)))[:, 1:21]
    return {**row, "clusters": spread(split.X, found[0]), "neighbours": nearest.mean()}


def herding_row(split, seed, is_exact):
    """Measure how well the picks cover the whole pool."""
    picks, row = choose(MaxHerding(len(split.y)) if is_exact else "maxherding", split, seed)
    return {**row, "cover": np.exp(-Points(normalize(split.X)).nearest(picks)).mean()}


if __name__ == "__main__":
    args = make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    for name, split in splits(args.data):
        is_large = len(split.y) > MAX_KERNEL_ROWS
        table = {
            (measure.__name__[:-4], form): pd.DataFrame(
                measure(split, seed, form == "exact")
                for seed in range(1 if is_large else args.seeds)
            ).mean()
            for measure in ([typiclust_row] if is_large else [typiclust_row, herding_row])
            for form in ("skal", "exact")
        }
        print(f"\n{name}\n{pd.DataFrame(table).T.round(3).fillna('').to_string()}")
