"""The C library on emulated Arm cores, and the figures that emulation gives."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from c_host import run, unpack
from c_networks import random_network
from ffboards import load_board
from ffexport.writers.c import emulate, footprint
from ffmicro.layout.sizes import HANDLE_BYTES
from ffruntime.errors import FFError

unicorn = pytest.importorskip("unicorn")

from c_arm import CORES, emulated_scores, labels_from_qemu, scores_at, whole_library  # noqa: E402
from ffboards.emulate import LAYOUT, Machine, cross_compile  # noqa: E402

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


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="arm-none-eabi-gcc is not installed")
@pytest.mark.parametrize(
    ("target", "flags"), [("pico", "-Os -mcpu=cortex-m0plus"), ("nano33ble", "-O2 -mcpu=cortex-m4 -mfloat-abi=hard")]
)
def test_builds_by_arm_gcc_match_the_host(host_scores, tmp_path, target, flags):
    def build(files, _, roots):
        unpack(files | {"layout.ld": f"EXTERN({' '.join(roots)}) {LAYOUT}".encode()}, tmp_path)
        options = [*flags.split(), "-mthumb", "-Wall", "-Wextra", "-Werror", "-nostartfiles", "-T", "layout.ld"]
        run("arm-none-eabi-gcc", *options, *tmp_path.glob("src/**/*.c"), "-lm", cwd=tmp_path)
        return (tmp_path / "a.out").read_bytes()

    network, x = random_network(13, "group")
    scores = emulated_scores(network, target, x[:6], build=build)
    np.testing.assert_allclose(scores, host_scores(network, x[:6], "one-pass"), atol=2e-6)


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")
def test_a_firmware_boots_and_classifies(host_scores, tmp_path):
    network, x = random_network(0)
    wanted = [network.task.labels[index] for index in host_scores(network, x, "one-pass").argmax(axis=1)]
    assert labels_from_qemu(network, x, tmp_path) == wanted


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
        host.learn_readout(x[:6], labels)
        wanted, size = host.predict(x[7]).scores, host.arena_bytes("readout")
    model, result, arena, *samples = map(machine.place, (bytes(64), bytes(64), bytes(size), *map(bytes, x)))
    machine.call("ff_model_init", model, 2, arena, size)
    runs = [machine.trace("ff_model_learn_stats", model, sample, len(x)) for sample in samples]
    runs += [machine.trace("ff_model_learn_readout", model, samples[i], int(label)) for i, label in enumerate(labels)]
    machine.call("ff_model_predict", model, samples[7], 0, result)
    np.testing.assert_allclose(scores_at(machine, result, network), wanted, atol=0.01)
    assert (
        max(stretch.stack_bytes for (stretch,) in runs) + HANDLE_BYTES + size + sizes.input_bytes
        <= sizes.learning_ram_bytes["readout"]
    )
    tables = machine.section_bytes[".rodata"] - sizes.constant_bytes  # those of libm
    assert 0 <= tables < 400
    assert machine.section_bytes[".text"] + tables <= sizes.code_bytes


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
