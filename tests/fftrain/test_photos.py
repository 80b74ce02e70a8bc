"""Photos: the pretrained presets, their weights, what cross-validation chooses, and budgets."""

import logging
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import ffexport
import ffruntime
import fftrain
from ffboards import load_board
from ffmicro.layout.sizes import footprint
from ffruntime.data import ReadOptions, dataset_from
from ffruntime.errors import OptionError
from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.network import INPUT
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.frozen import Frozen
from fftrain.models.pretrained import PRETRAINED_PRESETS, pretrained_network
from fftrain.models.pretrained.builder import DEVIATION, MEAN
from fftrain.settings import Request
from fftrain.training.run import split_off_validation
from fftrain.transfer.features import Features, Folds
from fftrain.transfer.linear import discriminants
from fftrain.transfer.photos import read_for_preset, size_for
from fftrain.transfer.reading import Source
from fftrain.transfer.readouts import with_features
from fftrain.transfer.views import plain
from made_up_weights import write_weights

TASK = Task(("a", "b"))


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "ffedge")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def hub(weights, monkeypatch):
    """A hub that has the made-up weights, and an empty cache. It lists what is downloaded."""
    fetched = []

    def download(repository, name, **options):
        fetched.append(repository)
        return str(weights / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, name: fetched and str(weights / name))
    return fetched


def blotches(count, size, seed):
    """Pictures that are no near-duplicates of each other."""
    coarse = torch.from_numpy(np.random.default_rng(seed).normal(0, 12, (count, 1, 6, 6)))
    return 128 + F.interpolate(coarse, size, mode="bilinear").permute(0, 2, 3, 1).numpy().repeat(3, axis=3)


def weaves(count, size=(48, 48), seed=0):
    """The class is the direction of the threads."""
    y, (rows, columns) = np.arange(count) % 2, np.mgrid[: size[0], : size[1]]
    phases = np.random.default_rng(seed).uniform(0, 7, (count, 1, 1))
    threads = 40 * np.sin(np.stack([rows, columns])[y] * 30 / size[0] + phases)
    return (blotches(count, size, seed) + threads[..., None]).clip(0, 255).astype(np.uint8), y


def error(trained, x, y):
    return np.mean(trained.scores(x).argmax(axis=1) != y)


@pytest.fixture(scope="module")
def woven(weights):
    return fftrain.fit(*weaves(80), weights=weights, input_size=48)


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("name", PRETRAINED_PRESETS)
def test_the_first_convolution_standardises_pixels_and_has_its_norm_folded_in(name, channels, tmp_path):
    network = pretrained_network(
        name, Preprocessing("image", (64, 32, channels), "uint8"), TASK, write_weights(tmp_path, name)
    )
    x, first = np.random.default_rng(0).integers(0, 256, (2, 64, 32, channels), np.uint8), network.ops[0].output
    tensors = execute(network.graph([first, network.layers[-1].output]), {INPUT: x})
    assert tensors[network.layers[-1].output].shape == (2, 2, 1, 16)
    stored = load_file(tmp_path / "model.safetensors")
    pixels = ((torch.from_numpy(x) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)
    sums = F.conv2d(pixels, stored.get("conv_stem.weight", stored.get("conv1.weight")), None, 2, 1)
    wanted = F.batch_norm(sums, *(stored[f"bn1.{role}"] for role in ("running_mean", "running_var", "weight", "bias")))
    wanted = wanted.clamp(*network.ops[0].bounds).permute(0, 2, 3, 1)
    np.testing.assert_allclose(tensors[first][:, 1:, 1:], wanted[:, 1:, 1:], atol=1e-4)  # the padding is a plain grey


def test_weights_are_downloaded_once_with_notice(hub, caplog):
    for _ in range(2):
        pretrained_network("mobilenet", Preprocessing("image", (32, 32, 3), "uint8"), TASK)
    assert hub == [PRETRAINED_PRESETS["mobilenet"].repository]
    assert caplog.text.count("Downloading") == 1


def test_without_a_connection_or_a_copy_the_error_names_the_file_and_both_ways_out():
    message = r"(?s)Cannot download.*/timm/mobilenetv4\S+/model.safetensors\n.*--weights FOLDER.*--model nano"
    with pytest.raises(OptionError, match=message):
        fftrain.fit(*weaves(12, (96, 96)))


def test_wrong_weights_are_refused(weights, tmp_path):
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/model.safetensors").write_bytes((weights / "model.safetensors").read_bytes()[:999])
    for options, message in [
        ({"model": "resnet18", "weights": weights}, "not the weights of resnet18"),
        ({"weights": tmp_path}, "Cannot read weights"),
        ({"weights": tmp_path / "cut"}, "Cannot read weights"),
        ({"model": "nano", "weights": weights}, "--weights is for --model mobilenet"),
    ]:
        with pytest.raises(OptionError, match=message):
            fftrain.fit(*weaves(12), **options)
    with pytest.raises(OptionError, match="trained on photos, and this is table data"):
        fftrain.fit(np.eye(12), np.arange(12) % 2, model="mobilenet")


@pytest.mark.parametrize(
    ("size", "reading", "request_", "shape", "resize"),
    [
        ((96, 96), {}, {}, (160, 160), "squash"),
        ((120, 160), {}, {"target": "rpi"}, (160, 160), "squash"),
        ((100, 400), {}, {}, (96, 256), "squash"),
        ((120, 160), {"input_size": 128, "resize": "crop"}, {}, (128, 128), "crop"),
        ((90, 90), {}, {}, (90, 90), None),
        ((120, 160), {"input_size": 64}, {}, (64, 64), None),
        ((120, 160), {}, {"rule": "hinton"}, (64, 64), None),
        ((120, 160), {}, {"recipe": "paper"}, (64, 64), None),
        ((120, 160), {}, {"epochs": 5}, (64, 64), None),
    ],
)
def test_which_images_start_from_mobilenet_and_how_they_are_framed(size, reading, request_, shape, resize):
    source = Source(*weaves(4, size))
    dataset, start = read_for_preset(source, ReadOptions(**reading), None, Request(**request_), False, None)
    assert (start and start.name) == (resize and "mobilenet")
    assert (dataset.train.x.shape[1:3], dataset.preprocessing.resize) == (shape, resize or "crop")


@pytest.mark.parametrize(
    ("side", "input_size", "epochs", "resume", "advice"),
    [
        (96, None, 5, False, "Leave out --epochs"),
        (96, 64, None, False, "Add --model mobilenet"),
        (96, None, None, False, None),
        (96, None, 5, True, None),
        (90, None, 5, False, None),
    ],
)
def test_an_option_that_keeps_photos_from_the_pretrained_network_is_named(
    side, input_size, epochs, resume, advice, caplog
):
    source = Source(*weaves(4, (side, side)))
    read_for_preset(source, ReadOptions(input_size=input_size), None, Request(epochs=epochs), resume, None)
    assert [advice in text for text in caplog.messages if "from nothing" in text] == [True] * bool(advice)


@pytest.mark.parametrize(
    ("validation", "shares", "judged"),
    [(None, "20 to train and validate on", 20), (weaves(6, seed=1), "20 to train on, 6 to validate on", 6)],
)
def test_training_says_which_samples_it_fits_on_and_judges(weights, validation, shares, judged, caplog):
    fftrain.fit(*weaves(20), validation=validation, weights=weights, input_size=48, augment=False)
    assert f"Samples   {shares}\n" in caplog.text and f"that of {judged} samples" in caplog.text


@pytest.mark.parametrize("aspect", np.geomspace(1 / 40, 40, 15))
def test_no_aspect_ratio_costs_more_than_a_square(aspect):
    height, width = size_for(aspect, 160)
    assert 0.85 * 160**2 < height * width <= 160**2
    assert (height >= width) == (aspect >= 0.7)


def test_a_mark_at_the_edge_of_a_wide_photo_is_seen(weights):
    def marked(seed):
        x, y = blotches(60, (40, 100), seed), np.arange(60) % 2
        x[y == 1, 10:30, :12] += 60 * np.sin(np.arange(12) * 0.8)[:, None]
        return x.clip(0, 255).astype(np.uint8), y

    options = {"weights": weights, "input_size": 48, "augment": False}
    assert error(fftrain.fit(*marked(0), **options), *marked(1)) < 0.1
    assert error(fftrain.fit(*marked(0), **options, resize="crop"), *marked(1)) > 0.3


@pytest.mark.parametrize("name", ["mobilenet-v2", "resnet18"])
def test_the_other_presets_fit_numbers_from_grey_photos(name, tmp_path):
    x, y = weaves(40)
    options = {"model": name, "weights": write_weights(tmp_path, name), "input_size": 48}
    summary = fftrain.fit(x[..., 0], 10.5 + 4 * y, **options).summary
    assert max(summary.validation_errors["one-pass"], summary.int8.int8_error) < 0.6 * np.std(4 * y)


def test_another_lamp_is_tolerated(woven):
    x, y = weaves(60, seed=1)
    assert "tinted" in woven.summary.settings.views
    assert error(woven, (x * (1, 0.85, 0.65)).astype(np.uint8), y) < 0.05


def test_colour_stays_a_difference_where_it_is_the_class(weights, caplog):
    y = np.arange(60) % 2
    x = (blotches(60, (48, 48), 0) * np.array([[1, 1, 1], [1, 0.95, 0.85]])[y, None, None]).astype(np.uint8)
    trained = fftrain.fit(x, y, weights=weights, input_size=48)
    assert "tinted" not in trained.summary.settings.views
    assert "keep the light as it was" in caplog.text
    assert trained.summary.validation_errors["one-pass"] < 5


def test_classes_that_differ_in_colour_by_the_way_still_tolerate_a_lamp(weights):
    x, y = weaves(60)
    x = (x * np.array([[1, 1, 1], [1, 0.9, 0.75]])[y, None, None]).astype(np.uint8)
    assert "tinted" in fftrain.fit(x, y, weights=weights, input_size=48).summary.settings.views


def test_a_mirror_is_not_used_where_it_changes_the_class(weights):
    y, (rows, columns) = np.arange(60) % 2, np.mgrid[:48, :48]
    x = blotches(60, (48, 48), 0) + 15 * np.sin(0.6 * np.stack([rows + columns, rows - columns]))[y, ..., None]
    views = fftrain.fit(x.astype(np.uint8), y, weights=weights, input_size=48).summary.settings.views
    assert not {"mirrored", "upside_down"} & set(views)


def test_validation_never_sees_a_scene_that_was_fitted_on(weights):
    """Each scene has a random label and four exposures, which readouts can learn by heart."""
    random = np.random.default_rng(0)
    scenes = (blotches(40, (48, 48), 0) - 128) * 3 + random.uniform(90, 160, (40, 1, 1, 3))
    x = (scenes.repeat(4, axis=0) * random.uniform(0.97, 1, (160, 1, 1, 1))).clip(0, 255).astype(np.uint8)
    y = random.permutation(np.arange(40) % 2).repeat(4)
    trained = fftrain.fit(x, y, weights=weights, input_size=48, augment=False)
    assert trained.summary.int8.samples == 160
    assert min(trained.summary.validation_errors["one-pass"], trained.summary.int8.int8_error) > 25


@pytest.mark.parametrize("held_out", [True, False])
def test_held_out_samples_are_fitted_on_in_the_end_but_the_users_own_are_not(weights, held_out):
    dataset = dataset_from(*weaves(40))
    split, validation = split_off_validation(dataset, 0)
    network, features = with_features(pretrained_network("mobilenet", dataset.preprocessing, TASK, weights), False)
    name, train = features[3][0], dataset.train if held_out else split.train
    folds = Folds.of(split if held_out else replace(split, whole=None), validation, crosses=True)
    found = Features(Frozen(network), [name], folds, 0).fitted(name, [plain], 0.1)
    values = execute(network.graph([name]), {INPUT: train.x})[name][:, 0, 0]
    (wanted,) = discriminants(ClassStatistics.of(values, train.y, 2), [0.1])
    np.testing.assert_allclose(found(values), wanted(values), atol=0.01)
    assert len(folds.y) == (40 if held_out else 6)


def test_a_bundle_carries_the_notice_and_gives_the_same_labels(woven, tmp_path):
    assert "join" in {op.kind for op in woven.checkpoint.network.ops}
    x, y = weaves(20, seed=1)
    for target in "rpi", "nano33ble":
        folder = ffexport.export(woven, target, tmp_path / target).folder
        assert all(part in (folder / "NOTICE").read_text() for part in ("Apache License", "timm/mobilenetv4"))
    assert not list((tmp_path / "rpi/segments").glob("multi-pass*"))
    for engine, mode in ("litert", "multi-pass"), ("onnxruntime", "early-exit"), ("numpy", "one-pass"):
        model = ffruntime.load(tmp_path / "rpi", engine=engine, mode=mode)
        assert [result.index for result in model.predict_batch(x)] == y.tolist()
    assert fftrain.fit(*weaves(20), model=woven, augment=False).summary.settings.notice == woven.summary.settings.notice


@pytest.fixture
def small_board(tmp_path):
    def write(flash_kb, ram_kb):
        path = tmp_path / "small.toml"
        path.write_text(f'extends = "nano33ble"\nflash_kb = {128 + flash_kb}\nram_kb = {48 + ram_kb}\n')
        return str(path)

    return write


def test_a_target_gets_the_layers_and_the_size_that_fit_it(weights, small_board):
    target = small_board(48, 24)
    trained = fftrain.fit(*weaves(40, (96, 96)), weights=weights, target=target, augment=False)
    network = trained.checkpoint.int8()
    sizes = footprint(network, load_board(target))
    assert sizes.fits
    assert 3 < len(network.layers) < 15
    assert sizes.ram_bytes > 12 * 1024
    assert error(trained, *weaves(20, (96, 96), seed=1)) < 0.1


def test_where_no_pretrained_layer_fits_a_network_is_trained_from_nothing(hub, caplog):
    options = ReadOptions(input_size=96)
    dataset, start = read_for_preset(Source(*weaves(4, (96, 96))), options, None, Request(max_macs=5e5), False, None)
    assert (start, dataset.preprocessing.resize) == (None, "crop")
    assert "trained from nothing" in caplog.text
    with pytest.raises(OptionError, match=r"No part of mobilenet fits.*--max-macs"):
        fftrain.fit(*weaves(12), model="mobilenet", max_macs=1000)


def test_a_target_narrows_other_networks_but_never_widens_them(small_board):
    usual, roomy = (fftrain.fit("digits", epochs=1, target=target) for target in (None, "nucleo-h743"))
    assert roomy.summary.settings.model == usual.summary.settings.model
    tight = fftrain.fit("digits", epochs=1, target=small_board(32, 64))
    assert footprint(tight.checkpoint.int8(), load_board(small_board(32, 64))).fits
    assert tight.summary.parameters < usual.summary.parameters
    with pytest.raises(OptionError, match="There is no target 'nano34'"):
        fftrain.fit("digits", target="nano34")
