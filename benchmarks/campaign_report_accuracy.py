"""Whether a campaign's report is right: its audit, its suspect labels and its advice."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import cross_val_predict

from benchmarks.datasets import TABLES, load_table
from benchmarks.report import make_parser, run_all
from skal import ActiveLearner, Campaign

MODEL = LogisticRegression(max_iter=1000)


def start(split, seed, model=MODEL):
    return Campaign(ActiveLearner(model, budget=1.0, random_state=seed), split.X)


def label(campaign, split, n_labels, **options):
    for size in [n_labels] if options else [n_labels // 5] * 5:
        rows = campaign.ask(size, **options)
        campaign.tell(rows, split.y[rows])


def rates(campaign, split):
    """Return the recall and precision of the campaign's model on the test rows."""
    model = campaign.fit()
    options = {"labels": model.classes_, "average": None, "zero_division": np.nan}
    pair = split.y_test, model.predict(split.X_test)
    found = {"recall": recall_score, "precision": precision_score}
    return pd.DataFrame({k: f(*pair, **options) for k, f in found.items()}, model.classes_)


def audit(name, seed, args):
    """Compare the 95% intervals after 300 chosen and 200 audit labels with the truth."""
    split = load_table(args.data, name, seed, args.pool)
    model = RandomForestClassifier(25) if args.forest else MODEL
    label(campaign := start(split, seed, model), split, 300)
    label(campaign, split, 200, audit=True)
    found, real = campaign.report().audit, rates(campaign, split)
    commonest, *_, rarest = pd.Series(split.y).value_counts().index
    entry = {"data": name}
    for rate, truth in real.items():
        low, high = found[f"{rate}_low"], found[f"{rate}_high"]
        is_covered = truth.between(low, high)[truth.notna()]
        entry[f"{rate} covered"] = is_covered.mean()
        entry[f"rarest {rate}"] = float(is_covered.get(rarest, np.nan))
        entry[f"commonest {rate}"] = float(is_covered.get(commonest, np.nan))
        entry[f"{rate} error"] = (found[rate] - truth).mean()
        entry[f"{rate} width"] = (high - low).mean()
    return [entry]


def suspects(name, seed, args):
    """Count 50 planted errors among 500 labels, in the first 50 of each list."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    split, rng = load_table(args.data, name, seed, args.pool), np.random.default_rng(seed)
    label(campaign := start(split, seed), split, 500)
    for labels, rows in (
        ("chosen", np.array(list(campaign.labels))),
        ("random", rng.choice(len(split.y), 500, replace=False)),
    ):
        classes, codes = np.unique(split.y[rows], return_inverse=True)
        wrong = rng.choice(500, 50, replace=False)
        codes[wrong] = (codes[wrong] + rng.integers(1, len(classes), 50)) % len(classes)
        (noisy := start(split, seed)).tell(rows, codes)
        ours = np.isin(noisy.report().suspects.row, rows[wrong])

        proba = cross_val_predict(MODEL, split.X[rows], codes, method="predict_proba")
        ranked = np.argsort(get_label_quality_scores(codes, proba))
        issues = find_label_issues(
            codes, proba, return_indices_ranked_by="self_confidence", n_jobs=1
        )
        yield {
            "data": name,
            "labels": labels,
            "skal": ours[:50].sum(),
            "cleanlab": np.isin(ranked[:50], wrong).sum(),
            "length of cleanlab's own list": len(issues),
            "skal in that": ours[: len(issues)].sum(),
            "cleanlab in that": np.isin(issues, wrong).sum(),
        }


def advice(name, seed, args):
    """Measure what doubling the labels gains in mean recall, after either advice."""
    split = load_table(args.data, name, seed, args.pool)
    label(campaign := start(split, seed), split, 100)
    label(campaign, split, 150, audit=True)
    for _ in range(3):
        go_on, before = campaign.report().go_on, rates(campaign, split).recall.mean()
        label(campaign, split, len(campaign.labels))
        gain = rates(campaign, split).recall.mean() - before
        yield {"go on": go_on, "gain": gain, "gained over 0.02": gain > 0.02}


PARTS = {
    "audit": (audit, ["data"]),
    "suspects": (suspects, ["labels", "data"]),
    "advice": (advice, ["go on"]),
}

if __name__ == "__main__":
    parser = make_parser(__doc__, seeds=10)
    parser.add_argument("part", choices=PARTS, help="suspects needs cleanlab")
    parser.add_argument("--pool", type=int, default=4000, help="its number of rows")
    parser.add_argument("--tables", nargs="+", default=list(TABLES))
    parser.add_argument("--forest", action="store_true", help="audit a random forest")
    args = parser.parse_args()
    run, keys = PARTS[args.part]
    results = run_all(lambda *job: list(run(*job)), args.tables, args)
    table = results.groupby(keys).mean().assign(runs=results.groupby(keys).size())
    print(table.round(3).to_string())
    print(results.drop(columns=keys).mean().round(3).to_string())
