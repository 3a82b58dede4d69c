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


def one_thread(*apis: str) -> AbstractContextManager[Any]:
    """Limit "openmp" or "blas"; by default both."""
    # The limit on BLAS holds for the whole process, so two threads would undo it wrongly.
    is_main = threading.current_thread() is threading.main_thread()
    limited = [api for api in apis or ("openmp", "blas") if is_main or api != "blas"]
    return _thread_pools(*limited).limit(limits=1)


@cache
def _thread_pools(*apis: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=list(apis))
