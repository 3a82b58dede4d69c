"""Any skorch classifier, as the user wrote it."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping
from skorch.dataset import ValidSplit
from torch import nn

from skal import ActiveLearner
from skal.data import TrainingSet
from skal.models import adapt
from tests.helpers import ALL_STRATEGIES, make_table, no_oracle

X, y = make_table(200, class_sep=2)
X32 = X.astype(np.float32)


class MLP(nn.Module):
    def __init__(self, n_outputs=2, dropout=0.0):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout)
        )
        self.out = nn.Linear(8, n_outputs)

    def forward(self, X):
        return self.out(self.body(X))


class Pair(MLP):
    def forward(self, X):
        hidden = self.body(X)
        return self.out(hidden), hidden


class TwoInputs(MLP):
    def forward(self, left, right):
        return super().forward(torch.cat([left, right], dim=1))


class Lazy(torch.utils.data.Dataset):
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row], self.labels[row]


def make_net(module=MLP, kind=NeuralNetClassifier, **settings):
    defaults = {"lr": 0.2, "max_epochs": 6, "batch_size": 16, "verbose": 0}
    if kind is NeuralNetClassifier:
        defaults["criterion"] = nn.CrossEntropyLoss
    return kind(module, **{**defaults, **settings})


def learn(net, pool=X32, labels=y, **settings):
    settings = {"budget": 40, "batch_size": 20, "random_state": 0, **settings}
    return ActiveLearner(net, **settings).fit(pool, labels)


def fit_model(net, rows=slice(None), weights=None, layer=None):
    data = TrainingSet(X32[rows], y[rows], 0 * y[rows])
    return adapt(net, seed=0, layer=layer).fit(data, weigh=lambda data: weights)


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_every_strategy_is_reproducible_and_spares_torchs_state(strategy):
    before = torch.get_rng_state()
    first, second = (learn(make_net(module__dropout=0.1), strategy=strategy) for _ in "12")
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert first.score(X, y) > 0.8
    assert torch.equal(torch.get_rng_state(), before)


def test_each_round_starts_from_the_weights_of_a_module_instance():
    module, starts = MLP(), []
    original = deepcopy(module.state_dict())

    class Note(Callback):
        def on_train_begin(self, net, **kwargs):
            starts.append(net.module_.out.weight.detach().clone())

    learn(make_net(module, callbacks=[Note()]), batch_size=10)
    assert len(starts) == 5  # three querying models, the final one, and one fold
    assert all(torch.equal(start, original["out.weight"]) for start in starts)
    assert all(torch.equal(v, original[name]) for name, v in module.state_dict().items())

    starts.clear()
    learn(make_net(module, callbacks=[Note()]), refit="warm", balance=None)
    assert [torch.equal(start, original["out.weight"]) for start in starts] == [True, False]


@pytest.mark.parametrize(
    ("module", "pool", "labels"),
    [
        (MLP, X, y.astype(np.int32)),
        (MLP, pd.DataFrame(X, columns=list("abcdef")), np.array(["no", "yes"])[y]),
        (MLP, torch.tensor(X), 2 * y - 1),
        (MLP, sparse.csr_array(X), y + 1),
        (MLP, X.tolist(), y.astype(bool)),
        (MLP, Lazy(labels=1 - y), y),  # the Dataset's own labels are never read
        (Pair, X, y),
        (TwoInputs, {"left": X[:, :2], "right": X[:, 2:]}, y),
    ],
)
def test_inputs_are_cast_at_the_boundary(module, pool, labels):
    plain = learn(make_net(), strategy="badge")
    learner = learn(make_net(module), pool, labels, strategy="badge")
    assert list(learner.labeled_indices_) == list(plain.labeled_indices_)
    assert list(learner.predict(pool)) == list(np.unique(labels)[plain.predict(X)])


def test_a_memory_map_and_a_pipeline(tmp_path):
    np.save(tmp_path / "X.npy", X)
    pool = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert learn(make_net(), pool).score(pool, y) > 0.8
    assert learn(make_pipeline(StandardScaler(), make_net()), pool).score(X, y) > 0.8


def test_a_lazy_pool_is_read_a_batch_at_a_time():
    waiting, most = [], []

    class Counting(Lazy):
        def __getitem__(self, row):
            waiting.append(row)
            return super().__getitem__(row)

    class Draining(MLP):
        def forward(self, X):
            most.append(len(waiting))
            waiting.clear()
            return super().forward(X)

    learn(make_net(Draining), Counting(y), strategy="badge")
    assert max(most) <= 16


def test_token_ids_stay_integers():
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.out = nn.Embedding(4, 3), nn.Linear(3, 2)

        def forward(self, input_ids, attention_mask):
            return self.out((self.embed(input_ids) * attention_mask[..., None]).sum(1))

    pool = {"input_ids": np.c_[y, y + 2], "attention_mask": np.ones((200, 2), dtype=int)}
    assert learn(make_net(Bag), pool).score(pool, y) == 1


def test_logits_under_the_default_loss_are_refused():
    learner = ActiveLearner(make_net(criterion=nn.NLLLoss))
    with pytest.raises(ValueError, match="CrossEntropyLoss"):
        learner.fit(X, oracle=no_oracle)
    with pytest.raises(ValueError, match="CrossEntropyLoss"):
        learner.fit(X, y)
    softmax = nn.Sequential(MLP(), nn.Softmax(dim=1))
    assert learn(make_net(softmax, criterion=nn.NLLLoss)).score(X, y) > 0.8


def test_too_few_outputs_are_refused():
    with pytest.raises(ValueError, match="2 outputs, too few"):
        learn(make_net(), labels=np.arange(200) % 3)


def test_an_output_of_an_unseen_class_has_no_probability():
    learner = learn(make_net(module__n_outputs=3), labels=2 * y, classes=[0, 1, 2])
    assert not learner.predict_proba(X)[:, 1].any()
    assert np.mean(learner.estimator_.predict(X32) == 2 * y) > 0.8


def test_nine_rows_train_in_batches_of_eight_with_batch_norm():
    history = fit_model(make_net(batch_size=8), slice(9)).classifier.history
    assert history[-1, "batches", :, "train_batch_size"] == [8, 2]


@pytest.mark.parametrize(
    ("settings", "n_trained"),
    [
        ({}, 20),
        ({"train_split": ValidSplit(4)}, 15),
        ({"callbacks": [EarlyStopping(patience=1)]}, 16),
    ],
)
def test_all_labels_train_unless_a_split_is_wanted(settings, n_trained):
    history = fit_model(make_net(**settings), slice(20)).classifier.history
    assert sum(history[-1, "batches", :, "train_batch_size"]) == n_trained


@pytest.mark.parametrize("class_weight", [None, torch.tensor([1.0, 3.0])])
def test_row_weights_multiply_the_criterions(class_weight):
    module, weights = MLP(), np.random.default_rng(0).random(200)
    net = make_net(module, max_epochs=1, batch_size=200, criterion__weight=class_weight)
    loss = fit_model(net, weights=weights).classifier.history[-1, "train_loss"]
    losses = nn.CrossEntropyLoss(reduction="none")(
        module(torch.tensor(X32)), torch.tensor(y)
    )
    by_class = np.ones(200) if class_weight is None else class_weight.numpy()[y]
    expected = losses.detach().numpy() @ (weights * by_class) / by_class.sum()
    assert loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("balance", ["auto", "reweight", None])
def test_a_binary_net_has_two_columns(balance):
    net = make_net(kind=NeuralNetBinaryClassifier, module__n_outputs=1)
    learner = learn(net, labels=np.array(["no", "yes"])[y], balance=balance)
    assert learner.predict_proba(X).shape == (200, 2)
    assert np.mean((learner.predict(X) == "yes") == y) > 0.8


@pytest.mark.filterwarnings("ignore:You set iterator_valid__shuffle")
@pytest.mark.parametrize("pool", [X32, Lazy(y)])
def test_scores_line_up_and_repeat_and_the_mode_is_restored(pool):
    model = fit_model(make_net(module__dropout=0.5, iterator_valid__shuffle=True))
    module = model.classifier.module_.train()
    first, second = model.scores(pool), model.scores(pool)
    assert module.training
    np.testing.assert_array_equal(first, second)
    expected = module.eval()(torch.tensor(X32)).softmax(dim=1).detach()
    np.testing.assert_allclose(first, expected, atol=1e-6)


@pytest.mark.parametrize(("layer", "depth"), [(None, 4), ("body.0", 1)])
def test_embeddings_come_from_the_same_pass(layer, depth):
    model, calls = fit_model(make_net(batch_size=200), layer=layer), []
    module = model.classifier.module_.eval()
    module.register_forward_hook(lambda *_: calls.append(1))
    embeddings = model.scores_beside_embeddings(X)[:, 2:]
    assert len(calls) == 1
    np.testing.assert_array_equal(
        embeddings, module.body[:depth](torch.tensor(X32)).detach()
    )


def test_an_unknown_layer_is_refused():
    with pytest.raises(ValueError, match="no layer 'neck'"):
        ActiveLearner(make_net(), embedding_layer="neck").fit(X, oracle=no_oracle)


def test_a_frozen_net_is_untouched_and_a_learner_pickles():
    net = make_net().fit(X32, y)
    before = net.predict_proba(X32)
    learner = learn(FrozenEstimator(net), X)
    np.testing.assert_array_equal(net.predict_proba(X32), before)
    for fitted in learner, learn(make_net()):
        assert list(pickle.loads(pickle.dumps(fitted)).predict(X)) == list(
            fitted.predict(X)
        )


def test_ctrl_c_in_training_ends_the_run():
    class Interrupted(MLP):
        def forward(self, X):
            if self.training:
                raise KeyboardInterrupt
            return super().forward(X)

    with pytest.raises(KeyboardInterrupt):
        learn(make_net(Interrupted))
