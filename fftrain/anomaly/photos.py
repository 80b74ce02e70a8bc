"""The features of photos: the channel means of a pretrained network's later blocks."""

from dataclasses import replace

import numpy as np
import torch

from ffruntime.anomaly.explain import BRIGHTNESS, usual_map
from ffruntime.anomaly.normal import FEATURES, FLOOR
from ffruntime.graph.calibrate import calibrate_and_read
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.normalize import Normalize
from ffruntime.graph.quantize import Ranges
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Quantization, Tensors
from fftrain.models.equalize import equalized
from fftrain.models.frozen import Frozen
from fftrain.models.torch_ops import apply_in_torch
from fftrain.training.scoring import prepared_batches

EXPOSED = "exposed"  # the photo, at one brightness
CLIPPED = 0.001  # of the normal photos' pixels, the brightest, which that may saturate
SHARED_VARIANCE = 0.1  # of the mean one, added to each feature's, since some channels are seldom active
STEADY = 2.0  # grey levels by which a photo's mean may change at least


def photo_network(backbone: Network) -> Network:
    """With the start of a detector. The blocks see every photo at one exposure, and its own is a feature too."""
    means = [Mean(f"{layer.output}.mean", (layer.output,)) for layer in backbone.layers[len(backbone.layers) // 2 :]]
    units = [Normalize(f"{op.output}.unit", (op.output,)) for op in means]
    ops: list[Operation] = [Mean(BRIGHTNESS, (INPUT,)), *means, *units]
    ops.append(Join(FEATURES, (BRIGHTNESS, *(op.output for op in units))))
    return replace(_at_one_exposure(backbone), detector=tuple(ops))


def _at_one_exposure(network: Network) -> Network:
    """A pixel counts from black. The photo's root mean square then becomes the grey that the network takes as zero."""
    (first, *later), pixels = network.layers, network.quantization[INPUT]
    grey = np.full(network.preprocessing.shape[2], (pixels.zero_point + 128) * pixels.scale, np.float32)
    ops = Normalize("relative", (INPUT,)), Affine(EXPOSED, ("relative",)), replace(first.ops[0], inputs=(EXPOSED,))
    return replace(
        network,
        layers=(replace(first, ops=(*ops, *first.ops[1:])), *later),
        parameters={**network.parameters, f"{EXPOSED}.gain": grey, f"{EXPOSED}.offset": -grey},
        quantization={INPUT: Quantization(1 / 255, -128)},
    )


def calibrated(network: Network, x: np.ndarray) -> tuple[Network, Ranges]:
    """Ready for int8, by some normal photos. Their own ranges would clip the very thing that a defect stirs."""
    blemished = _with_blemishes(x)
    network = replace(equalized(replace(network, detector=()), blemished, apply_in_torch), detector=network.detector)
    ranges = calibrate_and_read(network, blemished, apply_in_torch)[0].ranges
    exposed = execute(network.graph([EXPOSED]), {INPUT: x})[EXPOSED]
    black = float(network.parameters[f"{EXPOSED}.offset"].min())
    return network, {**ranges, EXPOSED: (black, max(float(np.quantile(exposed, 1 - CLIPPED)), -black))}


def _with_blemishes(x: np.ndarray) -> np.ndarray:
    """Every other photo gets a dark or a bright rectangle, from a thin line to a blot."""
    random, x, sides = np.random.default_rng(0), np.array(x), np.array(x.shape[1:3])
    for photo in x[::2]:
        size = np.ceil(sides * np.exp(random.uniform(np.log(0.01), np.log(0.4), 2))).astype(int)
        top, left = random.integers(sides - size + 1)
        blot = photo[top : top + size[0], left : left + size[1]]
        blot[...] = (blot * random.choice([0.25, 2.0], x.shape[3])).clip(0, 255)
    return x


@torch.no_grad()
def photo_features(network: Network, x: np.ndarray, device: torch.device) -> tuple[np.ndarray, Tensors]:
    """The features, and the statistics that go with them: their least variance, and the usual maps."""
    maps = [op.inputs[0] for op in network.detector if isinstance(op, Mean)]
    module, rest = Frozen(network).to(device), network.graph([FEATURES], given=maps)
    parts, statistics = [], Tensors()
    for batch in prepared_batches(module, x):
        tensors = {name: tensor.cpu().numpy() for name, tensor in module.tensors(batch, maps[1:]).items()}
        parts.append(execute(rest, {**tensors, INPUT: batch.permute(0, 2, 3, 1).cpu().numpy()})[FEATURES])
        for name, tensor in tensors.items():
            statistics[usual_map(name)] = statistics.get(usual_map(name), 0) + tensor.sum(axis=0) / len(x)
    features, channels = np.concatenate(parts), x.shape[3]
    floor = np.full(features.shape[1], SHARED_VARIANCE * features[:, channels:].var(axis=0).mean() + 1e-8, np.float32)
    floor[:channels] = (STEADY / 255) ** 2
    return features, statistics | {FLOOR: floor}
