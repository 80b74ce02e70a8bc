"""Learning on the device, where a layer is a block."""

from dataclasses import replace

import numpy as np
import pytest

import ffruntime
from block_networks import float_blocks
from ffboards import load_board
from ffexport.bundle.linux import model_files
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT
from ffruntime.graph.quantize import dequantize, quantize
from ffruntime.graph.reference import execute
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.context import LearningContext
from ffruntime.learn.levels.descent import LayerTrainer, readouts_of
from ffruntime.learn.levels.losses import Targets
from ffruntime.learn.levels.stats import Evidence, match_statistics, seen_ranges
from ffruntime.learn.requantize import with_layer


def loaded(network, folder):
    for name, content in model_files(network, replace(load_board("host"), formats=()), "id", "energy").items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return ffruntime.load(folder, engine="numpy")


def cache_of(model, x):
    context = LearningContext(model.engine, model.bundle, None)
    return ActivationCache.begin(context, context.on_disk([x]))


@pytest.mark.parametrize("seed", range(3))
def test_stats_puts_every_convolution_of_a_block_right(seed, tmp_path):
    exact, ranges, x = float_blocks(seed)
    exact = replace(exact, statistics=calibrate(replace(exact, modes={}), x).statistics)  # as if of one class
    network, dim, evidence = (
        quantize(exact, ranges),
        x // 3 + 20,
        Evidence(np.ones(1), 10_000 + np.arange(10_000), 1, 0),
    )
    matched = match_statistics(network, cache_of(loaded(network, tmp_path), dim), [1, 2, 3, 4], evidence)
    before, after = (calibrate(dequantize(each), dim).statistics for each in (network, matched))
    for op in (op for layer in network.layers for op in layer.convolutions):
        usual, spread = op.array(network.statistics, "mean"), np.sqrt(op.array(network.statistics, "variance").mean())
        gaps = [np.abs(op.array(found, "mean") - usual).mean() / spread for found in (before, after)]
        assert gaps[1] < min(0.1, gaps[0]), op.output


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_feeds_a_branch_and_keeps_features_from_inside_a_block(seed, tmp_path):
    exact, ranges, x = float_blocks(seed, branch=True)
    network = quantize(exact, ranges)
    cache, readouts = cache_of(loaded(network, tmp_path), x), readouts_of(network)
    for _ in network.layers:
        cache = cache.advance(network, readouts)
    expected = execute(network.graph(op.inputs[0] for op in readouts), {INPUT: x})
    assert not cache.waiting and len(cache.features) == 3
    for op, features in cache.features.items():
        np.testing.assert_allclose(features[np.arange(len(x))], expected[op.inputs[0]].reshape(len(x), -1), rtol=1e-5)


def test_a_step_moves_every_convolution_before_the_loss_and_lowers_it():
    network, _, x = float_blocks(0, kinds=["stem", "basic"])
    layer, targets = network.layers[1], Targets.of(network, np.arange(len(x)) % 4)
    feeds, trainer = execute(network.layer_graph(1), {INPUT: x}), LayerTrainer(network, 2)

    def loss():
        scores = execute(replace(network, parameters=trainer.parameters).layer_graph(2), feeds)[layer.loss.on]
        return np.abs(targets.gradient(scores)).sum()

    before = loss()
    for _ in range(30):
        trainer.step({layer.input: feeds[layer.input]}, targets, 0.02)
    moved = {name for name, array in network.parameters.items() if not np.array_equal(array, trainer.parameters[name])}
    assert moved == {op.key(role) for op in layer.learners for role in ("weight", "bias")}
    assert loss() < 0.95 * before


def test_one_wild_channel_does_not_set_the_range(tmp_path):
    exact, ranges, x = float_blocks(0, kinds=["stem", "basic"])
    network, op = quantize(exact, ranges), exact.first_convolution
    cache, weight = cache_of(loaded(network, tmp_path), x), op.array(exact.parameters, "weight")

    def widening(gains):
        parameters = {**exact.parameters, op.key("weight"): weight * np.float32(gains)[:, None, None, None]}
        return np.ptp(seen_ranges(network, cache, parameters)[op.output]) / np.ptp(ranges[op.output])

    assert widening([100] * len(weight)) > 50
    assert widening([100] + [1] * (len(weight) - 1)) < 2.1


def test_a_new_range_reaches_the_layers_that_read_it():
    exact, ranges, x = float_blocks(2)
    network, first = quantize(exact, ranges), exact.layers[0]
    wider = {name: (2 * low, 2 * high) for name, (low, high) in ranges.items()}
    changed = with_layer(network, first, dequantize(network, [first]).parameters, wider)
    assert changed.quantization[first.output].scale > 1.9 * network.quantization[first.output].scale
    output = network.layers[1].output
    before, after = (
        each.real(output, execute(each.graph([output]), {INPUT: x})[output]) for each in (network, changed)
    )
    assert np.abs(after - before).mean() < 0.05 * np.abs(before).mean()
