"""The ffexport command, and what it does with bad checkpoints and failures."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter

import ffruntime
from ffexport.bundle import linux, selfcheck
from ffexport.cli import main
from ffruntime.bundle.files import Bundle
from ffruntime.bundle.slots import patch
from ffruntime.graph.ops.conv import Conv


@pytest.fixture
def model(checkpoint_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.pt").write_bytes(checkpoint_of("energy").read_bytes())
    return Path("model.pt")


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_main_job(cli, model):
    result = cli(main, "--target", "rpi", model, "--data", "digits")
    assert "Self-check passed on litert, onnxruntime, numpy" in result.stdout
    assert "as int8, on 355 samples" in result.stdout
    assert "bundle/report.html" in result.stdout
    names = {path.as_posix() for path in snapshot(Path("bundle"))}
    assert names >= {
        f"{stem}.{end}" for stem in ("model", "layers/3", "segments/early-exit-1") for end in ("tflite", "onnx")
    }
    assert names >= {"manifest.json", "weights.npz", "report.html", "__main__.py", "ffruntime/model.py"}
    assert [layer["macs"] for layer in json.loads(Path("bundle/report.json").read_text())["layers"]][:2] == [
        9216 + 16 * 16 + 10 * 16,  # with the detector
        221_184,
    ]
    assert not any(name in Path("bundle/requirements.txt").read_text() for name in ("torch", "onnx"))


def test_stock_tools_take_raw_pixels(bundle_of, digits):
    folder, x = bundle_of("energy"), digits.test.x[:100]
    ours = [result.index for result in ffruntime.load(folder).predict_batch(x)]
    (scores,) = onnxruntime.InferenceSession(folder / "model.onnx").run(["scores"], {"input": x})
    run = Interpreter(model_path=str(folder / "model.tflite")).get_signature_runner()
    assert scores.argmax(axis=1).tolist() == [run(input=frame[None])["scores"].argmax() for frame in x] == ours


def test_no_sample_is_in_a_checkpoint_or_bundle(checkpoint_of, bundle_of, digits):
    everything = b"".join([checkpoint_of("energy").read_bytes(), *snapshot(bundle_of("energy")).values()])
    assert not any(sample.tobytes() in everything for sample in digits.train.x[::10])


def test_one_format_alone(cli, model):
    assert cli.json(main, "--target", "rpi", model, "--format", "onnx")["checked"] == ["onnxruntime", "numpy"]
    assert ffruntime.load("bundle").engine == "onnxruntime"
    assert "onnxruntime" in Path("bundle/requirements.txt").read_text()
    assert "litert" not in Path("bundle/requirements.txt").read_text()
    assert "microcontrollers" in cli.error(main, "--target", "rpi", model, "--format", "c")


def test_targets(cli, model):
    assert {"rpi", "host", "nano33ble"} <= {line.split()[0] for line in cli(main, "--list-targets").stdout.splitlines()}
    assert "rpi-zero2" in cli.error(main, "--target", "rpi9", model)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def flip_a_weight(path):
    content = bytearray(path.read_bytes())
    weights = torch.load(path, weights_only=True)["arrays"]["layer2.activity.weight"].numpy().tobytes()
    content[content.index(weights) + 100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "does not exist"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:-3000]), "cut short"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "not a checkpoint"),
        (lambda path: (np.savez("other.npz", x=1), Path("other.npz").replace(path)), "not a checkpoint"),
        (lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path), "not written by fftrain"),
        (lambda path: torch.save(torch.nn.Linear(2, 2), path), "fftrain.fit"),
        (lambda path: torch.save({"format": "ffedge-checkpoint", "trap": Trap()}, path), "never loads"),
        (lambda path: torch.save({**torch.load(path), "format_version": 3}, path), "Upgrade ffedge"),
        (lambda path: torch.save({**torch.load(path), "record": {}}, path), "damaged"),
        (flip_a_weight, "damaged"),
    ],
)
def test_a_bad_checkpoint_gets_the_cause_and_the_fix(cli, model, spoil, message):
    spoil(model)
    assert message in cli.error(main, "--target", "rpi", model)
    assert {path.name for path in Path().iterdir()} <= {"model.pt"}


def test_the_self_check_catches_a_wrong_file(cli, model, monkeypatch):
    write = linux.WRITERS["onnx"]

    def miswrite(graph):
        turned = {name: np.flip(array, 1) if array.ndim == 4 else array for name, array in graph.constants.items()}
        content, slots = write(graph)
        return patch(content, slots, turned), slots

    monkeypatch.setitem(linux.WRITERS, "onnx", miswrite)
    assert "on onnxruntime" in cli.error(main, "--target", "rpi", model)
    assert [path.name for path in Path().iterdir()] == ["model.pt"]


def test_the_self_check_runs_each_layer_once_a_sample_however_many_files_hold_it(bundle_of, digits, monkeypatch):
    bundle, runs, run = Bundle.open(bundle_of("energy")), [], Conv.run
    monkeypatch.setattr(Conv, "run", lambda op, *rest: runs.append(op.output) or run(op, *rest))
    selfcheck.check(bundle, digits.test.x[:2])
    assert runs == [op.output for op in bundle.network.ops if isinstance(op, Conv)] * 2


def test_a_microcontrollers_export_writes_only_the_file_that_it_keeps(cli, model, monkeypatch):
    graphs, write = [], linux.write_tflite
    monkeypatch.setattr(linux, "write_tflite", lambda graph, micro: graphs.append(graph) or write(graph, micro))
    assert cli.json(main, "--target", "pico", model)["checked"] == ["litert", "numpy"]
    assert [graph.outputs[:2] for graph in graphs] == [("scores", "anomaly")] and Path("bundle/model.tflite").is_file()
    assert "int8 only" in cli.error(main, "--target", "pico", model, "--format", "tflite", "--precision", "float")


@pytest.mark.parametrize("step", ["check", "write", "move"])
def test_a_failed_export_leaves_the_old_bundle_whole(cli, model, monkeypatch, step):
    cli.json(main, "--target", "rpi", model)
    before, write_bytes, rename = snapshot(Path()), Path.write_bytes, Path.rename

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    if step == "check":
        monkeypatch.setattr(selfcheck, "check", disk_full)
    elif step == "write":
        monkeypatch.setattr(
            Path, "write_bytes", lambda p, c: disk_full() if p.name == "report.html" else write_bytes(p, c)
        )
    else:
        monkeypatch.setattr(Path, "rename", lambda p, to: disk_full() if p.name == ".ffedge-draft" else rename(p, to))
    assert "No space left" in cli.error(main, "--target", "rpi", model, "--precision", "float")
    assert snapshot(Path()) == before


def test_exporting_again_keeps_the_users_files_and_drops_stale_ones(cli, model):
    cli.json(main, "--target", "rpi", model)
    Path("bundle/layers/notes.txt").write_text("mine")
    cli.json(main, "--target", "rpi", model, "--format", "tflite")
    assert Path("bundle/layers/notes.txt").read_text() == "mine"
    assert not list(Path("bundle").rglob("*.onnx"))


def test_a_folder_that_is_not_a_bundle_is_left_alone(cli, model):
    Path("photos").mkdir()
    Path("photos/manifest.json").write_text("{}")
    assert "not a bundle" in cli.error(main, "--target", "rpi", model, "-o", "photos")
    assert "not a bundle" in cli.error(main, "--target", "rpi", model, "-o", model)
    assert snapshot(Path("photos")) == {Path("manifest.json"): b"{}"}


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "models").glob("*.pt")), ids=lambda path: path.stem
)
def test_the_committed_models_export(cli, path, tmp_path):
    assert len(cli.json(main, "--target", "rpi", path, "-o", tmp_path / "bundle")["checked"]) == 3
    assert ffruntime.load(tmp_path / "bundle").labels[:2] == ("airplane", "automobile")


def test_exporting_from_inside_a_library_keeps_its_names_and_reports_the_measured_error(cli, model, monkeypatch):
    cli.json(main, "--target", "pico", model, "-o", "camera")
    monkeypatch.chdir("camera")
    done = cli.json(main, "--target", "pico", "../model.pt", "-o", ".", "--data", "digits")
    assert [path.name for path in Path("src").glob("*.c")] == ["ff_camera.c"]
    assert json.loads(Path("report.json").read_text())["test"]["error"] == done["evaluations"]["int8"]["error"]
    assert "Test error" in Path("report.html").read_text()
