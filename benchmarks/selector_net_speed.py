"""CPU seconds, reference included, for a net to reach uniform training's worst class."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.base import clone
from skorch import NeuralNetClassifier
from torch import nn
from torchvision.models.resnet import BasicBlock

from benchmarks.datasets import load_cifar, step_imbalanced, with_pool
from benchmarks.report import cpu_seconds, make_parser
from benchmarks.scoreboard import measures, tasks
from skal import REDUCRSelector

#: The epochs of uniform training, and of the reference.
EPOCHS = {"MLP": (20, 5), "ResNet": (8, 3)}
WORK = [("MLP", "cifar10_lt"), ("MLP", "cifar100"), ("ResNet", "lt"), ("ResNet", "even")]


class MLP(nn.Sequential):
    def __init__(self, n_columns, n_classes, width=256):
        super().__init__(
            nn.Linear(n_columns, width), nn.ReLU(), nn.Linear(width, n_classes)
        )


class SmallResNet(nn.Sequential):
    """A stem and three residual blocks."""

    def __init__(self, n_columns, n_classes, width=16):
        def block(n_in, n_out):
            shortcut = nn.Sequential(nn.Conv2d(n_in, n_out, 1, 2), nn.BatchNorm2d(n_out))
            return BasicBlock(n_in, n_out, 2, shortcut)

        super().__init__(
            nn.Conv2d(n_columns, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU(),
            BasicBlock(width, width), block(width, 2 * width), block(2 * width, 4 * width),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, n_classes),
        )  # fmt: skip


def load_images(folder, name):
    """Return the first 25,000 images of CIFAR-10; "lt" cuts five classes to a tenth."""
    split = with_pool(load_cifar(folder), slice(25_000))
    split = replace(split, X_test=split.X_test[:5000], y_test=split.y_test[:5000])
    split = step_imbalanced(split, range(5, 10), 0.1, 0) if name == "lt" else split
    X, X_test = (np.moveaxis(X, 3, 1) / np.float32(64) - 2 for X in (split.X, split.X_test))
    return replace(split, X=X, X_test=X_test)


def load_features(folder, name):
    return tasks.standardised(folder, 0, getattr(tasks, name))


def measure(model, split):
    """Return the CPU seconds of a fit, and the worst class."""
    seconds = cpu_seconds(model.fit, split.X, split.y)
    return seconds, measures.quality(model, split)["worst"]


def race(name, data, args):
    """Double the selector's epochs until it is level, or slower than uniform training."""
    split = (load_features if name == "MLP" else load_images)(args.data, data)
    n_epochs, reference_epochs = EPOCHS[name]
    net = NeuralNetClassifier(
        MLP if name == "MLP" else SmallResNet,
        module__n_columns=split.X.shape[1],
        module__n_classes=len(set(split.y)),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.AdamW,
        lr=1e-3,
        batch_size=64,
        max_epochs=n_epochs,
        iterator_train__shuffle=True,
        iterator_valid__batch_size=512,
        train_split=None,
        verbose=0,
    )
    torch.manual_seed(0)
    budget, goal = measure(clone(net), split)
    print(f"{name} | {data} | uniform training: {budget:.1f} s / {goal:.1f}", flush=True)
    reference = clone(net).set_params(max_epochs=reference_epochs)
    # Class-balanced batches with the tuned decision show what needs no reference.
    for rule in "auto", "balanced":
        epochs, seconds, worst = 1, 0, -1
        while worst < goal and seconds < budget:
            model = clone(net).set_params(max_epochs=epochs)
            selector = REDUCRSelector(
                model, rule=rule, reference_estimator=reference, random_state=0
            )
            seconds, worst = measure(selector, split)
            print(f"  {rule}, {epochs} epochs: {seconds:.1f} s / {worst:.1f}", flush=True)
            epochs *= 2


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=EPOCHS, default=list(EPOCHS))
    args = parser.parse_args()
    for name, data in WORK:
        if name in args.rows:
            race(name, data, args)
