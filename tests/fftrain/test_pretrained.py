"""Readouts on a network that keeps its weights."""

import copy
import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ffexport
import ffruntime
import fftrain
from block_networks import float_blocks
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.calibrate import calibrate, calibrate_and_read
from ffruntime.graph.network import INPUT
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.reference import execute
from fftrain.cli import main
from fftrain.models.torch_ops import apply_in_torch

MEAN, DEVIATION = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the older ONNX exporter, which is quicker


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "ffedge")


def waves(count, seed=0):
    """The class is the direction of a wave, which no channel's mean shows."""
    random, y = np.random.default_rng(seed), np.arange(count) % 3
    rows, columns = np.mgrid[:14, :11]
    angles = np.stack([rows, columns, rows + columns])[y] * 1.2 + random.uniform(0, 7, (count, 1, 1))
    x = 128 + 35 * np.sin(angles)[..., None] + random.normal(0, 25, (count, 14, 11, 3))
    return x.clip(0, 255).astype(np.uint8), y


def spots():
    """The class is where a bright spot lies."""
    y = np.arange(200) % 2
    x = np.random.default_rng(0).integers(0, 60, (200, 12, 10, 1), np.uint8)
    x[y == 0, 2:4, 2:4] += 150
    x[y == 1, 8:10, 6:8] += 150
    return x, y


def prepared(x):
    return ((torch.from_numpy(x) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.branch = nn.Sequential(
            nn.Conv2d(8, 24, 1), nn.ReLU6(), nn.Conv2d(24, 24, 3, 1, 1, groups=24), nn.ReLU6(), nn.Conv2d(24, 8, 1)
        )
        self.last, self.linear = nn.Conv2d(8, 16, 1), nn.Linear(16, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.linear(self.last(x + self.branch(x)).relu().mean(dim=(2, 3)))


def save(module, path):
    torch.onnx.export(module, (torch.zeros(1, 3, 14, 11),), path, dynamo=False)
    return Path(path)


@pytest.fixture(scope="module")
def module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module, (x, y) = Residual(), waves(120, seed=9)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(module(prepared(x)), torch.from_numpy(y), label_smoothing=0.1).backward()
        optimizer.step()
    return module.eval()


@pytest.fixture(scope="module")
def onnx(module, tmp_path_factory):
    return save(module, tmp_path_factory.mktemp("private") / "net.onnx")


def fit(model, x, y, **options):
    return fftrain.fit(x, y, model=model, **{"mean": MEAN, "deviation": DEVIATION, **options})


def error(trained, x, y, mode="one-pass"):
    return np.mean(trained.scores(x, mode).argmax(axis=1) != y)


def kernels(trained):
    """Their signs, which no rescaling of channels changes."""
    network = trained.checkpoint.network
    return [np.sign(op.array(network.parameters, "weight")).tolist() for op in network.ops if isinstance(op, Conv)]


@pytest.mark.parametrize("seed", range(4))
def test_pytorch_gives_the_tensors_and_the_calibration_that_numpy_does(seed):
    network, _, x = float_blocks(seed)
    graph = network.graph(layer.output for layer in network.layers)
    tensors = execute(graph, {INPUT: network.real(INPUT, x)})
    for op in graph.ops:
        found = apply_in_torch(op, [tensors[name] for name in op.inputs], network.parameters)
        np.testing.assert_allclose(found, tensors[op.output], atol=1e-4)

    def mixed(op, inputs, parameters):
        return apply_in_torch(op, inputs, parameters) if op in graph.ops else op.apply(inputs, parameters)

    (ranges, _), _ = calibrate_and_read(network, x, mixed)
    np.testing.assert_allclose([*ranges.values()], [*calibrate(network, x).ranges.values()], atol=1e-4)


def test_a_module_keeps_its_answers_and_gains_readouts(module):
    (x, y), (fresh, truth) = waves(300), waves(90, seed=1)
    trained = fit(module, x, y, pretrained=True)
    assert trained.summary.own_classifier
    own, logs = module(prepared(fresh)).detach().numpy(), np.log(trained.scores(fresh))
    (stop,) = trained.checkpoint.network.modes["one-pass"].exits
    np.testing.assert_allclose(np.diff(logs) / stop.gain, np.diff(own), atol=1e-3)
    assert max(trained.summary.layer_errors) < 10
    assert max(error(trained, fresh, truth, mode) for mode in ("early-exit", "multi-pass")) < 0.05


def test_the_command_needs_the_file_only_once(cli, module, tmp_path):
    x, y = waves(300)
    np.savez("data.npz", x_train=x.repeat(2, axis=1).repeat(2, axis=2), y_train=y, x_test=x[:30], y_test=y[:30])
    path = save(module, tmp_path / "net.onnx")
    scaling = ("--mean", "0.5,0.4,0.3", "--deviation", "0.2,0.25,0.3")
    figures = cli.json(main, "data.npz", "--model", path, *scaling, "--report", "report.html", "--max-macs", "1M")
    assert figures["own_classifier"]
    assert max(figures["train_error"], figures["validation_error"], figures["test_error"]) < 5
    assert (figures["settings"]["model"], figures["settings"]["mean"]) == ("net.onnx", list(MEAN))
    assert tmp_path.name not in json.dumps(figures)
    assert all(part in Path("report.html").read_text() for part in ("Confusion matrix", "layer 3 (chosen)", "t-SNE"))
    path.unlink()
    trained = fftrain.load("model.pt")
    assert trained.checkpoint.network.preprocessing.shape == (14, 11, 3)
    first, *later = trained.activations(x[:4])
    own = module.stem(prepared(x[:4])).detach().permute(0, 2, 3, 1).numpy()
    np.testing.assert_allclose(*(each / (each.max(axis=(0, 1, 2)) + 1e-6) for each in (first, own)), atol=1e-4)
    assert [layer.shape for layer in later] == [(4, 7, 6, 8), (4, 7, 6, 16)]


def test_classes_in_another_order_are_found(onnx, caplog):
    x, y = waves(300)
    names = np.array(["level", "upright", "diagonal"])[y]
    trained = fit(onnx, x, names)
    assert trained.summary.own_classifier
    assert "another order: 'level', 'upright', 'diagonal'" in caplog.text
    assert np.mean(np.array(trained.labels)[trained.scores(x).argmax(axis=1)] == names) > 0.95


def test_as_many_outputs_that_mean_other_things_are_replaced(onnx, caplog):
    x, y = waves(600)[0], np.arange(600) // 200
    x[np.arange(600), :, :, y] //= 2
    trained = fit(onnx, x[1::2], y[1::2], validation=(x[::8], y[::8]))
    assert not trained.summary.own_classifier
    assert all(part in caplog.text for part in ("near chance", "--mean and --deviation"))
    assert error(trained, x, y) < 0.1


@pytest.mark.parametrize(
    ("scaling", "advice"),
    [
        ({"mean": None, "deviation": None}, "give the --mean"),
        ({"mean": 33.3, "deviation": 78.6}, "by 255"),
        ({}, "are those of its training"),
    ],
)
def test_advice_on_the_input_suits_what_was_given(module, caplog, scaling, advice):
    spoilt = copy.deepcopy(module)
    spoilt.linear.bias.data[2] = 100
    fit(spoilt, *waves(150), pretrained=True, **scaling)
    assert advice in caplog.text


@pytest.mark.parametrize("imported", [True, False])
def test_a_checkpoint_keeps_its_classes_or_says_so(onnx, caplog, imported):
    x, y = waves(300)
    names = np.array(["level", "upright", "diagonal"])[y]
    first = fit(onnx, x, names) if imported else fftrain.fit(x, names, model="8p,8", epochs=4, augment=False)
    with pytest.raises(DataError, match=r"another order.*calls class 0, 'diagonal', it takes for 'level'"):
        fftrain.fit(x, y, model=first)
    options = {} if imported else {"epochs": 1, "augment": False}
    indices = np.searchsorted(first.labels, names)
    assert error(fftrain.fit(x, indices, model=first, **options), x, indices) < 0.1
    fftrain.fit(x[y > 0], names[y > 0], model=first, **options)
    assert "has no 'level'" in caplog.text
    assert ("layers of the checkpoint" in caplog.text) == imported


def test_a_layer_reads_energies_where_places_tell_the_classes_apart():
    torch.manual_seed(0)
    x, y = spots()
    network = nn.Sequential(nn.Conv2d(1, 4, 2, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 7))
    trained = fftrain.fit(x, y, model=network.eval(), pretrained=True)
    assert [op.kind for op in trained.checkpoint.network.ops] == ["conv", "energy", "linear"]
    assert max(trained.summary.int8.int8_error / 100, error(trained, x, y)) < 0.05
    within = fftrain.fit(x, y, model=trained, max_macs=trained.summary.macs - 1)
    assert [op.kind for op in within.checkpoint.network.ops] == ["conv", "mean", "linear"]


def test_a_classifier_that_is_clearly_worse_is_replaced(module, caplog):
    spoilt = copy.deepcopy(module)
    spoilt.linear.bias.data[2] = -100
    trained = fit(spoilt, *waves(600), pretrained=True)
    assert "does clearly worse" in caplog.text
    assert error(trained, *waves(90, seed=1)) < 0.05


def test_other_classes_get_readouts_with_calibrated_scores(onnx):
    x, y = waves(600)
    noisy = np.where(np.random.default_rng(0).random(600) < 0.2, y == 0, y != 0).astype(int)
    trained = fit(onnx, x[:300], noisy[:300], validation=(x[300:], noisy[300:]))
    assert not trained.summary.own_classifier
    assert error(trained, x, y != 0) < 0.15
    for scores in trained.module(trained.module.prepare(torch.from_numpy(x[300:]))).values():
        right = np.mean(scores.argmax(dim=1).numpy() == noisy[300:])
        assert right < 0.9
        assert float(scores.softmax(dim=1).max(dim=1).values.mean()) == pytest.approx(right, abs=0.06)


def test_numbers_get_readouts_and_a_regressor_keeps_its_own(module, onnx):
    x, y = waves(300)
    values = np.c_[1000 + 50.5 * y, 0.5 - (y == 1)]
    trained = fit(onnx, x[:240], values[:240], validation=(x[240:], values[240:]))
    assert {layer.loss.kind for layer in trained.checkpoint.network.layers} == {"squared-error"}
    assert (np.abs(trained.scores(x) - values).mean(axis=0) < 0.2 * values.std(axis=0)).all()
    own = module(prepared(x)).detach().numpy()
    trained = fit(onnx, x, own + np.random.default_rng(0).normal(0, 0.5, own.shape))
    np.testing.assert_allclose(trained.scores(x), own, atol=1e-3)
    np.testing.assert_allclose(fftrain.fit(x, own + 0.001, model=trained).scores(x), own, atol=0.05)


def test_a_flattened_map_is_read_whole():
    torch.manual_seed(0)
    x, y = spots()
    network = nn.Sequential(nn.Conv2d(1, 4, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(120, 7)).eval()
    assert error(fftrain.fit(x, y, model=network, pretrained=True), x, y) == 0


def test_a_network_on_sensor_windows_takes_them_as_they_are():
    torch.manual_seed(0)
    random, y = np.random.default_rng(0), np.arange(200) % 2
    x = random.normal(size=(200, 40, 3)) * (1 + y[:, None, None])
    network = nn.Sequential(nn.Conv1d(3, 8, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 5))
    assert error(fftrain.fit(x, y, model=network.eval(), pretrained=True), x, y) < 0.05


def test_grey_data_suits_a_colour_network_and_the_reverse(onnx):
    x, y = waves(300)
    trained = fit(onnx, x[..., 0], y)
    assert trained.checkpoint.network.preprocessing.shape == (14, 11, 3)
    assert error(trained, x[..., 0], y) < 0.1
    torch.manual_seed(0)
    grey = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 9))
    trained = fit(grey.eval(), x, y, pretrained=True, mean=0.5, deviation=0.2)
    assert trained.checkpoint.network.preprocessing.shape == (14, 11, 1)
    assert error(trained, x, y) < 0.1


def test_input_size_overrules_the_network(onnx):
    assert fit(onnx, *waves(60), input_size=20).checkpoint.network.preprocessing.shape == (20, 20, 3)


def test_a_checkpoint_has_its_readouts_fitted_again(onnx):
    x, y = waves(300)
    first = fit(onnx, x, y, output="model.pt")
    same = fftrain.fit(x, y, model="model.pt")
    assert same.checkpoint.checksum == first.checkpoint.checksum
    other = fftrain.fit(x, y == 1, model="model.pt", output="model.pt")
    assert kernels(other) == kernels(first)
    assert (other.summary.settings.mean, len(other.labels)) == (MEAN, 2)
    assert error(other, x, y == 1) < 0.05
    assert error(fftrain.fit(x, y, model=other), x, y) < 0.05


@pytest.mark.parametrize("level", ["stats", "readout", "layers"])
@pytest.mark.parametrize("classes", [3, 2], ids=["own", "fitted"])
def test_it_learns_on_the_device(onnx, level, classes):
    def changed(count, seed):
        x, y = waves(count, seed)
        if level == "stats":
            return x // 4, np.minimum(y, classes - 1)
        return x.swapaxes(1, 2)[:, np.arange(14) % 11, :11], np.minimum(y, classes - 1)

    x, y = waves(300)
    trained = fit(onnx, x, np.minimum(y, classes - 1))
    model, (x, y) = ffruntime.load(ffexport.export(trained, "host", "bundle").folder), changed(150, 2)
    before = np.mean([result.index for result in model.predict_batch(x)] != y)
    model.finetune(*changed(240, 1), level=level, force=True)
    after = np.mean([result.index for result in model.predict_batch(x)] != y)
    assert before > 0.25
    assert after < before / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--rule", "hinton"), "--rule does not apply"),
        (("--epochs", 3), "--epochs does not apply"),
        (("--rule-option", "smoothing=0"), "--rule-option does not apply"),
        (("--recipe", "paper"), "--recipe does not apply"),
        (("--resume",), "--resume does not apply"),
        (("--max-macs", "1k"), "more than --max-macs"),
        (("--max-flash", "1KB"), "more than --max-flash"),
        (("--mean", "0.5,0.5"), "one per channel"),
        (("--mean", "grey"), "--mean cannot be 'grey'"),
        (("--deviation", "0"), "above 0"),
    ],
)
def test_an_option_that_makes_no_sense_is_refused(cli, onnx, options, message):
    x, y = waves(60)
    np.savez("data.npz", x=x, y=y)
    assert message in cli.error(main, "data.npz", "--model", onnx, *options)


def test_the_network_is_never_written_over(onnx):
    with pytest.raises(OptionError, match="not a checkpoint"):
        fit(onnx, *waves(60), output=onnx)


def test_a_module_without_pretrained_is_told_of_it(module):
    with pytest.raises(OptionError, match="Add pretrained=True"):
        fftrain.fit(*waves(60), model=module)
