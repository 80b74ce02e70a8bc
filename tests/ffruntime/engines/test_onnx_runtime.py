"""ONNX Runtime gets its fastest form of weights, on the processors where that form is right."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ffruntime
from block_networks import random_blocks
from c_host import unpack
from ffboards import load_board
from ffexport.bundle.linux import model_files
from ffruntime.bundle.files import Bundle
from ffruntime.engines.onnx_weights import with_signed_weights

PREDICT = """
import sys, numpy, ffruntime
model = ffruntime.load(sys.argv[1], engine="onnxruntime")
numpy.save(sys.argv[1] + "/scores.npy", [model.predict(x).scores for x in numpy.load(sys.argv[1] + "/x.npy")])
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    network, x = random_blocks(1)
    return unpack(model_files(network, load_board("host"), "id", "energy"), tmp_path_factory.mktemp("bundle")), x[:8]


def test_every_convolution_is_loaded_with_its_int8_weights(exported):
    bundle = Bundle.open(exported[0])
    graph = onnx.load_from_string(with_signed_weights(bundle.read("model.onnx"))).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    convolutions = [node.input for node in graph.node if node.op_type == "QLinearConv"]
    assert len(convolutions) > 8
    for _, _, _, weight, _, zero, *_ in convolutions:
        assert (arrays[zero].dtype, arrays[zero]) == (np.int8, 0)
        np.testing.assert_array_equal(arrays[weight].transpose(0, 2, 3, 1), bundle.network.parameters[weight])


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_a_processor_with_avx2_and_no_vnni_gives_the_same_scores(exported):
    folder, x = exported
    np.save(folder / "x.npy", x)
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", PREDICT, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    wanted = [result.scores for result in ffruntime.load(folder, engine="numpy").predict_batch(x)]
    np.testing.assert_allclose(np.load(folder / "scores.npy"), wanted, atol=1e-4)
