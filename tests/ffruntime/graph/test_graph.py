"""The quantiser, the ranges and the choice of exits."""

from dataclasses import replace

import numpy as np
import pytest

from ffruntime.bundle.files import Bundle
from ffruntime.errors import OptionError
from ffruntime.graph import exits
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import INPUT, Exit, Mode
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.quantize import dequantize
from ffruntime.graph.reference import execute
from fftrain.checkpoint import read_checkpoint


def test_an_integer_convolution_is_the_real_one_rounded(bundle_of, digits):
    network = Bundle.open(bundle_of("energy")).network
    tensors = execute(network.graph(["layer3.activity"]), {INPUT: digits.train.x[:20]})
    for op in (op for op in network.ops if isinstance(op, Conv)):
        real = op.apply([network.real(op.inputs[0], tensors[op.inputs[0]])], dequantize(network).parameters)
        step = network.quantization[op.output].scale
        assert np.abs(network.real(op.output, tensors[op.output]) - real.clip(max=255 * step)).max() <= 0.501 * step


def test_rounding_after_a_norm_keeps_each_kernels_sum(checkpoint_of):
    checkpoint, name = read_checkpoint(checkpoint_of("group")), "layer2.activity.weight"
    arrays = checkpoint.int8().parameters
    errors = checkpoint.network.parameters[name] / arrays[f"{name}_scale"][:, None, None, None] - arrays[name]
    assert np.abs(errors.sum(axis=(1, 2))).max() <= 0.501
    assert np.abs(errors).max() < 1


def test_ranges_come_from_the_whole_set(checkpoint_of, digits):
    network = read_checkpoint(checkpoint_of("energy")).network
    x = np.concatenate([digits.train.x[:1], np.repeat(digits.train.x[:1] // 8, 2000, axis=0)])
    assert (
        calibrate(network, x).ranges["layer1.activity"][1]
        >= calibrate(network, x[:1]).ranges["layer1.activity"][1] - 1e-5
    )


def test_norms_keep_their_scale_invariance_as_int8(bundle_of):
    graph = Bundle.open(bundle_of("hinton-dense")).network.graph(["layer2.normed"], given=["layer1.activity"])
    steps = np.random.default_rng(0).integers(0, 25, (1, 1, 1, 96))
    faint, strong = (execute(graph, {"layer1.activity": np.int8(k * steps - 128)})["layer2.normed"] for k in (1, 10))
    assert np.abs(faint.astype(int) - strong).max() <= 1


def test_confidence_is_a_probability():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 6))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert exits.fit_gain(logits / 40, y)[0] == pytest.approx(40, rel=0.06)


def test_only_layers_that_help_are_summed_and_exits_lose_little(checkpoint_of, monkeypatch):
    monkeypatch.setattr(exits, "ON_LINUX", exits.ON_LINUX._replace(call=0))
    network, random = read_checkpoint(checkpoint_of("energy")).network, np.random.default_rng(0)
    y = random.integers(0, 10, 4000)
    good = 3.5 * np.eye(10)[y] + random.normal(size=(4000, 10))
    outputs = {
        f"layer{n}.scores": good + random.normal(0, noise, good.shape) for n, noise in ((1, 0.5), (2, 30), (3, 0))
    }
    modes = exits.choose_modes(network, {name: exits.Plan("scores") for name in ("one-pass", "early-exit")}, outputs, y)
    assert [stop.terms for stop in modes["one-pass"].exits] == [("layer3.scores",)]
    assert [stop.layer for stop in modes["early-exit"].exits] == [1, 3]
    assert modes["early-exit"].exits[0].share > 0.5
    assert modes["early-exit"].error <= modes["one-pass"].error + 0.2


def test_an_exit_with_mistakes_of_its_own_is_not_blamed_for_each_disagreement(checkpoint_of, monkeypatch):
    monkeypatch.setattr(exits, "ON_LINUX", exits.ON_LINUX._replace(call=0))
    network, random = read_checkpoint(checkpoint_of("energy")).network, np.random.default_rng(0)
    y = random.integers(0, 10, 4000)
    scout, last = (2.5 * np.eye(10)[y] + random.normal(size=(4000, 10)) for _ in range(2))
    stops = (Exit(1, ("layer1.scores",), 2.5), Exit(3, ("layer3.scores",), 2.5))
    mode = exits.tune(network, Mode("neutral", stops, 0.0), {"layer1.scores": scout, "layer3.scores": last}, y)
    assert mode.exits[0].share > 0.6 and mode.error < error_of(last, y) + 0.2


def test_few_samples_give_cautious_thresholds(checkpoint_of, monkeypatch):
    monkeypatch.setattr(exits, "ON_LINUX", exits.ON_LINUX._replace(call=0))
    network, random = read_checkpoint(checkpoint_of("energy")).network, np.random.default_rng(0)
    y = random.integers(0, 10, 5000)
    signal = 2.5 * np.eye(10)[y] + random.normal(0, 0.7, (5000, 10))
    outputs = {f"layer{n}.scores": signal + random.normal(0, (3 - n) / 2.5, signal.shape) for n in (1, 2, 3)}

    def tuned_on(rows):
        some = {name: scores[rows] for name, scores in outputs.items()}
        return exits.choose_modes(network, {"early-exit": exits.Plan("scores")}, some, y[rows])

    def loss():
        """On all the samples, with thresholds from sixty."""
        tuned = [replace(network, modes=tuned_on(slice(start, start + 60))) for start in range(0, 600, 60)]
        early = [error_of(exits.answer_in_mode(each, "early-exit", outputs), y) for each in tuned]
        last = [error_of(exits.answer(each, each.modes["early-exit"].exits[-1], outputs), y) for each in tuned]
        return np.mean(early) - np.mean(last)

    cautious, from_many = loss(), tuned_on(slice(2000))
    monkeypatch.setattr(exits, "IMAGINED_SAMPLES", 0)
    assert cautious < 0.3 < 1 < loss()
    assert tuned_on(slice(2000)) == from_many


def test_a_layer_with_clearly_fewer_mistakes_is_not_left_out(checkpoint_of):
    network, y = read_checkpoint(checkpoint_of("energy")).network, np.arange(1000) % 10
    right, wrong, rows = np.eye(10)[y], np.eye(10)[y - 1], np.arange(1000)[:, None]
    torn = np.where(rows < 100, right + 1.01 * wrong, 9 * right)  # a low loss, and 10% error
    sure = np.where(rows < 950, right, 9 * wrong)  # a high loss, and 5% error
    outputs = {"layer1.scores": torn, "layer2.scores": np.random.default_rng(0).normal(0, 99, (1000, 10))}
    modes = exits.choose_modes(network, {"one-pass": exits.Plan("scores")}, outputs | {"layer3.scores": sure}, y)
    assert modes["one-pass"].error == 5


@pytest.mark.parametrize("name", ["total", "logits", "scores", "label", "layer1.activity"])
def test_two_tensors_cannot_share_a_name(checkpoint_of, name):
    network = read_checkpoint(checkpoint_of("energy")).network
    *earlier, last = network.layers
    clashing = replace(last, ops=(*last.ops, Mean(name, (last.output,))))
    with pytest.raises(OptionError, match=f"named '{name}'"):
        replace(network, layers=(*earlier, clashing)).segments("multi-pass")
