"""Train any skorch net with row weights or batch selection, through its own loop."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.utils import multi_indexing
from torch.utils.data import DataLoader, Subset

from skal.nets.epochs import EpochKeeper
from skal.nets.inputs import batch_size_of, cast, ordered_batches
from skal.nets.outputs import first_output, has_stock_loss, probabilities, weighted_loss
from skal.nets.runtime import gumbel, is_from_user
from skal.nets.selection import Selection


class Trainer:
    """Stands in for three methods of one net while it trains.

    The net keeps its class, so the user's own overrides and callbacks still run.
    """

    def __init__(
        self, net: NeuralNet, weights: np.ndarray | None, selection: Selection | None
    ) -> None:
        self.net = net
        self.weights: Any = None if weights is None else cast(net, weights)
        self.selection = selection
        self.keeper = (
            None if selection is None else EpochKeeper(net, selection, net.max_epochs)
        )
        self.rows = np.empty(0, dtype=np.intp)  # those of the current batch
        self.interrupt: KeyboardInterrupt | None = None

    def train(self, dataset: Any, targets: np.ndarray, **fit_params: Any) -> None:
        """Run `partial_fit` on the initialised net."""
        overrides = ("get_iterator", "get_loss", "fit_loop")
        vars(self.net).update({name: getattr(self, name) for name in overrides})
        try:
            self.net.partial_fit(dataset, targets, **fit_params)
        finally:
            for name in overrides:
                del vars(self.net)[name]
        if self.interrupt is not None:
            raise self.interrupt
        if self.keeper is not None:
            self.keeper.finish()

    def fit_loop(self, *args: Any, **kwargs: Any) -> None:
        """Remember a Ctrl-C, which skorch would take as the end of training."""
        try:
            type(self.net).fit_loop(self.net, *args, **kwargs)
        except KeyboardInterrupt as interrupt:
            self.interrupt = interrupt if is_from_user(interrupt) else None

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        """Return batches cast to the net's dtype, to be read once an epoch."""
        if training and (self.selection is not None or has_stock_loader(self.net)):
            return Reiterable(self._training_batches, dataset)
        loader = type(self.net).get_iterator(self.net, dataset, training)
        return Reiterable(lambda: ((cast(self.net, X), y) for X, y in loader))

    def get_loss(self, y_pred: Any, y_true: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the net's own loss, weighted by row while training."""
        net, get_loss = self.net, type(self.net).get_loss
        if has_stock_loss(net):
            y_pred = first_output(y_pred)
        is_weighted = self.weights is not None and kwargs.get("training")
        return weighted_loss(
            net.criterion_,
            lambda: get_loss(net, y_pred, y_true, *args, **kwargs),
            y_true,
            self.weights[self.rows] if is_weighted else None,
        )

    def _training_batches(self, dataset: Any) -> Iterator[tuple[Any, Any]]:
        net, n_rows, selection = self.net, len(dataset), self.selection
        positions = np.asarray(getattr(dataset, "indices", range(n_rows)))
        options = net.get_params_for("iterator_train")
        size = batch_size_of(net, "iterator_train", n_rows)
        if selection is not None:
            size = round(max(2, size) / selection.fraction)
        is_shuffled = selection is not None or options.get("shuffle")
        order = torch.randperm(n_rows).numpy() if is_shuffled else np.arange(n_rows)
        if options.get("drop_last") and n_rows > size:
            order = order[: n_rows - n_rows % size]
        elif size > 1 and n_rows % size == 1:  # batch norm cannot train on one row
            order = np.append(order, order[0])

        loader = ordered_batches(
            net, Subset(dataset, order.tolist()), "iterator_train", size
        )
        selected = []
        for start, (X, y) in zip(range(0, len(order), size), loader, strict=True):
            X, self.rows = cast(net, X), positions[order[start : start + size]]
            if selection is not None:
                X, y = self._select(selection, X, y)
                selected.append(self.rows)
            yield X, y
        if self.keeper is not None:
            self.keeper.end_epoch(np.concatenate(selected))

    @torch.no_grad()
    def _select(self, selection: Selection, X: Any, y: Any) -> tuple[Any, Any]:
        net = self.net
        net.module_.train()  # as published: batch norm sees the whole large batch
        proba = probabilities(net, net.infer(X))
        own = proba.gather(1, y.to(net.device, torch.int64)[:, None])[:, 0]
        chosen = selection.choose(
            -own.clamp(min=1e-12).log(),
            torch.as_tensor(selection.table[self.rows], device=net.device),
            gumbel(len(y)).to(net.device),
            max(2, math.floor(selection.fraction * len(y) + 0.5)),
        ).cpu()
        self.rows = self.rows[chosen.numpy()]
        if isinstance(X, Mapping):
            return {key: value[chosen] for key, value in X.items()}, y[chosen]
        return multi_indexing(X, chosen.numpy()), y[chosen]


class Reiterable:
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
