"""What training does so that int8 keeps the accuracy, and what it says when that fails."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import ffexport
import ffruntime
import fftrain
from block_networks import float_blocks
from ffruntime.errors import OptionError
from ffruntime.graph.calibrate import in_numpy
from ffruntime.graph.network import INPUT, Layer, Network
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import quantize
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.cli import main
from fftrain.models.equalize import equalized
from fftrain.training import finish
from fftrain.training.scoring import one_pass_answers
from fftrain.transfer import fitting
from fftrain.transfer.correction import corrected_biases

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def scores(network, x):
    names = [layer.readouts["scores"] for layer in network.layers]
    tensors = execute(network.graph(names), {INPUT: x})
    return np.stack([tensors[name] for name in names])


@pytest.mark.parametrize("seed", range(8))
def test_equalising_changes_no_float_result(seed):
    network, _, x = float_blocks(seed, kinds=("stem", "excited", "basic", "inverted", "excited"))
    once = equalized(network, x[:20], in_numpy)
    assert any(not np.allclose(once.parameters[name], array) for name, array in network.parameters.items())
    for each in once, equalized(once, x[20:] // 2, in_numpy):
        np.testing.assert_allclose(scores(each, x), scores(network, x), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_pytorch_gives_the_answers_of_int8_and_corrected_biases_keep_their_mean(seed):
    network, ranges, x = float_blocks(seed)
    plain = quantize(network, ranges)
    total = scores(plain, x)[-2:].sum(axis=0) * 0.7
    np.testing.assert_allclose(one_pass_answers(plain, x), torch.tensor(total).softmax(dim=1), atol=5e-3)
    corrected = quantize(replace(network, parameters=network.parameters | corrected_biases(network, ranges, x)), ranges)
    before, after = (np.abs((scores(each, x) - scores(network, x)).mean(axis=1)).mean() for each in (plain, corrected))
    assert after < before / 3


def test_a_channel_that_grows_along_a_shortcut_keeps_some_steps_before_it_has():
    ops = Conv("stem", (INPUT,), activation="none"), Conv("branch", ("stem",), activation="none")
    layer = Layer(INPUT, "sum", (*ops, Add("sum", ("stem", "branch"))))
    parameters = {f"{op.output}.bias": np.zeros(2, np.float32) for op in ops}
    for op, gains in zip(ops, ([1, 1 / 256], [0.1, 256]), strict=True):
        parameters[op.key("weight")] = np.diag(np.float32(gains))[:, None, None]
    network = Network(Preprocessing("array", (4, 3, 2), "float32"), Task(("a", "b")), (layer,), {}, parameters)
    x = np.random.default_rng(0).uniform(-1, 1, (20, 4, 3, 2)).astype(np.float32)
    for name, values in execute(equalized(network, x, in_numpy).graph(["stem", "sum"]), {INPUT: x}).items():
        widths = np.abs(values).max(axis=(0, 1, 2))
        assert name == "branch" or 127 * widths.min() / widths.max() > 3


class Uneven(nn.Module):
    """Around its hard-swish and its gate, one channel is hundreds of times as large as those that tell the class."""

    def __init__(self):
        super().__init__()
        self.stem, self.excite, self.last = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.Conv2d(3, 8, 1)
        self.linear = nn.Linear(8, 5)
        self.stem.weight.data = torch.diag(torch.tensor([300.0, 1, 1]))[:, :, None, None]
        for conv in self.excite, self.last:
            conv.weight.data[:, 0] /= 300

    def forward(self, x):
        x = nn.functional.hardswish(self.stem(x))
        x = x * nn.functional.hardsigmoid(self.excite(x.mean(dim=(2, 3), keepdim=True)))
        return self.linear(self.last(x).relu().mean(dim=(2, 3)))


def fit_uneven():
    random, y = np.random.default_rng(0), np.arange(400) % 3
    x = random.integers(0, 20, (400, 6, 5, 3)) + np.c_[random.integers(0, 230, 400), 30 * y, 60 - 30 * y][:, None, None]
    torch.manual_seed(0)
    return fftrain.fit(x.astype(np.uint8), y, model=Uneven().eval(), pretrained=True), x.astype(np.uint8), y


def test_uneven_channels_survive_int8_on_every_engine(tmp_path, caplog):
    trained, x, y = fit_uneven()
    trained.save(tmp_path / "model.pt")
    bundle = ffexport.export(tmp_path / "model.pt", "host", tmp_path / "bundle").folder
    assert "As int8" not in caplog.text
    wanted = one_pass_answers(trained.checkpoint.int8(), x)
    assert np.mean(wanted.argmax(axis=1) != y) < 0.02
    for engine in "litert", "onnxruntime", "numpy":
        found = [result.confidence for result in ffruntime.load(bundle, engine=engine).predict_batch(x)]
        np.testing.assert_allclose(found, wanted.max(axis=1), atol=1e-3)


def test_a_model_that_int8_ruins_is_exported_in_float_only(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(fitting, "equalized", lambda network, *_: network)
    trained, _, _ = fit_uneven()
    assert trained.summary.int8.int8_error > trained.summary.int8.float_error + 20
    assert "As int8, the error on 400 validation samples goes from 0.0%" in caplog.text
    with pytest.raises(OptionError, match="--precision float"):
        ffexport.export(trained, "host", tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
    assert ffexport.export(trained, "host", tmp_path / "bundle", precision="float").network.precision == "float"
    summary = replace(trained.summary, int8=replace(trained.summary.int8, points_lost=2.0))
    caplog.clear()
    ffexport.export(fftrain.Trained(replace(trained.checkpoint, summary=summary)), "host", tmp_path / "bundle")
    assert "As int8" in caplog.text


def test_a_channel_with_a_long_tail_leaves_the_others_their_precision(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 16, 3)).astype(np.float32)
    y = x[..., :2].mean(axis=1)
    x[:1000, 0, 2][:2] = 1e4

    def noise():
        checkpoint = fftrain.fit(x[:1000], y[:1000], validation=(x[1000:], y[1000:]), model="8", epochs=2).checkpoint
        answers = [one_pass_answers(each, x[1000:, None]) for each in (checkpoint.int8(), checkpoint.network)]
        return np.std(np.subtract(*answers))

    equal = noise()
    monkeypatch.setattr(finish, "with_equalized_input", lambda network, _: network)
    assert equal < noise() / 2


def test_the_summary_tells_of_the_data_and_of_int8(cli, tmp_path, caplog):
    caplog.set_level(logging.INFO, "ffedge")
    rows = np.random.default_rng(0).normal(size=(200, 2))
    (tmp_path / "t.csv").write_text("a,b,side\n" + "".join(f"{a},{b},{'lr'[int(a > b)]}\n" for a, b in rows))
    figures = cli.json(main, tmp_path / "t.csv", "--predict", "side", "--epochs", 2, "-o", tmp_path / "model.pt")
    assert (figures["labels"], figures["inputs"]) == (["l", "r"], ["a", "b"])
    assert figures["samples"] == {"train": 170, "validation": 30, "test": 0}
    assert (figures["int8"]["samples"], figures["int8"]["float_error"]) == (30, figures["validation_error"])


def test_training_says_when_early_exit_saves_nothing(caplog):
    caplog.set_level(logging.INFO, "ffedge")
    x = np.random.default_rng(0).normal(size=(100, 4))
    fftrain.fit(x, x[:, 0] > 0, epochs=1)
    assert "Early exit will save nothing" in caplog.text


def test_a_module_cannot_be_exported_as_it_is(tmp_path):
    with pytest.raises(OptionError, match="pretrained=True"):
        ffexport.export(nn.Linear(2, 2), "host", tmp_path / "bundle")
