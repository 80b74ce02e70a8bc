"""How strong a signal is in each band of frequencies, and how much that comes in bursts."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Bands(Operation):
    """In float, on each channel of a window [1, time, channels], with a frame every `stride` steps.

    A frame's `power` in a band is `1 + gain * ((cosines . frame)² + (sines . frame)²)`. The result is the logarithm of
    its mean over the frames, [channels * bands]. With `bursts`, `log(mean(power²) / mean(power)²)` follows likewise.

    Parameters: cosines and sines [bands, length, 1, 1], and gain [channels, bands].
    """

    stride: int = 1
    bursts: bool = False

    def frames(self, source: Extent, parameters: Arrays) -> int:
        return (source.shape[1] - self.array(parameters, "cosines").shape[1]) // self.stride + 1

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent(((1 + self.bursts) * self.array(parameters, "gain").size,))

    def macs(self, source: Extent, parameters: Arrays) -> int:
        return 2 * self.frames(source, parameters) * source.shape[2] * self.array(parameters, "cosines").size

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        power = 1 + self.array(parameters, "gain") * self.energies(inputs[0], parameters)
        mean = power.mean(axis=1)
        parts = [mean, np.square(power / mean[:, None]).mean(axis=1)] if self.bursts else [mean]
        return np.log(np.stack(parts, axis=1)).reshape(len(power), -1)

    def energies(self, x: np.ndarray, parameters: Arrays) -> np.ndarray:
        """[samples, frames, channels, bands]"""
        cosines, sines = (self.array(parameters, role)[:, :, 0, 0].T for role in ("cosines", "sines"))
        frames = np.lib.stride_tricks.sliding_window_view(x[:, 0], len(cosines), axis=1)[:, :: self.stride]
        flat = frames.reshape(-1, len(cosines))
        return (np.square(flat @ cosines) + np.square(flat @ sines)).reshape(*frames.shape[:3], -1)
