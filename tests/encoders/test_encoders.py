"""The encoders, on tiny models that are built in a folder."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sentence_transformers
import timm
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted
from timm.models._hub import save_for_hf
from transformers import (
    BertConfig,
    BertModel,
    BertTokenizerFast,
    RobertaConfig,
    RobertaModel,
    T5Config,
    T5EncoderModel,
    dynamic_module_utils,
)

from skal import ActiveLearner, Campaign
from skal.encoders import ImageEncoder, TextEncoder, base, cache

RNG = np.random.default_rng(0)
WORDS = [f"w{number}" for number in range(20)]
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SIZES = {
    "vocab_size": 25,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
Y = np.arange(60) % 2
TEXTS = [" ".join(RNG.choice(WORDS[y::2], 4 + row // 8)) for row, y in enumerate(Y)]
IMAGES = (RNG.integers(100, size=(60, 8, 8, 3)) + 150 * Y[:, None, None, None]).astype("u1")
#: Half precision, on rows of length 10.
ROUNDING = 0.1


def save_tokenizer(folder, words=WORDS, **options):
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *words]))
    options = {"model_max_length": 16, **options}
    BertTokenizerFast(str(folder / "vocab.txt"), **options).save_pretrained(folder)
    return folder


def save_bert(folder, seed=0):
    torch.manual_seed(seed)
    BertModel(BertConfig(intermediate_size=16, **SIZES)).save_pretrained(folder)
    return save_tokenizer(folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_timm(folder, architecture, **arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments)
    model.pretrained_cfg.update(
        input_size=(3, 32, 32), mean=(0.2, 0.5, 0.7), std=(0.1, 0.2, 0.3), crop_pct=1.0
    )
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    sizes = {"img_size": 32, "embed_dim": 24, "depth": 1}
    return save_timm(tmp_path_factory.mktemp("vit"), "vit_tiny_patch16_224", **sizes)


@pytest.fixture(params=["text", "image"])
def case(request, bert, vit):
    if request.param == "text":
        return TextEncoder(bert), TEXTS
    return ImageEncoder(vit, image_size=32), list(IMAGES)


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Empty the memory before each test, and whenever the result is called."""

    def empty(max_bytes=2**20):
        monkeypatch.setattr(cache, "RECENT", cache.RecentRows(max_bytes))

    empty()
    return empty


@pytest.fixture
def encoded(case, monkeypatch):
    """List the items that go through the network, once it is loaded."""
    encoder, items = case[0], []
    encoder.get_feature_names_out()
    forward = type(encoder)._forward
    monkeypatch.setattr(
        type(encoder), "_forward", lambda s, m, new: items.extend(new) or forward(s, m, new)
    )
    return items


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(6)]
    for path, pixels in zip(paths, IMAGES, strict=False):
        Image.fromarray(pixels).save(path)
    return paths


def test_texts_get_the_librarys_features(bert):
    texts = [*TEXTS, "w1 " * 1000]  # longer than the model reads
    expected = 10 * normalize(SentenceTransformer(str(bert)).encode(texts))
    np.testing.assert_allclose(TextEncoder(bert).transform(texts), expected, atol=ROUNDING)


@pytest.mark.parametrize("architecture", ["vit", "test_resnet"])
def test_images_get_the_librarys_features_with_the_models_normalisation(
    architecture, vit, tmp_path
):
    folder = vit if architecture == "vit" else save_timm(tmp_path, architecture)
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = torch.stack([transform(Image.fromarray(pixels)) for pixels in IMAGES])
    found = ImageEncoder(folder, image_size=None).transform(IMAGES)
    np.testing.assert_allclose(found, 10 * normalize(model(batch).detach()), atol=ROUNDING)


def test_a_stock_logistic_regression_is_confident_on_few_labels(case):
    encoder, X = case
    model = make_pipeline(encoder, LogisticRegression()).fit(X[:20], Y[:20])
    assert model.predict_proba(X[20:])[np.arange(40), Y[20:]].mean() > 0.8


def test_a_row_does_not_depend_on_the_others(case, forget):
    encoder, X = case
    together = encoder.transform(X)
    forget()
    alone = np.vstack([encoder.transform([item]) for item in X[::7]])
    np.testing.assert_allclose(alone, together[::7], atol=ROUNDING)


def test_every_container_gives_the_same_rows(bert, vit, files):
    for encoder, items in [
        (TextEncoder(bert), TEXTS[:6]),
        (ImageEncoder(vit, image_size=32), list(map(str, files))),
    ]:
        expected = encoder.transform(items)
        for X in (
            tuple(items),
            np.array(items),
            np.array(items, dtype=object)[:, None],
            pd.Series(items, index=[5, 4, 3, 3, 1, 0], dtype="category"),
            pd.DataFrame({0: items}),
        ):
            np.testing.assert_array_equal(encoder.transform(X), expected)


def test_polars_gives_the_same_rows(bert, vit, files):
    pl = pytest.importorskip("polars")  # `make gpu` runs without it
    for encoder, items in [
        (TextEncoder(bert), TEXTS[:6]),
        (ImageEncoder(vit, image_size=32), list(map(str, files))),
    ]:
        for X in pl.Series(items), pl.DataFrame({"item": items}):
            np.testing.assert_array_equal(encoder.transform(X), encoder.transform(items))


def test_every_form_of_an_image_gives_the_same_row(vit, files, tmp_path):
    encoder, pixels = ImageEncoder(vit, image_size=32), IMAGES[:6]
    first = torch.tensor(pixels).permute(0, 3, 1, 2)
    np.save(tmp_path / "X.npy", pixels)
    expected = encoder.transform(pixels)
    for X in (
        files,
        first,
        first / 255,
        pixels.astype(float),
        pixels.tolist(),
        [pixels[0] / 255, pixels[1].astype(float), *files[2:]],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        torch.utils.data.TensorDataset(first, torch.zeros(6)),
        [Image.fromarray(image).convert("RGBA") for image in pixels],
    ):
        np.testing.assert_allclose(encoder.transform(X), expected, atol=ROUNDING)
    grey = pixels[..., :1]
    np.testing.assert_allclose(
        encoder.transform(grey[..., 0]), encoder.transform(grey.repeat(3, 3)), atol=ROUNDING
    )


def test_missing_items_are_rows_of_zeros(case):
    encoder, X = case
    rows = encoder.transform([None, np.nan, pd.NA, "", " \n", X[0]])
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), [0] * 5 + [10], rtol=1e-5)
    assert encoder.transform([]).shape == (0, rows.shape[1])


def test_it_is_a_stateless_transformer(case):
    encoder, X = case
    check_is_fitted(encoder)
    before, state = dict(vars(encoder)), torch.get_rng_state()
    base._load.cache_clear()
    expected = encoder.fit_transform(X)
    assert vars(encoder) == before
    assert torch.equal(torch.get_rng_state(), state)
    assert len(pickle.dumps(encoder)) < 1000
    for copy in clone(encoder), deepcopy(encoder), pickle.loads(pickle.dumps(encoder)):
        np.testing.assert_array_equal(copy.transform(X), expected)
    assert base._load.cache_info().misses == 1


def test_columns_of_a_frame_with_named_output(bert, vit, files):
    frame = pd.DataFrame({"note": TEXTS[:6], "photo": files}, index=list("abcdef"))
    both = make_column_transformer(
        (TextEncoder(bert), ["note"]), (ImageEncoder(vit, image_size=32), ["photo"])
    )
    output = both.set_output(transform="pandas").fit_transform(frame)
    assert list(output.index) == list("abcdef")
    assert list(output.columns[31:33]) == [
        "textencoder__textencoder31",
        "imageencoder__imageencoder0",
    ]
    np.testing.assert_array_equal(
        output.iloc[:, :32], TextEncoder(bert).transform(TEXTS[:6])
    )


def test_a_grid_search_and_a_learner_encode_each_item_once(case, encoded):
    encoder, X = case
    model = make_pipeline(encoder, LogisticRegression())
    GridSearchCV(model, {"logisticregression__C": [0.1, 1]}, cv=3).fit(X + X, [*Y, *Y])
    learner = ActiveLearner(model, budget=20, batch_size=10, random_state=0).fit(X, Y)
    assert learner.score(X, Y) > 0.9
    assert len(encoded) == len(X)


def test_threads_encode_each_item_once(case, encoded):
    encoder, X = case
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(encoder.transform, [X] * 3)
    np.testing.assert_array_equal(others, [first] * 2)
    assert len(encoded) == len(X)


def test_changing_the_output_does_not_change_the_cache(bert):
    TextEncoder(bert).transform(TEXTS)[:] = 0
    assert TextEncoder(bert).transform(TEXTS).any(axis=1).all()


def test_memory_keeps_only_the_most_recent_rows(case, encoded, forget):
    encoder, X = case
    forget(max_bytes=4000)
    assert encoder.transform(X).any(axis=1).all()
    assert 0 < sum(map(len, cache.RECENT._rows.values())) < 4000
    encoder.transform(X[:1])
    encoded.clear()
    for item in X[1:31]:
        encoder.transform([X[0], item])
    assert len(encoded) == 30


def test_with_a_folder_a_reopened_campaign_encodes_nothing(case, encoded, forget, tmp_path):
    encoder, X = case
    encoder.transform(X[:9])  # rows that are in memory reach the folder too
    model = make_pipeline(
        encoder.set_params(cache_dir=tmp_path / "a"), LogisticRegression()
    )
    learner = ActiveLearner(model, "margin", random_state=0)
    campaign = Campaign(learner, X, path=tmp_path / "labels.db")
    campaign.tell(np.arange(10), Y[:10])
    expected = campaign.fit().predict_proba(X)
    forget()
    reopened = Campaign(learner, X, path=tmp_path / "labels.db")
    np.testing.assert_array_equal(reopened.fit().predict_proba(X), expected)
    assert len(encoded) == len(X)


def test_a_folder_serves_a_network_that_is_loaded_anew(case, encoded, forget, tmp_path):
    encoder, X = case
    expected = encoder.set_params(cache_dir=tmp_path).transform(X)
    forget()
    base._load.cache_clear()
    encoder.get_feature_names_out()
    encoded.clear()
    np.testing.assert_array_equal(encoder.transform(X), expected)
    assert not encoded


def test_an_edited_file_is_encoded_again(vit, files, tmp_path):
    encoder = ImageEncoder(vit, image_size=32, cache_dir=tmp_path)
    before, times = encoder.transform(files), files[0].stat()
    shutil.copyfile(files[1], files[0])
    os.utime(files[0], ns=(times.st_atime_ns, times.st_mtime_ns))
    np.testing.assert_array_equal(encoder.transform(files), before[[1, 1, 2, 3, 4, 5]])


def test_other_weights_and_another_size_do_not_share_results(vit, tmp_path):
    encoder = TextEncoder(save_bert(tmp_path), cache_dir=tmp_path)
    before = encoder.transform(TEXTS)
    save_bert(tmp_path, seed=1)
    assert np.abs(encoder.transform(TEXTS) - before).max() > 1
    small, large = (ImageEncoder(vit, image_size=s).transform(IMAGES) for s in (16, 48))
    assert np.abs(small - large).max() > ROUNDING


def test_a_hub_name_whose_weights_changed_is_encoded_again(monkeypatch, tmp_path):
    asked, create = [], timm.create_model

    def download(name, **options):
        asked.append(name)
        torch.manual_seed(len(asked))
        return create("test_resnet", num_classes=0)

    monkeypatch.setattr(timm, "create_model", download)
    encoder = ImageEncoder("someone/net", image_size=32, cache_dir=tmp_path)
    before = encoder.transform(IMAGES)
    base._load.cache_clear()
    assert np.abs(encoder.transform(IMAGES) - before).max() > 1
    assert asked == ["hf-hub:someone/net"] * 2


@pytest.fixture
def hub_folder(bert, tmp_path, monkeypatch):
    """Return the folder from which sentence-transformers now loads any name."""
    options = {"prompts": {"a": "w1 ", "b": "w2 "}, "default_prompt_name": "a"}
    SentenceTransformer(str(bert), **options).save(str(tmp_path), create_model_card=False)
    monkeypatch.setattr(
        sentence_transformers,
        "SentenceTransformer",
        lambda name, **options: SentenceTransformer(str(tmp_path), **options),
    )
    base._load.cache_clear()
    return tmp_path


def pool_by_maximum(folder):
    settings = {"word_embedding_dimension": 32, "pooling_mode": "max"}
    (folder / "1_Pooling/config.json").write_text(json.dumps(settings))


def change_prompts(folder, **changes):
    edit_json(folder / "config_sentence_transformers.json", **changes)


HUB_CHANGES = {
    "pooling": pool_by_maximum,
    "vocabulary": lambda folder: save_tokenizer(folder, WORDS[::-1]),
    "case": lambda folder: save_tokenizer(folder, do_lower_case=False),
    "truncation": lambda folder: save_tokenizer(folder, truncation_side="left"),
    "prompt": lambda folder: change_prompts(folder, prompts={"a": "w3 "}),
    "default prompt": lambda folder: change_prompts(folder, default_prompt_name="b"),
    "config": lambda folder: edit_json(folder / "config.json", layer_norm_eps=1.0),
}


@pytest.mark.parametrize("change", HUB_CHANGES)
def test_a_text_model_that_changed_on_the_hub_gives_no_stale_rows(
    change, hub_folder, forget
):
    encoder, texts = TextEncoder("someone/net"), ["W1 w2", " ".join(WORDS)]
    before = encoder.transform(texts)
    HUB_CHANGES[change](hub_folder)
    base._load.cache_clear()
    after = encoder.transform(texts)
    forget()
    np.testing.assert_array_equal(after, encoder.transform(texts))
    assert not np.array_equal(after, before)


@pytest.mark.parametrize(
    "change",
    [
        {"pretrained_cfg_overlay": {"mean": (0, 0, 0)}},
        {"global_pool": "max"},
        {"act_layer": "tanh"},
    ],
)
def test_an_image_model_that_changed_on_the_hub_gives_no_stale_rows(change, monkeypatch):
    create, rows = timm.create_model, []
    for options in {}, change:
        model = partial(create, "test_resnet", num_classes=0, **options)
        monkeypatch.setattr(timm, "create_model", lambda *_, model=model, **__: model())
        base._load.cache_clear()
        rows.append(ImageEncoder("someone/net", image_size=64).transform(IMAGES[:2]))
    assert not np.array_equal(*rows)


def test_a_prompt_goes_before_each_text_and_replaces_the_models_own(hub_folder, bert):
    for prompt, start in (None, "w1 "), ("w5 w6 ", "w5 w6 "), ("", ""):
        expected = SentenceTransformer(str(bert)).encode([start + text for text in TEXTS])
        *found, gap = TextEncoder("someone/net", prompt=prompt).transform([*TEXTS, None])
        np.testing.assert_allclose(found, 10 * normalize(expected), atol=ROUNDING)
        assert not gap.any()


@pytest.mark.parametrize("length", [5, 20])  # the model's own is 16
def test_max_length_says_how_many_tokens_are_read(bert, length):
    n_words = length - 2  # beside [CLS] and [SEP]
    texts = [" ".join(WORDS[:n]) for n in (20, n_words, n_words - 1)]
    whole, cut, shorter = TextEncoder(bert, max_length=length).transform(texts)
    np.testing.assert_allclose(whole, cut, atol=ROUNDING)
    assert np.abs(whole - shorter).max() > ROUNDING


def test_a_length_that_the_model_or_the_prompt_leaves_no_room_for_is_refused(
    bert, tmp_path
):
    config = RobertaConfig(max_position_embeddings=34, intermediate_size=16, **SIZES)
    RobertaModel(config).save_pretrained(tmp_path)
    roberta = TextEncoder(save_tokenizer(tmp_path), max_length=32)
    assert roberta.transform(["w1 " * 50]).any()
    for encoder, limits in [
        (TextEncoder(bert, max_length=513), "from 3.* to 512"),
        (TextEncoder(bert, max_length=4, prompt="w1 w2 "), "from 5.* to 512"),
        (roberta.set_params(max_length=33), "from 3.* to 32"),
    ]:
        with pytest.raises(ValueError, match=limits):
            encoder.transform(TEXTS)


def test_a_models_own_code_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "code"))
    (folder := tmp_path / "model").mkdir()
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_json(save_bert(folder) / "config.json", model_type="own", auto_map=classes)
    (folder / "own.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        "class Config(BertConfig): model_type = 'own'\n"
        "class Model(BertModel): config_class = Config\n"
    )
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        TextEncoder(folder).transform(TEXTS)
    assert TextEncoder(folder, trust_remote_code=True).transform(TEXTS).shape == (60, 32)


def test_a_model_that_overflows_float16_computes_in_float32(tmp_path, monkeypatch):
    torch.manual_seed(0)
    t5 = T5EncoderModel(T5Config(vocab_size=25, d_model=32, d_kv=8, d_ff=16, num_layers=1))
    t5.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e6
    t5.save_pretrained(tmp_path)
    save_tokenizer(tmp_path, model_input_names=["input_ids", "attention_mask"])
    expected = 10 * normalize(SentenceTransformer(str(tmp_path)).encode(TEXTS))
    monkeypatch.setattr(base, "fast_dtype", lambda device: torch.float16)
    np.testing.assert_allclose(TextEncoder(tmp_path).transform(TEXTS), expected, atol=1e-3)
    assert base._safe_dtype(t5, torch.bfloat16) == torch.bfloat16


def test_a_batch_is_halved_until_it_fits(case, forget):
    encoder, X = case
    expected, limit = encoder.transform(X), 5
    module = encoder._network().module

    def run_out(layer, inputs):
        if len(inputs[0]) > limit:
            raise torch.cuda.OutOfMemoryError

    linear = next(part for part in module.modules() if isinstance(part, torch.nn.Linear))
    with linear.register_forward_pre_hook(run_out):
        forget()
        np.testing.assert_allclose(encoder.transform(X), expected, atol=ROUNDING)
        forget()
        limit = 0
        with pytest.raises(torch.cuda.OutOfMemoryError):
            encoder.transform(X)


@pytest.mark.parametrize("prefix", ["", "hf-hub:", "hf_hub:"])
def test_a_hub_name_may_have_timms_prefix(prefix, vit, monkeypatch):
    def download(repo_id, filename, **options):
        assert repo_id == "someone/vit"
        return str(vit / filename)

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", download)
    found = ImageEncoder(f"{prefix}someone/vit", image_size=32).transform(IMAGES)
    expected = ImageEncoder(f"local-dir:{vit}", image_size=32).transform(IMAGES)
    np.testing.assert_array_equal(found, expected)


def test_a_model_that_is_not_timms_is_refused_by_name(bert):
    for model in str(bert), "resnet-50":
        with pytest.raises(ValueError, match=f"timm's models, and {model} is not one"):
            ImageEncoder(model).transform(IMAGES)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_without_a_crop_the_ends_of_a_picture_count(vit, axes):
    plain = np.tile(IMAGES[0], (1, 5, 1))
    marked = np.hstack([IMAGES[1], plain[:, 8:]])
    pictures = [Image.fromarray(pixels.transpose(axes)) for pixels in (plain, marked)]
    encoder = ImageEncoder(vit, image_size=32)
    np.testing.assert_allclose(*encoder.transform(pictures), atol=ROUNDING)
    whole = encoder.set_params(center_crop=False).transform(pictures)
    assert np.abs(whole[0] - whole[1]).max() > 5 * ROUNDING


def test_a_pickle_without_the_later_parameters_opens(case):
    encoder, X = case
    stored = clone(encoder)
    first = {"model", "image_size", "cache_dir", "device", "verbose"}
    for name in vars(stored).keys() - first:
        delattr(stored, name)
    loaded = pickle.loads(pickle.dumps(stored))
    assert loaded.get_params() == encoder.get_params()
    np.testing.assert_array_equal(loaded.transform(X), encoder.transform(X))


@pytest.mark.parametrize(
    ("seconds", "verbose", "is_shown"),
    [(0, True, True), (0, False, False), (60, True, False)],
)
def test_long_work_shows_progress(bert, seconds, verbose, is_shown, monkeypatch, capsys):
    monkeypatch.setattr(base, "_QUIET_SECONDS", seconds)
    TextEncoder(bert, verbose=verbose).transform(TEXTS)
    assert ("60/60" in capsys.readouterr().err) == is_shown


def test_a_broken_absent_or_huge_file_is_named(vit, files, monkeypatch):
    files[2].write_bytes(files[2].read_bytes()[:60])
    files[4].unlink()
    Image.new("1", (100, 100)).save(files[5])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    for bad in files[2], files[4], files[5]:
        with pytest.raises(OSError, match=bad.name):
            ImageEncoder(vit, image_size=32).transform([files[0], bad])


@pytest.mark.parametrize(
    ("kind", "X", "cause"),
    [
        (TextEncoder, "one text", "collection of rows"),
        (TextEncoder, ["text", 7], "got the int 7"),
        (TextEncoder, pd.DataFrame({"a": ["x"], "b": ["y"]}), "one column; got 2"),
        (TextEncoder, {"a": ["x"]}, "one column; got a dict"),
        (ImageEncoder, [object()], "files, PIL images or pixels"),
        (ImageEncoder, IMAGES.reshape(60, -1), "rows of shape"),
        (ImageEncoder, IMAGES[..., :2], "2 channels"),
        (ImageEncoder, IMAGES / 128 - 1, "model's own normalisation"),
        (ImageEncoder, IMAGES * np.nan, "NaN"),
    ],
)
def test_bad_input_is_refused(kind, X, cause, bert, vit):
    with pytest.raises((TypeError, ValueError), match=cause):
        kind(bert if kind is TextEncoder else vit).transform(X)


def test_bad_models_and_sizes_are_refused(tmp_path):
    for encoder in TextEncoder(tmp_path / "absent"), ImageEncoder("local-dir:absent"):
        with pytest.raises(FileNotFoundError, match="no folder"):
            encoder.transform([])
    with pytest.raises(ValueError, match="'image_size' parameter"):
        ImageEncoder(image_size=0).fit(IMAGES)
    mixer = save_timm(tmp_path, "gmlp_ti16_224", img_size=32)
    with pytest.raises(ValueError, match="takes only image_size=32"):
        ImageEncoder(mixer).transform(IMAGES)


def test_transparent_pixels_are_white_in_any_form(vit, tmp_path):
    drawing = np.dstack([0 * IMAGES[0], 255 * np.eye(8, dtype="u1")])
    Image.fromarray(drawing).save(path := tmp_path / "drawing.png")
    forms = [255 - drawing[..., 3], drawing, Image.fromarray(drawing), path]
    plain, *others = ImageEncoder(vit, image_size=32).transform(forms)
    np.testing.assert_allclose(others, [plain] * 3, atol=ROUNDING)


def test_half_an_emoji_is_replaced(bert):
    broken, mended = TextEncoder(bert).transform(["w1 \ud83d", "w1 ?"])
    np.testing.assert_array_equal(broken, mended)
