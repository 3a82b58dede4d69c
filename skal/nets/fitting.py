"""The training loop of ResNetClassifier."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch import callbacks
from skorch.callbacks.scoring import ScoringBase

from skal.nets.batches import Examples, TrainingBatches
from skal.nets.epochs import EpochKeeper
from skal.nets.interrupts import raising_ctrl_c
from skal.nets.runtime import fast_dtype
from skal.nets.step import Batch, CapturedStep, Result, TrainingStep

_WARM_UP_SHARE = 0.25
#: From torch's 2**16, a short run would skip its first steps while the scale came down.
_LOSS_SCALE = 2.0**10
#: Callbacks that only read, and so cannot change what a captured step has recorded.
_OBSERVERS = (
    ScoringBase,
    callbacks.PassthroughScoring,
    callbacks.EpochTimer,
    callbacks.PrintLog,
    callbacks.ProgressBar,
    callbacks.EarlyStopping,
)


class TrainingRun:
    """One call of `fit`: skorch's hooks and history, around skal's own step."""

    def __init__(self, net: Any, examples: Examples, epochs: int | None) -> None:
        self.net, self.examples, self.selection = net, examples, examples.selection
        self.train, self.valid = net.get_split_datasets(examples, examples.labels)
        if self.valid is not None and getattr(self.valid, "dataset", None) is not examples:
            self.valid = net.make_examples(self.valid, None)  # the user's own Dataset
        self.batches: TrainingBatches = net.get_iterator(self.train, training=True)
        self.n_epochs = net.count_epochs(len(self.batches)) if epochs is None else epochs
        self.n_steps = 0

        listed = [callback for _, callback in net.callbacks_]
        self.is_watched = any(map(_watches_training_batches, listed))
        self.has_own_schedule = any(isinstance(c, callbacks.LRScheduler) for c in listed)
        self.is_captured = (
            examples.images.device.type == "cuda"
            and _has_capturable_loss(net)
            and type(net.optimizer_) in (torch.optim.AdamW, torch.optim.Adam)
            and net.optimizer_.defaults["fused"]
            and all(type(c).__module__.startswith("skorch.") for c in listed)
            and all(isinstance(c, _OBSERVERS) for c in listed)
        )
        self.peaks = [net.peak_rate(group["lr"]) for group in net.optimizer_.param_groups]

    def run(self) -> None:
        """Train, until the last epoch or until a callback stops it."""
        net, step, keeper = self.net, self._make_step(), None
        if self.selection is not None:
            n_selected = self.n_epochs * len(self.batches) * self.batches.n_chosen
            self.selection.begin(n_selected, torch, net.device)
            keeper = EpochKeeper(net, self.selection, self.n_epochs)
        net.notify("on_train_begin", X=self.examples, y=self.examples.labels)
        try:
            with raising_ctrl_c(), suppress(KeyboardInterrupt):  # as a callback stops it
                for _ in range(self.n_epochs):
                    self._run_epoch(step, keeper)
            net.notify("on_train_end", X=self.examples, y=self.examples.labels)
        finally:  # only now, since a callback may have loaded an earlier optimizer
            self._release_optimizer()
        if keeper is not None:
            keeper.finish()

    def _make_step(self) -> Callable[[Batch], Result]:
        net, device = self.net, self.net.module_.mean.device
        is_float16 = fast_dtype(device) == torch.float16
        step = TrainingStep(
            net.module_,
            net.criterion_,
            partial(net.get_loss, training=True),
            net.optimizer_,
            torch.amp.GradScaler("cuda", _LOSS_SCALE, enabled=is_float16),
            self.selection,
            self._show_gradients if self.is_watched else None,
        )
        if not self.is_captured:
            return step
        for group in net.optimizer_.param_groups:  # a graph would bake in a float
            group.update(lr=torch.zeros((), device=device), capturable=True)
        return CapturedStep(step)

    def _show_gradients(self) -> None:
        parameters = list(self.net.get_all_learnable_params())
        self.net.notify("on_grad_computed", named_parameters=parameters)

    def _release_optimizer(self) -> None:
        self.net.optimizer_.zero_grad(set_to_none=True)
        for group, peak in zip(self.net.optimizer_.param_groups, self.peaks, strict=True):
            if not self.has_own_schedule:
                group["lr"] = peak
            if self.is_captured:
                group["capturable"] = False

    def _run_epoch(
        self, step: Callable[[Batch], Result], keeper: EpochKeeper | None
    ) -> None:
        net, datasets = self.net, {"dataset_train": self.train, "dataset_valid": self.valid}
        net.notify("on_epoch_begin", **datasets)
        net.module_.train()
        results = [self._run_batch(step, *batch) for batch in self.batches]
        # Reading a loss waits for the device, so it is done once an epoch.
        losses = torch.stack([result.loss for result in results]).tolist()
        for entry, loss in zip(net.history[-1]["batches"], losses, strict=True):
            entry.update(train_loss=loss, train_batch_size=self.batches.n_chosen)
        net.history.record("train_batch_count", len(results))
        if keeper is not None:
            chosen = torch.stack([result.chosen for result in results]).cpu().numpy()
            keeper.end_epoch(np.take_along_axis(self.batches.order, chosen, axis=1).ravel())
        if self.valid is not None:
            net.run_single_epoch(
                net.get_iterator(self.valid), False, "valid", net.validation_step
            )
        net.notify("on_epoch_end", **datasets)

    def _run_batch(
        self, step: Callable[[Batch], Result], batch: Batch, labels: np.ndarray
    ) -> Result:
        net = self.net
        self._set_rate()
        net.notify("on_batch_begin", batch=(batch["inputs"], labels), training=True)
        result = step(batch)
        if self.is_watched:
            net.history.record_batch("train_loss", result.loss.item())
            net.history.record_batch("train_batch_size", len(result.chosen))
            trained = (batch["inputs"][result.chosen], labels[result.chosen.cpu().numpy()])
            outputs = {"loss": result.loss, "y_pred": result.logits}
            net.notify("on_batch_end", batch=trained, training=True, **outputs)
        return result

    def _set_rate(self) -> None:
        if self.has_own_schedule:
            return
        done = (self.n_steps + 0.5) / (self.n_epochs * len(self.batches))
        factor = min(done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE))
        self.n_steps += 1
        for group, peak in zip(self.net.optimizer_.param_groups, self.peaks, strict=True):
            if self.is_captured:
                group["lr"].fill_(factor * peak)
            else:
                group["lr"] = factor * peak


def _has_capturable_loss(net: Any) -> bool:
    """Tell whether the loss is known never to wait on the device."""
    criterion = net.criterion_
    return (
        type(net).get_loss.__module__.startswith("skal.")
        and type(criterion) is torch.nn.CrossEntropyLoss
        and (criterion.weight is None or not criterion.label_smoothing)
    )


def _watches_training_batches(callback: Any) -> bool:
    if type(callback) is callbacks.EpochScoring:
        return callback.on_train
    return any(
        getattr(type(callback), hook) is not getattr(callbacks.Callback, hook)
        for hook in ("on_batch_end", "on_grad_computed")
    )
