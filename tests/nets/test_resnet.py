"""ResNetClassifier, on images so small that it trains in moments."""

import pickle
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, LRScheduler
from skorch.dataset import Dataset, ValidSplit
from skorch.helper import predefined_split
from torchvision.models import ResNet18_Weights, ResNet50_Weights, VGG11_Weights, resnet18

from skal import ActiveLearner, REDUCRSelector
from skal.data import take_rows
from skal.models import adapt
from skal.nets import ResNetClassifier, backbone, images
from skal.nets.step import TrainingStep, crop_and_flip
from skal.reducr import rules
from tests.helpers import no_oracle
from tests.nets.mlps import ctrl_c_raises
from tests.nets.pictures import CODES, RNG, X, Y, make_net


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    torch.manual_seed(0)
    save_file(resnet18().state_dict(), path)
    return path


@pytest.fixture
def photos(tmp_path):
    kinds = [("RGB", "jpg"), ("L", "png"), ("RGBA", "png"), ("P", "gif"), ("CMYK", "jpg")]
    paths = []
    for row, pixels in enumerate(X):
        mode, suffix = kinds[row % len(kinds)]
        paths.append(tmp_path / f"{row}.{suffix}")
        Image.fromarray(pixels).resize((20 + row, 30)).convert(mode).save(paths[-1])
    return paths


def test_it_learns_and_is_a_skorch_classifier():
    before = torch.get_rng_state()
    net = make_net(max_epochs=8, device="auto").fit(X, Y)
    assert net.score(X, Y) > 0.9
    assert len(net.history[:, "train_loss"]) == 8
    assert torch.equal(torch.get_rng_state(), before)
    loaded = pickle.loads(pickle.dumps(net))
    np.testing.assert_array_equal(loaded.predict_proba(X), net.predict_proba(X))
    assert clone(loaded).get_params()["device"] == "auto"
    assert len(loaded.partial_fit(X, Y, epochs=1).history) == 9


def test_grid_search():
    net = make_net(max_epochs=8)
    search = GridSearchCV(net, {"lr": [0, "auto"]}, cv=2, scoring="neg_log_loss").fit(X, Y)
    assert search.best_params_ == {"lr": "auto"}
    assert search.best_estimator_.score(X, Y) > 0.9


def test_saved_parameters_load_into_a_new_net(tmp_path):
    net = make_net().fit(X, Y)
    net.save_params(f_params=tmp_path / "net.pt")
    other = make_net(image_size=8, classes=["dark", "light"]).initialize()
    other.load_params(f_params=tmp_path / "net.pt")
    np.testing.assert_array_equal(other.predict_proba(X), net.predict_proba(X))


def test_every_form_of_the_same_images_gives_the_same_run(tmp_path):
    np.save(tmp_path / "X.npy", X)
    first = torch.tensor(X).permute(0, 3, 1, 2)
    expected = make_net().fit(X, Y).predict_proba(X)
    for form in (
        first,
        first.numpy().astype(float),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        torch.utils.data.TensorDataset(first, torch.zeros(32)),
        [Image.fromarray(pixels) for pixels in X],
    ):
        np.testing.assert_allclose(
            make_net().fit(form, Y).predict_proba(form), expected, atol=1e-3
        )


@pytest.mark.parametrize(
    ("architecture", "shape", "kernel"),
    [("resnet18", (8, 8), 3), ("resnet34", (1, 8, 12), 3), ("resnet50", (66, 66, 1), 7)],
)
def test_grey_images_and_the_stem(architecture, shape, kernel):
    pixels = RNG.normal(size=(3, *shape))
    net = make_net(architecture=architecture).fit(pixels, [5, 7, 9])
    assert net.module_.body.conv1.weight.shape == (64, 1, kernel, kernel)
    assert net.predict_proba(pixels).shape == (3, 3)


def test_pixels_count_by_value_and_another_scale_is_refused():
    net = make_net().fit(X, Y)
    np.testing.assert_array_equal(net.predict_proba(X.tolist()), net.predict_proba(X))
    for fitted, pixels in (net, X / 255), (make_net().fit(X / 255, Y), X):
        with pytest.raises(ValueError, match="Scale them alike"):
            fitted.predict(pixels)


def test_a_validation_set_and_a_loss_of_ones_own():
    class Doubled(ResNetClassifier):
        def get_loss(self, *args, **kwargs):
            return 2 * super().get_loss(*args, **kwargs)

    split = predefined_split(Dataset(X, CODES))
    plain = make_net(batch_size=32, train_split=split).fit(X, CODES)
    doubled = Doubled(**plain.get_params(deep=False)).fit(X, CODES)
    assert doubled.history[0, "train_loss"] == pytest.approx(
        2 * plain.history[0, "train_loss"]
    )
    assert plain.history[0, "valid_acc"] == plain.score(X, CODES)


def test_crop_and_flip_match_padding_and_slicing():
    moves = np.c_[RNG.integers(-2, 3, size=(32, 2)), CODES]
    moved = crop_and_flip(torch.tensor(X), torch.tensor(moves)).numpy()
    for image, (down, right, mirror), result in zip(X, moves, moved, strict=True):
        padded = np.pad(
            image[:, ::-1] if mirror else image, [(2, 2), (2, 2), (0, 0)], "reflect"
        )
        np.testing.assert_array_equal(result, padded[2 + down :, 2 + right :][:8, :8])


def test_a_row_of_weight_zero_has_no_say():
    weights, other = np.arange(32) > 0, np.array([Y[1], *Y[1:]])
    first, second = (make_net().fit(X, y, sample_weight=weights) for y in (Y, other))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_callbacks_see_every_batch_and_change_nothing():
    seen, hits = [], []

    class Watch(Callback):
        def on_batch_end(self, net, batch, y_pred, **kwargs):
            hits.extend(net.classes_[y_pred.argmax(dim=1)] == batch[1])

        def on_grad_computed(self, net, named_parameters, **kwargs):
            seen.append(all(value.grad is not None for _, value in named_parameters))

    callbacks = [Watch(), EpochScoring("accuracy", on_train=True, name="train_accuracy")]
    watched, plain = make_net(callbacks=callbacks).fit(X, Y), make_net().fit(X, Y)
    assert seen == [True, True]
    assert watched.history[-1, "train_accuracy"] == np.mean(hits)
    np.testing.assert_array_equal(watched.predict_proba(X), plain.predict_proba(X))


def test_a_split_a_scheduler_and_early_stopping():
    stop = EarlyStopping(patience=1, threshold=1e9, threshold_mode="abs")
    callbacks = [LRScheduler("StepLR", step_size=1, gamma=0.5), stop]
    net = make_net(max_epochs=9, lr=0.01, train_split=ValidSplit(4), callbacks=callbacks)
    history = net.fit(X, Y).history
    assert history[:, "event_lr"] == [0.01, 0.005]
    assert history[0, "batches", -1, "valid_batch_size"] == len(X) / 4


def test_few_rows_get_more_epochs_by_default(weights):
    net = make_net(
        weights=weights, frozen=True, image_size=8, max_epochs="auto", batch_size=2
    )
    few, many = (net.fit(X[:n], Y[:n]).history[:, "train_batch_count"] for n in (4, 32))
    assert len(few) > len(many)
    assert sum(few) < sum(many)


def test_ctrl_c_inside_a_callback_is_raised_and_a_callbacks_own_stop_is_not():
    class Stop(Callback):
        def on_epoch_end(self, net, **kwargs):
            self.stop()

        def stop(self):
            raise KeyboardInterrupt

    class Pressed(Stop):
        def stop(self):
            signal.raise_signal(signal.SIGINT)

    assert len(make_net(max_epochs=3, callbacks=[Stop()]).fit(X, Y).history) == 1
    with ctrl_c_raises():
        make_net(max_epochs=3, callbacks=[Pressed()]).fit(X, Y)


@pytest.mark.parametrize("container", [list, lambda paths: pd.Series(map(str, paths))])
def test_photographs_are_decoded_once_for_all_rounds(photos, container, monkeypatch):
    decoded, decode = [], images.ImageSet._decode
    monkeypatch.setattr(
        images.ImageSet, "_decode", lambda self, p: decoded.append(p) or decode(self, p)
    )
    learner = ActiveLearner(
        make_net(image_size=8), "badge", 12, batch_size=4, random_state=0
    )
    learner.fit(container(photos), Y)
    assert len(decoded) == len(set(decoded)) == 32
    pixels = images.ImageSet(photos, 8, torch.device("cpu")).pixels(np.arange(32))
    np.testing.assert_array_equal(
        learner.predict_proba(photos), learner.predict_proba(pixels)
    )


def test_a_reference_model_in_another_process_is_sent_its_own_rows_only():
    pool = RNG.integers(256, size=(4000, 8, 8, 3), dtype="u1")
    model, rows = adapt(make_net(), seed=0), np.arange(0, 4000, 250)
    holdout = model.open_pool(take_rows(model.open_pool(pool), rows))
    sent = pickle.dumps(holdout)
    assert len(sent) < pool.nbytes / 10
    here, there = (make_net().fit(part, Y[:16]) for part in (holdout, pickle.loads(sent)))
    np.testing.assert_array_equal(here.predict_proba(X), there.predict_proba(X))


def test_a_stream_goes_on_alike_after_pickling():
    first = REDUCRSelector(make_net(), fraction=0.25, random_state=0).partial_fit(X, Y)
    second = pickle.loads(pickle.dumps(first))
    np.testing.assert_array_equal(
        *(
            selector.partial_fit(X[::-1] + 1, Y[::-1]).predict_proba(X)
            for selector in (first, second)
        )
    )


def test_photographs_are_upright_and_keep_sixteen_bit_greys(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    ramp = np.repeat(np.arange(0, 256, 32, dtype="u1")[:, None], 8, axis=1)
    Image.fromarray(ramp[::-1]).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(ramp.astype("u2") << 8).save(tmp_path / "deep.png")
    found = images.ImageSet(sorted(tmp_path.iterdir()), None, torch.device("cpu"))
    np.testing.assert_array_equal(found.pixels(np.arange(2))[..., 0], [ramp, ramp])


def test_a_broken_file_is_named(photos):
    photos[5].write_bytes(photos[5].read_bytes()[:200])
    with pytest.raises(OSError, match=photos[5].name):
        make_net(image_size=8).fit(photos, Y)


def test_a_frozen_backbone_embeds_the_pool_once(weights, monkeypatch):
    counts, features = [], backbone.ResNet.features
    monkeypatch.setattr(
        backbone.ResNet,
        "features",
        lambda self, x: counts.append(len(x)) or features(self, x),
    )
    net = make_net(weights=weights, frozen=True, image_size=32, max_epochs=30)
    learner = ActiveLearner(net, budget=16, batch_size=8, random_state=0).fit(X[..., 0], Y)
    assert sum(counts) == 32
    assert learner.score(X[..., 0], Y) > 0.9
    assert not learner.estimator_.module_.body.bn1.running_mean.any()


def test_fine_tuning_starts_each_time_from_the_file(weights):
    net = make_net(weights=weights, image_size=32)
    first, second = (net.fit(X, Y).predict_proba(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert net.module_.body.bn1.running_mean.any()


@pytest.mark.parametrize(
    "name", ["DEFAULT", "ResNet18_Weights.DEFAULT", ResNet18_Weights.DEFAULT]
)
def test_torchvisions_weights(name, weights, monkeypatch):
    saved = load_file(weights)
    monkeypatch.setattr(ResNet18_Weights, "get_state_dict", lambda self, progress: saved)
    net = make_net(weights=name, max_epochs=0).fit(X, Y)
    backbone._read_weights.cache_clear()
    assert torch.equal(net.module_.body.conv1.weight, saved["conv1.weight"])


def test_wider_nets_and_larger_images_are_scored_in_smaller_batches():
    def largest_map(architecture, side):
        scale = backbone.ImageFormat((side, side, 3), (0,) * 3, (1,) * 3, 1)
        with torch.device("meta"):
            module, sizes = backbone.ResNet(scale, 2, architecture, None, False, None), []
            for layer in module.body.modules():
                layer.register_forward_hook(lambda *call: sizes.append(call[2].numel()))
            module.eval()(torch.empty(module.scoring_rows(), side, side, 3))
        return max(sizes)

    sizes = [
        largest_map(f"resnet{depth}", side) for depth in (18, 50) for side in (32, 64, 224)
    ]
    assert max(sizes) < 1.1 * min(sizes)


def test_weights_by_hub_name(weights, monkeypatch):
    asked = []
    monkeypatch.setattr(backbone, "hf_hub_download", lambda *a: asked.append(a) or weights)
    make_net(weights="timm/resnet18.a1_in1k", frozen=True, image_size=32).fit(X, Y)
    assert asked == [("timm/resnet18.a1_in1k", "model.safetensors")]


@pytest.mark.parametrize(
    ("settings", "pool", "cause"),
    [
        ({"architecture": "vgg"}, X, "'architecture' parameter"),
        ({"iterator_train__sampler": []}, X, "iterator_train__sampler"),
        ({"frozen": True}, X, "needs pretrained"),
        ({"weights": "imagenet"}, X, "IMAGENET1K_V1"),
        ({"weights": ResNet50_Weights.DEFAULT}, X, "they are for 'resnet50'"),
        ({"weights": "ResNet34_Weights.DEFAULT"}, X, "they are for 'resnet34'"),
        ({"weights": VGG11_Weights.DEFAULT}, X, "they are for 'vgg11'"),
        ({"weights": "vgg11.DEFAULT"}, X, "IMAGENET1K_V1"),
        ({}, X.reshape(32, -1), "rows of shape"),
        ({}, X * np.nan, "NaN"),
    ],
)
def test_refusals_come_before_any_label(settings, pool, cause):
    with pytest.raises(ValueError, match=cause):
        ActiveLearner(make_net(**settings)).fit(pool, oracle=no_oracle)


def test_weights_of_another_architecture_are_refused(weights):
    with pytest.raises(ValueError, match="do not fit architecture='resnet50'"):
        make_net(architecture="resnet50", weights=weights).fit(X, Y)


@pytest.mark.parametrize(
    "rule",
    [
        None,
        *(kind(2) for kind in (rules.Rule, rules.Balanced, rules.TrainLoss, rules.RhoLoss)),
        rules.Quota(2, "auto"),
        rules.Reducr(2, 2, "auto"),
    ],
)
def test_the_step_never_reads_a_value_back(rule):
    """The meta device holds no values, so whatever would break a capture fails on it."""
    module = make_net(max_epochs=0).fit(X, Y).module_.to("meta")
    if rule is not None:
        rule.begin(100, torch, "meta")
        rule = SimpleNamespace(choose=rule.choose, fraction=1 / 8)
    criterion, optimizer = torch.nn.CrossEntropyLoss(), torch.optim.SGD(module.parameters())
    scaler = torch.amp.GradScaler(enabled=False)
    step = TrainingStep(module, criterion, criterion, optimizer, scaler, rule, None)
    batch = {
        "inputs": torch.tensor(X),
        "targets": torch.tensor(CODES),
        "moves": torch.zeros(32, 3, dtype=torch.int64),
        "table": torch.zeros(32, 2),
        "weights": torch.ones(32),
        "noise": torch.zeros(32),
    }
    result = step({name: value.to("meta") for name, value in batch.items()})
    assert result.logits.shape == (4 if rule else 32, 2)


SQUARE = np.pad(np.ones((4, 4)), 2)


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (np.dstack([0 * SQUARE] * 3 + [255 * (1 - SQUARE)]).astype("u1"), "png"),
        ((65_535 * SQUARE).astype("u2"), "png"),
        ((255 * SQUARE).astype("i4"), "tif"),
        (SQUARE.astype("f4"), "tif"),
        ((3 * SQUARE - 1).astype("f4"), "tif"),
    ],
    ids=["transparent", "16 bits", "32 bits", "floats", "standardised"],
)
def test_files_of_any_depth_decode_to_what_a_person_sees(pixels, suffix, tmp_path):
    Image.fromarray(pixels).save(path := tmp_path / f"square.{suffix}")
    decoded = images.decode(path, 8, Image.Resampling.NEAREST)
    np.testing.assert_array_equal(decoded, np.dstack([255 * SQUARE] * 3))


def test_a_deep_image_is_brightened_steadily_and_keeps_its_order():
    ramp = np.linspace(0, 1, 4096).reshape(64, 64)

    def brightness(pixels):
        return np.mean(images.open_photo(Image.fromarray(pixels.astype("u2")), (64, 64)))

    levels = np.array([brightness(top * ramp) for top in np.geomspace(256, 50_000, 40)])
    assert levels[0] > 60
    assert (np.diff(levels) > 0).all()
    assert (np.diff(levels) < 3).all()
    hot = np.where(ramp == 0, 65_535, 4000 * ramp)
    assert brightness(hot) == pytest.approx(brightness(4000 * ramp), abs=0.5)


def test_a_file_and_its_bytes_are_one_image(photos):
    net = make_net(image_size=8).fit(photos, Y)
    contents = [Path(path).read_bytes() for path in photos]
    columns = [{"bytes": content, "path": None} for content in contents]
    for form in contents, columns, [{"image": cell, "label": 0} for cell in columns]:
        np.testing.assert_array_equal(net.predict_proba(form), net.predict_proba(photos))
    with pytest.raises(OSError, match="image of 9 bytes"):
        net.predict([b"not a PNG"])


def test_a_list_of_arrays_may_be_flipped_views_but_not_of_mixed_sizes():
    flipped = [image[..., ::-1] for image in X]
    net = make_net().fit(flipped, Y)
    np.testing.assert_allclose(
        net.predict_proba(flipped), net.predict_proba(np.stack(flipped))
    )
    with pytest.raises(ValueError, match="must have one shape"):
        net.predict([X[0], X[1, :6]])


def test_items_may_be_dicts_of_an_image_and_a_label_but_no_gaps(photos):
    net = make_net(image_size=8).fit(photos, Y)
    items = [{"image": path, "label": 0} for path in photos]
    np.testing.assert_array_equal(net.predict_proba(items), net.predict_proba(photos))
    with pytest.raises(ValueError, match="has a gap"):
        net.predict([photos[0], None])
