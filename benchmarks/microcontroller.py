"""The C library against Python, and its cost on emulated cores: `python benchmarks/microcontroller.py DATA [PART...]`.

DATA holds cifar10/, cifar10-shifted/ and streams/. It needs gcc, qemu-system-arm and the `emulate` extra.
"""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
import fftrain
from ffboards import load_board
from ffboards.emulate import Machine, cross_compile
from ffexport.writers.c import emulate, footprint
from ffruntime.data import load_samples
from ffruntime.data.rows import read_rows
from ffruntime.forecast.online import Online
from fftrain.checkpoint import read_checkpoint

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests/support"))  # the tests' harness builds and drives the C

from c_arm import CORES, emulated_scores, labels_from_qemu, sources  # noqa: E402
from c_host import Builder  # noqa: E402
from c_networks import expected  # noqa: E402

FAST = ("gcc", "-O3", "-march=native", "-DGUARD=0")
SERIES = {
    **dict.fromkeys(("ts1", "ts2", "ts3"), ("value", 32, 10)),
    **dict.fromkeys(("nyc_taxi", "machine_temperature"), ("value", 48, 12)),
    "ETTh1": ("OT", 48, 12),
}


def table(*header):
    print("\n| " + " | ".join(header) + " |\n|---|" + "---:|" * (len(header) - 1))


def row(*cells):
    shown = (
        f"{cell:,}" if isinstance(cell, int) else f"{cell:.4g}" if isinstance(cell, float) else cell for cell in cells
    )
    print("| " + " | ".join(shown) + " |", flush=True)


def cifar_images(data, network):
    samples = load_samples(data / "cifar10", network.preprocessing, network.task, split="test")
    return np.asarray(samples.x), samples.y


def agreement(data, model, folder):
    network = read_checkpoint(model).int8()
    x, y = cifar_images(data, network)
    table("Mode", "Images", "int8 activations that differ", "Error in numpy, %", "Error in C, %")
    with Builder(folder, FAST).build(network) as host:
        for mode in "one-pass", "early-exit":
            counts = np.zeros(3)
            for image, label in zip(x, y, strict=True):
                answer, wanted = host.predict(image, mode, trace=True), expected(network, image, mode)
                pairs = zip(
                    np.split(answer.activations, np.cumsum([a.size for _, a in wanted.activations])),
                    wanted.activations,
                    strict=False,
                )
                differing = sum((got != values).sum() for got, (_, values) in pairs if got.size)
                counts += differing, wanted.scores.argmax() != label, answer.index != label
            row(mode, len(x), int(counts[0]), *(f"{100 * count / len(x):.2f}" for count in counts[1:]))
        answers = [host.predict(image) for image in x[:100]]
    table("Build", "Images", "Same label as the host", "Largest gap in a probability")
    for target in CORES:
        scores, wanted = emulated_scores(network, target, x[:20]), np.array([answer.scores for answer in answers[:20]])
        same = int((scores.argmax(axis=1) == wanted.argmax(axis=1)).sum())
        row(f"{load_board(target).core}, unicorn", len(scores), same, f"{np.abs(scores - wanted).max():.0e}")
    labels = zip(labels_from_qemu(network, x[:100], folder), answers, strict=True)
    row("Cortex-M4 firmware, QEMU", len(answers), sum(label == network.task.labels[a.index] for label, a in labels), "")


def cost(data, model, folder):
    network = read_checkpoint(model).int8()
    table("Core", "One pass", "Per MAC", "Early exit", "RAM", "of it stack", "Constants", "Code", "Code with learning")
    for board in map(load_board, CORES):
        run = emulate(network, board)
        predicting = cross_compile(sources(network, board), board, ["ff_model_init", "ff_model_predict"])
        code = Machine(predicting, board).section_bytes[".text"]
        once, early = run.instructions["one-pass"], run.instructions["early-exit"]
        per_mac = f"{once / network.segments('one-pass')[0].macs:.2f}"
        row(board.core, once, per_mac, early, run.ram_bytes, run.stack_bytes, run.constant_bytes, code, run.code_bytes)
    sizes = footprint(network, load_board("nano33ble"))
    table("Level", "RAM with input and the bound on the stack")
    for level, size in ({"inference": sizes.ram_bytes} | sizes.learning_ram_bytes).items():
        row(level, size)


def learning(data, model, folder):
    exported = ffexport.export(model, "host", folder / "bundle")
    columns = [
        f"{level}: {where}" for level in ("stats", "+ readout") for where in ("Python", "C, replayed", "C, once")
    ]
    table("Shift", "None", *columns)
    with Builder(folder, FAST).build(exported.network) as host:
        for shift in "dark", "noise", "blur", "turned":
            adapt, test = (dict(np.load(data / f"cifar10-shifted/{shift}-{part}.npz")) for part in ("adapt", "test"))

            def in_python(labels, level, adapt=adapt, test=test):
                linux = ffruntime.load(exported.folder, state=tempfile.mkdtemp(dir=folder))
                kept = linux.finetune(adapt["x"], labels, level=level).kept if level else True
                return shown(100 * np.mean([linux.predict(image).index for image in test["x"]] != test["y"]), kept)

            stats, readout = [in_python(None, "stats")], [in_python(adapt["y"], ["stats", "readout"])]
            for repeats, passes in (host.defines["STATS_STAGES"], 2), (1, 1):
                host.init("readout")
                kept = host.learn_stats(np.concatenate([adapt["x"]] * repeats)) == "OK"
                stats.append(shown(host.error(test["x"], test["y"]), kept))
                for _ in range(passes):
                    host.learn_readout(adapt["x"], adapt["y"])
                readout.append(shown(host.error(test["x"], test["y"]), True))
            row(shift, in_python(None, None), *stats, *readout)


def shown(error, kept):
    return f"{error:.1f}" + ("" if kept else " (rejected)")


def stream(data, model, folder):
    builder = Builder(folder, FAST)
    table("Series", "Persistence", "Python", "C", "RAM in C")
    for name, (column, window, horizon) in SERIES.items():
        lines = (data / f"streams/{name}.csv").read_text().splitlines()
        (folder / "start.csv").write_text("\n".join(lines[: len(lines) // 5]))
        network = fftrain.fit(folder / "start.csv", forecast=column, window=window, horizon=horizon).checkpoint.int8()
        online = Online(network)
        rows = np.array([each.values for each in read_rows(data / f"streams/{name}.csv", online.columns)])[
            len(lines) // 5 :
        ]
        with builder.build(network) as host:
            host.init("stream")
            forecasts = rows[:, :1], [online.step(values).values for values in rows], host.forecast(rows)
        future = np.lib.stride_tricks.sliding_window_view(rows[window:, 0], horizon)
        errors = (float(np.sqrt(np.square(np.array(f[window - 1 : -horizon]) - future).mean())) for f in forecasts)
        row(name, *errors, footprint(network, load_board("nano33ble")).learning_ram_bytes["stream"])


PARTS = {part.__name__: part for part in (agreement, cost, learning, stream)}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--model", default=ROOT / "models/cifar10-nano.pt", type=click.Path(exists=True, path_type=Path))
def main(data, parts, model):
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](data, model, Path(folder))


if __name__ == "__main__":
    main()
