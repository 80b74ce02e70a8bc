"""An exported C library on an Arm core: called in unicorn, or booted in QEMU. The benchmark uses it too."""

import re
import struct
import subprocess

import numpy as np

from c_host import HERE
from ffboards import load_board
from ffboards.emulate import Machine, cross_compile
from ffexport.writers.c import footprint, write_library
from ffmicro.layout.syntax import Constant
from ffruntime.graph.network import MODES

CORES = ("pico", "nano33ble", "stm32f746", "pico2")


def sources(network, board):
    return {
        name: text for name, text in write_library(network, board, "model", "one").items() if name.startswith("src/")
    }


def emulated_scores(network, target, samples, mode="one-pass", build=cross_compile):
    board = load_board(target)
    machine = Machine(build(sources(network, board), board, ["ff_model_init", "ff_model_predict"]), board)
    size = footprint(network, board).arena_bytes
    model, result, arena = (machine.place(bytes(count)) for count in (64, 64, size))
    assert machine.call("ff_model_init", model, 0, arena, size) == 0
    scores = []
    for sample in samples:
        assert machine.call("ff_model_predict", model, machine.place(sample.tobytes()), MODES.index(mode), result) == 0
        scores.append(scores_at(machine, result, network))
    return np.array(scores)


def scores_at(machine, result, network):
    (address,) = struct.unpack("<I", machine.read(result, 4))
    return np.frombuffer(machine.read(address, 4 * network.task.outputs), np.float32)


def whole_library(network, board):
    """A firmware with every function of the model's header."""
    files = sources(network, board)
    return cross_compile(files, board, re.findall(r"ffm_status (ff_\w+)", files["src/ff_model.h"].decode()))


def labels_from_qemu(network, images, folder):
    board = load_board("nano33ble")
    extra = {
        "main.c": (HERE / "firmware.c").read_bytes(),
        "samples.h": str(Constant("samples", "uint8_t", images)).encode(),
    }
    (folder / "firmware.elf").write_bytes(cross_compile(sources(network, board) | extra, board, ["reset"]))
    command = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-semihosting", "-kernel", "firmware.elf"]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=120, check=True
    ).stderr.splitlines()
