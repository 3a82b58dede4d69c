"""Memory, and work spread over threads and a cluster."""

import tracemalloc
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from dask.distributed import Client
from distributed.comm.tcp import TCP
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

from skal import ActiveLearner, REDUCRSelector
from skal.data import map_rows
from skal.strategies import MaxHerding
from tests.helpers import make_pool, make_table, no_oracle

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300_000, 128), dtype=np.float32)
Y = (X[:, 0] + RNG.normal(size=len(X)) > 1).astype(int)


def make_learner(**settings):
    return ActiveLearner(**{"budget": 60, "batch_size": 20, "random_state": 0, **settings})


@pytest.mark.parametrize("offset", [0, 10])  # far from 0, distances need centred rows
@pytest.mark.parametrize("strategy", ["auto", "margin", "badge", "coreset", "typiclust"])
def test_the_pool_is_never_copied(strategy, offset):
    pool = X + offset
    tracemalloc.start()
    make_learner(strategy=strategy).fit(pool, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_float32_stays_float32():
    pool = make_pool(X[:100], Y[:100], range(30))
    assert pool.proba.dtype == pool.model.estimator.predict_proba(X[:1]).dtype
    assert pool.embeddings.dtype == np.float32
    assert np.shares_memory(pool.embeddings, X)


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": MaxHerding(max_rows=300_000)},
        {
            "strategy": "coreset",
            "estimator": make_pipeline(StandardScaler(), LogisticRegression()),
        },
    ],
)
def test_what_cannot_fit_in_memory_is_refused_before_any_label(settings, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1e8))
    with pytest.raises(MemoryError, match=r"needs .* GB, and this machine has 0\.1"):
        make_learner(**settings).fit(X, oracle=no_oracle)


def test_workers_do_not_multiply_threads():
    def count_threads(block):
        return np.full(len(block), max(pool["num_threads"] for pool in threadpool_info()))

    with threadpool_limits(2):
        threads = map_rows(count_threads, X, n_jobs=2)
        assert threads[-1] == 1
        assert count_threads([0]) == 2


def test_a_dask_cluster_gives_the_same_results_and_gets_the_pool_once(monkeypatch):
    small, labels = make_table(600)

    def work(n_jobs):
        search = GridSearchCV(make_learner(), {"epsilon": [0, 0.5]}, cv=2, n_jobs=n_jobs)
        selector = REDUCRSelector(rule="reducr", n_jobs=n_jobs, random_state=0)
        return (
            list(make_learner(strategy="margin", n_jobs=n_jobs).fit(X, Y).labeled_indices_),
            list(selector.fit(small, labels).sample_indices_),
            list(search.fit(small, labels).cv_results_["mean_test_score"]),
        )

    async def counted_write(*args, **kwargs):
        sent.append(await write(*args, **kwargs))
        return sent[-1]

    sent, write = [], TCP.write
    with (
        Client(
            n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
        ) as client,
        joblib.parallel_config(backend="dask", scatter=[X]),
        monkeypatch.context() as patch,
    ):
        patch.setattr(TCP, "write", counted_write)
        on_cluster = work(-1)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 2
    assert on_cluster == work(None)
    assert 0 < sum(sent) < X.nbytes / 2  # in two rounds of nine tasks each
