"""The features of photos: the channel means of a pretrained network's later blocks."""

from dataclasses import replace

import numpy as np
import torch

from ffruntime.anomaly.explain import BRIGHTNESS, usual_map
from ffruntime.anomaly.normal import FEATURES, FLOOR
from ffruntime.graph.calibrate import calibrate_and_read
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops import Operation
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
STEADY = 2.0  # grey levels by which a photo's mean may change at least


def photo_network(backbone: Network) -> Network:
    """With the start of a detector. The blocks see every photo at one exposure, and its own is a feature too."""
    means = [Mean(f"{layer.output}.mean", (layer.output,)) for layer in backbone.layers[len(backbone.layers) // 2 :]]
    units = [Normalize(f"{op.output}.unit", (op.output,)) for op in means]
    ops: list[Operation] = [Mean(BRIGHTNESS, (INPUT,)), *means, *units]
    ops.append(Join(FEATURES, (BRIGHTNESS, *(op.output for op in units))))
    return replace(_at_one_exposure(backbone), detector=tuple(ops))


def _at_one_exposure(network: Network) -> Network:
    """A pixel counts from black. The photo's root mean square then stands for the grey that was zero."""
    (first, *later), pixels = network.layers, network.quantization[INPUT]
    stem, grey = first.ops[0], (pixels.zero_point + 128) * pixels.scale
    weight = stem.array(network.parameters, "weight")
    parameters = {
        stem.key("weight"): weight * grey,
        stem.key("bias"): stem.array(network.parameters, "bias") - grey * weight.sum(axis=(1, 2, 3)),
    }
    first = replace(first, ops=(Normalize(EXPOSED, (INPUT,)), replace(stem, inputs=(EXPOSED,)), *first.ops[1:]))
    return replace(
        network,
        layers=(first, *later),
        parameters={**network.parameters, **parameters},
        quantization={INPUT: Quantization(1 / 255, -128)},
    )


def calibrated(network: Network, x: np.ndarray) -> tuple[Network, Ranges]:
    """Ready for int8, by some normal photos."""
    network = replace(equalized(replace(network, detector=()), x, apply_in_torch), detector=network.detector)
    ranges = calibrate_and_read(network, x, apply_in_torch)[0].ranges
    exposed = execute(network.graph([EXPOSED]), {INPUT: x})[EXPOSED]
    return network, {**ranges, EXPOSED: (0.0, max(float(np.quantile(exposed, 1 - CLIPPED)), 2.0))}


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
    floor = np.full(features.shape[1], 0.01 * features[:, channels:].var(axis=0).mean() + 1e-8, np.float32)
    floor[:channels] = (STEADY / 255) ** 2
    return features, statistics | {FLOOR: floor}
