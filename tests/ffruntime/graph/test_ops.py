"""Each operation's result and gradient against PyTorch, and its int8 form against its float one."""

from pkgutil import iter_modules

import numpy as np
import pytest
import torch

from block_networks import float_blocks, random_blocks
from ffruntime.base.records import from_plain, to_plain
from ffruntime.graph import ops
from ffruntime.graph.network import INPUT, Layer
from ffruntime.graph.ops.activation import FUNCTIONS, Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.bands import Bands
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.distance import Distance
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.log import Log
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.normalize import Normalize
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.ops.roughness import Roughness
from ffruntime.graph.ops.softmax import Softmax
from ffruntime.graph.ops.sum import Sum
from ffruntime.graph.quantize import dequantize, int8_tensors, quantize
from ffruntime.graph.reference import execute
from ffruntime.graph.tape import Tape
from ffruntime.graph.tensors import Extent
from fftrain.models.torch_ops import apply_in_torch, runs_in_torch
from torch_ops import in_torch

INPUTS = {"x": (9, 8, 6), "other": (9, 8, 6), "factors": (1, 1, 6), "label": (4,), "flat": (5,), "window": (1, 30, 6)}
X = "y", ("x",)
CASES = [  # an operation, and the shapes of its parameters
    (Conv(*X, (1, 0, 2, 1), (2, 1), (2, 3)), {"weight": (5, 3, 2, 6), "bias": (5,)}),
    (Conv(*X, activation="relu6"), {"weight": (5, 1, 1, 6), "bias": (5,)}),
    (Conv(*X, flatten=True, activation="none"), {"weight": (5, 1, 1, 432), "bias": (5,)}),
    (Conv(*X, (0, 0, 1, 1), (2, 2), groups=6), {"weight": (6, 3, 3, 1), "bias": (6,)}),
    (Conv(*X, (1, 1, 1, 1), pool=(2, 2), groups=6), {"weight": (12, 3, 3, 1), "bias": (12,)}),
    (Conv(*X, (2, 1, 0, 0), groups=2), {"weight": (4, 2, 3, 3), "bias": (4,)}),
    (Pool(*X, "max", (3, 3), (2, 2), (1, 1, 1, 1)), {}),
    (Pool(*X, "average", (3, 2), (1, 2), (1, 0, 0, 1)), {}),
    *((Add("y", ("x", "other"), activation), {}) for activation in ("none", "relu", "relu6")),
    *((Activation(*X, function), {}) for function in FUNCTIONS),
    (Activation(*X, "hard_swish", gains=True), {"input_gain": (6,), "output_gain": (6,)}),
    (AddLabel("y", ("x", "label"), (2, 2)), {"table": (4, 432)}),
    (Affine(*X), {"gain": (6,), "offset": (6,)}),
    (Energy(*X), {}),
    (Gate("y", ("x", "factors")), {}),
    (Goodness(*X, 3), {}),
    (Join("y", ("factors", "x", "flat")), {}),
    (Linear(*X), {"weight": (4, 432), "bias": (4,)}),
    (Mean(*X), {}),
    (Normalize(*X, relu=True), {}),
    (Softmax("y", ("flat",)), {}),
    (Sum("y", ("x", "other")), {}),
]
WITHOUT_GRADIENTS = [  # a detector's: nothing learns through them
    (Bands("y", ("window",), 3, True), {"cosines": (2, 8, 1, 1), "sines": (2, 8, 1, 1), "gain": (6, 2)}),
    (Distance(*X), {"means": (4, 432), "weights": (1, 432)}),
    (Log(*X), {"floor": (432,)}),
    (Roughness(*X, lag=3, step=3), {}),
]


def leaves(arrays):
    return {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}


def test_every_operation_has_a_case():
    assert {op.kind for op, _ in CASES + WITHOUT_GRADIENTS} == {module.name for module in iter_modules(ops.__path__)}


@pytest.mark.parametrize(("op", "shapes"), WITHOUT_GRADIENTS, ids=[op.kind for op, _ in WITHOUT_GRADIENTS])
def test_result_and_shape_are_pytorchs(op, shapes):
    random = np.random.default_rng(0)
    (name,) = op.inputs
    x, parameters = random.random((2, *INPUTS[name])), {op.key(role): random.random(shapes[role]) for role in shapes}
    result = op.apply([x], parameters)
    np.testing.assert_allclose(result, in_torch(op, leaves({name: x}), leaves(parameters)).detach())
    assert result.shape[1:] == op.extent(Extent(INPUTS[name]), parameters).shape


@pytest.mark.parametrize(("op", "shapes"), CASES, ids=[op.kind for op, _ in CASES])
def test_result_shape_and_gradients_are_pytorchs(op, shapes):
    random = np.random.default_rng(0)
    inputs = {name: 3 * random.normal(size=(2, *INPUTS[name])) for name in op.inputs}
    parameters = {op.key(role): random.normal(size=shape) for role, shape in shapes.items()}
    theirs, their_parameters = leaves(inputs), leaves(parameters)
    expected, trace = in_torch(op, theirs, their_parameters), op.trace(list(inputs.values()), parameters)
    np.testing.assert_allclose(trace.output, expected.detach(), atol=1e-5)
    assert trace.output.shape[1:] == op.extent_from([Extent(INPUTS[name]) for name in op.inputs], parameters).shape

    if runs_in_torch(op):
        np.testing.assert_allclose(apply_in_torch(op, list(inputs.values()), parameters), trace.output, atol=1e-5)

    seed = random.normal(size=trace.output.shape)
    expected.backward(torch.from_numpy(seed))
    found = dict(zip(op.inputs, trace.to_inputs(seed), strict=False)) | (
        trace.to_parameters(seed) if op.trainable else {}
    )
    assert set(found) == (set(inputs) - {"label"}) | set(parameters if op.trainable else ())
    for name, gradient in found.items():
        np.testing.assert_allclose(gradient, (theirs | their_parameters)[name].grad, atol=1e-5, err_msg=name)
    assert from_plain(ops.Operation, to_plain(op)) == op


@pytest.mark.parametrize("seed", range(6))
def test_gradients_reach_all_of_a_block_and_nothing_before_it(seed):
    network, _, x = float_blocks(seed)
    tensors = execute(network.graph(op.output for op in network.ops), {INPUT: x[:3]})
    for layer in network.layers:
        feeds, parameters = {layer.input: network.real(layer.input, tensors[layer.input])}, leaves(network.parameters)
        theirs = {name: torch.from_numpy(values) for name, values in feeds.items()}
        for op in layer.ops:
            theirs[op.output] = in_torch(op, theirs, parameters)
        seeds = {name: tensors[name] for name in (layer.output, layer.loss.on)}
        sum(theirs[name].square().sum() / 2 for name in seeds).backward()
        found = Tape(layer.ops, network.parameters, feeds).backward(seeds)
        assert set(found) == {op.key(role) for op in layer.learners for role in ("weight", "bias")}
        for name, gradient in found.items():
            expected = parameters[name].grad.numpy()
            np.testing.assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max(), err_msg=name)


def test_a_frozen_operation_passes_gradients_on_and_gets_none():
    network, _, x = float_blocks(0, kinds=["inverted"])
    (layer,), feeds = network.layers, {INPUT: network.real(INPUT, x[:2])}
    whole, partly = (Tape(layer.ops, network.parameters, feeds, frozen) for frozen in ((), ["block1.deep"]))
    seeds = {layer.output: whole.tensors[layer.output]}
    expected, found = whole.backward(seeds), partly.backward(seeds)
    assert set(expected) - set(found) == {"block1.deep.weight", "block1.deep.bias"}
    np.testing.assert_array_equal(found["block1.wide.weight"], expected["block1.wide.weight"])


@pytest.mark.parametrize("seed", range(12))
def test_an_int8_operation_is_the_real_one_rounded_and_never_a_close_call(seed):
    network, x = random_blocks(seed)
    tensors, parameters = (
        execute(network.graph(int8_tensors(network.layers)), {INPUT: x}),
        dequantize(network).parameters,
    )
    for op in (op for op in network.ops if op.integer):
        held = network.quantization[op.output]
        real = op.apply([network.real(name, tensors[name]).astype(float) for name in op.inputs], parameters)
        assert tensors[op.output].dtype == np.int8
        gap = np.abs(held.steps(tensors[op.output], float) - real.clip(*held.range) / held.scale).max()
        assert gap <= (0.49999 if isinstance(op, Conv | Add | Gate) else 0.5001), op


def test_a_relu6_and_a_hard_swish_waste_no_steps():
    network, ranges, _ = float_blocks(1, kinds=["inverted", "excited"])
    network = quantize(network, dict.fromkeys(ranges, (-20.0, 20.0)))
    assert network.quantization["block1.wide"].range == pytest.approx((0, 6))
    low, high = network.layers[1].maker("block2.share").domain
    assert network.quantization["block2.factors"].range == pytest.approx((low, high), rel=0.01)


@pytest.mark.parametrize("kind", ["gelu", "__init__", "../conv", None, ["conv"]])
def test_an_unknown_operation_is_an_error(kind):
    plain = {"input": INPUT, "output": "y", "ops": [{"kind": kind, "output": "y", "inputs": [INPUT]}]}
    with pytest.raises(ValueError, match="has no operation"):
        from_plain(Layer, plain)
