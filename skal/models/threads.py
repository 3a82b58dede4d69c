"""Keep small work on one thread: waking the others costs more than they save."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

_SMALL_CELLS = 2**21


def threads_for(X: Any) -> AbstractContextManager[Any]:
    """Limit BLAS and OpenMP to one thread if X is small."""
    cells = X.nnz if sparse.issparse(X) else np.prod(getattr(X, "shape", np.inf))
    return _thread_pools().limit(limits=1) if cells < _SMALL_CELLS else nullcontext()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS, for work that takes turns between NumPy's and SciPy's thread pools."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
