"""Worst-group accuracy of ActiveLearner on tables, beside its baselines."""

import time
import warnings

from imblearn.under_sampling import RandomUnderSampler
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks.datasets import TABLES, load_table
from benchmarks.report import accuracies, make_parser, print_table, run_all
from skal import ActiveLearner

MODELS = {
    "logistic": LogisticRegression(max_iter=200),
    "boosting": HistGradientBoostingClassifier(),
    "forest": RandomForestClassifier(),
}


def methods(budget):
    reweighted = {"strategy": "random", "balance": "reweight"}
    undersampled = {"strategy": "random", "balance": None, "sampler": RandomUnderSampler()}
    return {
        "random, plain": {"strategy": "random", "balance": None},
        "margin, plain": {"strategy": "margin", "balance": None},
        "margin, reweighted": {"strategy": "margin", "balance": "reweight"},
        **{
            f"random, reweighted x{k}": {**reweighted, "budget": k * budget}
            for k in (1, 2, 4)
        },
        "random, reweighted, all": {**reweighted, "budget": 1.0},
        **{
            f"random, undersampled x{k}": {**undersampled, "budget": k * budget}
            for k in (1, 2, 4)
        },
        "default": {},
    }


def run(name, seed, args):
    warnings.simplefilter("ignore", ConvergenceWarning)
    split, rows = load_table(args.data, name, seed), []
    for method, settings in methods(args.budget).items():
        learner = ActiveLearner(MODELS[args.model], budget=args.budget, random_state=seed)
        started = time.perf_counter()
        learner.set_params(**settings).fit(split.X, split.y, subgroups=split.subgroups)
        seconds = time.perf_counter() - started
        rows.append(
            {
                "data": name,
                "method": method,
                **accuracies(learner, split),
                "seconds": seconds,
            }
        )
    return rows


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="logistic")
    parser.add_argument("--budget", type=int, default=500)
    parser.add_argument("--sets", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    print_table(run_all(run, args.sets, args))
