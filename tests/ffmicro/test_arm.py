"""The C library on emulated Arm cores, and the figures that emulation gives."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from block_networks import random_blocks
from c_blocks import corners
from c_host import GUARD, STRICT, run, unpack
from c_networks import expected, random_network
from ffboards import load_board
from ffexport.writers.c import emulate, footprint
from ffmicro.layout.sizes import HANDLE_BYTES, LEARNING_STACK_BYTES
from ffmicro.layout.source import Source
from ffruntime.errors import FFError

unicorn = pytest.importorskip("unicorn")

from c_arm import CORES, Predictor, emulated_scores, gcc, labels_from_qemu, scores_at, sources, whole_library  # noqa: E402
from ffboards.emulate import Machine, cross_compile  # noqa: E402

pytest_plugins = ["c_fixtures"]

BOARD = load_board("nano33ble")


@pytest.fixture(scope="module")
def host_scores(plain):
    def scores(network, samples, mode):
        with plain.build(network) as host:
            return np.array([host.predict(sample, mode).scores for sample in samples])

    return scores


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize(("seed", "form"), [(0, "energy"), (13, "group"), (5, "hinton")])
def test_each_core_matches_the_host(host_scores, target, seed, form):
    network, x = random_network(seed, form)
    scores = emulated_scores(network, target, x[:6], "early-exit")
    np.testing.assert_allclose(scores, host_scores(network, x[:6], "early-exit"), atol=2e-6)


def assert_bit_for_bit(seed, target, build):
    network, x = corners(seed)
    predictor = Predictor(network, target, build, traced=True)
    for sample in x[1:3]:
        wanted = expected(network, sample, "one-pass").activations
        ends = np.cumsum([values.size for _, values in wanted])
        written = np.split(predictor.activations(sample, int(ends[-1])), ends[:-1])
        for (op, values), got in zip(wanted, written, strict=True):
            np.testing.assert_array_equal(got, values, str(op))


@pytest.mark.parametrize(("seed", "target"), list(enumerate(CORES)))
def test_each_core_runs_every_kernel_bit_for_bit(seed, target):
    assert_bit_for_bit(seed, target, cross_compile)


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="arm-none-eabi-gcc is not installed")
@pytest.mark.parametrize(
    ("seed", "target", "level"), [(4, "pico", "-Os"), (5, "nano33ble", "-O0"), (6, "nano33ble", "-O2")]
)
def test_builds_by_arm_gcc_run_every_kernel_bit_for_bit(seed, target, level):
    assert_bit_for_bit(seed, target, gcc(level))


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang --target=arm-none-eabi"])
def test_the_convolutions_compile_for_every_core_at_every_level(tmp_path, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    unpack(sources(random_network(0)[0], BOARD), tmp_path)
    for core, floats in ("m0plus", "soft"), ("m4", "hard"), ("m7", "hard"), ("m33", "hard"):
        for level in "-O0", "-Os", "-O3":
            options = f"{compiler} {level} -mcpu=cortex-{core} -mfloat-abi={floats} -mthumb -ffreestanding -c".split()
            run(*options, *STRICT, *tmp_path.glob("src/ffmicro/conv*.c"), cwd=tmp_path)


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")
def test_a_firmware_boots_and_classifies(host_scores, tmp_path):
    network, x = random_network(0)
    wanted = [network.task.labels[index] for index in host_scores(network, x, "one-pass").argmax(axis=1)]
    assert labels_from_qemu(network, x, tmp_path) == wanted


@pytest.mark.parametrize("target", CORES)
def test_the_footprint_bounds_the_code_and_stack_of_every_kernel(target):
    network, board = corners(0)[0], load_board(target)
    stated, measured = footprint(network, board), emulate(network, board)
    assert 0 < measured.ram_bytes <= stated.ram_bytes
    assert stated.flash_bytes - 4096 < measured.flash_bytes <= stated.flash_bytes
    assert all(layer.instructions > 1000 for layer in measured.layers)


@pytest.mark.parametrize("learns", [True, False])
@pytest.mark.parametrize("target", CORES)
def test_the_footprint_bounds_what_emulation_measures(target, learns):
    network, board = random_network(7, "hinton")[0], load_board(target)
    if not learns:
        board = replace(board, ram_bytes=board.reserved_ram_bytes + footprint(network, board).ram_bytes)
    stated, measured = footprint(network, board), emulate(network, board)
    assert stated.arena_bytes - 4 < measured.arena_bytes <= stated.arena_bytes
    assert 0 < measured.ram_bytes <= stated.ram_bytes
    assert stated.flash_bytes - 4096 < measured.flash_bytes <= stated.flash_bytes
    assert 0.98 * measured.instructions["one-pass"] < sum(layer.instructions for layer in measured.layers)
    assert measured.instructions["one-pass"] < measured.instructions["multi-pass"]
    assert measured.instructions["early-exit"] < measured.instructions["multi-pass"]


@pytest.mark.parametrize("target", CORES)
def test_learning_on_each_core_matches_the_host_within_the_stated_stack_and_code(plain, target):
    network, x = random_network(0)
    board, labels = load_board(target), np.arange(6) % 2
    sizes, machine = footprint(network, board), Machine(whole_library(network, board), board)
    with plain.build(network, target) as host:
        host.init("readout")
        host.learn_stats(x)
        host.learn_readout(x[:6], labels, force=True)
        wanted, size = host.predict(x[7]).scores, host.arena_bytes("readout")
    model, result, arena, *samples = map(machine.place, (bytes(64), bytes(64), bytes(size), *map(bytes, x)))
    machine.call("ff_model_init", model, 2, arena, size)
    depths = [machine.stack_bytes("ff_model_learn_stats", model, sample, len(x)) for sample in samples]
    depths += [
        machine.stack_bytes("ff_model_force_readout", model, samples[i], int(label)) for i, label in enumerate(labels)
    ]
    machine.call("ff_model_predict", model, samples[7], 0, result)
    np.testing.assert_allclose(scores_at(machine, result, network), wanted, atol=0.01)
    assert max(depths) + HANDLE_BYTES + size + sizes.input_bytes <= sizes.learning_ram_bytes["readout"]
    tables = machine.section_bytes[".rodata"] - sizes.constant_bytes  # those of libm
    assert 0 <= tables < 400
    assert machine.section_bytes[".text"] + tables <= sizes.code_bytes


@pytest.mark.parametrize("target", ["pico", "nano33ble"])
def test_stats_reaches_every_convolution_of_a_block(plain, target):
    """The host has only the plain kernels. Before the round's last sample, the state holds what each stage made."""
    network, x = random_blocks(6, kinds=("stem", "inverted", "inverted"))
    board, source = load_board(target), Source(network, load_board(target))
    assert {"conv_tiled", "conv_depthwise"} <= {step.kernel.name for step in source.learning.schedule.steps}
    assert source.learning.covariances
    samples = np.resize(x // 2 + 40, (4 * (source.learning.stage_count + 1), *x.shape[1:]))
    with plain.build(network, target) as host:
        host.init("stats")
        assert {host.learn_stats_from(sample, len(samples)) for sample in samples[:-1]} == {"PENDING"}
        wanted = host.memory()[GUARD:-GUARD]
    sizes, machine = footprint(network, board), Machine(whole_library(network, board), board)
    model, arena = machine.place(bytes(64)), machine.place(bytes(len(wanted)))
    machine.call("ff_model_init", model, 1, arena, len(wanted))
    places = [machine.place(bytes(sample)) for sample in samples[:-1]]
    deepest = max(machine.stack_bytes("ff_model_learn_stats", model, place, len(samples)) for place in places)
    assert deepest + HANDLE_BYTES <= LEARNING_STACK_BYTES
    assert machine.section_bytes[".text"] <= sizes.code_bytes
    for op in source.learning.convs:
        start = source.learning.state_offset + source.learning.places[op.output]
        got, expect = (
            np.frombuffer(memory, np.int32, 3 * network.extents[op.output].shape[2], start).reshape(-1, 3)
            for memory in (machine.read(arena, len(wanted)), wanted)
        )
        assert expect[:, 2].all()
        np.testing.assert_allclose(got[:, 1] / 2.0 ** got[:, 2], expect[:, 1] / 2.0 ** expect[:, 2], rtol=0.02)


def test_counting_by_block_agrees_with_counting_each_instruction():
    source = b"int f(int n) { volatile int s = 0; while (n--) s += n * 1234567; return s; }"
    machine, seen = Machine(cross_compile({"f.c": source}, BOARD, ["f"]), BOARD), []
    machine._core.hook_add(unicorn.UC_HOOK_CODE, lambda *_: seen.append(1))
    (stretch,) = machine.trace("f", 100)
    assert stretch.instructions == len(seen) > 400
    assert 4 <= stretch.stack_bytes <= 16


def test_what_cannot_be_emulated_says_why(monkeypatch):
    network, _ = random_network(0)
    with pytest.raises(FFError, match="Xtensa LX7 of esp32s3 cannot be emulated"):
        emulate(network, load_board("esp32s3"))
    monkeypatch.delitem(sys.modules, "ffboards.emulate")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(FFError, match=r"\.\[emulate\]"):
        emulate(network, BOARD)
