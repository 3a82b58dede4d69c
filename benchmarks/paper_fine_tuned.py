"""The claim of Tifrea, Hill and Yang, on a fine-tuned net that fits its training set.

Sizes are cut down so that it runs on a CPU: ResNet-18 at 48 pixels, 4 x 250 labels.
Images are not augmented, or ten epochs would leave up to a seventh of them unfitted.
"""

import numpy as np

from benchmarks import paper_data
from benchmarks.datasets import (
    PRETRAINED,
    load_cifar,
    split_by_mask,
    step_imbalanced,
    with_pool,
)
from benchmarks.report import accuracies, make_parser, run_all
from benchmarks.sources import celeba_sample
from skal import ActiveLearner
from skal.nets import ResNetClassifier

POOL_ROWS = 10_000
LAST_TRAINING_FACE = "162770.jpg"
METHODS = {
    "skal": {},
    "U-AL": {"strategy": "margin", "balance": None},
    "PL+ERM": {"strategy": "random", "balance": None},
    "PL+RW": {"strategy": "random", "balance": "reweight"},
}


def load_celeba(folder):
    """Return the sample's faces; its validation faces are tested on too."""
    faces = celeba_sample(folder).sort_index()
    y, subgroups = (faces[["Blond_Hair", "Male"]] > 0).to_numpy(int).T
    is_test = faces.index > LAST_TRAINING_FACE
    return split_by_mask(faces.path.to_numpy(), y, is_test, subgroups)


SETS = {
    "cifar10_lt": lambda args, seed: step_imbalanced(
        load_cifar(args.data), paper_data.RARE_CLASSES, 0.1, seed
    ),
    "celeba": lambda args, seed: load_celeba(args.data),
}


def load(name, seed, args):
    split = SETS[name](args, seed)
    rows = np.random.default_rng(seed).permutation(len(split.y))[:POOL_ROWS]
    return with_pool(split, rows)


def fit(method, split, seed):
    """Only the reweighted baseline is told the subgroups."""
    net = ResNetClassifier(
        weights=PRETRAINED, image_size=48, crop=False, lr=2e-3, batch_size=64
    )
    learner = ActiveLearner(
        net, budget=1000, n_initial=250, batch_size=250, random_state=seed
    )
    subgroups = split.subgroups if method == "PL+RW" else None
    return learner.set_params(**METHODS[method]).fit(split.X, split.y, subgroups=subgroups)


def describe(learner, split):
    """Return test accuracies, the accuracy on the labels and how many of them are rare."""
    rows = learner.labeled_indices_
    groups = split.y if split.subgroups is None else 2 * split.y + split.subgroups
    sizes = np.bincount(groups)
    return {
        **accuracies(learner, split),
        "training accuracy": 100 * learner.score(split.X[rows], split.y[rows]),
        "minority share": 100 * np.mean(sizes[groups[rows]] < sizes.max() / 5),
    }


def run(name, seed, args):
    split = load(name, seed, args)
    return [
        {"data": name, "method": method, **describe(fit(method, split, seed), split)}
        for method in args.methods
    ]


if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=3)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()
    table = run_all(run, args.sets, args).groupby(["data", "method"], sort=False)
    print(table.mean().join(table.worst.std().rename("sd of worst")).round(1).to_string())
