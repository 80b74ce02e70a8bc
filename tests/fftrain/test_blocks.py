"""Inverted residual blocks in a SPEC."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ffexport
import ffruntime
import fftrain
from ffruntime.engines import ENGINES
from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT
from ffruntime.graph.ops.add import Add
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import LayerSpec, parse_spec
from fftrain.rules.registry import RULES, parse_options
from fftrain.training.hardware import Hardware
from fftrain.training.optimizer import Optimizer

BLOCKS = "3x2,8s,8x3,12x2k5s,12x1,6x2p,d9"
IMAGES, WINDOWS = Preprocessing("image", (18, 13, 3), "uint8"), Preprocessing("series", (1, 40, 3), "float32")


def build(name="energy", model=BLOCKS, preprocessing=IMAGES):
    torch.manual_seed(0)
    rule = RULES[name](parse_spec(model), preprocessing, Task(tuple("abcd")), parse_options(name, {}))
    for tensor in rule.state_dict().values():  # readouts start at zero and norms at one, which would hide a mistake
        if tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor)
    return rule


def test_the_word_for_a_block_reads_back_as_written():
    assert ",".join(map(str, parse_spec(BLOCKS))) == BLOCKS
    assert parse_spec("24sk5x6") == (LayerSpec(24, kernel=5, margin=2, stride=2, expansion=6),)


def test_a_block_has_a_skip_where_shapes_allow():
    layers = build().network().layers
    assert [isinstance(layer.maker(layer.output), Add) for layer in layers] == [1, 0, 1, 0, 1, 0, 0]
    assert [op.groups for op in layers[2].convolutions] == [1, 24, 1]
    assert [op.groups for op in layers[4].convolutions] == [12, 1]
    assert [all(op.exact for op in layer.convolutions) for layer in layers] == [1, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("preprocessing", [IMAGES, WINDOWS], ids=["images", "windows"])
def test_the_graph_computes_what_pytorch_does(preprocessing):
    rule = build(preprocessing=preprocessing).eval()
    x = np.random.default_rng(0).integers(0, 9, (5, *preprocessing.shape)).astype(preprocessing.dtype)
    rule.fit_scales(x, None)
    network, prepared = rule.network(), rule.prepare(torch.from_numpy(x))
    expected = {name: scores.detach().numpy() for name, scores in rule(prepared).items()}
    found = execute(network.graph(expected), {INPUT: x})
    for name, scores in expected.items():
        np.testing.assert_allclose(found[name], scores, rtol=1e-3, atol=1e-3)
    kernel = (5, 5) if preprocessing is IMAGES else (1, 5)
    assert network.layers[3].convolutions[1].array(network.parameters, "weight").shape == (16, *kernel, 1)


def test_muon_takes_every_convolution():
    rule = build()
    weights = Optimizer(rule, "muon", 0.03, Hardware(torch.device("cpu"))).weights
    assert [*map(id, weights)] == [id(parameter) for parameter in rule.parameters() if parameter.ndim == 4]


@pytest.mark.parametrize("name", ["group", "hinton", "mfan"])
@pytest.mark.parametrize("model", ["8x2,8", "8,8x2"])
def test_the_other_rules_refuse_a_block(name, model):
    with pytest.raises(OptionError, match=r"8x2 is a block\. Use --rule energy"):
        build(name, model)


@pytest.mark.parametrize("name", ["energy", "backprop", "margin"])
def test_blocks_learn_and_run_on_every_engine(name, stripes, tmp_path, monkeypatch):
    class Margin(fftrain.Rule):
        def loss(self, scores, target):
            return F.multi_margin_loss(scores, target)

    monkeypatch.setitem(RULES, "margin", Margin)
    x, y = stripes
    trained = fftrain.fit(x[:180], y[:180], rule=name, model="3x4,8x4s,8x2", epochs=4)
    assert [layer.shape for layer in trained.activations(x[:2])] == [(2, 14, 11, 3), (2, 7, 6, 8), (2, 7, 6, 8)]
    folder = ffexport.export(trained, "host", tmp_path / "bundle").folder
    for engine in ENGINES:
        labels = [result.index for result in ffruntime.load(folder, engine=engine).predict_batch(x[180:])]
        assert np.mean(labels == y[180:]) > 0.95
