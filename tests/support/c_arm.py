"""An exported C library on an Arm core: called in unicorn, or booted in QEMU. The benchmark uses it too."""

import re
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from c_host import HERE, run, unpack
from ffboards import load_board
from ffboards.emulate import LAYOUT, Machine, cross_compile
from ffexport.writers.c import footprint, write_library
from ffmicro.layout.syntax import Constant
from ffruntime.graph.network import MODES

CORES = ("pico", "nano33ble", "stm32f746", "pico2")
WARNINGS = ("-std=c99", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror")


def sources(network, board):
    return {
        name: text for name, text in write_library(network, board, "model", "one").items() if name.startswith("src/")
    }


def gcc(level):
    """Builds like `cross_compile`, with arm-none-eabi-gcc."""

    def build(files, board, roots):
        core = board.zig_cpu.partition("+")[0].replace("_", "-")
        options = [level, f"-mcpu={core}", f"-mfloat-abi={'hard' if board.fpu else 'soft'}", "-mthumb", *WARNINGS]
        options += ["-ffunction-sections", "-Wl,--gc-sections", f"-Wl,-e,{roots[0]}", "-nostartfiles", "-Tlayout.ld"]
        with tempfile.TemporaryDirectory() as folder:
            unpack(files | {"layout.ld": f"EXTERN({' '.join(roots)}) {LAYOUT}".encode()}, Path(folder))
            run("arm-none-eabi-gcc", *options, *(name for name in files if name.endswith(".c")), "-lm", cwd=folder)
            return Path(folder, "a.out").read_bytes()

    return build


class Predictor:
    """A model that is set up for inference on an emulated core. If `traced`, it also gives its int8 tensors."""

    def __init__(self, network, target, build=cross_compile, traced=False):
        board, roots = load_board(target), ["ff_model_init", "ff_model_predict"]
        files, size = sources(network, board), footprint(network, board).arena_bytes
        if traced:
            files["src/traced.c"] = (HERE / "traced.c").read_bytes()
            files["src/traced.h"] = (HERE / "traced.h").read_bytes().replace(b"ff_model.c", b"ff_model.inc")
            files["src/ff_model.inc"] = files.pop("src/ff_model.c")
        self.network, self.machine = network, Machine(build(files, board, roots + ["trace_to"] * traced), board)
        self.model, self.result, arena = (self.machine.place(bytes(count)) for count in (64, 64, size))
        assert self.machine.call("ff_model_init", self.model, 0, arena, size) == 0

    def scores(self, sample, mode="one-pass"):
        assert self.machine.call(*self._prediction(sample, mode)) == 0
        return scores_at(self.machine, self.result, self.network)

    def activations(self, sample, size):
        start = self.machine.place(bytes(size))
        self.machine.call("trace_to", start)
        self.scores(sample)
        return np.frombuffer(self.machine.read(start, size), np.int8)

    def count(self, sample):
        (stretch,) = self.machine.trace(*self._prediction(sample, "one-pass"))
        return stretch

    def _prediction(self, sample, mode):
        return "ff_model_predict", self.model, self.machine.place(sample.tobytes()), MODES.index(mode), self.result


def emulated_scores(network, target, samples, mode="one-pass", build=cross_compile):
    predictor = Predictor(network, target, build)
    return np.array([predictor.scores(sample, mode) for sample in samples])


def scores_at(machine, result, network):
    (address,) = struct.unpack("<I", machine.read(result, 4))
    return np.frombuffer(machine.read(address, 4 * network.task.outputs), np.float32)


def whole_library(network, board):
    """A firmware with every function of the model's header."""
    files = sources(network, board)
    return cross_compile(files, board, re.findall(r"\b(ff_\w+)\(.*\);", files["src/ff_model.h"].decode()))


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
