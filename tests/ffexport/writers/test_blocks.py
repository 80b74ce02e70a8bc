"""Networks of blocks as TFLite and ONNX, against the numpy engine."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from block_networks import float_blocks, random_blocks
from ffexport.bundle.linux import WRITERS
from ffexport.writers.tflite import write_tflite
from ffruntime import FFError
from ffruntime.bundle.files import graphs_of
from ffruntime.bundle.slots import patch
from ffruntime.engines import native, open_session
from ffruntime.graph.network import INPUT, ONE_PASS, SCORES
from ffruntime.graph.ops.activation import FUNCTIONS, Activation
from ffruntime.graph.quantize import quantize
from ffruntime.graph.reference import execute

SUFFIXES = {"litert": "tflite", "onnxruntime": "onnx"}
SEEDS = range(12)
KINDS = ("stem", "inverted", "excited", "basic", "excited", "inverted")


def session_of(engine, graph):
    content, _ = WRITERS[SUFFIXES[engine]](graph)
    bundle = SimpleNamespace(read=lambda name: content, manifest=SimpleNamespace(task=SimpleNamespace(outputs=4)))
    return open_session(engine, bundle, "model")


def results(engine, graph, tensors):
    """The graph's one output on the engine and in `tensors`, which also feed it."""
    session, (output,) = session_of(engine, graph), graph.outputs
    feeds = ({name: native(engine, tensors[name][[i]]) for name in graph.inputs} for i in range(len(tensors[output])))
    return np.concatenate([session(feed)[output] for feed in feeds]), native(engine, tensors[output])


def every_tensor(network, x):
    return execute(network.graph(op.output for op in network.ops), {INPUT: x[:8]})


@pytest.mark.parametrize("engine", SUFFIXES)
def test_each_int8_operation_gives_the_references_values(engine):
    seen = set()
    for network, x in map(random_blocks, SEEDS):
        tensors = every_tensor(network, x)
        for op in (op for op in network.ops if op.output in network.quantization):
            got, wanted = results(engine, network.graph([op.output], given=op.inputs), tensors)
            assert np.array_equal(got, wanted), op
            seen.add(getattr(op, "statistic", op.kind))
    assert seen == {"conv", "add", "max", "average", "mean", "activation", "gate"}


@pytest.mark.parametrize("engine", SUFFIXES)
@pytest.mark.parametrize("seed", range(4))
def test_a_deep_int8_network_stays_equal_bit_for_bit(engine, seed):
    network, x = random_blocks(seed, kinds=KINDS)
    got, wanted = results(engine, network.graph([network.layers[-1].output]), every_tensor(network, x))
    assert np.array_equal(got, wanted) and len(np.unique(wanted)) > 20


@pytest.mark.parametrize("engine", SUFFIXES)
def test_float_networks_compute_the_same(engine):
    for network, _, x in map(float_blocks, SEEDS):
        got, wanted = results(engine, network.graph([network.layers[-1].output]), every_tensor(network, x))
        assert got == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("engine", SUFFIXES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_activation_over_its_whole_domain(engine, function):
    network, _, _ = float_blocks(0)
    source, op = network.layers[0].output, Activation("bent", (network.layers[0].output,), function)
    network = replace(network, layers=(replace(network.layers[0], ops=(*network.layers[0].ops, op)),))
    graph, extent = network.graph(["bent"], given=[source]), network.extents[source]
    x = np.linspace(-12, 12, extent.size, dtype=np.float32).reshape(1, *extent.shape)
    got, wanted = results(engine, graph, execute(graph, {source: x}))
    assert got == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_tflite_micro_runs_them(seed):
    """It rounds twice where the others round once, so it is a step off here and there."""
    runtime = pytest.importorskip("tflite_micro").runtime
    network, x = random_blocks(seed)
    graph = network.graph([network.layers[-1].output])
    interpreter = runtime.Interpreter.from_bytes(write_tflite(graph, micro=True)[0], arena_size=1 << 20)
    interpreter.set_input(x[:1], 0)
    interpreter.invoke()
    wanted = execute(graph, {INPUT: x[:1]})[graph.outputs[0]]
    assert np.abs(interpreter.get_output(0).astype(int) - wanted).mean() < 1 < wanted.std() / 5


def test_bodies_are_int8_at_old_versions_and_stay_inside_xnnpack():
    code, int8 = schema.BuiltinOperator, schema.TensorType.INT8
    body, versions = {code.CONV_2D, code.DEPTHWISE_CONV_2D, code.MAX_POOL_2D, code.AVERAGE_POOL_2D, code.PAD}, {}
    for network, _ in map(random_blocks, SEEDS):
        (graph,) = network.segments(ONE_PASS)
        model = schema.ModelT.InitFromPackedBuf(write_tflite(graph)[0])
        for op in model.subgraphs[0].operators:
            kind = model.operatorCodes[op.opcodeIndex]
            if model.subgraphs[0].tensors[op.outputs[0]].type == int8:
                versions.setdefault(kind.builtinCode, set()).add(kind.version)
            else:
                assert kind.builtinCode not in body - {code.AVERAGE_POOL_2D}  # which a readout uses too
        parts = [op["op_name"] for op in session_of("litert", graph).owner._get_ops_details()].count("DELEGATE")
        assert parts <= 1 + sum(getattr(op, "statistic", "") == "average" for op in graph.ops)  # it has none for int8
        onnx.checker.check_model(onnx.load_from_string(WRITERS["onnx"](graph)[0]), full_check=True)
    assert versions.keys() >= body | {code.ADD, code.MUL, code.MEAN}
    assert versions.pop(code.CONV_2D) == {3, 6}  # groups came with 6
    assert max(map(max, versions.values())) == 3


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("seed", range(4))
def test_patching_a_file_equals_writing_it(suffix, seed):
    (network, ranges, _), random = float_blocks(seed), np.random.default_rng(0)
    moved = {key: a * random.uniform(0.5, 1.5, a.shape).astype("f") for key, a in network.parameters.items()}
    other = replace(network, parameters=moved)
    narrower = {key: (1.5 * low, 0.7 * high) for key, (low, high) in ranges.items()}
    for before, after in (network, other), (quantize(network, ranges), quantize(other, narrower)):
        for old, new in zip(graphs_of(before).values(), graphs_of(after).values(), strict=True):
            assert patch(*WRITERS[suffix](old), new.constants) == WRITERS[suffix](new)[0] != WRITERS[suffix](old)[0]


@pytest.mark.parametrize("engine", SUFFIXES)
@pytest.mark.parametrize("name", ["transpose0", "literal2", "block1.out.scale", "t3", 'a "b"/é\n'])
def test_a_tensor_may_have_the_name_of_something_in_the_file(engine, name):
    network, ranges, x = float_blocks(0, kinds=("stem", "inverted"))

    def renamed(text):
        return text.replace("block2.out", name)

    last = network.layers[-1]
    ops = tuple(replace(op, output=renamed(op.output), inputs=tuple(map(renamed, op.inputs))) for op in last.ops)
    network = replace(network, layers=(network.layers[0], replace(last, ops=ops, output=name)))
    network = quantize(network, {renamed(key): span for key, span in ranges.items()})
    assert np.array_equal(*results(engine, network.graph([name]), every_tensor(network, x)))


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_operation_that_a_writer_lacks_is_named(suffix):
    (graph,) = random_blocks(0)[0].segments(ONE_PASS)
    unknown = SimpleNamespace(kind="shuffle", output=SCORES)
    with pytest.raises(FFError, match="operation shuffle that makes 'scores' cannot be written"):
        WRITERS[suffix](replace(graph, ops=(unknown,)))
