"""The claim of Tifrea, Hill and Yang, on a fine-tuned net that fits its training set.

Sizes are cut down so that it runs on a CPU: ResNet-18 at 48 pixels, 4 x 250 labels.
Images are not augmented, or ten epochs would leave up to a seventh of them unfitted.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks import folders
from benchmarks.datasets import PRETRAINED, load_cifar, step_imbalanced
from benchmarks.report import accuracies, make_parser, run_all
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


def lay_out_celeba(folder: Path, root: Path) -> None:
    """Link the sample into CelebA's own layout; its validation faces are tested on too."""
    files = (folder / "images" / "celeba").resolve().glob("*.jpg")
    paths = {path.name.split("_")[1]: path for path in files}
    (root / "img_align_celeba").mkdir()
    for name, path in paths.items():
        (root / "img_align_celeba" / name).symlink_to(path)
    table = pd.read_csv(folder / "images" / "celeba.csv.zip", index_col="filename")
    table = table.loc[sorted(paths)]
    (root / "list_attr_celeba.txt").write_text(
        f"{len(table)}\n{table.to_csv(sep=' ', index_label=False)}"
    )
    parts = pd.Series(np.where(table.index > LAST_TRAINING_FACE, 2, 0), table.index)
    parts.to_csv(root / "list_eval_partition.txt", sep=" ", header=False)


SETS = {
    "cifar10_lt": lambda args, seed: step_imbalanced(
        load_cifar(args.data), folders.RARE_CLASSES, 0.1, seed
    ),
    "celeba": lambda args, seed: folders.celeba(args.celeba),
}


def load(name, seed, args):
    split = SETS[name](args, seed)
    rows = np.random.default_rng(seed).permutation(len(split.y))[:POOL_ROWS]
    subgroups = None if split.subgroups is None else split.subgroups[rows]
    return replace(split, X=split.X[rows], y=split.y[rows], subgroups=subgroups)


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
    with TemporaryDirectory() as scratch:
        args.celeba = Path(scratch)
        if "celeba" in args.sets:
            lay_out_celeba(args.data, args.celeba)
        table = run_all(run, args.sets, args).groupby(["data", "method"], sort=False)
    print(table.mean().join(table.worst.std().rename("sd of worst")).round(1).to_string())
