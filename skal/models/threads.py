"""Keep small or already parallel work on one thread."""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

_SMALL_CELLS = 2**21


def threads_for(X: Any) -> AbstractContextManager[Any]:
    """Use one thread if X is small: waking the others costs more than they save."""
    cells = X.nnz if sparse.issparse(X) else np.prod(getattr(X, "shape", np.inf))
    return one_thread() if cells < _SMALL_CELLS else nullcontext()


def one_thread() -> AbstractContextManager[Any]:
    """Limit OpenMP and BLAS."""
    # The limit on BLAS holds for the whole process, so two threads would undo it wrongly.
    is_main = threading.current_thread() is threading.main_thread()
    return _thread_pools(is_main).limit(limits=1)


@cache
def _thread_pools(with_blas: bool) -> ThreadpoolController:
    pools = ThreadpoolController()
    return pools if with_blas else pools.select(user_api="openmp")
