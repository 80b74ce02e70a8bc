"""Anomaly detection with default options, beside an isolation forest, an autoencoder and nearest patches.

    python benchmarks/anomalies.py DATA [--only pump|tiles|machines|table]

DATA holds `pump` (SKAB, by Katser and Kozitsin) and `tiles` (magnetic tiles, by Huang, Qiu and Yuan). The settings were
chosen on every other file of the first, on every other tested part of the second, and on the machines 0 to 3. So the
rest is shown apart. The peers get the same windows of `pump`, our features of the machines, and the maps of our
pretrained network. Their time and memory are without those features; ours are of the whole bundle.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import NamedTuple

import click
import numpy as np
import soundfile
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_breast_cancer

import ffexport
import ffruntime
import fftrain
from anomalies_peers import PEERS, fit_peer
from anomalies_signals import FAULTS, LOADS, Machine
from ffruntime.anomaly.figures import Detection
from ffruntime.anomaly.normal import FEATURES
from ffruntime.base.units import BYTES, show
from ffruntime.data import load_samples
from ffruntime.graph.calibrate import tensor_of
from ffruntime.graph.network import Network
from fftrain.models.frozen import Frozen
from fftrain.training.scoring import prepared_batches

NORMAL_ROWS = 400  # SKAB's protocol
MACHINES = range(4, 8)
PART_GAP = 150  # between the serial numbers of two tiles
TIMED = 20


class Run(NamedTuple):
    scores: np.ndarray
    fit_seconds: float
    sample_seconds: float
    bytes: int


Patches = Callable[[Network, np.ndarray], np.ndarray]


def timed(scores: Callable, x: np.ndarray) -> float:
    start = process_time()
    for row in range(min(TIMED, len(x))):
        scores(x[row : row + 1])
    return (process_time() - start) / min(TIMED, len(x))


def compare(data: Path, test: Callable[[ffruntime.Model], np.ndarray], patches: Patches | None) -> dict[str, Run]:
    """By method. Without `patches`, the peers sit out."""
    with TemporaryDirectory() as folder:
        start = process_time()
        trained = fftrain.fit(data, task="anomaly")
        seconds = process_time() - start
        model = ffruntime.load(ffexport.export(trained, "host", folder, formats=["tflite"], force=True).folder)
        network, x = model.bundle.network, test(model)
        scores = np.array([result.anomaly for result in model.predict_prepared(x)])
        runs = {
            "ours": Run(scores, seconds, timed(model.predict_prepared, x), Path(folder, "model.tflite").stat().st_size)
        }
    if patches:
        normal = np.asarray(load_samples(data, network.preprocessing, network.task, "train").x[:])
        normal, x = patches(network, normal), patches(network, x)
        for name in PEERS:
            start = process_time()
            peer = fit_peer(name, normal)
            seconds = process_time() - start
            runs[name] = Run(peer.scores(x), seconds, timed(peer.scores, x), peer.bytes)
    return runs


def flat(network: Network, x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), 1, -1)


def our_features(network: Network, x: np.ndarray) -> np.ndarray:
    return tensor_of(network, FEATURES, x)[:, None]


@torch.no_grad()
def middle_maps(network: Network, x: np.ndarray) -> np.ndarray:
    module, name = Frozen(network), network.layers[len(network.layers) // 2].output
    return (
        torch.cat([module.tensors(batch, [name])[name] for batch in prepared_batches(module, x)]).flatten(1, 2).numpy()
    )


def print_table(title: str, cases: dict[str, list[tuple[dict[str, Run], np.ndarray]]]) -> None:
    """Each case pools its trials: the runs by method, and which samples are anomalies."""
    print(f"\n### {title}\n\n| Data | Method | AUC | F1 | False alarms | Missed | Fitting | A sample | Memory |")
    print("|---|---|" + "--:|" * 7)
    for case, trials in cases.items():
        y = np.concatenate([y for _, y in trials]) != 0
        for method in trials[0][0]:
            scores, *costs = zip(*(runs[method] for runs, _ in trials), strict=True)
            found, alarms = Detection.of(np.concatenate(scores), y), np.concatenate(scores) > 1
            fitting, sample, size = np.median(costs, axis=1)
            auc, false_alarms, missed = found.cells[2:]
            f1 = 2 * (alarms & y).sum() / (alarms.sum() + y.sum())
            cost = f"{fitting:.2g} s | {1000 * sample:.2g} ms | {show(size, BYTES)}"
            print(f"| {case} | {method} | {auc} | {f1:.3f} | {false_alarms} | {missed} | {cost} |", flush=True)


def pump(data: Path, scratch: Path) -> None:
    """A model per file, from its first rows. Each later row is scored by the window that ends with it."""
    trials = []
    for path in sorted(data.glob("pump/*/*.csv"), key=lambda path: (path.parent.name, int(path.stem))):
        rows = np.genfromtxt(path, delimiter=";", skip_header=1, dtype=np.float32)[:, 1:]
        lines = [line.rsplit(";", 2)[0] for line in path.read_text().splitlines()[: 1 + NORMAL_ROWS]]
        (scratch / "normal.csv").write_text("\n".join(lines))

        def later(model: ffruntime.Model, readings: np.ndarray = rows[:, :-2]) -> np.ndarray:
            _, window, channels = model.preprocessing.shape
            return np.array(sliding_window_view(readings, (window, channels))[NORMAL_ROWS + 1 - window :])

        trials.append((compare(scratch / "normal.csv", later, flat), rows[NORMAL_ROWS:, -2]))
    print_table("pump", {"all files": trials, "chosen on": trials[::2], "the others": trials[1::2]})


def tiles(data: Path, scratch: Path) -> None:
    paths = sorted(data.glob("tiles/*/*/*.jpg"))
    serials = np.array([int(re.findall(r"\d+", path.stem)[-1]) for path in paths])
    ordered = np.sort(serials)
    parts = np.cumsum(np.diff(ordered, prepend=0) > PART_GAP)[np.searchsorted(ordered, serials)]
    tested = [(path, part) for path, part in zip(paths, parts, strict=True) if path.parts[-3] == "test"]
    y, even = np.array([(path.parent.name != "good", part % 2 == 0) for path, part in tested]).T

    def photos(model: ffruntime.Model) -> np.ndarray:
        return np.stack([x for path, _ in tested for _, x in ffruntime.data.read_inputs(path, model.preprocessing)])

    runs = compare(data / "tiles/train", photos, middle_maps)
    halves = {"all parts": np.ones_like(even), "chosen on": even, "the others": ~even}
    print_table("tiles", {name: [(_rows_of(runs, rows), y[rows])] for name, rows in halves.items()})


def _rows_of(runs: dict[str, Run], rows: np.ndarray) -> dict[str, Run]:
    return {method: run._replace(scores=run.scores[rows]) for method, run in runs.items()}


def machines(data: Path, scratch: Path) -> None:
    """Ten seconds at each load to learn from, and other takes to test on. No fault changes the loudness."""
    cases = defaultdict(list)
    protocols = {
        "one load": (LOADS[1:2], LOADS[1:2]),
        "four loads": (LOADS, LOADS),
        "a new load": (LOADS[:3], LOADS[3:]),
    }
    for kind, (protocol, (seen, tested)), machine in product(("csv", "wav"), protocols.items(), map(Machine, MACHINES)):
        (folder := scratch / f"{kind} {protocol} {machine.seed}").mkdir()
        write = partial(np.savetxt, fmt="%.5f") if kind == "csv" else partial(soundfile.write, samplerate=machine.rate)
        for number, load in enumerate(seen):
            write(folder / f"{number}.{kind}", machine.record(10, load, 0))
        severities: list[int] = []
        runs = compare(folder, partial(_takes, machine, tested, severities), our_features)
        for name, severity in ("clear", 3), ("faint", 1):
            rows = np.isin(severities, (0, severity))
            cases[f"{kind}, {protocol}, {name} faults"].append((_rows_of(runs, rows), np.array(severities)[rows]))
    print_table("Made-up machines at 12 kHz. A clear fault is half of the power, and a faint one a tenth", cases)


def _takes(machine: Machine, loads: tuple[float, ...], severities: list[int], model: ffruntime.Model) -> np.ndarray:
    """Samples side by side. The severity of each is appended to `severities`."""
    sample = model.preprocessing
    size = sample.sound.clip if sample.sound else sample.shape[1]

    def samples() -> Iterator[np.ndarray]:
        kinds = [*((take, None, 0) for take in range(1, 9)), *product([9], FAULTS, (1, 3))]
        for load, (take, fault, severity) in product(loads, kinds):
            for piece in sliding_window_view(machine.record(2, load, take, fault, severity), size)[::size]:
                severities.append(severity)
                yield sample.sample(piece)

    return np.stack(list(samples()))


def table(data: Path, scratch: Path) -> None:
    """Every other benign case of the Wisconsin breast cancer set (Wolberg, Street and Mangasarian) is normal."""
    x, benign = load_breast_cancer(return_X_y=True)
    learned = np.isin(np.arange(len(x)), np.flatnonzero(benign)[::2])
    np.savez(scratch / "benign.npz", x=x[learned])
    runs = compare(scratch / "benign.npz", lambda _: x[~learned, None, None].astype(np.float32), flat)
    print_table("A table", {"breast cancer": [(runs, 1 - benign[~learned])]})


PARTS = {part.__name__: part for part in (pump, tiles, machines, table)}


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True)
def main(data: Path, only: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    logging.getLogger("ffedge").setLevel(logging.ERROR)
    for name in only or PARTS:
        with TemporaryDirectory() as scratch:
            PARTS[name](data, Path(scratch))


if __name__ == "__main__":
    main()
