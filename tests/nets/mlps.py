"""Small skorch nets, as users write them."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from skorch import NeuralNetClassifier
from torch import nn

from skal import ActiveLearner
from tests.helpers import make_table

X, y = make_table(200, class_sep=2)
X32 = X.astype(np.float32)


class MLP(nn.Module):
    def __init__(self, n_outputs=2, dropout=0.0, input_dim=6):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(input_dim, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout)
        )
        self.out = nn.Linear(8, n_outputs)

    def forward(self, X):
        return self.out(self.body(X))


class TwoInputs(MLP):
    def forward(self, left, right):
        return super().forward(torch.cat([left, right], dim=1))


def make_net(module=MLP, kind=NeuralNetClassifier, **settings):
    defaults = {"lr": 0.2, "max_epochs": 6, "batch_size": 16, "verbose": 0}
    if kind is NeuralNetClassifier:
        defaults["criterion"] = nn.CrossEntropyLoss
    return kind(module, **{**defaults, **settings})


def learn(net, pool=X32, labels=y, **settings):
    settings = {"budget": 40, "batch_size": 20, "random_state": 0, **settings}
    return ActiveLearner(net, **settings).fit(pool, labels)


@contextmanager
def ctrl_c_raises():
    """Expect a Ctrl-C, which a process that was started in the background would ignore."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
