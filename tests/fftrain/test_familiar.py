"""A trained classifier knows what it has not seen, in every mode, on every engine and in C."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ffexport
import ffruntime
import fftrain
from c_host import Builder
from ffexport.writers.tflite import write_tflite
from ffruntime.cli import main
from ffruntime.engines import ENGINES
from ffruntime.engines.onnx_runtime import onnxruntime
from ffruntime.graph import exits
from ffruntime.graph.class_features import gaussians_of, pooled, readout_features
from ffruntime.graph.network import INPUT
from ffruntime.graph.reference import execute
from fftrain.checkpoint import read_checkpoint

NONSENSE = np.stack(
    [np.zeros((8, 8, 1)), np.full((8, 8, 1), 255), np.full((8, 8, 1), 120), np.indices((8, 8, 1)).sum(axis=0) % 2 * 255]
).astype(np.uint8)


def anomalies(folder, x, **options):
    return np.array([result.anomaly for result in ffruntime.load(folder, **options).predict_batch(x)])


def movements(count, seed):
    """Windows of three sensors: slow, quick, or lying so still that int8 shows no change."""
    random, y = np.random.default_rng(seed), np.arange(count) % 3
    phases = np.arange(48)[:, None] * np.array([0.15, 0.5, 0])[y, None, None] + random.uniform(0, 7, (count, 1, 3))
    waves = np.sin(phases) * random.uniform(0.7, 1.3, (count, 1, 3)) * (y < 2)[:, None, None]
    noise = random.normal(size=waves.shape) * np.array([0.03, 0.03, 1e-4])[y, None, None]
    return (waves + noise + [0, 0, 1])[:, None].astype(np.float32), y


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exits, "ON_LINUX", exits.ON_LINUX._replace(call=0))
        trained = fftrain.fit(*movements(600, 0), model="16k5p,32k5,64k5,64k5", epochs=5)
    return trained, ffexport.export(trained, "host", tmp_path_factory.mktemp("moving") / "bundle").folder


@pytest.fixture(scope="module")
def broken():
    x, y = movements(60, 1)
    shuffled = np.random.default_rng(0).permuted(x[y < 2], axis=2)
    return np.concatenate([np.repeat(x[:, :, :1], 48, axis=2), np.full_like(x[:1], 4), 0 * x[:1], shuffled])


@pytest.mark.parametrize("name", ["energy", "backprop", "group", "hinton", "hinton-dense", "mfan"])
def test_every_rule_takes_blank_frames_for_unknown_and_few_new_digits(name, bundle_of, digits):
    assert anomalies(bundle_of(name), NONSENSE).min() > 1
    assert np.mean(anomalies(bundle_of(name), digits.test.x) > 1) < 0.03


def test_the_float_network_does_too(bundle_of, digits):
    assert anomalies(bundle_of("energy", "float"), NONSENSE).min() > 1
    assert np.mean(anomalies(bundle_of("energy", "float"), digits.test.x) > 1) < 0.03


def test_flat_railed_and_shuffled_windows_are_unknown_and_a_still_sensor_is_not(moving, broken):
    assert anomalies(moving[1], broken).min() > 1
    assert np.mean(anomalies(moving[1], movements(300, 2)[0]) > 1) < 0.03


def test_every_mode_and_engine_and_c_give_one_score(moving, broken, tmp_path):
    network, x = moving[0].checkpoint.int8(), np.concatenate([broken[::8], movements(12, 2)[0]])
    assert len(network.modes["early-exit"].exits) > 1
    expected = anomalies(moving[1], x, engine="numpy")
    with Builder(tmp_path).build(network) as chip:
        for mode in network.modes:
            for engine in ENGINES:
                np.testing.assert_allclose(anomalies(moving[1], x, mode=mode, engine=engine), expected, rtol=0.02)
            answers = [chip.predict(sample, mode) for sample in x]
            np.testing.assert_allclose([answer.anomaly for answer in answers], expected, rtol=1e-3)
            assert [answer.unknown for answer in answers] == list(expected > 1)
            assert all(answer.label for answer in answers)


def test_tflite_micro_gives_it_too(moving, broken):
    runtime, (graph,) = pytest.importorskip("tflite_micro").runtime, moving[0].checkpoint.int8().segments("one-pass")
    interpreter = runtime.Interpreter.from_bytes(write_tflite(graph, micro=True)[0], arena_size=1 << 20)
    for x in broken[:1], movements(1, 2)[0]:
        interpreter.set_input(x, 0)
        interpreter.invoke()
        assert interpreter.get_output(1)[0] == pytest.approx(anomalies(moving[1], x), rel=0.05)


def test_a_row_is_unknown_by_each_columns_own_unit_and_by_how_columns_go_together(tmp_path):
    random, y = np.random.default_rng(0), np.arange(600) % 2
    load = random.normal(size=600) + 3 * y
    x = np.c_[230 + 0.01 * random.normal(size=600), 1000 * load, load + 0.05 * random.normal(size=600), np.ones(600)]
    folder = ffexport.export(fftrain.fit(x, y, epochs=2), "host", tmp_path / "bundle").folder
    rows = np.float32(
        [[230, 1000, 1, 1], [230, 1000, 1, 1.01], [230.1, 1000, 1, 1], [230, 2500, 0, 1], [230, 1e18, 1, 1]]
    )
    for engine in ENGINES:
        results = ffruntime.load(folder, engine=engine).predict_batch(rows)
        assert [result.unknown for result in results] == [False, False, True, True, True]


def test_a_rare_class_that_varies_widely_keeps_its_label(tmp_path):
    random, y = np.random.default_rng(0), (np.arange(8000) % 200 == 0).astype(int)
    x = random.normal(size=(8000, 4)) * (1 + 4 * y[:, None]) + 20 * y[:, None]
    trained = fftrain.fit(x[:6000], y[:6000], epochs=1)
    folder, x, y = ffexport.export(trained, "host", tmp_path / "bundle").folder, x[6000:], y[6000:]
    assert np.mean(anomalies(folder, x[y == 1]) > 1) <= 0.3
    assert anomalies(folder, -5 * x[y == 1]).min() > 1


def test_an_unknown_sample_has_no_label_unless_that_is_asked_for(cli, bundle_of, digits, tmp_path):
    folder, file = bundle_of("energy"), tmp_path / "blank.npy"
    result = ffruntime.load(folder).predict(NONSENSE[1])
    assert (result.label, result.unknown, result.index) == (None, True, result.scores.argmax())
    assert ffruntime.load(folder, label_unknown=True).predict(NONSENSE[1])[:2] == (str(result.index), result.index)
    np.save(file, NONSENSE[1:2])
    answer = cli.json(main, "predict", folder, file)
    assert (answer["label"], answer["unknown"], answer["anomaly"]) == (None, True, pytest.approx(result.anomaly))
    assert "\t(unknown)\t" in cli(main, "predict", folder, file).stdout
    assert cli.json(main, "predict", folder, file, "--label-unknown")["label"] == str(result.index)

    np.savez(tmp_path / "both.npz", x=[NONSENSE[1], *digits.train.x[:3]], y=[result.index, *digits.train.y[:3]])
    scored = cli.json(main, "eval", folder, tmp_path / "both.npz")
    assert (scored["unknown"], scored["error"]) == (25, 0)


def test_a_score_that_overflows_is_still_json(cli, moving, tmp_path):
    np.save(tmp_path / "huge.npy", 1e30 * movements(1, 0)[0])
    line = cli(main, "predict", moving[1], tmp_path / "huge.npy", "--json").stdout
    assert json.loads(line, parse_constant=pytest.fail)["unknown"]


def test_stock_tools_find_scores_first_and_anomaly_by_name(bundle_of):
    folder, x = bundle_of("energy"), NONSENSE[:1]
    interpreter = Interpreter(model_path=str(folder / "model.tflite"))
    assert [output["name"] for output in interpreter.get_output_details()][:2] == ["scores", "anomaly"]
    scores, anomaly, *_ = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"input": NONSENSE})
    assert (scores.shape, anomaly.shape) == ((4, 10), (4, 1))
    assert interpreter.get_signature_runner()(input=x)["anomaly"] == pytest.approx(anomaly[:1], rel=0.02)


def test_a_checkpoint_without_a_detector_knows_everything(checkpoint_of, tmp_path):
    checkpoint = read_checkpoint(checkpoint_of("energy"))
    older = fftrain.Trained(replace(checkpoint, network=replace(checkpoint.network, detector=())))
    result = ffruntime.load(ffexport.export(older, "host", tmp_path / "bundle").folder).predict(NONSENSE[1])
    assert (result.anomaly, result.unknown, result.label) == (None, False, str(result.index))


@pytest.mark.parametrize("name", ["energy", "group", "backprop"])
def test_the_last_readouts_statistics_classify_by_themselves(name, checkpoint_of, digits):
    network = read_checkpoint(checkpoint_of(name)).int8()
    *_, tensor = readout_features(network).values()
    features = pooled(network, tensor, execute(network.graph([tensor]), {INPUT: digits.test.x})[tensor])
    assert np.mean(gaussians_of(network, tensor).distances(features).argmin(axis=1) == digits.test.y) > 0.9


@pytest.mark.parametrize(
    ("name", "released"), [("fast", "d9d154a7e52da69c"), ("nano", "308d5035d63392b4"), ("tiny", "d404859349d542ff")]
)
def test_the_committed_models_know_a_covered_lens_and_keep_the_id_that_saved_state_needs(name, released):
    checkpoint = read_checkpoint(Path(__file__).parents[2] / f"models/cifar10-{name}.pt")
    dark = np.random.default_rng(0).normal(15, 3, (4, 32, 32, 3)).clip(0).astype(np.uint8)
    assert execute(checkpoint.int8().graph(["anomaly"]), {INPUT: dark})["anomaly"].min() > 1
    assert checkpoint.model_id("int8") == released
