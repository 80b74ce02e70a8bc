"""Heads for training alone. Each stands in for the later layers, and so tells a layer what those will need."""

from collections.abc import Mapping

from torch import nn

from fftrain.models.blocks import NormedBody, Shape
from fftrain.models.readouts import GridEnergy
from fftrain.models.spec import LayerSpec

DEEPEST, WIDEST, SMALLEST_SIDE = 3, 96, 4


def training_head(shapes: Mapping[int, Shape], number: int, outputs: int) -> nn.Module:
    """For the layer `number`, of those with these shapes. Strides keep it cheap."""
    head, shape = nn.Sequential(), shapes[number]
    for _ in range(min(len(shapes) - number, DEEPEST)):
        spec = LayerSpec(min(2 * shape[2], WIDEST), stride=1 + (max(shape[:2]) > SMALLEST_SIDE))
        head.append(body := NormedBody(spec, shape))
        shape = body.shape
    return head.append(GridEnergy(shape, outputs))
