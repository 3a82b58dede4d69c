"""Use a pool strategy of scikit-activeml, which skal does not depend on."""

import inspect
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from skal._sklearn import HasMethods
from skal.data import Dataset, Estimator, draw_seed, seeded_clone
from skal.data.containers import as_dense
from skal.models import adapt
from skal.strategies.base import Strategy
from skal.strategies.pool import Pool


class ScikitActiveML(Strategy):
    """Choose rows with one of scikit-activeml's pool strategies.

    It gets the embeddings as a dense X, and the labels as numbers from 0. Where it asks
    for a classifier or an ensemble, it gets the learner's own; for a net, that is a
    logistic regression on the net's embeddings.

    Parameters
    ----------
    query_strategy : skactiveml.base.SingleAnnotatorPoolQueryStrategy
        The strategy. Its parameters can be searched as ``strategy__query_strategy__*``.
    query_params : dict, default=None
        Further arguments of its `query`, such as a `clf` of the kind that it needs.

    See Also
    --------
    Strategy : The base class for a strategy of your own.

    Examples
    --------
    >>> from skactiveml.pool import Falcun
    >>> from sklearn.datasets import load_iris
    >>> from skal import ActiveLearner
    >>> from skal.strategies import ScikitActiveML
    >>> learner = ActiveLearner(strategy=ScikitActiveML(Falcun()), budget=30)
    >>> len(learner.fit(*load_iris(return_X_y=True)).labels_)
    30
    """

    _parameter_constraints = {
        "query_strategy": [HasMethods(["query", "get_params"])],
        "query_params": [dict, None],
    }

    def __init__(
        self, query_strategy: Estimator, query_params: dict[str, Any] | None = None
    ) -> None:
        self.query_strategy = query_strategy
        self.query_params = query_params

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        """Embeddings, and whatever `query` asks for that `query_params` does not give."""
        served = {"clf": "scores", "estimator": "scores", "ensemble": "committee"}
        if missing := self._open_arguments() - set(served):
            raise ValueError(
                f"{type(self.query_strategy).__name__}.query needs {sorted(missing)}; "
                "pass that in query_params."
            )
        return ("embeddings", *(served[name] for name in self._open_arguments()))

    def select(self, pool: Pool, n: int, rng: np.random.Generator) -> np.ndarray:
        """Call `query` on a seeded clone of the strategy."""
        from skactiveml.classifier import SklearnClassifier

        strategy = seeded_clone(self.query_strategy, seed := draw_seed(rng))
        gaps = [name for name in strategy.get_params() if name.endswith("missing_label")]
        strategy.set_params(**dict.fromkeys(gaps, np.nan))
        arguments = dict(self.query_params or {})
        for name in self._open_arguments():
            model = seeded_clone(pool.classifier, seed)
            if name != "ensemble":
                model = _OnCodes(model, pool.classes, seed)
            codes = np.arange(len(pool.classes))
            arguments[name] = SklearnClassifier(model, classes=codes, random_state=seed)
        y = np.full(len(pool.available), np.nan)
        y[pool.labeled] = pool.labels
        X = as_dense(pool.embeddings)
        return strategy.query(X, y, candidates=pool.candidates, batch_size=n, **arguments)

    def _open_arguments(self) -> set[str]:
        strategy = self.query_strategy
        while hasattr(strategy, "query_strategy"):  # a wrapper passes arguments on
            strategy = strategy.query_strategy
        parameters = inspect.signature(strategy.query).parameters.values()
        required = {p.name for p in parameters if p.default is p.empty}
        return required - {"X", "y", *(self.query_params or ())}


class _OnCodes(ClassifierMixin, BaseEstimator):
    """A classifier that is fitted as skal fits it, from labels that are numbered."""

    def __init__(self, classifier: Estimator, labels: np.ndarray, seed: int) -> None:
        self.classifier, self.labels, self.seed = classifier, labels, seed

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        data = Dataset.of(X, self.labels[y.astype(np.intp)])
        self.model_ = adapt(self.classifier, self.seed, self.labels).fit(data)
        self.classes_ = np.arange(len(self.labels))
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.model_.as_proba(self.model_.scores(X), self.labels)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)
