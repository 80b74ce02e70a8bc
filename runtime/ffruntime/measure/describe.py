"""A few words for each layer, for the tables that give its cost."""

from ffruntime.graph.network import Layer, Network
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.pool import Pool


def describe_layer(network: Network, layer: Layer) -> str:
    """The usual name of its kind of block, such as `inverted residual 3x3`, or else its steps."""
    gated, residual = (any(isinstance(op, kind) for op in layer.ops) for kind in (Gate, Add))
    steps = []
    for op in network.graph([layer.output], given=[layer.input]).ops:
        if isinstance(op, Conv) and not (gated and _is_dense(network, op)):  # those belong to the gate
            steps.append(_convolution(network, op))
        if isinstance(op, Pool) or (isinstance(op, (Conv, AddLabel)) and op.pool != (1, 1)):
            steps.append(("pool", ""))
    kinds = ["pointwise" if step == ("conv", "1x1") else step[0] for step in steps]
    kernel = max((kernel for _, kernel in steps), default="")
    if kinds == ["pointwise", "depthwise", "pointwise"]:
        steps = [("inverted residual" if residual else "inverted bottleneck", kernel)]
    elif kinds == ["depthwise", "pointwise"]:
        steps = [("separable residual" if residual else "separable", kernel)]
    elif residual:
        steps = [("residual", kernel), *(step for step in steps if step[0] == "pool")]
    words = [" ".join(step).strip() for step in steps] + ["squeeze-excite"] * gated
    return ", ".join(words or dict.fromkeys(op.kind for op in layer.ops))


def _is_dense(network: Network, op: Conv) -> bool:
    return op.flatten or network.extents[op.inputs[0]].shape[:2] == (1, 1)


def _convolution(network: Network, op: Conv) -> tuple[str, str]:
    """Its kind and its kernel."""
    if _is_dense(network, op):
        return "dense", ""
    _, height, width, depth = op.array(network.parameters, "weight").shape
    return "conv" if op.groups == 1 else "depthwise" if depth == 1 else "grouped conv", f"{height}x{width}"
