"""The C library, built for this machine, against the numpy engine."""

from dataclasses import replace

import numpy as np
import pytest

import fftrain
from block_networks import random_blocks
from c_blocks import corners
from c_host import GUARD, Refused
from c_networks import FORMS, expected, random_network
from ffboards import load_board
from ffexport.writers.c import write_library
from ffmicro.layout.schedule import schedule_mode
from ffruntime.errors import OptionError
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.normalize import Normalize

pytest_plugins = ["c_fixtures"]


def assert_matches(host, samples):
    for mode in host.network.modes:
        for sample in samples:
            answer, wanted = host.predict(sample, mode, trace=True), expected(host.network, sample, mode)
            assert answer.layer == wanted.layer
            start = 0
            for op, values in wanted.activations:
                gap = np.abs(answer.activations[start : start + values.size] - values.astype(int)).max()
                assert gap <= isinstance(op, Normalize), op.output
                if gap:  # what follows starts from other values
                    break
                start += values.size
            else:
                assert start == answer.activations.size
                np.testing.assert_allclose(answer.scores, wanted.scores, rtol=1e-4, atol=1e-5)
            if host.network.task.classifies:
                assert (answer.index, answer.confidence) == (answer.scores.argmax(), answer.scores.max())


@pytest.mark.parametrize("seed", range(20))
def test_random_architectures_match_bit_for_bit_under_the_sanitizers(sanitized, seed):
    network, x = random_network(seed, FORMS[seed % len(FORMS)])
    with sanitized.build(network) as host:
        assert_matches(host, x[:12])


@pytest.mark.parametrize("seed", range(4))
def test_blocks_match_bit_for_bit_under_the_sanitizers(sanitized, seed):
    for network, x in random_blocks(seed, branch=seed % 2), corners(seed):
        with sanitized.build(network) as host:
            assert_matches(host, x[:6])


def test_only_a_network_of_blocks_takes_a_second_kernel_for_its_convolutions():
    def kernels(network):
        return {step.kernel.name for step in schedule_mode(network, "one-pass").steps}

    assert kernels(corners(0)[0]) >= {"conv", "conv_tiled", "conv_grouped", "conv_depthwise", "lookup"}
    assert "affine" not in {s.kernel.name for s in schedule_mode(corners(0)[0], "one-pass").steps if s.layer == 1}
    assert all("conv_tiled" not in kernels(random_network(seed)[0]) for seed in range(6))


def test_an_operation_without_a_kernel_is_named_with_its_layer(monkeypatch):
    monkeypatch.setattr("ffruntime.graph.ops._KINDS", {})
    novel = type("Novel", (Operation,), {"__module__": "ops.novel"})
    network, _ = random_network(0)
    first, second, third = network.layers
    *ops, scores = second.ops
    ops += [novel("new", scores.inputs), replace(scores, inputs=("new",))]
    network = replace(network, layers=(first, replace(second, ops=tuple(ops)), third))
    with pytest.raises(OptionError, match="no kernel for the operation 'novel' in layer 2"):
        write_library(network, load_board("pico"), "model", "one")


@pytest.mark.parametrize("rule", ["energy", "backprop", "group", "hinton", "mfan"])
def test_every_rule_matches_in_every_mode(plain, rule):
    random = np.random.default_rng(0)
    y = np.arange(120) % 3
    x = (random.integers(0, 160, (120, 9, 7, 3)) + 90 * np.eye(3)[y][:, None, None]).astype(np.uint8)
    network = fftrain.fit(x, y, rule=rule, model="6p,7,d9", epochs=2).checkpoint.int8()
    with plain.build(network) as host:
        assert_matches(host, x[:10])


def test_a_classifier_of_sensor_windows_matches_and_its_header_describes_the_input(plain, tmp_path):
    time = np.arange(4000) / 50
    shaking = (time // 4 % 2).astype(int)
    noise = np.random.default_rng(0).normal(0, 0.004, (3, len(time)))
    ax, ay, az = noise + np.array([[0], [0.3], [9.81]]) + [0.05 * shaking * np.sin(60 * time), 0 * time, 0 * time]
    rows = [
        f"{row[0]:.2f},{row[1]},{row[2]},{row[3]},{('still', 'shaking')[row[4]]}"
        for row in zip(time, az, ax, ay, shaking, strict=True)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["time,az,ax,ay,state", *rows]))
    network = fftrain.fit(tmp_path / "log.csv", predict="state", window=32, model="8p,8", epochs=8).checkpoint.int8()
    starts = np.arange(50, 4000, 200)
    windows = np.array([np.column_stack([az, ax, ay])[None, start : start + 32] for start in starts], np.float32)
    with plain.build(network) as host:
        assert_matches(host, windows)
        assert (
            host.error(windows, [network.task.labels.index(("still", "shaking")[state]) for state in shaking[starts]])
            == 0
        )
    header = (plain.folder / "src/ff_model.h").read_text()
    assert "float[WINDOW][CHANNELS]: oldest reading first" in header
    assert "_WINDOW 32\n" in header
    assert "_RATE_HZ 50.0f" in header
    assert '_CHANNEL_NAMES { \\\n    "az", \\\n    "ax", \\\n    "ay", \\\n}' in header


@pytest.mark.parametrize("form", FORMS)
def test_the_stated_arena_is_exact(plain, form):
    network, x = random_network(7, form)
    with plain.build(network) as host:
        touched = np.zeros(host.arena_bytes() + 2 * GUARD, bool)
        for mode in network.modes:
            for sample in x:
                host.predict(sample, mode)
                touched |= np.frombuffer(host.memory(), np.uint8) != 0xA5
        assert not touched[:GUARD].any() and not touched[-GUARD:].any()
        assert touched[-GUARD - 4 : -GUARD].any()
        with pytest.raises(Refused, match="BAD_ARENA"):
            host.init(missing=1)
        with pytest.raises(Refused, match="BAD_ARGUMENT"):
            host.predict(x[0])


def test_bad_samples_and_missing_modes_give_a_status(sanitized):
    network, x = random_network(2, "regression")
    with sanitized.build(network) as host:
        with pytest.raises(Refused, match="UNSUPPORTED"):
            host.predict(x[0], "early-exit")
        for value in np.nan, -np.inf:
            x[1, 0, -1, -1] = value
            with pytest.raises(Refused, match="BAD_INPUT"):
                host.predict(x[1])
        with np.errstate(over="ignore"):
            assert_matches(host, [np.full_like(x[0], 3e38)])
