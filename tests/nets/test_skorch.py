"""Any skorch classifier, as the user wrote it."""

import pickle
import signal
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping, InputShapeSetter
from skorch.dataset import ValidSplit
from torch import nn
from torch.utils.data import DataLoader

from skal import ActiveLearner, REDUCRSelector
from skal.data import Dataset
from skal.models import adapt
from tests.helpers import ALL_STRATEGIES, no_oracle
from tests.nets.mlps import MLP, X32, TwoInputs, X, ctrl_c_raises, learn, make_net, y


class Pair(MLP):
    def forward(self, X):
        hidden = self.body(X)
        return self.out(hidden), hidden


class Lazy(torch.utils.data.Dataset):
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row], self.labels[row]


def fit_model(net, rows=slice(None), weights=None, layer=None):
    data = Dataset.of(X32[rows], y[rows])
    return adapt(net, seed=0, layer=layer).fit(
        data if weights is None else data.weighted(weights)
    )


@pytest.mark.parametrize("strategy", [*ALL_STRATEGIES, "bald"])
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


def test_ctrl_c_in_a_module_or_a_callback_ends_the_run():
    class InModule(MLP):
        def forward(self, X):
            if self.training:
                signal.raise_signal(signal.SIGINT)
            return super().forward(X)

    class InCallback(Callback):
        def on_epoch_end(self, net, **kwargs):
            signal.raise_signal(signal.SIGINT)

    for net in make_net(InModule), make_net(callbacks=[InCallback()]):
        with ctrl_c_raises():
            learn(net)


class Doubled(NeuralNetClassifier):
    def get_loss(self, *args, **kwargs):
        return 2 * super().get_loss(*args, **kwargs)


class Snapshots(Callback):
    def on_epoch_end(self, net, **kwargs):
        self.types_ = {type(pickle.loads(pickle.dumps(net))), type(clone(net))}


def test_the_users_class_trains_and_is_what_callbacks_save():
    settings = {"criterion": nn.CrossEntropyLoss, "max_epochs": 1, "batch_size": 200}
    plain = fit_model(make_net(**settings)).classifier
    net = make_net(kind=Doubled, callbacks=[Snapshots()], **settings)
    fitted = fit_model(net).classifier
    assert {type(fitted)} == fitted.callbacks[0].types_ == {Doubled}
    assert fitted.history[0, "train_loss"] == 2 * plain.history[0, "train_loss"]
    assert fitted.get_params(deep=False).keys() == net.get_params(deep=False).keys()


@pytest.mark.parametrize("refit", ["scratch", "warm"])
def test_a_net_may_take_its_width_from_the_data(refit):
    net = make_net(module__input_dim=3, callbacks=[InputShapeSetter()])
    assert learn(net, refit=refit).score(X, y) > 0.8
    assert REDUCRSelector(net, fraction=0.5, random_state=0).fit(X, y).score(X, y) > 0.8


class Reversing(DataLoader):
    def __init__(self, dataset, **options):
        super().__init__(dataset, sampler=range(len(dataset))[::-1], **options)


@pytest.mark.parametrize(
    "loader",
    [partial(DataLoader, shuffle=True), partial(DataLoader, drop_last=True), Reversing],
)
def test_a_loader_that_reorders_or_drops_scored_rows_is_refused(loader):
    with pytest.raises(ValueError, match="iterator_valid shuffles or drops"):
        ActiveLearner(make_net(iterator_valid=loader)).fit(X, oracle=no_oracle)


def test_a_loader_of_ones_own_may_shuffle_for_training_but_not_for_selection():
    net = make_net(iterator_train=Reversing, iterator_valid=partial(DataLoader))
    assert learn(net).score(X, y) > 0.8
    with pytest.raises(ValueError, match="iterator_train that keeps the order"):
        REDUCRSelector(net).fit(X, y)


@pytest.mark.parametrize(
    ("optimizer", "keeps_state"), [(torch.optim.Adam, False), (torch.optim.Adagrad, True)]
)
def test_a_fit_frees_what_the_optimizer_can_rebuild(optimizer, keeps_state):
    net = fit_model(make_net(optimizer=optimizer, lr=0.02)).classifier
    assert bool(net.optimizer_.state) == keeps_state
    assert net.partial_fit(X32, y).score(X32, y) > 0.9


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_dropout_makes_a_committee_before_any_fit(dropout):
    before = torch.get_rng_state()
    assert adapt(make_net(module__dropout=dropout), 0).has_committee == bool(dropout)
    assert torch.equal(torch.get_rng_state(), before)
    assert adapt(make_net(MLP(dropout=dropout)), 0).has_committee == bool(dropout)


def test_a_committee_varies_by_dropout_alone_and_leaves_no_trace():
    net = make_net(module__dropout=0.3, module__n_outputs=3)
    model = fit_model(make_pipeline(StandardScaler(), net))
    module, scores, state = model.classifier.module_, model.scores(X), torch.get_rng_state()
    modes, members = [part.training for part in module.modules()], []
    for member in model.committee_proba(X):
        assert torch.equal(torch.get_rng_state(), state)
        assert [part.training for part in module.modules()] == modes
        members.append(member)
    np.testing.assert_array_equal(members, list(model.committee_proba(X)))
    np.testing.assert_array_equal(model.scores(X), scores)
    assert len({member.tobytes() for member in members}) == len(members) > 10
    assert np.abs(np.mean(members, axis=0) - scores).mean() < 0.05

    module.body[3].p = 1e-12  # all else, such as batch norm, is as in evaluation
    np.testing.assert_allclose(next(model.committee_proba(X[:5])), scores[:5], atol=1e-5)


def test_a_transformer_layers_dropout_counts():
    layer = nn.TransformerEncoderLayer(2, 2, 4, batch_first=True)
    module = nn.Sequential(nn.Unflatten(1, (3, 2)), layer, nn.Flatten(), nn.Linear(6, 2))
    first, second, *_ = fit_model(make_net(module, max_epochs=1)).committee_proba(X)
    assert not np.array_equal(first, second)


def test_a_frames_columns_are_matched_by_name():
    frame = pd.DataFrame(X32).add_prefix("x")
    learner = learn(make_net(), frame, balance=None)
    np.testing.assert_array_equal(
        learner.predict_proba(frame.iloc[:, ::-1]), learner.predict_proba(frame)
    )
    with pytest.raises(ValueError, match=r"lacks the columns \['x0'\]"):
        learner.predict(frame.rename(columns={"x0": "other"}))


def test_a_row_with_nan_gets_no_prediction():
    with pytest.raises(ValueError, match="imputer"):
        learn(make_net(), balance=None).predict(np.where(X32 > 3, np.nan, X32))


def test_an_exported_net_takes_the_rows_that_the_learner_takes_and_needs_no_skal():
    frame = pd.DataFrame(X).add_prefix("x")
    net = make_net(nn.Sequential(nn.Linear(6, 2)))
    learner = learn(net, frame, np.array(["no", "yes"])[y])
    plain, reordered = learner.to_sklearn(), frame.iloc[:, ::-1]
    assert (plain.predict(reordered) == learner.predict(frame)).all()
    assert b"skal." not in pickle.dumps(plain)
    with pytest.raises(ValueError, match="as one matrix"):
        learn(make_net(TwoInputs), {"left": X32[:, :2], "right": X32[:, 2:]}).to_sklearn()
    with pytest.raises(ValueError, match="each of its outputs"):
        learn(make_net(module__n_outputs=3)).to_sklearn()
