"""The worst group on the tables, for each way to choose rows and each final decision."""

import warnings

from benchmarks.datasets import TABLES, load_table
from benchmarks.report import accuracies, make_parser, run_all
from benchmarks.scoreboard.contests import LOGISTIC
from benchmarks.scoreboard.entries import active
from skal.strategies import STRATEGIES


def run(name, seed, args):
    warnings.simplefilter("ignore")
    split, rows = load_table(args.data, name, seed), []
    for strategy in sorted(set(STRATEGIES) - {"bald"}):  # that one needs an ensemble
        for balance in None, "reweight", "auto":
            model = active(split, seed, LOGISTIC, 500, strategy=strategy, balance=balance)
            names = {"strategy": strategy, "balance": str(balance)}
            rows.append(names | accuracies(model, split))
    return rows


if __name__ == "__main__":
    results = run_all(run, TABLES, make_parser(__doc__).parse_args())
    print(results.pivot_table(index="strategy", columns="balance").round(1).to_string())
