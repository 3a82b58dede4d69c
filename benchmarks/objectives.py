"""The decision under other objectives, on six tables: rarest class against the rest."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    average_precision_score,
    confusion_matrix,
    f1_score,
    make_scorer,
    precision_recall_curve,
    precision_score,
    recall_score,
)
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV

from benchmarks.datasets import TABLES, load_table
from benchmarks.report import make_parser, run_all, timed
from skal import ActiveLearner, TunedDecisionClassifier
from skal.metrics import subgroup_report
from skal.objectives import Cost, MinPrecision, MinRecall

MODEL = LogisticRegression(max_iter=200)
SETS = ["adult", "bank_marketing", "law_school", "mammography", "satimage", "thyroid"]
COSTS = {"10 : 1": np.array([[0, 1], [10, 0]]), "1 : 1": np.array([[0, 1], [1, 0]])}


def load(args, name, seed):
    warnings.simplefilter("ignore")
    split = load_table(args.data, name, seed)
    rarest = pd.Series(split.y).value_counts().idxmin()
    y, y_test = ((labels == rarest).astype(int) for labels in (split.y, split.y_test))
    return replace(split, y=y, y_test=y_test)


def buy(split, seed):
    """Return a function that tunes the decision on the default strategy's 500 labels."""
    rows = ActiveLearner(MODEL, budget=500, balance=None, random_state=seed).fit(
        split.X, split.y
    )
    y = np.full(len(split.y), np.nan)
    y[rows.labeled_indices_] = rows.labels_
    return lambda objective: TunedDecisionClassifier(
        MODEL, objective, random_state=seed
    ).fit(split.X, y)


def tuned_threshold(split, seed, n_labels, scoring, model=MODEL):
    rows = np.random.default_rng(seed).permutation(len(split.y))[:n_labels]
    cv = StratifiedKFold(int(np.clip(split.y[rows].sum(), 2, 5)))
    return TunedThresholdClassifierCV(model, scoring=scoring, cv=cv).fit(
        split.X[rows], split.y[rows]
    )


def f1_and_costs(name, seed, args):
    """F1 in percent and the cost of 100 rows, beside a threshold tuned on random labels."""
    split, rows = load(args, name, seed), []
    tune = buy(split, seed)
    default = tune("worst_group")

    def cost(y, predicted, matrix):
        return 100 * (confusion_matrix(y, predicted) * matrix).sum() / len(y)

    goals = {"F1": ("f1", lambda y, predicted: 100 * f1_score(y, predicted), {})}
    goals |= {key: (Cost(m), cost, {"matrix": m}) for key, m in COSTS.items()}
    for goal, (objective, metric, options) in goals.items():
        scorer = make_scorer(metric, greater_is_better=goal == "F1", **options)
        models = {"skal": tune(objective), "skal's default objective": default}
        for n in args.random_labels:
            models[f"threshold, {n} random"] = tuned_threshold(split, seed, n, scorer)
        for method, model in models.items():
            value = metric(split.y_test, model.predict(split.X_test), **options)
            rows.append({"data": name, "row": f"{goal}, {method}", "value": value})
    return rows


def floors(name, seed, args):
    """Percent of runs that hold a floor at confidence 0.8, and the other rate.

    The precision floor is what the default decision's ranking really gives at 40% recall.
    """
    split = load(args, name, seed)
    tune, y = buy(split, seed), split.y_test
    scores = tune("worst_group").predict_calibrated_proba(split.X_test)[:, 1]
    precision, recall, _ = precision_recall_curve(y, scores)
    floor = precision[recall >= 0.4][-1]
    precise = tune(MinPrecision(floor)).predict(split.X_test)
    thorough = tune(MinRecall(0.8)).predict(split.X_test)
    values = {
        "precision floor: held": precision_score(y, precise) >= floor,
        "precision floor: recall": recall_score(y, precise),
        "recall floor of 80: held": recall_score(y, thorough) >= 0.8,
        "recall floor of 80: precision": precision_score(y, thorough),
    }
    return [{"data": name, "row": row, "value": 100 * v} for row, v in values.items()]


def coverage(name, seed, args):
    """Percent of the 90% intervals that hold the true figure of the pool."""
    warnings.simplefilter("ignore")
    split = load_table(args.data, name, seed)
    learner = ActiveLearner(MODEL, budget=500, random_state=seed)
    expected = learner.fit(split.X, split.y, subgroups=split.subgroups).decision_.expected
    found = subgroup_report(split.y, learner.predict(split.X), split.subgroups)
    found = expected.filter(["class", "subgroup"]).merge(found.assign(size=found.support))
    rarest, rows = found.support.idxmin(), []
    for rate in "size", "recall", "precision":
        holds = found[rate].between(expected[f"{rate}_low"], expected[f"{rate}_high"])
        rows.append({"data": name, "row": f"{rate}: covered", "value": 100 * holds.mean()})
    width = (expected.recall_high - expected.recall_low)[rarest]
    error = abs(np.log(expected["size"][rarest] / found["size"][rarest]))
    rows.append(
        {"data": name, "row": "rarest group: width of recall's", "value": 100 * width}
    )
    return [*rows, {"data": name, "row": "rarest group: size off by", "value": 100 * error}]


def all_labels(name, seed, args):
    """F1 and milliseconds with every row labelled, beside TunedThresholdClassifierCV."""
    split, rows = load(args, name, seed), []
    for kind, model in {
        "logistic": MODEL,
        "boosting": HistGradientBoostingClassifier(),
    }.items():
        ours = TunedDecisionClassifier(model, "f1", random_state=seed)
        for method, (fitted, seconds) in {
            "skal": timed(ours.fit, split.X, split.y),
            "scikit-learn": timed(tuned_threshold, split, seed, None, "f1", model),
        }.items():
            f1 = 100 * f1_score(split.y_test, fitted.predict(split.X_test))
            rows.append({"data": name, "row": f"{kind}, {method}: F1", "value": f1})
            rows.append(
                {"data": name, "row": f"{kind}, {method}: ms", "value": 1000 * seconds}
            )
    return rows


def ranking(name, seed, args):
    """Average precision of a forest's predict_proba on adult, with `sex` as subgroups."""
    split, rows = load(args, name, seed), []
    for balance in "auto", "reweight", None:
        learner = ActiveLearner(RandomForestClassifier(), budget=500, balance=balance)
        learner.set_params(random_state=seed).fit(
            split.X, split.y, subgroups=split.subgroups
        )
        value = average_precision_score(
            split.y_test, learner.predict_proba(split.X_test)[:, 1]
        )
        rows.append({"data": name, "row": f"balance={balance}", "value": 100 * value})
    return rows


ROWS = {row.__name__: row for row in (f1_and_costs, floors, coverage, all_labels, ranking)}

if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=10)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--random-labels", nargs="*", type=int, default=[500, 1000, 2000])
    args = parser.parse_args()
    for row in map(ROWS.get, args.rows):
        names = {coverage: list(TABLES), ranking: ["adult"]}.get(row, SETS)
        table = run_all(row, names, args).pivot_table("value", "row", "data", sort=False)
        print(
            f"\n{row.__doc__}\n{table.assign(mean=table.mean(axis=1)).round(1).to_string()}"
        )
