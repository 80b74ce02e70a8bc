"""Which axes of an ONNX input are a sample's height, width and channels. A layout names them in order, as "chw"."""

import math
from dataclasses import dataclass

import numpy as np
import onnx

from ffruntime.errors import OptionError

Shape = tuple[int, int, int]
Declared = tuple[int | None, int | None, int | None]
Sides = tuple[int | None, ...]

WINDOWED = {"Conv", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
LAYOUTS = {1: ("c", "w"), 2: ("cw", "wc", "hw"), 3: ("chw", "hwc")}  # by the number of axes after the batch


def holds(layout: str, shape: Shape) -> bool:
    return all(axis in layout or side == 1 for axis, side in zip("hwc", shape, strict=True))


def arrange(samples: np.ndarray, layout: str) -> np.ndarray:
    """[samples, height, width, channels] as [samples, *layout]."""
    return np.einsum(f"nhwc->n{layout}", samples)


@dataclass(frozen=True)
class Feed:
    """How samples go into the source network."""

    name: str
    dtype: np.dtype
    batch: int
    shape: Shape  # the file's own, where it fixes one; else the data's
    layout: str
    flat: bool

    def arranged(self, samples: np.ndarray) -> np.ndarray:
        return arrange(samples, self.layout).reshape(len(samples), -1) if self.flat else arrange(samples, self.layout)


class Entrance:
    """A model's input, and what the way from there to the first convolution or pool tells of its layout."""

    def __init__(self, model: onnx.ModelProto) -> None:
        weights = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in weights]
        if len(inputs) != 1:
            names = ", ".join(repr(each.name) for each in inputs)
            raise OptionError(f"The network has {len(inputs)} inputs ({names}). Export it with one, the sample.")
        self.input, declared = inputs[0], _sides(inputs[0])
        if len(declared) - 1 not in LAYOUTS:
            raise OptionError(
                f"The network's input has {len(declared)} axes. It needs one for the batch, and one to three more."
            )
        path = _opening(model.graph, self.input.name)
        self.batch, self.sides, self.flat = declared[0] or 1, declared[1:], len(declared) == 2
        self.windowed = bool(path) and path[-1].op_type in WINDOWED
        try:
            inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        except (ValueError, onnx.shape_inference.InferenceError) as error:
            raise OptionError(f"The network's file is damaged. Copy or export it again.\n{error}") from None
        known = {each.name: _sides(each) for each in inferred} | weights
        if self.windowed and self.flat:  # the network gives the sample its shape
            shaped = (known.get(node.output[0], ())[1:] for node in path)
            self.sides = next((sides for sides in shaped if len(sides) in (2, 3)), self.sides)
        self.layouts = list(LAYOUTS[len(self.sides)])
        turned = any(node.op_type == "Transpose" for node in path)
        if turned or not (self.windowed or model.producer_name == "pytorch"):
            self.layouts.sort(key=lambda layout: not layout.endswith("c"))
        if self.windowed:
            channels = _channels(path[-1], known)
            self.layouts.sort(key=lambda layout: self._shape(layout)[2] not in (channels, None))
            del self.layouts[1:]
        elif len(self.sides) == 3:
            self.layouts.sort(key=lambda layout: self._shape(layout)[2] or math.inf)

    @property
    def declared(self) -> Declared | None:
        return self._shape(self.layouts[0]) if self.windowed or len(self.sides) == 3 else None

    def feed(self, shape: Shape) -> Feed:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self.input.type.tensor_type.elem_type))
        if self.flat and not self.windowed and self.sides[0] in (None, math.prod(shape)):
            if shape[2] not in (1, math.prod(shape)):
                raise OptionError(
                    "The network takes each sample as one row, so it is unknown whether channels come first or last. "
                    "Export it with the flattening as its first step."
                )
            return Feed(self.input.name, dtype, self.batch, shape, "hwc", True)
        # A spectrogram's bands may be the channels of a 1-D convolution.
        bands = [layout.replace("c", "h") for layout in self.layouts if layout in ("cw", "wc") and shape[0] > 1]
        suited = [
            layout
            for layout in self.layouts + bands
            if holds(layout, shape) and self._agrees(layout, shape, layout in bands)
        ]
        if not suited:
            takes = " x ".join(str(side or "any") for side in self._shape(self.layouts[0]))
            raise OptionError(
                f"The network takes samples of {takes} (height, width, channels), and the data's are "
                f"{' x '.join(map(str, shape))}. Give it data of the kind that it was trained on."
            )
        layout = suited[0]
        if len(layout) == 3 and shape[0] == 1 and self._shape(layout)[1] == 1:  # time runs down, not across
            layout = layout.replace("hw", "wh")
        height, width, channels = (own or given for own, given in zip(self._shape(layout), shape, strict=True))
        return Feed(self.input.name, dtype, self.batch, (height, width, channels), layout, self.flat)

    def _shape(self, layout: str) -> Declared:
        sides = dict(zip(layout, self.sides, strict=True))
        return sides.get("h", 1), sides.get("w", 1), sides.get("c", 1)

    def _agrees(self, layout: str, shape: Shape, bands: bool) -> bool:
        """Windows slide over a map of any size. All other sides must be the file's."""
        free = ("w" if bands else "hw") if self.windowed or len(layout) == 3 else ""
        return all(
            axis in free or own in (None, given)
            for axis, own, given in zip("hwc", self._shape(layout), shape, strict=True)
        )


def _sides(tensor: onnx.ValueInfoProto) -> Sides:
    return tuple(side.dim_value if side.dim_value > 0 else None for side in tensor.type.tensor_type.shape.dim)


def _opening(graph: onnx.GraphProto, tensor: str) -> list[onnx.NodeProto]:
    """The nodes from the input up to the first that has windows or mixes channels."""
    path = []
    for node in graph.node:
        if tensor in node.input and node.op_type != "Shape":
            path.append(node)
            tensor = node.output[0]
            if node.op_type in WINDOWED | {"Gemm", "MatMul"}:
                break
    return path


def _channels(node: onnx.NodeProto, known: dict[str, Sides]) -> int | None:
    """How many a convolution or pool reads."""
    seen = known.get(node.input[-1] if node.op_type != "Conv" else node.input[1], ())
    groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
    return seen[1] * groups if len(seen) > 1 and seen[1] else None
