"""The source network as ONNX Runtime runs it: its nodes, their shapes and constants, and its scores."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ffruntime.engines.onnx_runtime import onnxruntime
from ffruntime.errors import OptionError
from fftrain.models.importing.layout import Feed

# What the oldest ONNX Runtime that ffedge accepts can read.
NEWEST_OPSET, NEWEST_FORMAT = 21, 10

STANDARD = "", "ai.onnx"
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"}
TO_PROBABILITIES = {"Softmax", "LogSoftmax", "Sigmoid", "Log"}
SUPPORTED = (
    "1-D and 2-D convolutions (also grouped and depthwise), dense layers, batch norm, residual additions, "
    "squeeze-and-excite, max and average pools, ReLU, ReLU6, sigmoid, SiLU, hard-sigmoid and hard-swish"
)


def refusal(place: str, reason: str = "") -> OptionError:
    return OptionError(f"Cannot import {place}{': ' * bool(reason)}{reason}.\nBuild the network from {SUPPORTED}.")


@dataclass(frozen=True)
class Node:
    """A step whose result depends on the sample's values."""

    kind: str
    place: str  # for messages
    inputs: tuple[str, ...]  # those that depend on the sample
    constants: tuple[np.ndarray, ...]  # the others
    output: str
    shape: tuple[int, ...]  # of the output, for a batch of one
    # Attributes and constant inputs by their names in the standard. Opsets move them from one to the other.
    settings: dict[str, Any]
    rectified: bool  # whether only a ReLU reads the output


class Original:
    def __init__(self, model: onnx.ModelProto, feed: Feed, kinds: Collection[str]) -> None:
        """`kinds` are the operations that can be translated."""
        self.feed = feed
        self.scores, self.classifies = _scores(model.graph)
        places = {node.output[0]: _place(node, position) for position, node in enumerate(model.graph.node, 1)}
        for node in _varying(model.graph, feed.name, self.scores):
            if any(mark in str(node.op_type) for mark in ("Quantize", "QLinear", "Integer")):
                raise OptionError(
                    f"The network is already quantised: it has {places[node.output[0]]}. "
                    "Import the float network, or the checkpoint if it came from ffexport."
                )
            if _kind(node) not in kinds:
                raise refusal(places[node.output[0]])
        try:
            self._model = model = _readable(model)
            varying = _varying(model.graph, feed.name, self.scores)
            self._varies = {feed.name, *(name for node in varying for name in node.output if name)}
            shapes, self._constants = self._trace(varying)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise OptionError(
                f"The network does not run on samples of {' x '.join(map(str, feed.shape))}. It needs another size, "
                f"or is not float32, or the file is damaged. ONNX Runtime says:\n{error}"
            ) from None
        self.nodes = [
            self._node(node, places.get(node.output[0], node.op_type), shape)
            for node, shape in zip(varying, shapes, strict=True)
        ]

    def answers(self, samples: np.ndarray) -> np.ndarray:
        """The scores, [samples, -1], for samples that are scaled as the network takes them."""
        session, batch = self._session([self.scores]), self.feed.batch
        batches = (self._feeds(np.stack([sample] * batch)) for sample in samples)
        return np.stack([session.run(None, feeds)[0].reshape(batch, -1)[0] for feeds in batches])

    def _trace(self, varying: list[onnx.NodeProto]) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """One run gives each node's shape, and each input that the sample's values do not change."""
        fixed = sorted({name for node in varying for name in node.input if name} - self._varies)
        measures = [helper.make_node("Shape", node.output[:1], [f"{node.output[0]} shape"]) for node in varying]
        session = self._session([node.output[0] for node in measures] + fixed, measures)
        results = session.run(None, self._feeds(np.zeros((self.feed.batch, *self.feed.shape))))
        return results[: len(measures)], dict(zip(fixed, results[len(measures) :], strict=True))

    def _feeds(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        return {self.feed.name: np.ascontiguousarray(self.feed.arranged(samples), self.feed.dtype)}

    def _session(self, outputs: Sequence[str], more: Sequence[onnx.NodeProto] = ()) -> onnxruntime.InferenceSession:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.output[:], model.graph.value_info[:]
        model.graph.node.extend(more)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def _node(self, node: onnx.NodeProto, place: str, shape: np.ndarray) -> Node:
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        for formal, name in zip(onnx.defs.get_schema(node.op_type).inputs, node.input, strict=False):
            if name in self._constants:
                settings[formal.name] = self._constants[name]
        if self.feed.batch > 1 and shape[:1].tolist() != [self.feed.batch]:
            raise refusal(place, "it mixes the samples of a batch")
        sides = (1, *shape[1:].tolist()) if self.feed.batch > 1 else tuple(shape.tolist())
        inputs = [name for name in _reads(node) if name in self._varies]
        constants = tuple(self._constants[name] for name in node.input if name in self._constants)
        rectified = {other.op_type for other in self._model.graph.node if node.output[0] in _reads(other)} == {"Relu"}
        kept = inputs[:1] if node.op_type == "If" else inputs  # both its branches read the same
        return Node(_kind(node), place, tuple(kept), constants, node.output[0], sides, settings, rectified)


def _readable(model: onnx.ModelProto) -> onnx.ModelProto:
    own = max(opset.version for opset in model.opset_import if opset.domain in STANDARD)
    kinds = {node.op_type for node in model.graph.node if node.domain in STANDARD}
    for opset in range(NEWEST_OPSET, own):
        if all(onnx.defs.has(kind, opset) for kind in kinds):
            model = onnx.version_converter.convert_version(model, opset)
            break
    model.ir_version = min(model.ir_version, NEWEST_FORMAT)
    return model


def _inner(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [inner for attribute in node.attribute for inner in attribute.g.node]


def _kind(node: onnx.NodeProto) -> str:
    if node.op_type == "If" and {inner.op_type for inner in _inner(node)} <= RESHAPES | {"Constant"}:
        return "Reshape"  # as PyTorch writes squeeze() where a side is dynamic
    return node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def _reads(node: onnx.NodeProto) -> list[str]:
    """The tensors whose values matter to a node."""
    counted = {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)
    return [*(name for inner in _inner(node) for name in _reads(inner)), *node.input[:counted]]


def _varying(graph: onnx.GraphProto, source: str, target: str) -> list[onnx.NodeProto]:
    """The nodes that carry values from `source` to `target`."""
    reached, needed, kept = {source}, {target}, []
    for node in graph.node:
        if not reached.isdisjoint(_reads(node)):
            reached.update(filter(None, node.output))
    for node in reversed(graph.node):
        if not (needed & reached).isdisjoint(node.output):
            needed.update(_reads(node))
            kept.append(node)
    if not kept:
        raise OptionError("The network's output does not depend on its input. The file is damaged: export it again.")
    return kept[::-1]


def _scores(graph: onnx.GraphProto) -> tuple[str, bool]:
    """The output before any softmax or sigmoid, and whether there is one. A label is not an output."""
    whole = onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.STRING
    outputs = [each.name for each in graph.output if each.type.tensor_type.elem_type not in whole]
    if len(outputs) != 1:
        raise OptionError(
            f"The network has {len(outputs)} outputs of real numbers {outputs}. Export it with one: scores or features."
        )
    tensor, classifies = outputs[0], False
    for node in reversed(graph.node):
        if tensor in node.output and node.op_type in TO_PROBABILITIES | RESHAPES | {"Cast"}:
            tensor = node.input[0]
            classifies |= node.op_type in TO_PROBABILITIES
    return tensor, classifies


def _place(node: onnx.NodeProto, position: int) -> str:
    notes = {note.key: note.value for note in node.metadata_props}
    try:  # PyTorch's exporter lists the modules around the node, and last the node itself
        path = ast.literal_eval(notes["pkg.torch.onnx.name_scopes"])[-2]
    except (KeyError, IndexError, ValueError, SyntaxError):
        path = ""
    module = f" in the module {path!r}" if path else ""
    return f"the {node.op_type}{module} (node {position}, {node.name or node.output[0]!r})"
