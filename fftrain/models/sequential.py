"""A user's `nn.Sequential` as a SPEC. The architecture carries over; weights are trained anew, layer by layer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from ffruntime.errors import OptionError
from fftrain.models.spec import LayerSpec

# Every layer gets its rule's own norm and ReLU, and readouts take the place of a classifier's pooling.
IMPLIED = (
    *(nn.ReLU, nn.BatchNorm1d, nn.BatchNorm2d, nn.Flatten, nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d),
    *(nn.Softmax, nn.LogSoftmax),
)
GLOBAL_POOLS = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d)
SUPPORTED = "Conv1d, Conv2d, Linear, MaxPool of 2, BatchNorm, ReLU, Flatten, Dropout and a last AdaptiveAvgPool"


def spec_of(network: nn.Module) -> str:
    """A last Linear with no ReLU after it is the classifier, which the rule's readouts replace."""
    if not isinstance(network, nn.Sequential):
        raise OptionError(
            f"The model is a {type(network).__name__}. Add pretrained=True to keep its weights.\n"
            f"To train an architecture anew, give an nn.Sequential of {SUPPORTED}."
        )
    modules = list(_leaves(network, ""))
    active = [(name, module) for name, module in modules if isinstance(module, nn.ReLU) or type(module) not in IMPLIED]
    for ending in nn.Linear, GLOBAL_POOLS:
        if active and isinstance(active[-1][1], ending):
            active.pop()
    layers: list[LayerSpec] = []
    for name, module in active:
        if isinstance(module, nn.Linear):
            layers.append(LayerSpec(module.out_features, dense=True))
        elif isinstance(module, nn.Conv1d | nn.Conv2d) and (layer := _convolution(module)):
            layers.append(layer)
        elif _is_pool_of_two(module) and layers and not layers[-1].dense and layers[-1].pool == 1:
            layers[-1] = replace(layers[-1], pool=2)
        elif type(module) is not nn.ReLU:
            shown = " ".join(repr(module).split())[:120]
            raise OptionError(
                f"Module {name}, {shown}, cannot be trained anew. If the network is trained, add pretrained=True.\n"
                f"Otherwise use {SUPPORTED}; kernels square, stride 1 or 2."
            )
    if not layers:
        raise OptionError(f"The model has no hidden layer to train. Give an nn.Sequential of {SUPPORTED}.")
    return ",".join(map(str, layers))


def _leaves(network: nn.Sequential, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    for name, module in network._modules.items():  # named_children would skip a module that is used twice
        if type(module) is nn.Sequential:
            yield from _leaves(module, f"{prefix}{name}.")
        elif module is not None:
            yield prefix + name, module


def _convolution(conv: nn.Conv1d | nn.Conv2d) -> LayerSpec | None:
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    margins: Any = (
        {"valid": [0], "same": [(kernel - 1) / 2]}[conv.padding] if isinstance(conv.padding, str) else conv.padding
    )
    even = all(len(set(values)) == 1 for values in (conv.kernel_size, conv.stride, margins))
    plain = conv.groups == 1 and set(conv.dilation) == {1} and conv.padding_mode == "zeros"
    if even and plain and stride <= 2 and margins[0] in range(10):
        return LayerSpec(conv.out_channels, kernel=kernel, margin=int(margins[0]), stride=stride)
    return None


def _is_pool_of_two(module: nn.Module) -> bool:
    if not isinstance(module, nn.MaxPool1d | nn.MaxPool2d):
        return False
    wanted = ((module.kernel_size, 2), (module.stride, 2), (module.padding, 0), (module.dilation, 1))
    return not module.ceil_mode and all(value in (n, (n,), (n, n)) for value, n in wanted)
