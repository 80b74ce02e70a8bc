"""Other ways in which a camera could have seen the same things. Cross-validation decides which are used."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from ffruntime.graph.class_statistics import ClassStatistics
from fftrain.transfer.linear import discriminants

View = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # of uint8 [samples, height, width, channels]

# As logarithms of gains. Warmth spans a tungsten lamp to open shade, under a white balance that is set for neither.
WARMTH, CAST, EXPOSURES = (0.27, 0.0, -0.33), 0.04, (-0.4, 0.15)
LEAST_KEPT = 0.7  # of each side, in a closer view
COLOUR_SHARE = 0.8  # colour parts the classes if it alone does this much of what the network does, beyond chance


def plain(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return x


def mirrored(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return x[:, :, ::-1]


def upside_down(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return x[:, ::-1]


def closer(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    kept = random.uniform(LEAST_KEPT, 1, (len(x), 2))
    middles = random.uniform(kept - 1, 1 - kept)  # a side runs from -1 to 1
    boxes = np.concatenate([kept[:, :, None] * np.eye(2), middles[:, :, None]], axis=2)
    maps = torch.from_numpy(x.astype(np.float32)).permute(0, 3, 1, 2)
    grid = F.affine_grid(torch.from_numpy(boxes).float(), list(maps.shape), align_corners=True)
    return F.grid_sample(maps, grid, align_corners=True).round().byte().permute(0, 2, 3, 1).numpy()


def tinted(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Under another lamp, and at another exposure."""
    count, channels = len(x), x.shape[3]
    logs = random.uniform(-1, 1, (count, 1)) * WARMTH + random.normal(0, CAST, (count, 3))
    logs = logs[:, :channels] - logs[:, :channels].max(axis=1, keepdims=True) + random.uniform(*EXPOSURES, (count, 1))
    return (x * np.exp(logs, dtype=np.float32)[:, None, None]).round().clip(0, 255).astype(np.uint8)


POSES: tuple[View, ...] = mirrored, upside_down, closer


def in_any_view(x: np.ndarray, views: Sequence[View], random: np.random.Generator) -> np.ndarray:
    """A copy of each sample, in one of the poses among `views`, and under another lamp if that is among them."""
    poses, copies = [view for view in views if view is not tinted], []
    for index in range(len(x)):
        copy = poses[index % len(poses)](x[index : index + 1], random)
        copies.append(tinted(copy, random) if tinted in views else copy)
    return np.concatenate(copies)


def colour_parts_classes(x: np.ndarray, y: np.ndarray, accuracy: float) -> bool:
    """Whether the photos' mean colours come near a network's `accuracy`."""
    colours, counts = np.log1p(x[:, ::4, ::4].mean(axis=(1, 2))), np.bincount(y)
    (readout,) = discriminants(ClassStatistics.of(colours, y, len(counts)), [1e-3])
    found, chance = np.mean(readout(colours).argmax(axis=1) == y), counts.max() / len(y)
    return bool(found - chance > COLOUR_SHARE * (accuracy - chance))
