"""The encoders beside their libraries as they come, in CPU seconds on one thread.

Networks are loaded beforehand, and each timed run starts with an empty cache.
"""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from benchmarks.datasets import PRETRAINED, SENTENCES
from benchmarks.report import make_parser
from benchmarks.sources import read
from skal.encoders import ImageEncoder, TextEncoder, base, cache

DINO = ImageEncoder().model
QUIET_CPU = {"device": "cpu", "verbose": False}


def race(runs, n_repeats=2):
    """Take the runs in turn; return each one's result and its shortest time."""
    results, seconds = {}, dict.fromkeys(runs, np.inf)
    for _ in range(n_repeats):
        for name, run in runs.items():
            with patch.object(cache, "RECENT", cache.RecentRows(2**29)):
                started = time.process_time()
                results[name] = run()
                seconds[name] = min(seconds[name], time.process_time() - started)
    return results, seconds


def compare(title, library, encoder, X, y=None):
    """Print items a second and, given `y`, the accuracy of a logistic regression."""
    runs = {"library": library, "skal": partial(encoder.transform, X)}
    encoder.get_feature_names_out()
    # Under another spelling of the device, the network is loaded a second time.
    plain = clone(encoder).set_params(device=torch.device("cpu"))
    with patch.object(base, "fast_dtype", lambda device: torch.float32):
        plain.get_feature_names_out()
    results, seconds = race({**runs, "skal in float32": partial(plain.transform, X)})
    print(title)
    for name, features in results.items():
        line = f"  {name:<16}{len(X) / seconds[name]:7.1f} a second"
        line += f"{seconds['library'] / seconds[name]:6.2f}x"
        if y is not None:
            folds = KFold(5, shuffle=True, random_state=0)
            line += f"   accuracy {accuracy(features, y, base.ROW_LENGTH, folds):.1f}"
        print(line, flush=True)


def accuracy(features, y, length, folds):
    X = length * normalize(features)
    return 100 * cross_val_score(LogisticRegression(), X, y, cv=folds).mean()


def load_texts(data, n_rows):
    frame = read(data, "text/banking77").sample(n_rows, random_state=0)
    return frame.text.tolist(), frame.target.to_numpy()


def write_images(data, n_rows, folder):
    frame = read(data, "images/cifar10")[:n_rows]
    paths = [Path(folder, f"{row}.jpg") for row in range(n_rows)]
    for path, content in zip(paths, frame.image, strict=True):
        path.write_bytes(content)
    return paths, frame.label.to_numpy()


def timm_loop(name, size, paths):
    """Return the loop that timm's documentation leads to."""
    options = {"img_size": size} if name == DINO else {}
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **options)
    config = timm.data.resolve_model_data_config(model.eval())
    config.update(input_size=(3, size, size), crop_pct=1.0)
    transform = timm.data.create_transform(**config)

    def collate(batch):
        return torch.stack([transform(Image.open(path).convert("RGB")) for path in batch])

    @torch.no_grad()
    def run():
        loader = torch.utils.data.DataLoader(paths, batch_size=32, collate_fn=collate)
        return torch.cat([model(batch) for batch in loader]).numpy()

    return run


def text(data):
    texts, y = load_texts(data, 1000)
    library = partial(SentenceTransformer(SENTENCES, device="cpu").encode, texts)
    compare("1,000 texts of banking77", library, TextEncoder(**QUIET_CPU), texts, y)


def images(data):
    with tempfile.TemporaryDirectory() as folder:
        paths, y = write_images(data, 256, folder)
        for name, size, n in (DINO, 224, 16), (DINO, 98, 192), (PRETRAINED, 112, 256):
            compare(
                f"{n} CIFAR-10 files, {name} at {size} pixels",
                timm_loop(name, size, paths[:n]),
                ImageEncoder(name, image_size=size, **QUIET_CPU),
                paths[:n],
                y[:n] if n > 100 else None,
            )


def grid_search(data):
    def search(steps, X, y):
        grid = {"logisticregression__C": np.logspace(-2, 1, 12)}
        GridSearchCV(make_pipeline(*steps, LogisticRegression()), grid, cv=3).fit(X, y)

    def report(encoder, X, y):
        encoder.get_feature_names_out()
        _, seconds = race(
            {
                "inside": lambda: search([encoder], X, y),
                "before": lambda: search([], encoder.transform(X), y),
            }
        )
        print(
            f"12 settings x 3 folds with {type(encoder).__name__}: "
            f"{seconds['inside'] / seconds['before']:.2f}x the time of encoding beforehand"
        )

    report(TextEncoder(**QUIET_CPU), *load_texts(data, 500))
    with tempfile.TemporaryDirectory() as folder:
        report(ImageEncoder(image_size=98, **QUIET_CPU), *write_images(data, 256, folder))


def scale(data):
    """A stock logistic regression's accuracy, by the length of the rows."""
    with tempfile.TemporaryDirectory() as folder:
        photos = write_images(data, 2000, folder)
        for encoder, (X, y), budgets in [
            (TextEncoder(**QUIET_CPU), load_texts(data, 3000), (150, 500, 1500)),
            (ImageEncoder(image_size=98, **QUIET_CPU), photos, (50, 500)),
            (ImageEncoder(PRETRAINED, image_size=112, **QUIET_CPU), photos, (50, 500)),
        ]:
            features = encoder.transform(X)
            for n_labels in budgets:
                folds = ShuffleSplit(5, train_size=n_labels, random_state=0)
                scores = {
                    length: round(float(accuracy(features, y, length, folds)), 1)
                    for length in (1, 3, 10, 30)
                }
                print(f"{encoder.model}, {n_labels} labels: {scores}")


ROWS = {row.__name__: row for row in (text, images, grid_search, scale)}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS)[:-1])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # of classes with few rows
    torch.set_num_threads(1)
    print("skal computes in", base.fast_dtype(torch.device("cpu")))
    with threadpool_limits(1):
        for row in args.rows:
            ROWS[row](args.data)
