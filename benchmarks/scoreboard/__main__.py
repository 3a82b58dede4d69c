"""Run skal beside its rivals, and print the losses first.

The quick form writes build/scoreboard.csv. The full form brings docs/scoreboard.csv and
the manual's tables up to date.
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.scoreboard import tables
from benchmarks.scoreboard.contests import CONTESTS, WORK
from benchmarks.scoreboard.running import run
from benchmarks.sources import BUILD


def read_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.scoreboard", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a folder of Parquet files; other sets are downloaded")
    add("--work", nargs="+", choices=WORK, default=list(WORK))
    add("--only", default="", help="run the contests whose name holds this text")
    add("--jobs", type=int, default=-1)
    add("--against", type=Path, default=tables.RECORD, help="the runs to show changes from")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--full", action="store_true")
    form.add_argument(
        "--seeds", type=int, help="this many developing seeds in each contest"
    )
    args = parser.parse_args()
    if args.seeds is not None and args.seeds < 2:
        parser.error("a standard error needs two seeds")
    if args.data and not args.data.is_dir():
        parser.error(f"there is no folder {args.data}")
    return args


def record(runs):
    """Put these runs in the place of their contests' earlier ones."""
    if tables.RECORD.exists():
        earlier = pd.read_csv(tables.RECORD)
        kept = earlier.contest.isin(set(CONTESTS) - set(runs.contest))
        runs = pd.concat([earlier[kept], runs])
    order = {name: place for place, name in enumerate(CONTESTS)}
    runs = runs.sort_values("contest", key=lambda names: names.map(order), kind="stable")
    runs.to_csv(tables.RECORD, index=False, float_format="%g")
    tables.write_pages(pd.read_csv(tables.RECORD))


def main():
    args = read_arguments()

    def seeds_of(contest):
        n_quick, n_final = contest.n_seeds
        # The full form runs the quick one too, for later quick runs to be paired with.
        final = range(
            tables.FIRST_FINAL_SEED, tables.FIRST_FINAL_SEED + n_final * args.full
        )
        return [*range(args.seeds or n_quick), *final]

    contests = [each for work in args.work for each in WORK[work] if args.only in each.name]
    runs = run(contests, seeds_of, args.data and args.data.resolve(), args.jobs).round(2)
    if runs.empty:
        raise SystemExit("Nothing was run.")
    shown = tables.final_runs(runs) if args.full else runs
    report = tables.all_tables(shown)
    del report["headlines"]
    if args.against.exists():
        report["changes"] = tables.changes(shown, pd.read_csv(args.against))
    for name, table in report.items():
        if table.count("\n") > 2:
            print(f"\n## {name}\n\n{table}")
    if args.full:
        record(runs)
    else:
        runs.to_csv(BUILD / "scoreboard.csv", index=False)


if __name__ == "__main__":
    main()
