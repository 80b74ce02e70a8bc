"""Graphs against PyTorch, the writers against the numpy engine, and the quantiser's corner cases."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import ffexport
import ffruntime
import fftrain
from ffexport.bundle.linux import WRITERS
from ffruntime.bundle.files import Bundle, graphs_of
from ffruntime.bundle.slots import patch
from ffruntime.engines import ENGINES
from ffruntime.graph import exits
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import dequantize, quantize
from ffruntime.graph.reference import execute
from fftrain.checkpoint import read_checkpoint

ARCHITECTURES = {
    "energy": {"model": "6p,8k5,7k2,8s,d9"},
    "even-width": {"model": "6p,8k1,8k4", "input_size": (14, 10)},
    "backprop": {"model": "6sp,d9,d7", "rule": "backprop"},
    "group": {"model": "6p,9k4,6", "rule": "group"},
    "hinton": {"model": "6p,8,d9", "rule": "hinton"},
    "pattern": {"model": "6p,8", "rule": "hinton", "rule_options": {"overlay": "pattern", "contrast": True}},
    "pixels": {"model": "d24,d12", "rule": "hinton", "recipe": "paper"},
    "mfan": {"model": "6p,8,d9", "rule": "mfan"},
}


def scores_of(folder, x, **options):
    return np.array([result.scores for result in ffruntime.load(folder, **options).predict_batch(x)])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_engine_and_mode_computes_what_pytorch_does(name, stripes, tmp_path):
    trained, x = fftrain.fit(*stripes, epochs=3, **ARCHITECTURES[name]), stripes[0][:30]
    for precision, tolerance in ("float", 1e-4), ("int8", 0.03):
        folder = ffexport.export(trained, "host", tmp_path / precision, precision=precision).folder
        for mode in trained.checkpoint.network.modes:
            for engine in ENGINES:
                gap = np.abs(scores_of(folder, x, mode=mode, engine=engine) - trained.scores(x, mode))
                assert gap.mean() < tolerance, (precision, mode, engine)


@pytest.mark.parametrize("name", ["energy", "group", "hinton", "hinton-dense", "mfan"])
def test_int8_is_as_good_as_float_on_every_engine(name, checkpoint_of, bundle_of, digits):
    summary = read_checkpoint(checkpoint_of(name)).summary
    for mode, error in summary.test_errors.items():
        labels = [scores_of(bundle_of(name), digits.test.x, mode=mode, engine=e).argmax(axis=1) for e in ENGINES]
        assert all(np.mean(other == labels[0]) >= 0.99 for other in labels)
        assert 100 * np.mean(labels[0] != digits.test.y) == pytest.approx(error, abs=1.2)
        assert error < 12


def test_the_files_hold_integers_and_old_operator_versions(bundle_of):
    model = schema.ModelT.InitFromPackedBuf((bundle_of("backprop") / "model.tflite").read_bytes())
    graph, codes = model.subgraphs[0], model.operatorCodes
    convolutions = [op for op in graph.operators if codes[op.opcodeIndex].builtinCode == schema.BuiltinOperator.CONV_2D]
    kinds = [[graph.tensors[index].type for index in (*op.inputs, *op.outputs)] for op in convolutions]
    assert kinds == [[schema.TensorType.INT8] * 2 + [schema.TensorType.INT32, schema.TensorType.INT8]] * 3
    assert len(graph.tensors[convolutions[1].inputs[1]].quantization.scale) == 24
    assert max(code.version for code in codes) == 3

    model = onnx.load(bundle_of("backprop") / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    kernels = [tensor for tensor in model.graph.initializer if tensor.name.endswith("activity.weight")]
    assert [tensor.data_type for tensor in kernels] == [onnx.TensorProto.UINT8] * 3  # int8 saturates on AVX2
    assert (model.ir_version, model.opset_import[0].version) == (7, 13)
    assert not any(tensor.external_data for tensor in model.graph.initializer)


@pytest.mark.parametrize("name", ["energy", "group", "hinton", "mfan"])
@pytest.mark.parametrize("suffix", WRITERS)
def test_patching_a_file_equals_writing_it(name, suffix, checkpoint_of):
    checkpoint, random = read_checkpoint(checkpoint_of(name)), np.random.default_rng(0)
    arrays = checkpoint.network.parameters
    moved = {key: a * random.uniform(0.5, 1.5, a.shape).astype("f") for key, a in arrays.items()}
    ranges = {key: (1.5 * low, 0.7 * high) for key, (low, high) in checkpoint.ranges.items()}
    changed = graphs_of(quantize(replace(checkpoint.network, parameters=moved), ranges))
    for stem, graph in graphs_of(checkpoint.int8()).items():
        assert patch(*WRITERS[suffix](graph), changed[stem].constants) == WRITERS[suffix](changed[stem])[0]


def test_dead_faint_and_constant_channels_survive(checkpoint_of, digits, tmp_path):
    checkpoint = read_checkpoint(checkpoint_of("energy"))
    arrays = {name: array.copy() for name, array in checkpoint.network.parameters.items()}
    arrays["layer2.activity.weight"][:3] *= np.float32([0, 1e-12, 1e-7])[:, None, None, None]
    arrays["layer2.activity.bias"][:4] = 0, 2, 1, -1e4
    network = replace(checkpoint.network, parameters=arrays)
    trained = fftrain.Trained(replace(checkpoint, network=network, ranges=calibrate(network, digits.train.x).ranges))
    exact = scores_of(ffexport.export(trained, "host", tmp_path / "f", precision="float").folder, digits.test.x)
    folder = ffexport.export(trained, "host", tmp_path / "q").folder
    for engine in ENGINES:
        assert np.abs(scores_of(folder, digits.test.x, engine=engine) - exact).mean() < 0.003


def test_an_integer_convolution_is_the_real_one_rounded(bundle_of, digits):
    network = Bundle.open(bundle_of("energy")).network
    tensors = execute(network.graph(["layer3.activity"]), {INPUT: digits.train.x[:20]})
    for op in (op for op in network.ops if isinstance(op, Conv)):
        real = op.apply([network.real(op.inputs[0], tensors[op.inputs[0]])], dequantize(network).parameters)
        step = network.quantization[op.output].scale
        assert np.abs(network.real(op.output, tensors[op.output]) - real.clip(max=255 * step)).max() <= 0.501 * step


def test_rounding_after_a_norm_keeps_each_kernels_sum(checkpoint_of):
    checkpoint, name = read_checkpoint(checkpoint_of("group")), "layer2.activity.weight"
    arrays = checkpoint.int8().parameters
    errors = checkpoint.network.parameters[name] / arrays[f"{name}_scale"][:, None, None, None] - arrays[name]
    assert np.abs(errors.sum(axis=(1, 2))).max() <= 0.501
    assert np.abs(errors).max() < 1


def test_ranges_come_from_the_whole_set(checkpoint_of, digits):
    network = read_checkpoint(checkpoint_of("energy")).network
    x = np.concatenate([digits.train.x[:1], np.repeat(digits.train.x[:1] // 8, 2000, axis=0)])
    assert (
        calibrate(network, x).ranges["layer1.activity"][1]
        >= calibrate(network, x[:1]).ranges["layer1.activity"][1] - 1e-5
    )


def test_norms_keep_their_scale_invariance_as_int8(bundle_of):
    graph = Bundle.open(bundle_of("hinton-dense")).network.graph(["layer2.normed"], given=["layer1.activity"])
    steps = np.random.default_rng(0).integers(0, 25, (1, 1, 1, 96))
    faint, strong = (execute(graph, {"layer1.activity": np.int8(k * steps - 128)})["layer2.normed"] for k in (1, 10))
    assert np.abs(faint.astype(int) - strong).max() <= 1


def test_confidence_is_a_probability():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 6))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert exits.fit_gain(logits / 40, y)[0] == pytest.approx(40, rel=0.06)


def test_only_layers_that_help_are_summed_and_exits_lose_little(checkpoint_of, monkeypatch):
    monkeypatch.setattr(exits, "CALL_MACS", 0)
    network, random = read_checkpoint(checkpoint_of("energy")).network, np.random.default_rng(0)
    y = random.integers(0, 10, 4000)
    good = 3.5 * np.eye(10)[y] + random.normal(size=(4000, 10))
    outputs = {
        f"layer{n}.scores": good + random.normal(0, noise, good.shape) for n, noise in ((1, 0.5), (2, 30), (3, 0))
    }
    modes = exits.choose_modes(network, {name: exits.Plan("scores") for name in ("one-pass", "early-exit")}, outputs, y)
    assert [stop.terms for stop in modes["one-pass"].exits] == [("layer3.scores",)]
    assert [stop.layer for stop in modes["early-exit"].exits] == [1, 3]
    assert modes["early-exit"].exits[0].share > 0.5
    assert modes["early-exit"].error <= modes["one-pass"].error + 0.2
