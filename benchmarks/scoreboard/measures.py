"""What is measured of a fitted model. Rates are in percent."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, confusion_matrix

#: From this many groups on, the very worst is too noisy and the worst tenth stands for it.
MANY_GROUPS = 20


def group_rates(y, predicted, subgroups):
    """Return each group's size, recall and precision, by class and subgroup."""
    rows = pd.DataFrame({"class": y, "predicted": predicted, "is_right": y == predicted})
    rows["subgroup"] = "" if subgroups is None else subgroups
    groups = rows.groupby(["class", "subgroup"]).is_right
    rates = groups.agg(size="size", recall="mean")
    precision = rows.groupby(["predicted", "subgroup"]).is_right.mean()
    return rates.assign(precision=precision.reindex(rates.index))


def average_precision(model, split):
    """That of the rarer of two classes, or the mean over more."""
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(split.X_test)
    else:
        scores = model.decision_function(split.X_test)
        scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    counts = pd.Series(split.y_test).value_counts()
    classes = counts.index if len(counts) > 2 else counts.index[-1:]
    # A class that got no label has no scores.
    scores = pd.DataFrame(scores, columns=model.classes_).reindex(columns=classes).fillna(0)
    return np.mean([average_precision_score(split.y_test == c, scores[c]) for c in classes])


def quality(model, split):
    predicted = model.predict(split.X_test)
    rates = group_rates(split.y_test, predicted, split.subgroups_test)
    n_worst = round(len(rates) / 10) if len(rates) >= MANY_GROUPS else 1
    claimed = split.y_test[
        predicted == (rarest := pd.Series(split.y).value_counts().idxmin())
    ]
    return {
        "worst": 100 * rates.recall.nsmallest(n_worst).mean(),
        "average": 100 * np.mean(predicted == split.y_test),
        "AP": 100 * average_precision(model, split),
        "precision": 100 * np.sum(claimed == rarest) / max(1, len(claimed)),
    }


def intervals(model, split):
    """How many of the 90% intervals of `decision_.expected` hold the pool's true figure."""
    expected = getattr(getattr(model, "decision_", None), "expected", None)
    if expected is None:
        return {}
    subgroups = split.subgroups if "subgroup" in expected else None
    expected = expected.assign(subgroup=expected.get("subgroup", ""))
    expected = expected.set_index(["class", "subgroup"])
    true = group_rates(split.y, model.predict(split.X), subgroups).reindex(expected.index)
    found = {}
    for rate, figures in true.items():
        slack = 1e-6  # a certain rate of 1 may be stated as 0.9999999
        low, high = expected[f"{rate}_low"] - slack, expected[f"{rate}_high"] + slack
        found[f"{rate} held"] = 100 * figures.between(low, high)[figures.notna()].mean()
    rarest = expected.loc[true["size"].idxmin()]
    return found | {"recall width": 100 * (rarest.recall_high - rarest.recall_low)}


def rare_rows(model, split):
    """How many of the bought labels are of the rare class, which is 1."""
    return {"found": split.y[model.labeled_indices_].sum()}


def goals(model, split, recall_floor):
    """The figures of the objectives on two classes; a cost is that of 100 rows."""
    matrix = confusion_matrix(split.y_test, model.predict(split.X_test))
    (_, false_alarms), (misses, hits) = 100 * matrix / matrix.sum()
    recall, precision = hits / (hits + misses), hits / (hits + false_alarms or 1)
    decision = getattr(model, "decision_", None)
    return {
        "F1": 200 * hits / (2 * hits + misses + false_alarms),
        "cost 10:1": 10 * misses + false_alarms,
        "cost 1:1": misses + false_alarms,
        "recall": 100 * recall,
        "precision floor held": 100 * (precision >= split.precision_floor),
        "recall floor held": 100 * (recall >= recall_floor),
        "floor claimed": 100 * getattr(decision, "objective_met", np.nan),
    }
