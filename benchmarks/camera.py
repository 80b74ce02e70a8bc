"""A camera loop beside the usual transfer recipe: `predict` on VGA frames, resize included. One thread.

usage: python benchmarks/camera.py DATA MOBILENET_V2.tflite [--checkpoint FILE]

DATA holds the folder trash, which is trained on with the default options unless a checkpoint is given. The peer is
MobileNetV2 at 224 pixels on stock LiteRT, with its input ready: the faster of that file, which takes uint8 pixels,
and ffedge's own int8 export of the whole network.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from PIL import Image

import ffexport
import ffruntime
import fftrain
from ffexport.writers.tflite import write_tflite
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.quantize import quantize
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.pretrained import pretrained_network
from predict import MODELS, stock_litert
from timing import per_sample, print_markdown, processor

FRAMES, VGA = 8, (640, 480)
PEER_INPUT = Preprocessing("image", (224, 224, 3), "uint8")


def own_mobilenet_v2(x: np.ndarray, task: Task) -> bytes:
    """Every block, then the mean and one linear head. The head's values make no difference to its time."""
    network = pretrained_network("mobilenet-v2", PEER_INPUT, task)
    *layers, last = network.layers
    head, width = Linear("head", ("pooled",)), network.extents[last.output].shape[2]
    last = replace(last, ops=(*last.ops, Mean("pooled", (last.output,)), head))
    arrays = {"weight": np.ones((task.outputs, width), np.float32), "bias": np.zeros(task.outputs, np.float32)}
    parameters = {**network.parameters, **{head.key(role): array for role, array in arrays.items()}}
    network = replace(network, layers=(*layers, last), parameters=parameters)
    return write_tflite(quantize(network, calibrate(network, x[:2])[0]).graph([head.output]))[0]


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("peer", type=Path)
@click.option("--checkpoint", type=Path)
def main(data: Path, peer: Path, checkpoint: Path | None) -> None:
    photos = sorted((data / "trash/test").rglob("*.jpg"))
    frames = [np.asarray(Image.open(path).resize(VGA)) for path in photos[:: len(photos) // FRAMES][:FRAMES]]
    trained = checkpoint or fftrain.fit(data / "trash")
    assert trained is not None
    with tempfile.TemporaryDirectory() as scratch:
        bundle = ffexport.export(trained, "host", Path(scratch, "photos")).folder
        model, blue_first = ffruntime.load(bundle), ffruntime.load(bundle, color="bgr")
        nano = ffruntime.load(ffexport.export(MODELS / "cifar10-nano.pt", "host", Path(scratch, "nano")).folder)
    ready = np.array([PEER_INPUT.sample(frame) for frame in frames])
    peers = {
        f"MobileNetV2-224, {peer.name}": (stock_litert(peer.read_bytes()), list(ready[:, None])),
        "MobileNetV2-224, our export": (stock_litert(own_mobilenet_v2(ready, model.task)), list(ready[:, None])),
    }
    padded = [np.dstack([frame[:, :, ::-1], frame[:, :, :1]]) for frame in frames]
    jobs = {
        "`predict`, VGA frame": (model.predict, frames),
        "`predict`, VGA frame with four channels, blue first": (blue_first.predict, padded),
        "`predict`, input ready": (model.predict, [*map(model.preprocessing.sample, frames)]),
        "The resize alone": (model.preprocessing.sample, frames),
        "cifar10-nano.pt, VGA frame": (nano.predict, frames),
        "cifar10-nano.pt, input ready": (nano.predict, [*map(nano.preprocessing.sample, frames)]),
    }
    times = per_sample(peers | jobs, rounds=101)
    best, (height, width, _) = min(times[name] for name in peers), model.preprocessing.shape
    print(f"{processor()}. The model takes {width}x{height} pixels, by {model.preprocessing.resize}.\n")
    rows = [[name, f"{time:.0f}", f"{best / time:.2f}x"] for name, time in times.items()]
    print_markdown(["Call", "Time, us", "Speed against the faster peer"], rows)


if __name__ == "__main__":
    main()
