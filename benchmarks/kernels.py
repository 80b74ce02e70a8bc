"""Instructions of a whole `predict` for MLPerf Tiny's networks on emulated cores: `python benchmarks/kernels.py`.

Each network learns made-up samples for a moment and is then imported, as a user's would be. Its weights hardly change
the count. It needs arm-none-eabi-gcc and the `emulate` extra.
"""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import fftrain
from ffboards import load_board
from ffboards.emulate import cross_compile
from ffexport.writers.c import footprint
from ffruntime.graph.network import ONE_PASS, Exit
from networks import backpropagate, ds_cnn, mobilenet_v1_quarter
from timing import print_markdown

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from c_arm import Predictor, gcc
from c_networks import expected

NETWORKS = {
    "DS-CNN": (ds_cnn, (49, 10, 1), np.float32, 12),
    "MobileNetV1 0.25": (mobilenet_v1_quarter, (96, 96, 3), np.uint8, 2),
}
BUILDS = (
    ("nano33ble", "zig -Os", cross_compile),
    ("nano33ble", "gcc -Os", gcc("-Os")),
    ("nano33ble", "gcc -O2", gcc("-O2")),
    ("pico", "zig -Os", cross_compile),
)
COLUMNS = "Network", "MACs", "Core", "Build", "Instructions", "Per MAC", "Arena", "Stack", "Code"


def imported(build, shape, dtype, classes):
    """An int8 network that answers after its last layer, and a sample. The classes differ in their mean."""
    y = np.arange(240) % classes
    x = np.random.default_rng(0).uniform(0, 30, (len(y), *shape)) + 225 * y[:, None, None, None] / classes
    x = (x if dtype == np.uint8 else x / 128 - 1).astype(dtype)
    torch.manual_seed(0)
    with redirect_stdout(sys.stderr):
        module = backpropagate(build(classes), x, y, epochs=4, batch=32)
        network = fftrain.fit(x, y, model=module, pretrained=True, device="cpu").checkpoint.int8()
    last = Exit(len(network.layers), (network.layers[-1].readouts["scores"],), gain=1.0)
    return replace(network, modes={ONE_PASS: replace(network.modes[ONE_PASS], exits=(last,))}), x[0]


def main():
    rows = []
    for name, recipe in NETWORKS.items():
        network, sample = imported(*recipe)
        macs, wanted = network.segments(ONE_PASS)[0].macs, expected(network, sample, ONE_PASS).scores
        for target, compiler, build in BUILDS:
            board, predictor = load_board(target), Predictor(network, target, build)
            np.testing.assert_allclose(predictor.scores(sample), wanted, atol=1e-5)
            run = predictor.count(sample)
            sizes = footprint(network, board).arena_bytes, run.stack_bytes, predictor.machine.section_bytes[".text"]
            counts = f"{run.instructions:,}", f"{run.instructions / macs:.2f}", *(f"{size:,}" for size in sizes)
            rows.append([name, f"{macs:,}", board.core, compiler, *counts])
    print_markdown(COLUMNS, rows)


if __name__ == "__main__":
    main()
