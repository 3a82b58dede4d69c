"""CPU time and quality of REDUCRSelector, beside all rows and random undersampling."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import average_precision_score, recall_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler, label_binarize
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks import embedded
from benchmarks.datasets import Split
from benchmarks.report import make_parser
from skal import REDUCRSelector

#: Columns, informative ones, clusters a class, class shares and the share of random labels.
GENERATED = {
    # Seen while the method was chosen.
    "3%": (40, 14, 6, [0.97, 0.03], 0.005),
    "20%": (20, 10, 8, [0.8, 0.2], 0.02),
    "6 classes": (30, 12, 3, [0.6, 0.25, 0.08, 0.04, 0.02, 0.01], 0.005),
    "1%": (50, 20, 3, [0.99, 0.01], 0.001),
    # No constant was chosen on this one.
    "10 classes": (24, 16, 2, [0.18] * 5 + [0.02] * 5, 0.01),
}
#: For each model, the rows that it gets of a generated set, and its sets.
WORK = {
    "boosting": (400_000, ["3%", "20%", "6 classes", "1%"]),
    "LightGBM": (400_000, list(GENERATED)),
    "forest": (400_000, ["3%", "10 classes"]),
    "SVM": (50_000, ["3%"]),
    "MLP": (50_000, ["3%", "10 classes", "cifar10_lt", "cifar100"]),
}


def generate(name, n_rows, n_test=100_000):
    n_columns, n_informative, n_clusters, shares, flip_y = GENERATED[name]
    X, y = make_classification(
        n_rows + n_test, n_columns, n_informative=n_informative, n_classes=len(shares),
        n_clusters_per_class=n_clusters, weights=shares, flip_y=flip_y, random_state=0,
    )  # fmt: skip
    return Split(X[:n_rows], y[:n_rows], None, X[n_rows:], y[n_rows:], None)


def load_features(folder, name):
    """Return standardised embeddings of CIFAR10-LT or CIFAR-100."""
    split = getattr(embedded, name)(folder)
    scaler = StandardScaler().fit(split.X)
    return replace(
        split, X=scaler.transform(split.X), X_test=scaler.transform(split.X_test)
    )


def load(folder, name, n_rows):
    if name in GENERATED:
        return generate(name, n_rows, min(100_000, n_rows // 2))
    return load_features(folder, name)


def make_model(name, n_classes):
    n_rounds = 300 if n_classes == 2 else 100  # a round grows a tree for each class
    return {
        "boosting": HistGradientBoostingClassifier(max_iter=n_rounds, early_stopping=False),
        "LightGBM": LGBMClassifier(n_estimators=n_rounds, n_jobs=1, verbose=-1),
        "forest": RandomForestClassifier(30, min_samples_leaf=3),
        "SVM": SVC(),
        "MLP": MLPClassifier(),
    }[name].set_params(random_state=0)


def fit_seconds(model, X, y, **fit_params):
    """Fit, and return the CPU time that it took."""
    started = time.process_time()
    model.fit(X, y, **fit_params)
    return time.process_time() - started


def measure(model, split, **fit_params):
    """Return the seconds of a fit, the mean average precision and the worst recall."""
    seconds = fit_seconds(model, split.X, split.y, **fit_params)
    has_proba = hasattr(model, "predict_proba")
    scores = (model.predict_proba if has_proba else model.decision_function)(split.X_test)
    scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    recall = recall_score(split.y_test, model.classes_[scores.argmax(axis=1)], average=None)
    # Among many classes the very worst is too noisy, so the worst tenth stands for it.
    tail = np.sort(recall)[: 1 if len(recall) < 20 else len(recall) // 10]
    return np.array([seconds, average_precision(split, scores), 100 * tail.mean()])


def average_precision(split, scores):
    truth = label_binarize(split.y_test, classes=np.unique(split.y))
    return 100 * average_precision_score(truth, scores[:, -truth.shape[1] :])


def compare(name, data, args):
    split = load(args.data, data, WORK[name][0])
    model = make_model(name, len(set(split.y)))
    weights = compute_sample_weight("balanced", split.y)
    results = {"all rows": measure(clone(model), split, sample_weight=weights)}
    selectors = [REDUCRSelector(model, random_state=seed) for seed in range(args.seeds)]
    if np.ptp(np.bincount(split.y)):  # or undersampling is the fit on all rows again
        samplers = [RandomUnderSampler(random_state=seed) for seed in range(args.seeds)]
        runs = [measure(make_pipeline(sampler, model), split) for sampler in samplers]
        results["undersampled"] = np.mean(runs, axis=0)
    results["selector"] = np.mean([measure(each, split) for each in selectors], axis=0)
    cells = [f"{m} {t:.1f} s / {ap:.1f} / {w:.1f}" for m, (t, ap, w) in results.items()]
    if len(set(split.y)) > 2:  # for two, both kinds of probability rank alike
        scores = (each.predict_calibrated_proba(split.X_test) for each in selectors)
        precision = np.mean([average_precision(split, proba) for proba in scores])
        cells.append(f"calibrated AP {precision:.1f}")
    ratio = results["selector"][0] / results["all rows"][0]
    print(name, data, *cells, f"{ratio:.2f}x", sep=" | ", flush=True)


def growth():
    """Print the selector's seconds with LightGBM, as the rows double."""
    split, seconds = generate("3%", 4_000_000, 0), {}
    for n_rows in 500_000, 1_000_000, 2_000_000, 4_000_000:
        selector = REDUCRSelector(make_model("LightGBM", 2), random_state=0)
        seconds[n_rows] = fit_seconds(selector, split.X[:n_rows], split.y[:n_rows])
    print(pd.Series(seconds, name="seconds").round(1).to_string())


if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=2)
    parser.add_argument("--rows", nargs="+", choices=[*WORK, "growth"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("Cells are seconds / average precision / worst class.")
    for row in args.rows or [*WORK, "growth"]:
        if row == "growth":
            growth()
        else:
            for data in WORK[row][1]:
                compare(row, data, args)
