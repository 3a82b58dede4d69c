"""The table of the REDUCR paper, with one checkpoint rule for all.

The quick setting is a small skorch net on frozen features. With --full it is the paper's
ResNet-18 or BERT, which needs a GPU.
"""

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from skorch import NeuralNetClassifier

from benchmarks import paper_data
from benchmarks.datasets import (
    PRETRAINED,
    TEXTS,
    load_cifar,
    load_cifar_features,
    load_text_features,
)
from benchmarks.report import make_parser, timed
from benchmarks.sources import read
from skal import REDUCRSelector
from skal.nets import ResNetClassifier

SUPERCLASSES = """
beaver dolphin otter seal whale; aquarium_fish flatfish ray shark trout;
orchid poppy rose sunflower tulip; bottle bowl can cup plate;
apple mushroom orange pear sweet_pepper; clock keyboard lamp telephone television;
bed chair couch table wardrobe; bee beetle butterfly caterpillar cockroach;
bear leopard lion tiger wolf; bridge castle house road skyscraper;
cloud forest mountain plain sea; camel cattle chimpanzee elephant kangaroo;
fox porcupine possum raccoon skunk; crab lobster snail spider worm;
baby boy girl man woman; crocodile dinosaur lizard snake turtle;
hamster mouse rabbit shrew squirrel; maple_tree oak_tree palm_tree pine_tree willow_tree;
bicycle bus motorcycle pickup_truck train; lawn_mower rocket streetcar tank tractor
"""
#: Epochs of the model and of each reference in the full setting.
EPOCHS = {
    "cifar10": (175, 20),
    "cifar100": (175, 20),
    "cinic10": (150, 20),
    "clothing1m": (50, 25),
    "mnli": (30, 10),
    "qqp": (30, 30),
}
METHODS = {
    **{
        rule: {"rule": rule, "balance": None}
        for rule in ("uniform", "train_loss", "rho_loss", "reducr")
    },
    "class-balanced": {"rule": "balanced", "balance": None},
    "class-balanced, tuned": {"rule": "balanced"},
    "default": {},
}


class Transformer(torch.nn.Module):
    def __init__(self, name, n_classes):
        from transformers import AutoModelForSequenceClassification

        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(
            name, num_labels=n_classes
        )

    def forward(self, **tokens):
        return self.model(**tokens).logits


def cifar100_superclasses():
    groups = [group.split() for group in SUPERCLASSES.split(";")]
    parent = {name: index for index, group in enumerate(groups) for name in group}
    return dict(
        enumerate(parent[name] for name in sorted(parent))
    )  # labels are alphabetical


def load(args, rng):
    """Return the split and the holdout."""
    if args.set in ("cinic10", "clothing1m"):
        return getattr(paper_data, args.set)(args.data)
    if args.set in TEXTS:
        return paper_data.cut_text(*load_pairs(args), args.set)
    split = (load_cifar if args.full else load_cifar_features)(args.data, args.set)
    return halve(split, args.rare, args.share, rng)


def halve(split, rare, share, rng):
    """Return the split with half of its pool, and the other half as the holdout."""
    halves = [np.arange(start, len(split.y), 2) for start in (0, 1)]
    if rare is not None:  # resampled with replacement, as in the paper
        chances = np.where(split.y == rare, share, (1 - share) / 9)
        halves = [
            rng.choice(rows, len(rows), p=chances[rows] / chances[rows].sum())
            for rows in halves
        ]
    pool, holdout = ((split.X[rows], split.y[rows]) for rows in halves)
    return paper_data.with_holdout(pool, holdout, (split.X_test, split.y_test))


def load_pairs(args):
    if not args.full:
        return load_text_features(args.data, args.set)
    from transformers import AutoTokenizer

    if args.data and (args.data / "train.tsv").exists():
        frame = paper_data.glue(args.data, args.set)
    else:
        frame = read(args.data, f"text/{args.set}")
        frame = frame[[*TEXTS[args.set][1:], "target"]]
    first, second, y = (frame[name][: args.max_rows].tolist() for name in frame)
    options = {
        "padding": "max_length",
        "truncation": True,
        "max_length": 128,
        "return_tensors": "np",
    }
    return dict(
        AutoTokenizer.from_pretrained(args.transformer)(first, second, **options)
    ), np.array(y)


def make_nets(args, split):
    """Return the model and the reference."""
    n_classes, epochs = len(set(split.y)), EPOCHS[args.set] if args.full else (30, 8)
    epochs = (args.epochs,) * 2 if args.epochs else epochs
    common = {
        "criterion": torch.nn.CrossEntropyLoss,
        "optimizer": torch.optim.AdamW,
        "verbose": 0,
    }
    common |= {"iterator_train__shuffle": True, "iterator_valid__batch_size": 512}
    batches = 32, 320
    if args.set in TEXTS and args.full:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        net = NeuralNetClassifier(
            Transformer,
            module__name=args.transformer,
            module__n_classes=n_classes,
            lr=1e-6,
            device=device,
            **common,
        )
        batches = 3, 32
    elif args.full or split.X.ndim == 1:
        weights = PRETRAINED if args.set == "clothing1m" or not args.full else None
        net = ResNetClassifier(weights=weights, frozen=not args.full, flip=True)
    else:
        layers = (
            torch.nn.Linear(split.X.shape[1], 128),
            torch.nn.ReLU(),
            torch.nn.Linear(128, n_classes),
        )
        net = NeuralNetClassifier(torch.nn.Sequential(*layers), lr=1e-3, **common)
    return [
        clone(net).set_params(max_epochs=n, batch_size=size)
        for n, size in zip(epochs, batches, strict=True)
    ]


def run(args, seed):
    torch.manual_seed(seed)
    split, holdout = load(args, np.random.default_rng(seed))
    net, reference = make_nets(args, split)
    parents = cifar100_superclasses() if args.set == "cifar100" else None
    selector = REDUCRSelector(
        net, reference_estimator=reference, superclasses=parents, random_state=seed
    )
    selector.set_params(gamma=4 if args.set in TEXTS else 9)
    for method, settings in METHODS.items():
        fitted, seconds = timed(
            clone(selector).set_params(**settings).fit, split.X, split.y, **holdout
        )
        is_right = pd.Series(100.0 * (fitted.predict(split.X_test) == split.y_test))
        worst = is_right.groupby(split.y_test).mean().min()
        yield {
            "method": method,
            "worst": worst,
            "average": is_right.mean(),
            "seconds": seconds,
        }


if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=3)
    parser.add_argument("set", choices=EPOCHS)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--rare", type=int, help="the CIFAR-10 class to under-sample")
    parser.add_argument("--share", type=float, default=0.01, help="its share of the rows")
    parser.add_argument("--transformer", default="google-bert/bert-base-uncased")
    parser.add_argument("--epochs", type=int, help="shorten a trial run")
    parser.add_argument("--max-rows", type=int, help="shorten a trial run on text")
    args = parser.parse_args()
    if args.set in ("cinic10", "clothing1m") and not args.data:
        parser.error(f"{args.set} needs --data, the folder that its makers ship")
    results = pd.DataFrame([row for seed in range(args.seeds) for row in run(args, seed)])
    print(results.groupby("method", sort=False).agg(["mean", "sem"]).round(1).to_string())
