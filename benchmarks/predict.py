"""Error and time per sample of the committed CIFAR-10 models, beside their peers. One thread, Python included.

usage: python benchmarks/predict.py DATA RESNET8.tflite

DATA holds the folders cifar10 and mnist. The peer is pretrainedResnet_quant.tflite of github.com/mlcommons/tiny.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter

import ffexport
import ffruntime
import fftrain
from ffexport.writers.tflite import write_tflite
from ffruntime.data import Dataset, load_dataset
from ffruntime.engines.onnx_runtime import onnxruntime
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import LABEL
from timing import per_sample, print_markdown, processor

MODELS = Path(__file__).parents[1] / "models"
TIMED_SAMPLES = 1000

Call = Callable[[np.ndarray], np.ndarray]


def stock_litert(content: bytes) -> Call:
    """Set the input, invoke, get the output."""
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def call(x: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return call


def stock_onnx_route(checkpoint: Path, data: Dataset, scratch: Path) -> Call:
    """The checkpoint's one-pass computation through torch.onnx.export and the default static quantisation."""
    trained = fftrain.load(checkpoint)
    terms = trained.checkpoint.network.modes["one-pass"].exits[0].terms

    class OnePass(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rule = trained.module

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            outputs = self.rule(self.rule.prepare(x))
            return sum((outputs[term] for term in terms[1:]), outputs[terms[0]])

    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        feeds = ({"x": x[None]} for x in data.train.x[:500])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    exported, prepared, quantized = (scratch / f"{stage}.onnx" for stage in ("exported", "prepared", "quantized"))
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            OnePass().eval(), (torch.tensor(data.train.x[:1]),), exported, input_names=["x"], external_data=False
        )
    quantization.quant_pre_process(exported, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(prepared, quantized, Calibration())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(quantized, options)
    return lambda x: session.run(None, {"x": x})[0]


def against_resnet(data: Dataset, peer: bytes, scratch: Path) -> None:
    assert data.test is not None and data.test.y is not None
    frames = np.asarray(data.test.x)
    batches = frames[:, None]
    jobs = {"ResNet-8, stock LiteRT": (stock_litert(peer), (batches ^ 128).view(np.int8))}
    for name in "nano", "fast", "tiny":
        bundle = ffexport.export(MODELS / f"cifar10-{name}.pt", "host", scratch / name).folder
        for mode in "one-pass", "early-exit":
            jobs[f"{name}, {mode}"] = ffruntime.load(bundle, mode=mode).predict, frames
    for loss in 0.2, 0.5, 1.5, 3:
        bundle = ffexport.export(MODELS / "cifar10-scout.pt", "host", scratch / f"scout{loss}", exit_loss=loss).folder
        jobs[f"scout, early-exit, --exit-loss {loss}"] = ffruntime.load(bundle, mode="early-exit").predict, frames
    unquantized = ffexport.export(MODELS / "cifar10-nano.pt", "host", scratch / "float", precision="float").folder
    jobs["nano, one-pass, float"] = ffruntime.load(unquantized).predict, frames
    jobs["nano, one-pass, onnxruntime"] = ffruntime.load(scratch / "nano", engine="onnxruntime").predict, frames
    jobs["nano's model.tflite, stock LiteRT"] = stock_litert((scratch / "nano/model.tflite").read_bytes()), batches
    jobs["nano, torch.onnx.export and quantize_static"] = (
        stock_onnx_route(MODELS / "cifar10-nano.pt", data, scratch),
        batches,
    )
    times = per_sample({name: (call, list(x[:TIMED_SAMPLES])) for name, (call, x) in jobs.items()})
    rows = []
    for name, (call, x) in jobs.items():
        scores = np.array([np.ravel(getattr(answer, "scores", answer)) for answer in map(call, x)])
        ratio = times["ResNet-8, stock LiteRT"] / times[name]
        rows.append([name, f"{error_of(scores, data.test.y):.2f}", f"{times[name]:.1f}", f"{ratio:.2f}x"])
    print_markdown(["Model", "Test error, %", "Time, us", "Speed against ResNet-8"], rows)


def multi_pass(data: Dataset, scratch: Path) -> None:
    """Against the same int8 network as one file that takes a label, run once per label. Weights do not affect time."""
    trained = fftrain.fit(
        data.train.x[:3000], np.asarray(data.train.y)[:3000], rule="hinton", model="d500,d500,d500", epochs=1
    )
    assert trained is not None
    model = ffruntime.load(ffexport.export(trained, "host", scratch / "hinton").folder, mode="multi-pass")
    network = model.bundle.network
    graph = network.graph(network.modes["multi-pass"].exits[0].terms, "given")
    interpreter = Interpreter(model_content=write_tflite(graph)[0], num_threads=1)
    interpreter.allocate_tensors()
    source, label = (
        detail["index"] for detail in sorted(interpreter.get_input_details(), key=lambda d: d["name"] == LABEL)
    )
    results, labels = (
        [detail["index"] for detail in interpreter.get_output_details()],
        np.eye(10, dtype=np.float32)[:, None],
    )

    def run_per_label(x: np.ndarray) -> None:
        interpreter.set_tensor(source, x[None])
        for one_hot in labels:
            interpreter.set_tensor(label, one_hot)
            interpreter.invoke()
            for result in results:
                interpreter.get_tensor(result)

    frames = list(data.train.x[:200])
    times = per_sample({"A whole LiteRT run per label": (run_per_label, frames), "multi-pass": (model.predict, frames)})
    rows = [
        [name, f"{time:.1f}", f"{times['A whole LiteRT run per label'] / time:.2f}x"] for name, time in times.items()
    ]
    print_markdown(
        [
            f"hinton on MNIST, d500,d500,d500, up to layer {network.modes['multi-pass'].exits[0].layer}",
            "Time, us",
            "Speed",
        ],
        rows,
    )


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("resnet", type=Path)
def main(data: Path, resnet: Path) -> None:
    print(f"{processor()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        against_resnet(load_dataset(data / "cifar10"), resnet.read_bytes(), Path(scratch))
        multi_pass(load_dataset(data / "mnist"), Path(scratch))


if __name__ == "__main__":
    main()
