"""The files of trained models, against PyTorch and the numpy engine."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import ffexport
import ffruntime
import fftrain
from ffexport.bundle.linux import WRITERS
from ffruntime.bundle.files import graphs_of
from ffruntime.bundle.slots import patch
from ffruntime.engines import ENGINES
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.quantize import quantize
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
