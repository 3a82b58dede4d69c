"""Worst-group accuracy of ActiveLearner on tables and text, beside its baselines."""

import warnings

from imblearn.under_sampling import RandomUnderSampler
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks.datasets import TABLES, load
from benchmarks.report import accuracies, make_parser, print_table, run_all, timed
from skal import ActiveLearner
from skal.strategies import STRATEGIES

MODELS = {
    "logistic": LogisticRegression(max_iter=200),
    "boosting": HistGradientBoostingClassifier(),
    "forest": RandomForestClassifier(),
}
HABITS = {
    "reweighted": {"balance": "reweight"},
    "undersampled": {"balance": None, "sampler": RandomUnderSampler()},
}


def baselines(budget):
    """The default beside random labels at 1, 2 and 4 times its budget."""
    return {
        "random, plain": {"strategy": "random", "balance": None},
        "margin, plain": {"strategy": "margin", "balance": None},
        **{
            f"random, {habit}, {n}": {"strategy": "random", "budget": n, **settings}
            for habit, settings in HABITS.items()
            for n in (budget, 2 * budget, 4 * budget)
        },
        "default": {},
    }


def ablation(budget):
    """Each way to choose rows, under each final decision."""
    return {
        f"{strategy}, balance={balance}": {"strategy": strategy, "balance": balance}
        for strategy in STRATEGIES
        if strategy != "bald"  # it needs an ensemble
        for balance in (None, "reweight", "auto")
    }


def fit(learner, split):
    """Fit the learner; labels of one class count as a model that predicts that class."""
    try:
        return learner.fit(split.X, split.y, subgroups=split.subgroups)
    except ValueError:
        if len(set(learner.labels_)) != 1:
            raise
        return DummyClassifier().fit(learner.labeled_indices_, learner.labels_)


def run(name, seed, args):
    warnings.simplefilter("ignore", ConvergenceWarning)
    split, rows = load(args.data, name, seed), []
    for method, settings in (ablation if args.ablation else baselines)(args.budget).items():
        learner = ActiveLearner(MODELS[args.model], budget=args.budget, random_state=seed)
        fitted, seconds = timed(fit, learner.set_params(**settings), split)
        rows.append(
            {
                "data": name,
                "method": method,
                **accuracies(fitted, split),
                "ms": 1000 * seconds,
            }
        )
    return rows


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="logistic")
    parser.add_argument("--budget", type=int, default=500)
    parser.add_argument("--sets", nargs="+", default=list(TABLES))
    parser.add_argument("--ablation", action="store_true", help=ablation.__doc__)
    args = parser.parse_args()
    print_table(run_all(run, args.sets, args))
