"""A worst-group scorer for model selection."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest

from skal.data.subgroups import as_column_keys, read_subgroups
from skal.metrics.accuracy import worst_group_accuracy


def make_worst_group_scorer(subgroups: Any = None) -> "WorstGroupScorer":
    """Make a scorer of worst-group accuracy for `GridSearchCV` or `cross_validate`.

    Parameters
    ----------
    subgroups : str, int or list of them, default=None
        The names or positions of the columns of X that hold the subgroups. This
        form works with metadata routing off or on. With None, the scorer asks
        for the `subgroups` metadata, so routing must be on.

    Returns
    -------
    callable
        A scorer, called as ``scorer(estimator, X, y)``.

    See Also
    --------
    worst_group_accuracy : The metric that it computes.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.dummy import DummyClassifier
    >>> from skal.metrics import make_worst_group_scorer
    >>> X, y = pd.DataFrame({"sex": ["f", "m", "f"]}), [0, 0, 1]
    >>> make_worst_group_scorer("sex")(DummyClassifier().fit(X, y), X, y)
    0.0
    """
    if subgroups is None:
        if not get_config()["enable_metadata_routing"]:
            raise ValueError(
                "Without a column name, the scorer gets subgroups through metadata "
                "routing, which is off. Name a column of X, as in "
                "make_worst_group_scorer('sex'), or first call "
                "sklearn.set_config(enable_metadata_routing=True). For classes alone, "
                "use sklearn.metrics.make_scorer(worst_class_accuracy)."
            )
        return WorstGroupScorer(None)
    is_key_list = isinstance(subgroups, str | Integral | list | tuple)
    keys = as_column_keys(subgroups) if is_key_list else []
    if not keys or len(set(keys)) < len(keys):
        raise ValueError(
            "make_worst_group_scorer takes names of columns of X, not values, which it "
            "could not match to a fold. To pass values, turn metadata routing on, call "
            "make_worst_group_scorer() and give `subgroups` to fit."
        )
    return WorstGroupScorer(keys)


@dataclass(frozen=True)
class WorstGroupScorer:
    """The scorer that `make_worst_group_scorer` returns."""

    columns: list[Any] | None

    def __call__(self, estimator: Any, X: Any, y: Any, subgroups: Any = None) -> float:
        """Return the worst-group accuracy of the estimator's predictions."""
        if (self.columns is None) == (subgroups is None):
            raise ValueError(
                "The scorer needs subgroups from exactly one source: the columns that "
                "it was made with, or the `subgroups` metadata."
            )
        groups = read_subgroups(
            self.columns or subgroups, X, by_name=bool(self.columns) or None
        )
        return worst_group_accuracy(y, estimator.predict(X), groups.codes)

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for `subgroups`, unless they come from X."""
        # Built anew on each call: importing imbalanced-learn breaks stored requests.
        request = MetadataRequest(owner=type(self).__name__)
        if self.columns is None:
            request.score.add_request(param="subgroups", alias=True)
        return request
