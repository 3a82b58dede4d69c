"""compare: the same splits and the same first labels for every learner."""

import io
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    StratifiedGroupKFold,
    StratifiedShuffleSplit,
    check_cv,
)
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_memory
from tqdm.auto import tqdm

from skal._sklearn import check_parameters
from skal.active import ActiveLearner
from skal.data import (
    Dataset,
    Rows,
    draw_seed,
    share_of,
)
from skal.data.folds import NO_FOLD, deal_folds
from skal.evaluation.comparison import Comparison
from skal.evaluation.repeat import Repeat, check_learner, curve_sizes, last_step
from skal.reducr import REDUCRSelector

_TEST_SHARE = 0.4


def compare(
    learners: Mapping[str, Any],
    X: Rows,
    y: Any,
    *,
    subgroups: Any = None,
    groups: Any = None,
    n_repeats: int = 5,
    cv: Any = None,
    X_test: Rows = None,
    y_test: Any = None,
    subgroups_test: Any = None,
    budgets: Any = None,
    scoring: Any = None,
    memory: Any = None,
    n_jobs: int | None = None,
    verbose: int = 1,
    random_state: Any = None,
) -> Comparison:
    """Measure which way to spend labels does best on your data.

    In each repeat all learners get the same split and the same random first labels.
    An `ActiveLearner` runs once and is scored after every round; with ``n_initial=0``
    it picks its own first labels. A `REDUCRSelector` reads all labels and gives one
    point, at the number of rows that it keeps. Any other estimator is trained on
    random rows at each budget; a `TunedDecisionClassifier` also sees the others,
    unlabelled. After Ctrl-C, the finished runs are returned.

    Parameters
    ----------
    learners : dict
        Estimators by name.
    X, y : data and complete labels
        Split 60/40 by class into pool and test set, unless `cv` or `X_test` is given.
    subgroups : array-like, str or list of str, default=None
        As for `ActiveLearner.fit`.
    groups : array-like of shape (n_rows,), default=None
        Rows of one group stay on one side of each split, and 40% of each class's groups
        are tested. They are passed to skal's estimators, and to `cv`, which must keep
        them together too.
    n_repeats : int, default=5
        The number of splits or, with `X_test`, of seeds.
    cv : splitter or iterable of (pool, test) positions, default=None
        Your own splits, one a repeat.
    X_test, y_test, subgroups_test : default=None
        Your own test set; all of X is then the pool.
    budgets : list of int, default=None
        The numbers of rows for plain estimators; None is every size at which another
        learner is scored.
    scoring : str, list or dict, default=None
        Further scorers, as in `cross_validate`; each adds a column to `curves`.
    memory : str or joblib.Memory, default=None
        A folder in which finished runs are kept, so that the same call with the same
        `random_state` goes on where a killed one ended.
    n_jobs : int, default=None
        The number of runs at a time.
    verbose : int or bool, default=1
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Governs the splits and the first labels, and seeds each nested `random_state`
        that is None.

    Returns
    -------
    Comparison
        With `curves`, `summary()` and `plot()`.

    See Also
    --------
    ActiveLearner : Chooses rows to label.
    REDUCRSelector : Chooses labelled rows to train on.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skal import ActiveLearner, compare
    >>> X, y = make_classification(1000, weights=[0.9], random_state=0)
    >>> learners = {"skal": ActiveLearner(batch_size=50), "random": LogisticRegression()}
    >>> result = compare(learners, X, y, n_repeats=2, verbose=0, random_state=0)
    >>> result.curves.shape
    (8, 8)
    """
    if not isinstance(learners, Mapping) or not learners:
        raise ValueError("learners must be a dict of at least one estimator by name.")
    if not (isinstance(n_repeats, Integral) and n_repeats > 0):
        raise ValueError(f"n_repeats must be a positive integer; got {n_repeats!r}.")
    # pandas would take a tuple for several levels, and None for a gap.
    learners = {k if np.isscalar(k) else str(k): learner for k, learner in learners.items()}
    data = Dataset.read(X, subgroups, groups).read_y(y)
    rng = np.random.default_rng(draw_seed(random_state))
    for name, learner in learners.items():
        check_parameters(learner)
        check_learner(name, learner, data.X)
    test = data.read_other(X_test, y_test, subgroups_test, "test")
    if test is not None:  # it may have subgroups of its own
        names = list(dict.fromkeys([*data.subgroups.names, *test.subgroups.names]))
        data, test = (
            replace(d, subgroups=d.subgroups.named_as(names)) for d in (data, test)
        )
    splits = _splits(data, groups, test is not None, cv, n_repeats, draw_seed(rng))

    measure, scorers = check_memory(memory).cache(_measure), _read_scoring(scoring)
    tasks = []
    for repeat, split in enumerate(splits):
        seed, n_rows = draw_seed(rng), len(data.y if split is None else split[0])
        sizes = _budgets(learners, budgets, n_rows)
        for name, learner in learners.items():
            key = {"learner": name, "repeat": repeat}
            code = None if memory is None else _code_of(learner, scorers)
            tasks.append(
                delayed(measure)(
                    key, code, learner, sizes, data, test, split, seed, scorers
                )
            )

    finished = []
    try:
        results = Parallel(n_jobs, return_as="generator_unordered")(tasks)
        for tables in tqdm(results, total=len(tasks), unit="run", disable=not verbose):
            finished.append(tables)
    except KeyboardInterrupt:
        if not finished:
            raise
        warnings.warn(
            f"Interrupted after {len(finished)} of {len(tasks)} runs.", stacklevel=2
        )
    return _join(finished, list(learners))


def _measure(
    key: dict[str, Any],
    code: Any,  # only read by the cache
    learner: Any,
    budgets: list[int],
    data: Dataset,
    test: Dataset | None,
    split: Any,
    *settings: Any,
) -> dict[str, list[dict[str, Any]]]:
    pool, test = (data, test) if test is not None else map(data.take, split)
    tables = Repeat(pool, test, *settings).measure(learner, budgets)
    return {name: [key | row for row in rows] for name, rows in tables.items()}


def _code_of(*parts: Any) -> list[Any]:
    """List the code in these objects: joblib knows functions and classes by name only."""
    found: list[Any] = []

    class Collector(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, FunctionType | type):
                return NotImplemented
            members = vars(value).values() if isinstance(value, type) else [value]
            found.extend(
                _describe(f.__code__) for f in members if isinstance(f, FunctionType)
            )
            return NotImplemented

    try:
        Collector(io.BytesIO()).dump(parts)
    except (pickle.PicklingError, AttributeError) as error:
        raise ValueError(
            "With memory=, learners and scorers must be picklable, so define each "
            f"function at the top of a module, with def: {error}"
        ) from error
    return found


def _describe(code: CodeType) -> list[Any]:
    constants = [_describe(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _join(finished: list[dict[str, Any]], names: list[str]) -> Comparison:
    def key(tables: dict[str, Any]) -> tuple[int, int]:
        return names.index(tables["curves"][0]["learner"]), tables["curves"][0]["repeat"]

    return Comparison(
        *(
            pd.DataFrame(
                [row for tables in sorted(finished, key=key) for row in tables[name]]
            )
            for name in ("curves", "groups", "weights")
        )
    )


def _splits(
    data: Dataset, groups: Any, has_test: bool, cv: Any, n_repeats: int, seed: int
) -> list[Any]:
    if has_test:
        if cv is not None:
            raise ValueError("Give either cv or X_test, not both.")
        return [None] * n_repeats
    if cv is None and groups is not None:
        rng = np.random.default_rng(seed)
        return [_split_groups(data, rng) for _ in range(n_repeats)]
    if cv is None:
        cv = StratifiedShuffleSplit(n_repeats, test_size=_TEST_SHARE, random_state=seed)
    elif isinstance(cv, Integral) and groups is not None:
        cv = StratifiedGroupKFold(cv)
    splits = list(check_cv(cv, data.y, classifier=True).split(data.y, data.y, groups))
    if data.groups is not None and any(
        np.isin(data.groups[test], data.groups[pool]).any() for pool, test in splits
    ):
        raise ValueError(
            "cv puts rows of one group into both the pool and the test set. Use a "
            "splitter that reads groups, such as StratifiedGroupKFold, or leave cv out."
        )
    return splits


def _split_groups(data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Split by group and by class, which `GroupShuffleSplit` cannot."""
    # Folds that are no neighbours, so that a class with two groups keeps one in the pool.
    assert data.groups is not None
    folds = deal_folds(data, 5, rng)
    is_needed = np.isin(data.groups, data.groups[folds == NO_FOLD])  # a class's only group
    is_test = np.isin(folds, [1, 3]) & ~is_needed
    if not is_test.any():
        raise ValueError("No class is in two groups, so no group can be left for a test.")
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _budgets(learners: Mapping[str, Any], budgets: Any, n_rows: int) -> list[int]:
    if budgets is not None:
        if not len(budgets) or not all(
            isinstance(n, int | np.integer) and n > 0 for n in budgets
        ):
            raise ValueError(f"budgets must be positive numbers of rows; got {budgets!r}.")
        return sorted({min(n, n_rows) for n in budgets})
    sizes: set[int] = set()
    for learner in map(last_step, learners.values()):
        if isinstance(learner, ActiveLearner):
            sizes.update(curve_sizes(learner, n_rows))
        elif isinstance(learner, REDUCRSelector):
            sizes.add(max(1, share_of(n_rows, learner.fraction)))
    return sorted(sizes) or [n_rows]


def _read_scoring(scoring: Any) -> dict[str, Any]:
    if isinstance(scoring, str):
        scoring = [scoring]
    elif callable(scoring):
        scoring = {"score": scoring}
    if not isinstance(scoring, Mapping):
        scoring = {name: name for name in scoring or ()}
    return {name: get_scorer(scorer) for name, scorer in scoring.items()}
