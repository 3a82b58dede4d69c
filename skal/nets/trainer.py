"""Train any skorch net with row weights or batch selection, through its own loop."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from skorch import NeuralNet
from skorch.utils import multi_indexing
from torch.utils.data import DataLoader, Subset

from skal._sklearn import InvalidParameterError
from skal.nets.epochs import EpochKeeper
from skal.nets.inputs import as_input, batch_size_of, cast, ordered_batches
from skal.nets.interrupts import raising_ctrl_c
from skal.nets.outputs import first_output, has_stock_loss, probabilities, weighted_loss
from skal.nets.selection import Selection, choose_rows, count_candidates, gumbel

_MIN_PROBA = 1e-12


def train(
    net: NeuralNet,
    X: Any,
    targets: np.ndarray,
    weights: np.ndarray | None,
    selection: Selection | None,
    **fit_params: Any,
) -> None:
    """Run `partial_fit` of an initialised net, with the steps that `Trainer` overrides."""
    trainer: Any = object.__new__(_trainer_class(net.__class__))
    trainer.__dict__ = vars(net)  # shared, so that what the trainer learns is the net's
    trainer.net, trainer.targets, trainer.selection = net, targets, selection
    trainer.row_weights = cast(net, weights)
    trainer.keeper = selection and EpochKeeper(net, selection, net.max_epochs)
    with raising_ctrl_c():
        trainer.partial_fit(as_input(net, X, targets), targets, **fit_params)
    if selection is not None:
        trainer.keeper.finish()


class Trainer(NeuralNet):
    """Goes before the user's class, whose own overrides and callbacks still run."""

    # Slots keep these out of the attributes that are shared with the net.
    __slots__ = ("batch_rows", "keeper", "net", "row_weights", "selection", "targets")

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        """Return batches cast to the net's dtype, to be read once an epoch."""
        if training and (self.selection is not None or has_stock_loader(self.net)):
            return _Reiterable(self._training_batches, dataset)
        loader = super().get_iterator(dataset, training)
        return _Reiterable(lambda: ((cast(self, X), y) for X, y in loader))

    def get_loss(self, y_pred: Any, y_true: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the net's own loss, weighted by row while training."""
        own_loss = super().get_loss
        if has_stock_loss(self.net):
            y_pred = first_output(y_pred)
        is_weighted = self.row_weights is not None and kwargs.get("training")
        return weighted_loss(
            self.criterion_,
            lambda: own_loss(y_pred, y_true, *args, **kwargs),
            y_true,
            self.row_weights[self.batch_rows] if is_weighted else None,
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Let a callback that pickles or copies the net get the user's class."""
        return object.__new__, (type(self.net),), self.net.__getstate__()

    def __sklearn_clone__(self) -> NeuralNet:
        return clone(self.net)

    def _training_batches(self, dataset: Any) -> Iterator[tuple[Any, Any]]:
        size = batch_size_of(self, "iterator_train", len(dataset))
        if self.selection is not None:
            size = count_candidates(self.selection, size)
        order = self._epoch_order(len(dataset), size)
        rows = np.asarray(getattr(dataset, "indices", range(len(dataset))))[order]
        loader = ordered_batches(
            self, Subset(dataset, order.tolist()), "iterator_train", size
        )
        selected = []
        for start, (X, y) in zip(range(0, len(rows), size), loader, strict=True):
            X, self.batch_rows = cast(self, X), rows[start : start + size]
            if self.selection is not None:
                X, y = self._select(X, y)
                selected.append(self.batch_rows)
            yield X, y
        if self.selection is not None:
            self.keeper.end_epoch(np.concatenate(selected))

    def _epoch_order(self, n_rows: int, batch_size: int) -> np.ndarray:
        options = self.get_params_for("iterator_train")
        is_shuffled = self.selection is not None or options.get("shuffle")
        order = torch.randperm(n_rows).numpy() if is_shuffled else np.arange(n_rows)
        if options.get("drop_last") and n_rows > batch_size:
            return order[: n_rows - n_rows % batch_size]
        if batch_size > 1 and n_rows % batch_size == 1:  # batch norm needs two rows
            return np.append(order, order[0])
        return order

    @torch.no_grad()
    def _select(self, X: Any, y: Any) -> tuple[Any, Any]:
        if y.tolist() != self.targets[self.batch_rows].tolist():
            raise InvalidParameterError(
                "To select its batches, a net needs an iterator_train that keeps the order "
                "and the labels of the rows that it is given. They are shuffled for it."
            )
        self.module_.train()  # as published: batch norm sees the whole large batch
        chosen = choose_rows(
            self.selection,
            probabilities(self, self.infer(X)).clamp(min=_MIN_PROBA).log(),
            y.to(self.device, torch.int64),
            torch.as_tensor(self.selection.table[self.batch_rows]).float().to(self.device),
            gumbel(len(y)).to(self.device),
        ).cpu()
        self.batch_rows = self.batch_rows[chosen.numpy()]
        if isinstance(X, Mapping):
            return {key: value[chosen] for key, value in X.items()}, y[chosen]
        return multi_indexing(X, chosen.numpy()), y[chosen]


@cache
def _trainer_class(users_class: type) -> type:
    return type(users_class.__name__, (Trainer, users_class), {})


class _Reiterable:
    """Calls a generator function anew for each pass."""

    def __init__(self, generate: Any, *args: Any) -> None:
        self.generate = generate
        self.args = args

    def __iter__(self) -> Iterator[Any]:
        return self.generate(*self.args)


def has_stock_loader(net: NeuralNet) -> bool:
    """Tell whether the order of the training rows may be taken over."""
    has_sampler = {"sampler", "batch_sampler"} & set(net.get_params_for("iterator_train"))
    is_overridden = type(net).get_iterator is not NeuralNet.get_iterator
    return net.iterator_train is DataLoader and not has_sampler and not is_overridden
