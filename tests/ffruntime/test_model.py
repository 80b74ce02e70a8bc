"""Predicting, evaluating and profiling, by command and from Python."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import ffexport
import ffruntime
import fftrain
from ffruntime.base.records import from_plain, to_plain
from ffruntime.bundle import files
from ffruntime.bundle.manifest import File, Manifest, read_manifest, sha256
from ffruntime.cli import main
from ffruntime.engines import ENGINES
from ffruntime.graph import exits


@pytest.fixture
def seven(digits, tmp_path):
    Image.fromarray(digits.test.x[digits.test.y == 7][0][..., 0]).resize((96, 96), Image.NEAREST).save(
        tmp_path / "7.png"
    )
    return tmp_path / "7.png"


@pytest.fixture(scope="module")
def exiting(tmp_path_factory):
    """A bundle so small that an exit would not pay for its call, made to have exits all the same."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exits, "ON_LINUX", exits.ON_LINUX._replace(call=0))
        trained = fftrain.fit("digits", model="16,24p,32,32", epochs=6)
    return ffexport.export(trained, "host", tmp_path_factory.mktemp("exiting") / "bundle").folder


def test_predict_gives_a_line_per_sample(cli, bundle_of, seven):
    answer = cli.json(main, "predict", bundle_of("energy"), seven)
    assert (answer["input"], answer["label"], answer["layer"]) == (str(seven), "7", 3)
    assert answer["confidence"] == max(answer["scores"])
    assert sum(answer["scores"]) == pytest.approx(1)
    assert cli(main, "predict", bundle_of("energy"), seven, seven).stdout.count(f"{seven}\t7\t") == 2
    assert cli.json(main, "predict", bundle_of("energy"), seven, "--min-confidence", 1)["label"] is None


def test_a_bundle_is_a_loop_on_stdin_that_survives_bad_files(own_bundle, seven):
    folder = own_bundle()
    before = sorted(folder.rglob("*"))
    seven.with_name("torn.png").write_bytes(seven.read_bytes()[:60])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, folder, "predict", "--json"], text=True, **pipes) as loop:
        answers = []
        for name in "7.png", "torn.png", "absent.png", "7.png":
            print(seven.with_name(name), file=loop.stdin, flush=True)
            answers.append(json.loads(loop.stdout.readline()))
        errors = loop.communicate()[1].splitlines()
    assert [answer.get("label") for answer in answers] == ["7", None, None, "7"]
    assert [line[:6] for line in errors] == ["Error:"] * 2
    assert loop.returncode == 1
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("engine", "module"), [("litert", "ai_edge_litert"), ("onnxruntime", "onnxruntime"), ("numpy", "numpy")]
)
def test_predicting_loads_numpy_and_one_engine(bundle_of, engine, module):
    code = (
        "import sys, numpy, ffruntime\n"
        f"ffruntime.load(sys.argv[1], engine='{engine}').predict(numpy.zeros((48, 64, 3), 'uint8'))\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code, bundle_of("energy")], capture_output=True, text=True, check=True
    )
    heavy = {
        "torch",
        "onnx",
        "PIL",
        "click",
        "fftrain",
        "ffexport",
        "ffboards",
        "ai_edge_litert",
        "onnxruntime",
        "numpy",
    }
    assert heavy & set(loaded.stdout.split()) == {"numpy", module}
    assert loaded.stderr == ""


def test_camera_frames_of_any_size_and_order(stripes, tmp_path):
    x, y = stripes
    folder = ffexport.export(fftrain.fit(x, y, model="8p,8", epochs=3), "host", tmp_path / "bundle").folder
    rgb, bgr = ffruntime.load(folder), ffruntime.load(folder, color="bgr")
    for sample, label in zip(x[:3], y[:3], strict=True):
        frame, expected = sample.repeat(30, axis=0).repeat(30, axis=1), rgb.predict(sample)
        with_alpha = np.dstack([frame[..., ::-1], np.full(frame.shape[:2], 255, np.uint8)])
        for result in (
            rgb.predict(frame),
            bgr.predict(frame[..., ::-1]),
            bgr.predict(with_alpha),
            bgr.predict(sample[..., ::-1]),
        ):
            assert result.index == label
            np.testing.assert_allclose(result.scores, expected.scores, atol=0.02)


@pytest.mark.parametrize(
    "sample", [None, "7.png", np.zeros(5), np.full((8, 8), np.nan), np.zeros((2, 8, 8, 1)), np.zeros((0, 0, 3))]
)
def test_what_cannot_be_a_sample_is_refused(bundle_of, sample):
    with pytest.raises(ffruntime.DataError):
        ffruntime.load(bundle_of("energy")).predict(sample)


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_change_no_answer(exiting, digits, engine, monkeypatch):
    monkeypatch.setattr("ffruntime.model.FEWEST_THREADED_MACS", 0)
    model = ffruntime.load(exiting, mode="early-exit", engine=engine, threads=2)
    one_by_one = [model.predict(sample) for sample in digits.test.x]
    with ThreadPoolExecutor(4) as pool:
        for results in model.predict_batch(digits.test.x), list(pool.map(model.predict, digits.test.x)):
            np.testing.assert_allclose([r.scores for r in results], [r.scores for r in one_by_one], atol=1e-5)


def test_eval_counts_errors_and_what_early_exit_saves(cli, exiting, digits):
    whole, early = (cli.json(main, "eval", exiting, "digits", "--mode", mode) for mode in ("one-pass", "early-exit"))
    confusion = np.array(whole["confusion"])
    assert confusion.sum(axis=1).tolist() == np.bincount(digits.test.y).tolist()
    assert whole["accuracy"] == pytest.approx(100 - whole["error"]) == 100 * confusion.trace() / whole["samples"]
    assert whole["recall"]["3"] == 100 * confusion[3, 3] / confusion[3].sum()
    assert early["mean_macs"] < 0.8 * whole["mean_macs"]
    assert early["error"] < whole["error"] + 1.5
    assert len(early["exits"]) > 1


def test_profile_measures_each_layer_and_mode(cli, bundle_of):
    record = cli.json(main, "profile", bundle_of("hinton"), "--runs", 20)
    assert (record["basis"], len(record["layers"]), len(record["modes"])) == ("measured", 3, 3)
    assert all(0 < time["median_ms"] <= time["p99_ms"] for time in (*record["layers"], *record["modes"].values()))
    assert record["startup_ms"] > 0
    assert 10 < record["peak_rss_bytes"] / 2**20 < 120  # far less than this process, which holds torch
    assert "layer 3: dense" in cli(main, "profile", bundle_of("hinton"), "--runs", 1).stdout


def test_backprop_has_one_mode(cli, bundle_of, seven):
    assert "Use one-pass" in cli.error(main, "predict", bundle_of("backprop"), seven, "--mode", "early-exit")


def test_labels_cannot_drive_the_terminal(cli, stripes, tmp_path):
    np.savez(tmp_path / "data.npz", x=stripes[0], y=np.array(["\x1b[2Jred", "two\nlines", "café"])[stripes[1]])
    folder = ffexport.export(fftrain.fit(tmp_path / "data.npz", model="8p", epochs=3), "host", tmp_path / "b").folder
    for command, lines in ("predict", 240), ("eval", 5):
        shown = cli(main, command, folder, tmp_path / "data.npz", color=True).stdout
        assert len(shown.splitlines()) == lines
        assert all(text in shown for text in (r"\x1b[2Jred", r"two\nlines", "café"))


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.tflite", lambda content: content[:-10], "model.tflite does not match"),
        ("weights.npz", lambda content: b"", "weights.npz does not match"),
        ("layers/2.onnx", None, "layers/2.onnx is missing"),
        ("manifest.json", None, "not a bundle"),
        ("manifest.json", lambda content: content[:500], "damaged"),
        ("manifest.json", lambda content: b"[]", "not an ffedge manifest"),
        ("manifest.json", lambda content: content.replace(b'"7"', b'"9"'), "checksum"),
        ("manifest.json", lambda content: content.replace(b'"format_version": 2', b'"format_version": 3'), "Upgrade"),
        ("manifest.json", lambda content: content + b" " * 2**24, "limit"),
    ],
)
def test_a_damaged_bundle_gets_the_cause_and_the_fix(cli, own_bundle, seven, name, change, message):
    folder = own_bundle()
    rewrite(folder / name, change) if change else (folder / name).unlink()
    assert message in cli.error(main, "predict", folder, seven)


def test_a_file_is_hashed_once_unless_it_changes(own_bundle, monkeypatch):
    folder, hashed = own_bundle(), []
    monkeypatch.setattr(files, "sha256", lambda content: hashed.append(content) or sha256(content))
    bundle = ffruntime.load(folder).bundle
    assert len(hashed) == len(bundle.manifest.files)
    rewrite(folder / "model.onnx", lambda content: content[::-1])
    with pytest.raises(ffruntime.BundleError, match="checksum"):
        bundle.read("model.onnx")


@pytest.mark.parametrize("name", ["../outside", "link"])
def test_a_manifest_cannot_name_a_file_outside_its_folder(own_bundle, name):
    folder = own_bundle()
    (folder.parent / "outside").write_bytes(b"private")
    (folder / "link").symlink_to(folder.parent / "outside")
    manifest = read_manifest(folder)
    listed = {**manifest.files, name: File(sha256(b"private"))}
    (folder / "manifest.json").write_bytes(replace(manifest, files=listed).to_bytes())
    with pytest.raises(ffruntime.BundleError, match="outside"):
        ffruntime.load(folder)


def test_weights_are_never_unpickled(own_bundle):
    folder = own_bundle()
    np.savez(folder / "weights.npz", trap=np.array([print], object))
    manifest = read_manifest(folder)
    listed = {**manifest.files, "weights.npz": File(sha256((folder / "weights.npz").read_bytes()))}
    (folder / "manifest.json").write_bytes(replace(manifest, files=listed).to_bytes())
    with pytest.raises(ffruntime.BundleError, match="more than arrays"):
        ffruntime.load(folder, engine="numpy")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_a_manifest_with_any_field_replaced_is_read_faithfully_or_refused(bundle_of, data):
    plain = to_plain(read_manifest(bundle_of("hinton")))
    parent, key = plain, data.draw(st.sampled_from(sorted(plain)))
    while isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 4)):
        parent = parent[key]
        key = data.draw(st.sampled_from(sorted(parent) if isinstance(parent, dict) else range(len(parent))))
    parent[key] = data.draw(
        st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.lists(st.integers(), max_size=3)
    )
    try:
        manifest = from_plain(Manifest, plain)
    except ValueError:
        return
    assert to_plain(manifest) == plain
