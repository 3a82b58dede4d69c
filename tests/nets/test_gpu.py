"""The GPU paths: on a CUDA GPU if there is one, and otherwise on a pretend device."""

import io
import os
import pickle
import subprocess
import sys
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, GradientNormClipping, LRScheduler
from torch import nn
from torchvision.models.resnet import BasicBlock

from benchmarks import gpu_targets as make_gpu
from skal import ActiveLearner, Campaign, REDUCRSelector
from skal.nets import backbone, images, runtime
from skal.nets.step import TrainingStep
from tests.nets import mlps as tables
from tests.nets.pictures import CODES, X, Y, make_net

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a real GPU")
pytestmark = pytest.mark.filterwarnings("error:The training step could not be captured")


class Inert(Callback):
    """A callback of the user's own, which makes the step run eagerly."""


@pytest.fixture
def pretend(monkeypatch):
    """Return a device's context, for a ResNet that is cut down to its first stage."""
    if not "2.14" <= torch.__version__ < "2.15":
        pytest.skip("the pretend device uses private hooks of torch 2.14")
    from tests.nets.pretend_device import PretendDevice

    def first_stage(architecture):
        body = nn.Sequential()
        body.conv1, body.bn1, body.relu = nn.Identity(), nn.BatchNorm2d(64), nn.ReLU()
        body.layer1 = BasicBlock(64, 64)
        body.pool, body.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        body.fc = nn.Linear(64, 1)
        return body

    monkeypatch.setattr(backbone, "get_model", first_stage)
    return lambda kind: PretendDevice(kind).plugged_in()


@pytest.fixture
def gpu(request):
    if HAS_GPU:
        yield None
    else:
        with request.getfixturevalue("pretend")("cuda") as device:
            yield device


def gpu_tensors_in_pickle(value):
    """Count those outside the part of a net that skorch maps to the CPU on loading."""
    found = []

    class Watching(pickle.Pickler):
        def persistent_id(self, part):
            if torch.is_tensor(part):
                found.append(part.is_cuda)
                return "a tensor"
            return None

    Watching(io.BytesIO()).dump(value)
    return sum(found)


def assert_same_net(first, second):
    tolerance = 0.05 if HAS_GPU else 1e-5  # a real GPU computes in half precision
    losses = first.history[:, "train_loss"], second.history[:, "train_loss"]
    np.testing.assert_allclose(*losses, atol=tolerance)
    np.testing.assert_allclose(
        first.predict_proba(X), second.predict_proba(X), atol=tolerance
    )


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_the_replayed_graph_equals_the_eager_step(gpu, has_bfloat16, monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: has_bfloat16)
    runtime.fast_dtype.cache_clear()
    request.addfinalizer(runtime.fast_dtype.cache_clear)
    steps, call = [], TrainingStep.__call__
    monkeypatch.setattr(
        TrainingStep, "__call__", lambda s, b: steps.append(s) or call(s, b)
    )

    settings = {"device": "cuda", "max_epochs": 4, "lr": 1e-4, "flip": True}
    captured = make_net(**settings).fit(X, Y, sample_weight=1 + CODES)
    assert len(steps) == 4  # three to warm up and the capture, of eight
    assert steps[0].scaler.is_enabled() != has_bfloat16
    eager = make_net(**settings, callbacks=[Inert()]).fit(X, Y, sample_weight=1 + CODES)
    assert_same_net(captured, eager)


def test_selection_is_replayed_too(gpu):
    def select(callbacks):
        net = make_net(device="cuda", max_epochs=3, batch_size=4, lr=1e-4)
        selector = REDUCRSelector(net.set_params(callbacks=callbacks), random_state=0)
        selector.set_params(fraction=0.5, reference_estimator=make_net(device="cuda"))
        return selector.fit(X, Y)

    captured, eager = select(None), select([Inert()])
    assert HAS_GPU or gpu.n_replays == 3 * 3 - 3
    assert_same_net(captured.estimator_, eager.estimator_)
    assert captured.history_[-1]["weights"] == pytest.approx(
        eager.history_[-1]["weights"], abs=0.05 if HAS_GPU else 1e-5
    )


def test_float16_gradients_are_unscaled_before_a_callback_clips_them(gpu, monkeypatch):
    def train(has_bfloat16):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: has_bfloat16)
        runtime.fast_dtype.cache_clear()
        net = make_net(device="cuda", optimizer=torch.optim.SGD, lr=0.05, max_epochs=2)
        return net.set_params(callbacks=[GradientNormClipping(1)]).fit(X, Y)

    bfloat16 = not HAS_GPU or torch.cuda.is_bf16_supported()
    assert_same_net(train(False), train(bfloat16))


def test_precision_is_chosen_for_each_gpu(pretend, monkeypatch):
    with pretend("cuda"), monkeypatch.context() as patches:
        current = []
        patches.setattr(torch.cuda, "device", lambda d: current.append(d) or nullcontext())
        patches.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1].index == 0)
        dtypes = [runtime.fast_dtype(torch.device("cuda", index)) for index in (0, 1)]
    assert dtypes == [torch.bfloat16, torch.float16]


def test_a_seed_makes_cudnn_deterministic_for_the_fit_alone(gpu, monkeypatch):
    cudnn, seen = torch.backends.cudnn, []
    monkeypatch.setattr(cudnn, "benchmark", True)

    class Note(Callback):
        def on_epoch_end(self, net, **kwargs):
            seen.append((cudnn.deterministic, cudnn.benchmark))

    first, second = (make_net(device="cuda", callbacks=[Note()]).fit(X, Y) for _ in "12")
    assert seen == [(True, False)] * 2
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_scoring_halves_its_batches_until_they_fit(gpu, monkeypatch):
    learner = ActiveLearner(make_net(device="cuda"), "badge", 16, batch_size=8)
    expected = learner.set_params(random_state=0).fit(X, Y).predict_proba(X)
    picked, features, limit = list(learner.labeled_indices_), backbone.ResNet.features, 5

    def cramped(module, pixels):
        if len(pixels) > limit and not module.training:
            raise torch.cuda.OutOfMemoryError
        return features(module, pixels)

    plain = learner.estimator_.predict_proba(X)
    monkeypatch.setattr(backbone.ResNet, "features", cramped)
    np.testing.assert_allclose(learner.predict_proba(X), expected, atol=0.02)
    np.testing.assert_allclose(learner.estimator_.predict_proba(X), plain, atol=0.02)
    module = learner.estimator_.module_.eval()
    assert module.embed(torch.tensor(X).cuda()).shape == (32, module.head.in_features)
    assert HAS_GPU or list(learner.fit(X, Y).labeled_indices_) == picked
    limit = 0
    with pytest.raises(torch.cuda.OutOfMemoryError):
        learner.predict(X)


@pytest.mark.parametrize(("free", "n_kept"), [(2**30, 32), (X.nbytes, 0)])
def test_a_pool_is_kept_on_the_gpu_or_not_copied_at_all(gpu, free, n_kept, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(torch.cuda, "mem_get_info", lambda device: (free, free))
        pool = images.ImageSet(X, None, torch.device("cuda"))
        batch = pool.pixels(np.array([3, 1]))
    assert batch.is_cuda
    np.testing.assert_array_equal(batch.cpu(), X[[3, 1]])
    assert len(pool._pixels.values) == n_kept


def test_tensors_on_the_gpu_serve_as_pool_and_labels(gpu):
    pool, labels = torch.tensor(tables.X32).cuda(), torch.tensor(tables.y).cuda()
    net = tables.make_net(device="cuda", max_epochs=2)
    learner = tables.learn(net, pool, labels, strategy="badge")
    on_host = tables.learn(net, strategy="badge")
    assert list(learner.labeled_indices_) == list(on_host.labeled_indices_)

    campaign = Campaign(ActiveLearner(net, "margin", random_state=0), pool)
    for _ in range(2):
        rows = campaign.ask(20)
        campaign.tell(rows, labels[rows])
    assert campaign.fit().score(pool, tables.y) > 0.8


@pytest.mark.parametrize("has_holdout", [False, True])
def test_a_stream_of_gpu_tensors_leaves_none_in_a_pickle(gpu, has_holdout):
    pool, labels = torch.tensor(X).cuda(), torch.tensor(CODES).cuda()
    holdout = {"X_val": pool[:8], "y_val": labels[:8]} if has_holdout else {}
    selector = REDUCRSelector(make_net(device="cuda"), fraction=0.25, random_state=0)
    for _ in range(2):
        selector.partial_fit(pool, labels, **holdout)
        assert gpu_tensors_in_pickle(selector) == 0
    assert len(selector.sample_indices_) == 8


def test_a_module_instance_leaves_no_gpu_tensor_in_a_pickle(gpu):
    schedule = LRScheduler("StepLR", step_size=1)
    net = tables.make_net(tables.MLP(), device="cuda", max_epochs=1, callbacks=[schedule])
    learner = tables.learn(net)
    assert next(learner.estimator_.module_.parameters()).is_cuda
    assert gpu_tensors_in_pickle(learner) == 0


@pytest.mark.parametrize("rule", ["auto", "balanced", "train_loss"])
def test_apples_gpus_get_no_float64_and_no_asynchronous_copy(pretend, rule):
    with pretend("mps"):
        for net, pool, labels in [
            (make_net(device="mps", batch_size=4), X.astype(float), Y),
            (tables.make_net(device="mps", max_epochs=1), tables.X, tables.y),
        ]:
            selector = REDUCRSelector(net, rule=rule, fraction=0.25).fit(pool, labels)
            assert next(selector.estimator_.module_.parameters()).device.type == "mps"
            assert len(selector.sample_indices_) == len(labels) // 4


def test_make_gpu_goes_on_after_a_failure_and_stops_at_its_deadline(monkeypatch, capsys):
    rows = {
        "broken": (lambda setting: 1 / 0, 0),
        "long": (print, 60),
        "stuck": (lambda setting: time.sleep(60), 0),
        "late": (print, 0),
    }
    monkeypatch.setattr(make_gpu, "ROWS", rows)
    setting = make_gpu.Setting(None, is_generated=True, is_tiny=False)
    assert make_gpu.run_rows(rows, setting, time.monotonic() + 1) == ["broken", "stuck"]
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(": NOT RUN")[0] for line in lines] == ["long", "late"]


@needs_gpu
def test_a_net_from_a_gpu_loads_where_there_is_none(pytestconfig):
    learner = ActiveLearner(make_net(device="auto"), budget=16, batch_size=8).fit(X, Y)
    stream = REDUCRSelector(make_net(device="auto"), fraction=0.25).partial_fit(X, Y)
    code = (
        "import pickle, sys; learner, stream, X, Y = pickle.load(sys.stdin.buffer);"
        "learner.predict(X); stream.partial_fit(X, Y)"
    )
    subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((learner, stream, X, Y)),
        cwd=pytestconfig.rootpath,  # skal may not be installed
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )


@needs_gpu
def test_twenty_refits_do_not_grow_gpu_memory():
    net, used = make_net(device="cuda", max_epochs=3), []
    for _ in range(20):
        net.fit(X, Y)
        used.append(torch.cuda.memory_allocated())
    assert max(used[10:]) <= max(used[:10])


@needs_gpu
@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
def test_scoring_takes_under_three_gibibytes(architecture):
    pixels = np.random.default_rng(0).integers(256, size=(4096, 64, 64, 3), dtype="u1")
    net = make_net(architecture=architecture, device="cuda").fit(pixels[:32], Y)
    torch.cuda.reset_peak_memory_stats()
    net.predict(pixels)
    assert torch.cuda.max_memory_allocated() < 3 * 2**30


def fit_with_a_failing_capture(**settings):
    prepare = backbone.ResNet._prepare

    def waiting(module, pixels):
        return prepare(module, pixels + 0 * pixels.max().item())

    with (
        patch.object(backbone.ResNet, "_prepare", waiting),
        pytest.warns(RuntimeWarning, match="could not be captured(?!.*previous error)"),
    ):
        return make_net(**settings).fit(X, Y)


# These come last, since a failed capture may leave a real GPU's allocator in disorder.
def test_a_failed_capture_warns_and_trains_eagerly(gpu):
    settings = {"device": "cuda", "max_epochs": 4, "lr": 1e-4}
    net = fit_with_a_failing_capture(**settings)
    assert_same_net(net, make_net(**settings, callbacks=[Inert()]).fit(X, Y))


def test_a_net_with_dropout_trains_after_a_failed_capture(gpu):
    fit_with_a_failing_capture(device="cuda", max_epochs=2)
    net = tables.make_net(device="cuda", module__dropout=0.1, max_epochs=2)
    assert np.isfinite(tables.learn(net).predict_proba(tables.X32)).all()


@needs_gpu
def test_a_failed_capture_leaves_the_generator_and_later_captures_as_they_were():
    torch.cuda.manual_seed(0)
    expected = torch.rand(8, device="cuda")
    torch.cuda.manual_seed(0)
    fit_with_a_failing_capture(device="cuda", max_epochs=2)
    assert torch.equal(torch.rand(8, device="cuda"), expected)
    assert make_net(device="cuda", max_epochs=8).fit(X, Y).score(X, Y) > 0.9  # no warning
