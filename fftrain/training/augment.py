"""Random changes to a batch that leave its labels true, and which of them suit a data set."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    shift: tuple[int, int] = (0, 0)  # the most rows and columns; the edge is repeated
    cutout: int = 0  # the side of a square that is blanked

    def __call__(self, x: Tensor) -> Tensor:  # [batch, height, width, channels]
        if self == Augmentation():
            return x
        count, height, width, channels = x.shape

        def draw(low: int, high: int) -> Tensor:
            return torch.randint(low, high + 1, (count, 1), device=x.device)

        rows, columns = torch.arange(height, device=x.device), torch.arange(width, device=x.device)
        from_rows = (rows + draw(-self.shift[0], self.shift[0])).clamp(0, height - 1)
        from_columns = (columns + draw(-self.shift[1], self.shift[1])).clamp(0, width - 1)
        if self.flip:
            from_columns = torch.where(draw(0, 1) == 1, width - 1 - from_columns, from_columns)
        from_rows = from_rows + height * torch.arange(count, device=x.device)[:, None]
        sources = (from_rows[:, :, None] * width + from_columns[:, None]).flatten()
        x = x.reshape(-1, channels).index_select(0, sources).view(x.shape)
        if self.cutout:
            hit_rows = (rows - draw(0, height - 1)).abs() <= self.cutout // 2
            hit_columns = (columns - draw(0, width - 1)).abs() <= self.cutout // 2
            x = x.masked_fill((hit_rows[:, :, None] & hit_columns[:, None])[..., None], 0)
        return x


def mirroring_keeps_labels(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the classes look alike in a mirror, as animals do and digits, letters and arrows do not.

    Two things change sign in a mirror: the difference between an image's two sides, and the slant of its edges.
    If no class has a consistent sign in either, beyond chance, a mirrored sample is as good as a real one.
    """
    step = max(min(x.shape[1:3]) // 32, 1)
    grey = x[:, ::step, ::step].mean(axis=3, dtype=np.float32)
    down, across = np.gradient(grey, axis=(1, 2))
    slant = (down * across).mean(axis=(1, 2)) / ((down**2 + across**2).mean(axis=(1, 2)) + 1e-6)
    sides = (grey - grey[:, :, ::-1]).reshape(len(x), -1)
    for features in (sides, slant[:, None]):
        for members in (features[y == label] for label in np.unique(y)):
            power = np.square(members, dtype=np.float64).sum()
            shared = (np.square(members.sum(axis=0, dtype=np.float64)).sum() - power) / max(len(members) - 1, 1)
            if len(members) < 10 or shared > 0.08 * power:  # the mean correlation between two members
                return False
    return True
