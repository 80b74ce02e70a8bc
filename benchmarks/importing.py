"""Imported networks beside their originals: in float, as int8 on each engine, and in C.

usage: python benchmarks/importing.py DATA NETWORKS [--only NAME]...

DATA holds the folders trash, commands, cifar10 and cifar10-shifted. NETWORKS is the folder that networks.py wrote.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import ffexport
import ffruntime
import fftrain
from ffruntime.data import Samples, load_dataset, load_samples
from ffruntime.graph.network import EARLY_EXIT, INPUT, ONE_PASS, Network
from ffruntime.graph.reference import execute
from ffruntime.measure.accuracy import evaluate
from fftrain.models.equalize import equalized
from fftrain.models.importing import import_network
from fftrain.models.importing.original import onnxruntime
from fftrain.models.pretrained.builder import DEVIATION, MEAN
from fftrain.models.torch_ops import apply_in_torch
from networks import IMAGENET, backpropagate, ds_cnn, save
from timing import print_markdown

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from c_host import Builder
from c_networks import expected

ENGINES = "litert", "onnxruntime", "numpy"
COLUMNS = (
    "Network",
    "Layers",
    "Largest float difference",
    "Float error",
    "int8 error",
    "Engines agree",
    "Early exit, int8",
)
MOST_COMPARED = 1000  # samples, since the numpy engine is slow


def own_scores(path: Path, x: np.ndarray, mean: Any = (), deviation: Any = ()) -> np.ndarray:
    session = onnxruntime.InferenceSession(path)
    real = (x / (255 if x.dtype == np.uint8 else 1) - (mean or 0)) / (deviation or 1)
    batches = real.astype(np.float32).transpose(0, 3, 1, 2)[:, None]
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: batch})[0] for batch in batches])


def float_difference(path: Path, like: Network, x: np.ndarray, **scaling: Any) -> float:
    found = import_network(path, like.preprocessing, **scaling)
    *earlier, last = found.layers
    layers, scores = (*earlier, replace(last, ops=last.ops + found.classifier)), found.classifier[-1].output
    network = Network(like.preprocessing, like.task, layers, {}, found.parameters, found.quantization)
    ours = execute(equalized(network, x, apply_in_torch).graph([scores]), {INPUT: x})[scores]
    return float(np.abs(ours - own_scores(path, x, **scaling)).max())


def early_exit(trained: fftrain.Trained, bundle: Path, test: Samples) -> str:
    network = trained.checkpoint.network
    results = ffruntime.load(bundle, mode=EARLY_EXIT).predict_prepared(np.asarray(test.x))
    exits = (stop.layer for stop in network.modes[EARLY_EXIT].exits)
    spent = dict(zip(exits, np.cumsum([graph.macs for graph in network.segments(EARLY_EXIT)]), strict=True))
    saved = 1 - np.mean([spent[result.layer] for result in results]) / trained.summary.macs
    return f"{100 * np.mean([result.index for result in results] != test.y):.2f}, {saved:.0%} fewer MACs"


def compare(path: Path, data: Path, folder: Path, **scaling: Any) -> Path:
    trained = fftrain.fit(data, model=path, device="cpu", **scaling)
    network, bundle = trained.checkpoint.network, ffexport.export(trained, "host", folder / path.stem).folder
    test = load_samples(data, network.preprocessing, network.task)
    some = np.asarray(test.x[:: -(-len(test) // MOST_COMPARED)])
    labels = [[each.index for each in ffruntime.load(bundle, engine=name).predict_prepared(some)] for name in ENGINES]
    row = [
        path.stem,
        str(len(network.layers)),
        f"{float_difference(path, network, some[:: len(some) // 8], **scaling):.1e}",
        f"{trained.summary.test_errors[ONE_PASS]:.2f}",
        f"{evaluate(ffruntime.load(bundle), test).error:.2f}",
        f"{100 * np.mean(np.ptp(labels, axis=0) == 0):.1f}% of {len(some)}",
        early_exit(trained, bundle, test),
    ]
    print_markdown(COLUMNS, [row])
    return bundle


def keywords(data: Path, folder: Path) -> None:
    dataset, path = load_dataset(data), folder / "ds-cnn.onnx"
    module = backpropagate(ds_cnn(dataset.task.outputs), dataset.train.x, dataset.train.y, epochs=2, batch=32)
    save(module, dataset.preprocessing.shape, path)
    compare(path, data, folder)


def cifar10(path: Path, data: Path, folder: Path) -> None:
    bundle = compare(path, data / "cifar10", folder)
    network = ffruntime.load(bundle).bundle.network
    test = load_samples(data / "cifar10", network.preprocessing, network.task)
    x = np.asarray(test.x)
    print(f"The original's test error: {100 * np.mean(own_scores(path, x).argmax(axis=1) != test.y):.2f}")

    shifted = (data / f"cifar10-shifted/dark-{split}.npz" for split in ("adapt", "test"))
    taught, dark = (load_samples(each, network.preprocessing, network.task) for each in shifted)
    print(f"Dark images: error {evaluate(ffruntime.load(bundle), dark).error:.1f}")
    for name, labels in ("without", None), ("with", np.array(network.task.labels)[taught.y]):
        model = ffruntime.load(bundle, state=tempfile.mkdtemp(dir=folder))
        model.finetune(taught.x, labels)
        print(f"After finetune {name} labels: {evaluate(model, dark).error:.1f}")

    same, some = 0, x[:200]
    with Builder(Path(tempfile.mkdtemp(dir=folder))).build(network) as host:
        for sample in some:
            wanted = np.concatenate([values for _, values in expected(network, sample, ONE_PASS).activations])
            same += np.array_equal(host.predict(sample, trace=True).activations, wanted)
    print(f"In C for nano33ble, every int8 tensor equals numpy's on {same} of {len(some)} images")


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("networks", type=Path)
@click.option("--only", type=click.Choice([*IMAGENET, "ds-cnn", "residual-cifar10"]), multiple=True)
def main(data: Path, networks: Path, only: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name in only or (*IMAGENET, "ds-cnn", "residual-cifar10"):
            path = networks / f"{name}.onnx"
            if name in IMAGENET:
                compare(path, data / "trash", Path(scratch), mean=MEAN, deviation=DEVIATION)
            elif name == "ds-cnn":
                keywords(data / "commands/clean", Path(scratch))
            else:
                cifar10(path, data, Path(scratch))


if __name__ == "__main__":
    main()
