"""Made-up samples with the mean and spread of the training data, since checkpoints and bundles hold no real ones."""

import numpy as np

from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops.affine import Affine


def probes(network: Network, count: int = 8) -> np.ndarray:
    height, width, channels = network.preprocessing.shape
    coarse, fine = np.random.default_rng(0).standard_normal((2, count, height, width, channels), np.float32)
    standard = 0.8 * coarse[:, np.arange(height) // 4][:, :, np.arange(width) // 4] + 0.3 * fine
    if network.preprocessing.dtype == "uint8":
        held = network.quantization[INPUT]
        # Pixels whose zero is black, as an imported network takes them, tell nothing of the training data's mean.
        pixels = standard / held.scale + held.zero_point + 128 if held.zero_point > -128 else (0.5 + standard / 4) * 255
        return np.ascontiguousarray(pixels.round().clip(0, 255), np.uint8)
    first = network.ops[0]
    if isinstance(first, Affine):
        standard = (standard - first.array(network.parameters, "offset")) / first.array(network.parameters, "gain")
    return np.ascontiguousarray(standard)
