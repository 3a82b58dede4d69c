"""The figures that need a GPU, beside their targets on an H100.

--tiny runs the same code on a few images, to check it where there is no GPU.
"""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks import nets, paper_reducr
from benchmarks.datasets import load_cifar, step_imbalanced
from benchmarks.report import accuracies, make_parser, timed
from skal import ActiveLearner, REDUCRSelector
from skal.nets import ResNetClassifier

#: Epochs of the model and of a reference: the paper's, a tenth of them, and the fewest.
FULL, TENTH, TINY = paper_reducr.EPOCHS["cifar10"], (18, 2), (1, 1)


def show(work, figure, *, at_least=None, at_most=None):
    is_met = figure >= at_least if at_most is None else figure <= at_most
    target = f">= {at_least}" if at_most is None else f"<= {at_most}"
    verdict = "met" if is_met else "MISSED"
    print(f"{work:<62}{figure:8.1f}   target {target:<8}{verdict}", flush=True)


def training(split, tiny):
    """Ten epochs of ResNet-18, start-up included, against tuned skorch."""
    ResNetClassifier(max_epochs=1).fit(split.X[:256], split.y[:256])  # loads the kernels
    for size in 128, 32:
        (theirs, their_accuracy), (ours, accuracy) = (
            nets.train_resnet(name, split, 6016, 2 if tiny else 10, size)
            for name in ("tuned skorch", "skal")
        )
        show(
            f"batch {size}: {ours:,.0f} images/s, times tuned skorch",
            ours / theirs,
            at_least=5,
        )
        show(f"batch {size}: accuracy", accuracy, at_least=round(their_accuracy, 1))


def long_tail(split, tiny):
    """Margin sampling of 1,000 + 10 x 500 labels on CIFAR10-LT."""
    split, batch = step_imbalanced(split, range(5, 10), 0.1, seed=0), 2 if tiny else 500
    net = ResNetClassifier(flip=True, max_epochs=1 if tiny else "auto")
    learner = ActiveLearner(
        net, "margin", 12 * batch, n_initial=2 * batch, batch_size=batch
    )
    learner.set_params(balance=None, random_state=0)
    show("CIFAR10-LT: seconds", timed(learner.fit, split.X, split.y)[1], at_most=35)
    show("CIFAR10-LT: average accuracy", accuracies(learner, split)["average"], at_least=70)


def fit_selector(split, epochs, rare=None, **settings):
    """Return the accuracies and the seconds of a fit under the REDUCR paper's protocol."""
    split, holdout = paper_reducr.halve(split, rare, 0.01, np.random.default_rng(0))
    net, reference = (
        ResNetClassifier(flip=True, max_epochs=n, batch_size=size)
        for n, size in zip(epochs, (32, 320), strict=True)
    )
    selector = REDUCRSelector(
        net, reference_estimator=reference, random_state=0, **settings
    )
    seconds = timed(selector.fit, split.X, split.y, **holdout)[1]
    return accuracies(selector, split), seconds


def reducr(split, tiny):
    """The default selector on CIFAR-10."""
    scores, seconds = fit_selector(split, TINY if tiny else FULL)
    show("REDUCR: average accuracy", scores["average"], at_least=86)
    show("REDUCR: worst class", scores["worst"], at_least=82)
    show("REDUCR: seconds", seconds, at_most=90)


def published(split, tiny):
    """The default against the published algorithm, both for a tenth of the epochs."""
    paper = {"rule": "reducr", "experts": "fitted", "balance": None}
    ours, theirs = (
        fit_selector(split, TINY if tiny else TENTH, **settings)[1]
        for settings in ({}, paper)
    )
    show("REDUCR, short runs: times as fast as published", theirs / ours, at_least=2)


def rare_class(split, tiny):
    """The default selector with class 3 at 1%."""
    scores, _ = fit_selector(split, TINY if tiny else FULL, rare=3)
    show("REDUCR, a class at 1%: average accuracy", scores["average"], at_least=83)
    show("REDUCR, a class at 1%: worst class", scores["worst"], at_least=73)


def photographs(split, tiny):
    """Ten rounds of two epochs with a pretrained ResNet-50, on 40,000 files."""
    sizes = (12, 2, 1, 2) if tiny else (40_000, 500, 2, 10)
    ours, theirs = nets.time_photographs(split, *sizes)
    show(
        f"photographs: {ours:.0f} s, times as fast as tuned skorch",
        theirs / ours,
        at_least=2,
    )


#: Each row, with the seconds that it is expected to take on an H100.
ROWS = {
    row.__name__: (row, seconds)
    for row, seconds in [
        (training, 40),
        (long_tail, 40),
        (reducr, 95),
        (rare_class, 95),
        (published, 30),
        (photographs, 190),
    ]
}

if __name__ == "__main__":
    started = time.monotonic()
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seconds", type=float, default=540, help="the time for all rows")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    if not (nets.GPU or args.tiny):
        parser.error("there is no CUDA GPU; --tiny checks the code without one")
    print(torch.cuda.get_device_name() if nets.GPU else "CPU", "--tiny" * args.tiny)
    cifar = load_cifar(args.data)
    if args.tiny:
        parts = {
            name: getattr(cifar, name)[:100] for name in ("X", "y", "X_test", "y_test")
        }
        cifar = replace(cifar, **parts)
    for name in args.rows:
        row, seconds = ROWS[name]
        if args.tiny or time.monotonic() - started + seconds <= args.seconds:
            row(cifar, args.tiny)
        else:
            print(f"{name}: NOT RUN, for lack of time; run it alone with ROWS={name}")
