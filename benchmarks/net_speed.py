"""Speed of ResNetClassifier beside skorch. With a GPU, the rows run at full size."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.base import clone
from skorch import NeuralNetClassifier
from skorch.callbacks import LRScheduler
from torch.optim.lr_scheduler import OneCycleLR
from torchvision.models import resnet18, resnet50
from torchvision.transforms import v2

from benchmarks.datasets import PRETRAINED, load_cifar, step_imbalanced
from benchmarks.report import accuracies, clock, make_parser, timed
from skal import ActiveLearner
from skal.active.query import Query
from skal.models.net import NetAdapter
from skal.nets import ResNetClassifier, backbone, runtime
from skal.strategies import STRATEGIES

GPU = torch.cuda.is_available()
TO_FLOAT = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45] * 3, [0.25] * 3)]


class Transformed(torch.utils.data.Dataset):
    """Images or files with the usual per-image transforms."""

    def __init__(self, X, y, size, augment):
        self.X, self.y = X, y
        crop = [
            v2.RandomCrop(size, size // 8, padding_mode="reflect"),
            v2.RandomHorizontalFlip(),
        ]
        self.transform = v2.Compose([v2.ToImage(), *(crop if augment else []), *TO_FLOAT])

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        image = self.X[row]
        return self.transform(
            Image.open(image) if isinstance(image, str) else image
        ), self.y[row]


class TunedNet(NeuralNetClassifier):
    """skorch with channels-last and, where the hardware has it, bfloat16."""

    def infer(self, x, **fit_params):
        x = x.to(self.device, non_blocking=True, memory_format=torch.channels_last)
        with runtime.fast_precision(x.device):
            return self.module_(x).float()


def skorch_net(module, n_rows, epochs, batch_size, lr, tuned):
    steps = epochs * -(-n_rows // batch_size)
    schedule = LRScheduler(
        OneCycleLR, step_every="batch", max_lr=lr, total_steps=steps, pct_start=0.25,
        anneal_strategy="linear", cycle_momentum=False,
    )  # fmt: skip
    settings = {"optimizer__fused": True} if tuned else {}
    if tuned and GPU:
        for loader in "iterator_train", "iterator_valid":
            for option in "pin_memory", "persistent_workers":
                settings[f"{loader}__{option}"] = True
            settings[f"{loader}__num_workers"] = 8
    return (TunedNet if tuned else NeuralNetClassifier)(
        module.to(memory_format=torch.channels_last) if tuned else module,
        criterion=torch.nn.CrossEntropyLoss,
        optimizer=torch.optim.AdamW,
        max_epochs=epochs,
        batch_size=batch_size,
        iterator_train__shuffle=True,
        train_split=None,
        callbacks=[schedule],
        device="cuda" if GPU else "cpu",
        verbose=0,
        **settings,
    )


def train_resnet(name, split, n_rows, epochs, batch_size, n_test=10_000):
    """Return images a second and test accuracy of ResNet-18, start-up included."""
    X, y = split.X[:n_rows], split.y[:n_rows]
    X_test, y_test = split.X_test[:n_test], split.y_test[:n_test]
    if name == "skal":
        net = ResNetClassifier(flip=True, max_epochs=epochs, batch_size=batch_size)
    else:
        module = resnet18(num_classes=10)
        module.conv1 = torch.nn.Conv2d(3, 64, 3, 1, 1, bias=False)
        module.maxpool = torch.nn.Identity()
        net = skorch_net(module, len(y), epochs, batch_size, 3e-3, "tuned" in name)
        X, X_test = Transformed(X, y, 32, True), Transformed(X_test, y_test, 32, False)
    _, seconds = timed(net.fit, X, y)
    return epochs * len(y) / seconds, 100 * np.mean(net.predict(X_test) == y_test)


def training(split):
    """ResNet-18 at two batch sizes."""
    n_rows, epochs, n_test = (6016, 40, 10_000) if GPU else (1024, 10, 2000)
    ResNetClassifier(max_epochs=1).fit(split.X[:256], split.y[:256])  # loads the kernels
    for size in 128, 32:
        for name in "stock skorch", "tuned skorch", "skal":
            rate, accuracy = train_resnet(name, split, n_rows, epochs, size, n_test)
            print(f"batch {size}, {name}: {rate:,.0f} images/s, accuracy {accuracy:.1f}%")


def report_run(name, learner, split):
    _, seconds = timed(learner.fit, split.X, split.y)
    scores = accuracies(learner, split)
    print(
        f"{name}: {seconds:.0f} s,", {key: round(float(v), 1) for key, v in scores.items()}
    )


def frozen(split):
    """Frozen pretrained ResNets on 5,000 images, for ten rounds."""
    split = step_imbalanced(split, range(10), 0.1, seed=0)
    for name in "resnet18", "resnet50":
        net = ResNetClassifier(name, weights=f"timm/{name}.a1_in1k", frozen=True)
        report_run(f"frozen {name}", ActiveLearner(net, budget=500, random_state=0), split)


def long_tail(split):
    """CIFAR10-LT with 1,000 + 10 x 500 labels, from scratch; on a CPU, random ones only."""
    split = step_imbalanced(split, range(5, 10), 0.1, seed=0)
    runs = [
        ("resnet18", "random", None),
        ("resnet18", "margin", None),
        ("resnet18", "random", "reweight"),
        ("resnet18", "auto", "auto"),
        ("resnet50", "auto", "auto"),
    ]
    for architecture, strategy, balance in runs if GPU else runs[:1]:
        learner = ActiveLearner(ResNetClassifier(architecture, flip=True), strategy, 6000)
        learner.set_params(n_initial=1000, batch_size=500, balance=balance, random_state=0)
        report_run(f"{architecture}, {strategy}, balance={balance}", learner, split)


def choosing(split):
    """The part of a CIFAR10-LT run that chooses rows; on a CPU, with a frozen net."""
    split = step_imbalanced(split, range(5, 10), 0.1, seed=0)
    net = ResNetClassifier(flip=True, weights=None if GPU else PRETRAINED, frozen=not GPU)
    images = net.open_images(split.X)[0]  # shared, so that a frozen net embeds them once
    clone(net).set_params(max_epochs=1).fit(images, split.y)
    for strategy in filter("bald".__ne__, STRATEGIES):  # BALD needs dropout
        learner = ActiveLearner(net, strategy, 6000, n_initial=1000, batch_size=500)
        learner.set_params(balance=None, random_state=0)
        with (
            clock({Query: ["_select"]}) as rounds,
            clock({NetAdapter: ["_forward"]}) as passes,
        ):
            seconds = timed(learner.fit, images, split.y)[1]
        print(
            f"{strategy}: choosing takes {sum(rounds):.2f} s of {seconds:.1f}; the net's "
            f"predictions take {sum(passes):.2f} s"
        )


def time_photographs(split, n_files, batch, epochs, n_rounds=10):
    """Return the seconds of margin sampling on JPEG files: skal's and tuned skorch's."""
    y = split.y[:n_files]
    with tempfile.TemporaryDirectory() as folder:
        # Random weights take as long to fine-tune as trained ones, and need no download.
        weights = Path(folder) / "resnet50.pt"
        torch.save(resnet50(zero_init_residual=True).state_dict(), weights)
        paths = np.array(
            [str(Path(folder) / f"{row}.jpg") for row in range(n_files)], object
        )

        def save(path, pixels):
            Image.fromarray(pixels).resize((224, 224)).save(path)

        with ThreadPoolExecutor() as pool:
            list(pool.map(save, paths, split.X))

        def by_hand():
            rows = np.arange(batch)
            while True:
                module = backbone._pretrained_body("resnet50", weights)
                module.fc = torch.nn.Linear(2048, 10)
                net = skorch_net(module, len(rows), epochs, 128, 1e-3, tuned=True)
                net.fit(Transformed(paths[rows], y[rows], 224, True), y[rows])
                if len(rows) == n_rounds * batch:
                    return net
                top = np.sort(net.predict_proba(Transformed(paths, y, 224, False)))
                margin = top[:, -1] - top[:, -2]
                margin[rows] = np.inf
                rows = np.concatenate([rows, margin.argsort()[:batch]])

        net = ResNetClassifier("resnet50", weights=weights, flip=True, max_epochs=epochs)
        learner = ActiveLearner(
            net, "margin", n_rounds * batch, batch_size=batch, balance=None, random_state=0
        )
        backbone._pretrained_body("resnet50", weights)  # so that its reading is not timed
        if not GPU:  # so short a run is mostly the building of kernels for new shapes
            by_hand()
        return timed(learner.fit, paths, y)[1], timed(by_hand)[1]


def photographs(split):
    """Fine-tuning a ResNet-50 on files at 224 pixels, for ten rounds."""
    n_files, batch, epochs = (40_000, 500, 10) if GPU else (60, 4, 1)
    ours, theirs = time_photographs(split, n_files, batch, epochs)
    print(f"{n_files:,} files: skal {ours:.0f} s, tuned skorch {theirs:.0f} s")


ROWS = {row.__name__: row for row in (training, frozen, long_tail, choosing, photographs)}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    cifar = load_cifar(args.data)
    for row in args.rows:
        ROWS[row](cifar)
