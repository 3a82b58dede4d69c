"""The boundary between the user's rows and a skorch net."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch
from scipy import sparse
from skorch import NeuralNet
from skorch.dataset import Dataset
from torch.utils.data import DataLoader

from skal._sklearn import safe_indexing
from skal.data.containers import Frame, count_rows, input_of, is_frame, is_lazy, take_rows

_ORDERING_OPTIONS = ("shuffle", "sampler", "batch_sampler", "drop_last")


class Relabelled(torch.utils.data.Dataset):
    """A lazy collection whose own labels, if it has any, are replaced and never read."""

    def __init__(self, rows: Any, targets: np.ndarray | None) -> None:
        self.rows = rows
        self.targets = targets

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        return input_of(self.rows[row]), 0 if self.targets is None else self.targets[row]


def as_items(X: Any) -> Any:
    """Return X as something that gives one file, text or image for each position."""
    if isinstance(X, Mapping):
        raise TypeError("X must have one column; got a dict.")
    if nw.dependencies.is_into_series(X):
        return nw.from_native(X, series_only=True).to_list()
    if is_frame(X):
        frame = Frame(X).frame
        if len(frame.columns) != 1:
            raise ValueError(
                f"X must have one column; got {len(frame.columns)}. A ColumnTransformer "
                "can pick it."
            )
        return frame[:, 0].to_list()
    return X[:, 0] if isinstance(X, np.ndarray) and X.shape[1:] == (1,) else X


def column_names(X: Any) -> list[Any] | None:
    """Return the names of a frame's columns; None for other input."""
    return Frame(X).frame.columns if is_frame(X) else None


def in_column_order(X: Any, names: list[Any] | None) -> Any:
    """Return a frame with its columns in the order of `names`, and other input as it is."""
    if names is None or (own := column_names(X)) is None or own == names:
        return X
    if missing := [name for name in names if name not in own]:
        raise ValueError(f"X lacks the columns {missing}, on which the net was fitted.")
    return safe_indexing(X, list(map(own.index, names)), axis=1)


def as_input(net: NeuralNet, X: Any, targets: np.ndarray | None = None) -> Any:
    """Return X in the form in which the net and its callbacks are given it."""
    return Relabelled(X, targets) if is_lazy(X) else _as_arrays(net, X)


def ordered_batches(net: NeuralNet, dataset: Any, prefix: str, batch_size: int) -> Any:
    """Return the net's own iterator, made to keep every row and their order."""
    options = net.get_params_for(prefix)
    options = {key: value for key, value in options.items() if key not in _ORDERING_OPTIONS}
    return getattr(net, prefix)(dataset, **{**options, "batch_size": batch_size})


def batch_size_of(net: NeuralNet, prefix: str, n_rows: int) -> int:
    """Return the size of the net's training or validation batches."""
    size = net.get_params_for(prefix).get("batch_size", net.batch_size)
    return n_rows if size == -1 else size


def scoring_batches(net: NeuralNet, X: Any) -> Iterator[Any]:
    """Yield the net's input for all rows, in order."""
    n_rows = count_rows(X)
    size = batch_size_of(net, "iterator_valid", n_rows)
    is_stock = net.dataset is Dataset and net.iterator_valid is DataLoader
    if is_lazy(X) or not is_stock or "collate_fn" in net.get_params_for("iterator_valid"):
        dataset = net.get_dataset(as_input(net, X))
        loader = ordered_batches(net, dataset, "iterator_valid", size)
        yield from (cast(net, batch[0]) for batch in loader)
        return
    X = _as_arrays(net, X)  # slicing gives what a loader would, without a call a row
    for start in range(0, n_rows, size):
        yield cast(net, take_rows(X, slice(start, min(start + size, n_rows))))


def cast(net: NeuralNet, inputs: Any) -> Any:
    """Return tensors on the net's device, with floats in the dtype of its weights."""
    if isinstance(inputs, Mapping):
        return {key: cast(net, value) for key, value in inputs.items()}
    if isinstance(inputs, list | tuple):
        return [cast(net, value) for value in inputs]
    if sparse.issparse(inputs):
        inputs = inputs.toarray()
    if isinstance(inputs, np.ndarray):
        inputs = torch.tensor(np.ascontiguousarray(inputs))
    if not torch.is_tensor(inputs):
        return inputs
    dtype = next(net.module_.parameters()).dtype if inputs.is_floating_point() else None
    return inputs.to(net.device, dtype)


def _as_arrays(net: NeuralNet, X: Any) -> Any:
    """Turn a frame into one matrix or, if `forward` names its columns, into those."""
    if isinstance(X, list | tuple) and not isinstance(X[0], str):
        return np.asarray(X)
    if sparse.issparse(X):
        return sparse.csr_matrix(X)  # skorch expects a row of it to stay 2-D
    if not is_frame(X):
        return X
    frame = Frame(X).frame
    parameters = inspect.signature(net.module_.forward).parameters.values()
    by_name = all(p.kind is p.VAR_KEYWORD for p in parameters) or set(frame.columns) <= {
        p.name for p in parameters
    }
    if by_name:
        return {column.name: column.to_numpy()[:, None] for column in frame.iter_columns()}
    matrix = frame.to_numpy()
    reads_ids = any(isinstance(m, torch.nn.Embedding) for m in net.module_.modules())
    return matrix if reads_ids and matrix.dtype.kind in "iu" else matrix.astype(np.float64)
