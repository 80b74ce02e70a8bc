"""The C library against Python, and its cost on emulated cores: `python benchmarks/microcontroller.py DATA [PART...]`.

DATA holds cifar10/, cifar10-shifted/, commands/ and streams/.
It needs gcc, qemu-system-arm and the `emulate` extra.
"""

import itertools
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
import fftrain
from ffboards import load_board
from ffboards.emulate import Machine, cross_compile
from ffexport.writers.c import emulate, footprint
from ffmicro.layout.source import Source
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


def scout(data, model, folder):
    """The mean is over the exits that the test images take."""
    table("`--exit-loss`", "Error in C, %", "Answered by the scout, %", "Instructions on a Cortex-M4", "RAM")
    for loss in 0.2, 0.5, 1.5, 3:
        network = ffexport.export(ROOT / "models/cifar10-scout.pt", "nano33ble", folder / "c", exit_loss=loss).network
        (x, y), mode = cifar_images(data, network), network.modes["early-exit"]
        with Builder(folder, FAST).build(network) as host:
            labels, layers = np.transpose([attrgetter("index", "layer")(host.predict(one, "early-exit")) for one in x])
        exits = tuple(replace(stop, share=np.mean(layers == stop.layer)) for stop in mode.exits)
        network = replace(network, modes=network.modes | {"early-exit": replace(mode, exits=exits)})
        run = emulate(network, load_board("nano33ble"))
        row(str(loss), 100 * np.mean(labels != y), 100 * exits[0].share, run.instructions["early-exit"], run.ram_bytes)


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


def labels(data, model, folder):
    """`learn_readout` alone, on 400 images that are collected in awkward ways, and tested on 2,000 others."""
    network = read_checkpoint(model).int8()
    plain_x, plain_y = cifar_images(data, network)
    conditions = {"unchanged": (plain_x, plain_y)}
    for shift in "blur", "turned":
        saved = np.load(data / f"cifar10-shifted/{shift}-test.npz")
        conditions[shift] = saved["x"], saved["y"]
    table("Condition", "Before", *(f"{name}, worst of {SEEDS}" for name in COLLECTIONS))
    with Builder(folder, FAST).build(network) as host:
        for condition, (x, y) in conditions.items():
            host.init("readout")
            wrong = np.array([host.predict(image).index for image in x[:6000]]) != y[:6000]
            before, worst = host.error(x[-2000:], y[-2000:]), dict.fromkeys(COLLECTIONS, 0.0)
            for seed, (name, collect) in itertools.product(range(SEEDS), COLLECTIONS.items()):
                random = np.random.default_rng(seed)
                rows = random.permutation(6000)
                picked, given = collect(y[rows], wrong[rows], random)
                host.init("readout")
                host.learn_readout(x[rows[picked]], given)
                worst[name] = max(worst[name], host.error(x[-2000:], y[-2000:]) if host.learned_classes() else before)
            row(condition, *(f"{error:.1f}" for error in (before, *worst.values())))


def first(wanted, y):
    rows = np.flatnonzero(wanted)[:400]
    return rows, y[rows]


SEEDS = 3
COLLECTIONS = {
    "Mixed": lambda y, wrong, random: first(y >= 0, y),
    "Class by class": lambda y, wrong, random: (np.argsort(y[:400], kind="stable"), np.sort(y[:400])),
    "Two classes": lambda y, wrong, random: first(np.isin(y, random.choice(10, 2, replace=False)), y),
    "Corrections": lambda y, wrong, random: first(wrong, y),
    "Shuffled labels": lambda y, wrong, random: (np.arange(400), random.permutation(y[:400])),
}


def teaching(data, model, folder):
    """Each speaker of commands/new-words teaches three words in five takes. The figures are means over the speakers."""
    trained = model if read_checkpoint(model).network.preprocessing.sound else fftrain.fit(data / "commands/clean")
    exported = ffexport.export(trained, "host", folder / "bundle")
    network, found = exported.network, defaultdict(list)
    old = load_samples(data / "commands/clean", network.preprocessing, network.task, split="test")
    old_x, old_names = np.asarray(old.x), np.array(network.task.labels)[old.y]

    def words(path):
        task = replace(network.task, labels=tuple(sorted(each.name for each in path.iterdir())))
        samples = load_samples(path, network.preprocessing, task)
        return np.asarray(samples.x), np.array(task.labels)[samples.y]

    def record(side, predict, x, names):
        heard, others = ([predict(sample) for sample in part] for part in (x, old_x))
        right = np.array([label for label, _ in heard]) == names
        known = ~np.array([unknown for _, unknown in heard], bool)
        found[side].append([right.mean(), (right & known).mean(), np.mean([label for label, _ in others] != old_names)])

    with Builder(folder, FAST).build(network) as host:

        def in_c(sample):
            return attrgetter("label", "unknown")(host.predict(sample))

        record("Before", in_c, old_x[:1], "")
        for speaker in sorted((data / "commands/new-words").iterdir()):
            (x, names), test = words(speaker / "teach"), words(speaker / "test")
            linux = ffruntime.load(exported.folder, state=tempfile.mkdtemp(dir=folder), label_unknown=True)
            linux.finetune(x, names, groups=np.arange(len(x)), add_classes=True)
            record("Python", lambda sample, linux=linux: attrgetter("label", "unknown")(linux.predict(sample)), *test)
            for side, rows in (
                ("C", np.arange(len(x))),
                ("C, takes shuffled", np.random.default_rng(0).permutation(len(x))),
            ):
                host.init("teach")
                for take in rows:
                    host.teach(x[take : take + 1], names[take])
                record(side, in_c, *test)
    table("", "Recall, %", "and not unknown, %", "Error on commands/clean, %")
    for side, figures in found.items():
        row(side, *(f"{100 * figure:.1f}" for figure in np.mean(figures, axis=0)))
    source = Source(network, load_board("nano33ble"))
    table("Bytes a class", *(f"Arena: {level}" for level in source.arena_bytes))
    row(source.learning.taught_bytes, *source.arena_bytes.values())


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


PARTS = {part.__name__: part for part in (agreement, cost, scout, learning, labels, teaching, stream)}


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
