"""What the encoders share: one loaded network, one cache and one scale."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from tqdm.auto import tqdm

from skal._sklearn import check_parameters
from skal.data import Rows, as_rows
from skal.encoders.cache import FILE_NAME, digest, encode_once
from skal.nets.inputs import as_items
from skal.nets.runtime import fast_dtype, resolve_device, seeded

#: Under `LogisticRegression()`'s penalty, a logit's prior spread is the row's length.
#: Ten leaves room for 99% confidence among a hundred classes: log(99 × 99) is 9.2.
ROW_LENGTH = 10
_MAX_LOADED_NETWORKS = 4
_QUIET_SECONDS = 2


class PretrainedEncoder(TransformerMixin, BaseEstimator, ABC):
    """A stateless transformer, whose network and cache belong to the process."""

    #: Lets a learner transform its pool once, before it has any labels.
    label_free = True

    _parameter_constraints: dict[str, list[Any]] = {
        "model": [str, os.PathLike],
        "cache_dir": [str, os.PathLike, None],
        "device": [str, torch.device],
        "verbose": ["verbose"],
    }
    model: str | os.PathLike[str]
    cache_dir: str | os.PathLike[str] | None
    device: str | torch.device
    verbose: bool

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Check the parameters; there is nothing to learn.

        Parameters
        ----------
        X, y : ignored
            Present for scikit-learn's sake.

        Returns
        -------
        self : object
            The encoder, unchanged.
        """
        check_parameters(self)
        return self

    def transform(self, X: Rows) -> np.ndarray:
        """Encode the items that have not been encoded before, and return all rows.

        Parameters
        ----------
        X : list, Series, array or frame of one column
            See the class's description.

        Returns
        -------
        encoded : ndarray of shape (n_items, n_features), float32
            Rows of length 10, and rows of zeros for missing items.
        """
        column, network = as_items(as_rows(X)), self._network()
        encoded = np.zeros((len(column), network.width), dtype=np.float32)
        options = {"delay": _QUIET_SECONDS, "disable": not self.verbose}
        with tqdm(desc=type(self).__name__, total=len(column), **options) as progress:
            for rows in self._blocks(column):
                items = {row: self._read(column[row]) for row in rows}
                keys = {
                    row: digest(network.checksum, self._content(item))
                    for row, item in items.items()
                    if item is not None
                }
                found = encode_once(
                    {key: items[row] for row, key in keys.items()},
                    partial(self._encode, network.module),
                    self.cache_dir,
                )
                for row, key in keys.items():
                    encoded[row] = np.frombuffer(found[key], dtype=np.float32)
                progress.update(len(rows))
        return encoded

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the output's columns, such as "textencoder0".

        Parameters
        ----------
        input_features : ignored
            Present for scikit-learn's sake.

        Returns
        -------
        names : ndarray of shape (n_features,), of str
            The class's name in lower case, and a number.
        """
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._network().width)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _network(self) -> "_Network":
        check_parameters(self)
        settings = self.get_params(deep=False)
        del settings["cache_dir"], settings["verbose"]  # they do not change the network
        name = os.path.expanduser(os.fspath(self.model).removeprefix("local-dir:"))
        settings["model"] = name
        is_path = name != self.model or name.startswith((".", os.sep))
        if is_path and not os.path.isdir(name):
            raise FileNotFoundError(f"There is no folder {name} to load a model from.")
        return _load(self.__class__, _list_files(Path(name)), **settings)

    def _encode(self, module: Any, items: list[Any]) -> np.ndarray:
        with torch.inference_mode():
            features = self._forward(module, items).float().cpu()
        if not features.isfinite().all():
            dtype = next(module.parameters()).dtype
            raise ValueError(f"The model {self.model} gives NaN or infinity in {dtype}.")
        return ROW_LENGTH * torch.nn.functional.normalize(features).numpy()

    @abstractmethod
    def _load_module(self) -> tuple[torch.nn.Module, Any]:
        """Return the network on the CPU, and an item to try it on."""

    @abstractmethod
    def _describe(self, module: Any) -> list[Any]:
        """Return all that shapes the network's output, but for its weights."""

    @abstractmethod
    def _blocks(self, column: Rows) -> list[list[int]]:
        """Return the positions that are read, looked up and stored together."""

    @abstractmethod
    def _read(self, cell: Any) -> Any:
        """Return a checked item, or None for a missing one."""

    @abstractmethod
    def _content(self, item: Any) -> bytes:
        """Return what tells this item from all others."""

    @abstractmethod
    def _forward(self, module: Any, items: list[Any]) -> torch.Tensor:
        """Return the network's features, a row an item."""


def is_missing(cell: Any) -> bool:
    """Tell whether a cell is None, NaN, NA or a blank string."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


@dataclass(frozen=True)
class _Network:
    module: torch.nn.Module
    width: int
    #: Of the settings and all that was loaded: a hub name may come to mean another model.
    checksum: bytes


@lru_cache(maxsize=_MAX_LOADED_NETWORKS)
def _load(kind: Any, files: tuple[Any, ...], device: Any, **settings: Any) -> _Network:
    encoder = kind(**settings)
    with seeded(0, "cpu"):  # building a network draws random weights first
        module, example = encoder._load_module()
    checksum = digest(
        repr((kind.__name__, ROW_LENGTH, files, sorted(settings.items()))).encode(),
        repr(encoder._describe(module)).encode(),
        *(value.float().contiguous().numpy() for value in module.state_dict().values()),
    )
    device = resolve_device(device)
    module.to(device, _safe_dtype(module, fast_dtype(device))).eval()
    return _Network(module, encoder._encode(module, [example]).shape[1], checksum)


def _safe_dtype(module: torch.nn.Module, dtype: torch.dtype) -> torch.dtype:
    """Return float32 for a network with layers that transformers keeps out of `dtype`."""
    marks = ["_keep_in_fp32_modules_strict"]
    if dtype == torch.float16:
        marks.append("_keep_in_fp32_modules")  # such as T5's, which would overflow
    is_marked = any(getattr(part, m, None) for part in module.modules() for m in marks)
    return torch.float32 if is_marked else dtype


def _list_files(folder: Path) -> tuple[Any, ...]:
    """Return the size and time of a model's files, so that an edit loads it again."""
    files = [
        (path.relative_to(folder).as_posix(), path.stat().st_size, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if not path.name.startswith(FILE_NAME) and path.is_file()
    ]
    return tuple(sorted(files))
