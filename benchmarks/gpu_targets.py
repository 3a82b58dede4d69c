"""The tests and figures that need a GPU, the figures beside their targets on an H100.

Nothing is downloaded. The most telling rows come first, and all end within --seconds.
"""

import argparse
import signal
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks import net_speed, paper_reducr
from benchmarks.datasets import Split, load_cifar, step_imbalanced
from benchmarks.report import accuracies, timed
from skal import ActiveLearner, REDUCRSelector
from skal.nets import ResNetClassifier

#: Epochs of the model and of a reference: the paper's, a tenth of them, and the fewest.
FULL, TENTH, TINY = paper_reducr.EPOCHS["cifar10"], (18, 2), (1, 1)
TINY_IMAGES = 100


class LeftOut(Exception):
    """A row cannot run here."""


class OutOfTime(BaseException):
    """No `Exception`, which a learner might take for a failed fit."""


@dataclass
class Setting:
    split: Split
    is_generated: bool
    is_tiny: bool

    def show(self, work, figure, *, at_least=None, at_most=None):
        is_met = figure >= at_least if at_most is None else figure <= at_most
        target = f">= {at_least}" if at_most is None else f"<= {at_most}"
        verdict = "" if self.is_tiny else "met" if is_met else "MISSED"
        print(f"{work:<62}{figure:8.1f}   target {target:<8}{verdict}")

    def show_accuracy(self, work, figure, *, at_least):
        if not self.is_generated:
            self.show(work, figure, at_least=at_least)


def generate_images(n_rows):
    """Return images of CIFAR-10's shape: noise over a pattern for each class."""
    rng, y = (
        np.random.default_rng(0),
        np.arange(n_rows) // 2 % 10,
    )  # each half has all classes
    patterns = rng.integers(64, size=(10, 32, 32, 3), dtype=np.uint8)
    X = patterns[y] + rng.integers(192, size=(n_rows, 32, 32, 3), dtype=np.uint8)
    return Split(X, y, None, X[:10_000], y[:10_000], None)


def load_setting(folder, is_tiny):
    has_reader = find_spec("pyarrow") or find_spec("fastparquet")
    if folder and has_reader:
        split = load_cifar(folder)
    else:
        cause = "Reading DATA needs pyarrow" if folder else "There is no DATA"
        print(f"{cause}, so generated images are timed and accuracy is left out.")
        split = generate_images(TINY_IMAGES if is_tiny else 50_000)
    if is_tiny:
        for part in "X", "y", "X_test", "y_test":
            setattr(split, part, getattr(split, part)[:TINY_IMAGES])
    return Setting(split, not (folder and has_reader), is_tiny)


def run_pytest(file):
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", file], check=True)


def net_tests(setting):
    run_pytest("tests/nets/test_gpu.py")


def encoder_tests(setting):
    try:
        import skal.encoders  # noqa: F401
    except ImportError as error:
        raise LeftOut(error) from error
    run_pytest("tests/encoders/test_encoders.py")


def training(setting):
    """Ten epochs of ResNet-18, start-up included, against tuned skorch."""
    split, epochs = setting.split, 2 if setting.is_tiny else 10
    ResNetClassifier(max_epochs=1).fit(split.X[:256], split.y[:256])  # loads the kernels
    for size in 128, 32:
        (theirs, their_accuracy), (ours, accuracy) = (
            net_speed.train_resnet(name, split, 6016, epochs, size)
            for name in ("tuned skorch", "skal")
        )
        work = f"batch {size}: {ours:,.0f} images/s, times tuned skorch"
        setting.show(work, ours / theirs, at_least=5)
        setting.show_accuracy(
            f"batch {size}: accuracy", accuracy, at_least=round(their_accuracy, 1)
        )


def long_tail(setting):
    """Margin sampling of 1,000 + 10 x 500 labels on CIFAR10-LT."""
    split = step_imbalanced(setting.split, range(5, 10), 0.1, seed=0)
    batch, epochs = (2, 1) if setting.is_tiny else (500, "auto")
    net = ResNetClassifier(flip=True, max_epochs=epochs)
    learner = ActiveLearner(
        net, "margin", 12 * batch, n_initial=2 * batch, batch_size=batch
    )
    learner.set_params(balance=None, random_state=0)
    setting.show("CIFAR10-LT: seconds", timed(learner.fit, split.X, split.y)[1], at_most=35)
    average = accuracies(learner, split)["average"]
    setting.show_accuracy("CIFAR10-LT: average accuracy", average, at_least=70)


def fit_selector(setting, epochs, rare=None, **options):
    """Return the accuracies and the seconds of a fit under the REDUCR paper's protocol."""
    split, holdout = paper_reducr.halve(setting.split, rare, 0.01, np.random.default_rng(0))
    net, reference = (
        ResNetClassifier(flip=True, max_epochs=n, batch_size=size)
        for n, size in zip(TINY if setting.is_tiny else epochs, (32, 320), strict=True)
    )
    selector = REDUCRSelector(net, reference_estimator=reference, random_state=0, **options)
    seconds = timed(selector.fit, split.X, split.y, **holdout)[1]
    return accuracies(selector, split), seconds


def reducr(setting):
    """The default selector on CIFAR-10."""
    scores, seconds = fit_selector(setting, FULL)
    setting.show_accuracy("REDUCR: average accuracy", scores["average"], at_least=86)
    setting.show_accuracy("REDUCR: worst class", scores["worst"], at_least=82)
    setting.show("REDUCR: seconds", seconds, at_most=90)


def published(setting):
    """The default against the published algorithm, both for a tenth of the epochs."""
    paper = {"rule": "reducr", "experts": "fitted", "balance": None}
    ours, theirs = (fit_selector(setting, TENTH, **options)[1] for options in ({}, paper))
    work = "REDUCR, short runs: times as fast as published"
    setting.show(work, theirs / ours, at_least=2)


def rare_class(setting):
    """The default selector with class 3 at 1%."""
    if setting.is_generated:
        raise LeftOut("it measures only accuracy")
    scores, work = fit_selector(setting, FULL, rare=3)[0], "REDUCR, a class at 1%"
    setting.show_accuracy(f"{work}: average accuracy", scores["average"], at_least=83)
    setting.show_accuracy(f"{work}: worst class", scores["worst"], at_least=73)


def photographs(setting):
    """Ten rounds of fine-tuning a ResNet-50 for two epochs, on 40,000 files."""
    sizes = (12, 2, 1, 2) if setting.is_tiny else (40_000, 500, 2, 10)
    ours, theirs = net_speed.time_photographs(setting.split, *sizes)
    work = f"photographs: {ours:.0f} s, times as fast as tuned skorch"
    setting.show(work, theirs / ours, at_least=2)


#: Each row, with the seconds that it is expected to take on an H100.
ROWS = {
    row.__name__: (row, seconds)
    for row, seconds in [
        (net_tests, 60),
        (training, 40),
        (long_tail, 40),
        (reducr, 95),
        (encoder_tests, 30),
        (published, 30),
        (rare_class, 95),
        (photographs, 190),
    ]
}


def stop(*_):
    raise OutOfTime


def run_rows(names, setting, deadline):
    """Run what fits before the deadline; return the rows that failed or were cut short."""
    failed = []
    signal.signal(signal.SIGALRM, stop)
    for name in names:
        row, seconds = ROWS[name]
        left = deadline - time.monotonic()
        try:
            if left <= (0 if setting.is_tiny else seconds):
                raise LeftOut(f"time is short; run it alone with ROWS={name}")
            signal.setitimer(signal.ITIMER_REAL, left)
            row(setting)
        except LeftOut as reason:
            print(f"{name}: NOT RUN: {reason}")
        except (Exception, OutOfTime):  # the other rows may still tell something
            traceback.print_exc()
            failed.append(name)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return failed


if __name__ == "__main__":
    started = time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)  # a log keeps its order, also if cut off
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with images/cifar10.parquet")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seconds", type=float, default=540, help="the time for all rows")
    parser.add_argument("--tiny", action="store_true", help="a few images, on a CPU too")
    args = parser.parse_args()
    if not (net_speed.GPU or args.tiny):
        parser.error("there is no CUDA GPU; --tiny (TINY=1) checks the code without one")
    print(
        torch.cuda.get_device_name() if net_speed.GPU else "CPU",
        "- torch",
        torch.__version__,
    )
    if args.tiny:
        print("This tiny run checks the code; its figures mean nothing.")
    failed = run_rows(args.rows, load_setting(args.data, args.tiny), started + args.seconds)
    if failed:
        sys.exit(f"Failed or out of time: {' '.join(failed)}")
