"""First layers in strips: the same results as whole maps, in less memory."""

import numpy as np
import pytest

from block_networks import Blocks, random_blocks
from c_blocks import corners
from c_host import GUARD
from c_networks import expected, random_network
from ffboards import load_board
from ffexport.writers.c import emulate, footprint
from ffmicro.layout import strips
from ffmicro.layout.schedule import schedule_mode
from ffmicro.layout.source import Source
from ffruntime.graph.network import INPUT, ONE_PASS, Exit, Layer, Mode, Network
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.quantize import int8_tensors, quantize
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Quantization
from ffruntime.inputs.preprocess import Preprocessing

pytest_plugins = ["c_fixtures"]

BOARD = load_board("nano33ble")


@pytest.fixture
def longest_strips(monkeypatch):
    """Call it, and every operation that can run in strips does, even in a small network."""
    return lambda: monkeypatch.setattr(strips, "LEAST_SAVING", -(2**20))


def answers(builder, network, x):
    with builder.build(network) as host:
        return [host.predict(sample, mode) for mode in network.modes for sample in x]


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_strips_give_the_very_same_answers_in_every_mode(sanitized, longest_strips, seed):
    network, x = corners(seed) if seed < 2 else random_blocks(seed, branch=seed % 2)
    whole = answers(sanitized, network, x[:6])
    longest_strips()
    planned = schedule_mode(network, ONE_PASS).strips
    assert planned.count > 1 and any(band.held for band in planned.bands.values())
    for got, wanted in zip(answers(sanitized, network, x[:6]), whole, strict=True):
        assert (got.scores.tobytes(), got.layer) == (wanted.scores.tobytes(), wanted.layer)


def test_between_them_those_networks_put_every_kind_of_operation_in_strips(longest_strips):
    longest_strips()
    networks = [corners(0)[0], *(random_blocks(seed, branch=seed % 2)[0] for seed in (2, 3))]
    kernels = {step.kernel.name for network in networks for step in schedule_mode(network, ONE_PASS).strip_steps}
    convolutions = {"conv", "conv_tiled", "conv_grouped", "conv_depthwise"}
    assert kernels >= convolutions | {"add", "pool", "lookup", "mean_strip", "energy_strip"}


def wide_stem(side):
    """As in a MobileNet, the first map is by far the largest."""
    random, preprocessing = np.random.default_rng(0), Preprocessing("image", (side, side + 6, 3), "uint8")
    sketch = Blocks(random, preprocessing.shape, 3)
    stem = sketch.convolve("stem", INPUT, 32, 3, stride=(2, 2))
    deep = sketch.convolve("deep", stem, 32, 3, 32, stride=(2, 2))
    thin = sketch.convolve("thin", deep, 8)
    scores = sketch.linear("guess", sketch.add(Mean, "pooled", thin))
    layers = (Layer(INPUT, thin, tuple(sketch.ops), {"scores": scores}),)
    modes = {ONE_PASS: Mode("neutral", (Exit(1, (scores,), 1.0),), 50.0, 0.5)}
    network = Network(preprocessing, Task(tuple("abc")), layers, modes, sketch.arrays, {INPUT: Quantization(1 / 70, 0)})
    x = random.integers(0, 256, (2, *preprocessing.shape), np.uint8)
    return quantize(network, dict.fromkeys(int8_tensors(layers), (-4.0, 4.0))), x


def test_a_first_map_that_the_board_cannot_hold_fits_in_strips(plain, monkeypatch):
    network, x = wide_stem(160)
    assert footprint(network, BOARD).fits
    with plain.build(network) as host:
        np.testing.assert_allclose(host.predict(x[0]).scores, expected(network, x[0], ONE_PASS).scores, rtol=1e-4)
        touched = np.flatnonzero(np.frombuffer(host.memory(), np.uint8) != 0xA5) - GUARD
        assert touched[0] >= 0 and host.arena_bytes() - 4 <= touched[-1] < host.arena_bytes() < 30_000
    monkeypatch.setattr(strips, "LEAST_SAVING", 2**30)
    assert not footprint(network, BOARD).fits


def test_small_networks_and_those_that_a_release_could_export_stay_whole(longest_strips):
    assert not schedule_mode(random_blocks(0)[0], ONE_PASS).strip_steps
    longest_strips()
    assert not schedule_mode(random_network(0)[0], ONE_PASS).strip_steps


@pytest.mark.parametrize("target", ["pico", "nano33ble"])
def test_strips_on_a_chip_match_the_reference_within_the_stated_code_and_stack(longest_strips, target):
    pytest.importorskip("unicorn")
    from c_arm import emulated_scores

    longest_strips()
    (network, x), board = random_blocks(2), load_board(target)
    wanted = expected(network, x[0], ONE_PASS).scores
    np.testing.assert_allclose(emulated_scores(network, target, x[:1])[0], wanted, rtol=1e-4)
    stated, measured = footprint(network, board), emulate(network, board)
    assert 0 < measured.ram_bytes <= stated.ram_bytes
    assert stated.flash_bytes - 4096 < measured.flash_bytes <= stated.flash_bytes


@pytest.mark.parametrize("covariances", [False, True])
def test_stats_learns_the_same_in_strips(plain, longest_strips, monkeypatch, covariances):
    """Sums are all seen once. A covariance comes from the patches that lie within a strip, so it differs a little."""
    monkeypatch.setattr("ffmicro.layout.learning.TRANSFORMED_BYTES", 6144 * covariances)
    network, x = random_blocks(6, kinds=("stem", "inverted", "inverted"))

    def gains():
        learning = Source(network, BOARD).learning
        samples = np.resize(x // 2 + 40, (4 * (learning.stage_count + 1), *x.shape[1:]))
        with plain.build(network) as host:
            host.init("stats")
            assert {host.learn_stats_from(sample, len(samples)) for sample in samples[:-1]} == {"PENDING"}
            state = host.memory()[GUARD + learning.state_offset :]
        spans = [(3 * network.extents[op.output].shape[2], learning.places[op.output]) for op in learning.convs]
        channels = np.concatenate([np.frombuffer(state, np.int32, *span) for span in spans]).reshape(-1, 3)
        assert channels[:, 2].all()
        return channels[:, 1] / 2.0 ** channels[:, 2]

    whole = gains()
    longest_strips()
    assert Source(network, BOARD).learning.schedule.strip_steps
    first = network.extents[network.first_convolution.output].shape[2]
    count, tolerance = (first, 0.1) if covariances else (None, 0)
    np.testing.assert_allclose(gains()[:count], whole[:count], rtol=tolerance)
