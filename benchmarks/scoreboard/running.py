"""Run contests, and keep each run until its data, its code or a library changes."""

import sys
import time
import warnings
from functools import cache
from importlib.metadata import version
from pathlib import Path

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

import skal
from benchmarks import datasets
from benchmarks.scoreboard import entries, measures
from benchmarks.sources import UnavailableError, cached

#: The columns that name a run. The others are its figures.
KEYS = ["contest", "task", "method", "seed"]
LIBRARIES = (
    "imbalanced-learn",
    "lightgbm",
    "numpy",
    "scikit-activeml",
    "scikit-learn",
    "scipy",
)


@cache
def code_version(module_name):
    """Return a checksum of all the code that a method of this module depends on."""
    modules = sys.modules[module_name], measures, datasets
    files = [Path(module.__file__) for module in modules]
    if module_name == entries.__name__:
        files += sorted(Path(skal.__file__).parent.rglob("*.py"))
    return joblib.hash([*map(Path.read_bytes, files), *map(version, LIBRARIES)])


@cached(ignore=["split"])
def run_method(method, measurers, seed, split, versions):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        started = time.process_time()
        model = method(split, seed)
        figures = {"seconds": time.process_time() - started}
        for measure in measurers:
            figures |= measure(model, split)
    return figures


def run_task(contest, task, seed, folder):
    """Run the methods of a contest on one split."""
    with warnings.catch_warnings(action="ignore"):
        split = contest.tasks[task](folder, seed)
    data_version, rows = joblib.hash(split), []
    for name, method in contest.methods.items():
        versions = data_version, code_version(method.func.__module__)
        figures = run_method(method, contest.measures, seed, split, versions)
        rows.append(
            dict(zip(KEYS, [contest.name, task, name, seed], strict=True)) | figures
        )
    return rows


def available_tasks(contest, folder):
    """Load each task once, so that no two workers download or embed the same set."""
    for name, task in contest.tasks.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                task(folder, 0)
        except (UnavailableError, OSError, ImportError) as error:
            print(f"Skipped {name} in {contest.name!r}: {error}", file=sys.stderr)
        else:
            yield name


def run(contests, seeds_of, folder, n_jobs=1):
    """Return a row for each contest, task, method and seed."""
    jobs = [
        joblib.delayed(run_task)(contest, task, seed, folder)
        for contest in contests
        if seeds_of(contest)
        for task in available_tasks(contest, folder)
        for seed in seeds_of(contest)
    ]
    batches = joblib.Parallel(n_jobs, return_as="generator", batch_size=1)(jobs)
    rows = [row for batch in tqdm(batches, total=len(jobs), mininterval=5) for row in batch]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=KEYS)
