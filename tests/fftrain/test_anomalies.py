"""Anomaly models, from normal data to the answers of a bundle, and what they learn on a device."""

import json

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

import ffexport
import ffruntime
import fftrain
from ffruntime.anomaly.figures import Detection
from ffruntime.cli import main as ffrun
from ffruntime.errors import DataError, OptionError
from machines import RATE, hum, room, write_cloth, write_log
from made_up_weights import write_weights

NAMES = ["temperature", "pressure", "valve"]


def exported(data, folder, **options):
    trained = fftrain.fit(data, task="anomaly", output=folder / "model.pt", **options)
    return ffexport.export(folder / "model.pt", "rpi", folder / "bundle").folder, trained


def lines(*words):
    result = CliRunner().invoke(ffrun, [*map(str, words), "--json"])
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def pieces(model, values):
    size = model.preprocessing.sound.clip if model.preprocessing.sound else model.preprocessing.shape[1]
    return [values[start : start + size] for start in range(0, len(values) - size + 1, size)]


def alarms(model, values):
    return np.mean([model.predict(piece).unknown for piece in pieces(model, values)])


@pytest.fixture(scope="module", params=["csv", "wav"])
def machine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    (folder / "data").mkdir()
    if request.param == "csv":
        write_log(folder / "data/run.csv", hum(7, 0), ["shake"], 1 / RATE)
    else:
        soundfile.write(folder / "data/run.wav", hum(30, 0), RATE)
    return exported(folder / "data", folder)[0]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("room")
    return exported(write_log(folder / "log.csv", room(8, 0), NAMES, 600), folder, report=folder / "report.html")[0]


@pytest.mark.parametrize("fault", ["whine", "knocks", "loud"])
def test_a_machines_faults_are_found(machine, fault):
    model = ffruntime.load(machine)
    assert alarms(model, hum(20, 1)) <= 0.05 and alarms(model, hum(5, 2, fault)) == 1


def test_the_engines_agree_and_the_band_is_named(machine):
    models = [ffruntime.load(machine, engine=engine) for engine in ("numpy", "litert", "onnxruntime")]
    piece = pieces(models[0], hum(1, 3, "whine"))[0]
    results = [model.predict(piece) for model in models]
    assert [result.anomaly for result in results] == pytest.approx([results[0].anomaly] * 3, rel=1e-3)
    low, high = models[0].explain(piece)[0].band
    assert results[0].label is None and low <= 1500 <= high


def test_a_new_normal_is_learned_and_rolled_back(machine, tmp_path):
    model = ffruntime.load(machine, state=tmp_path)
    moved = {"pitch": 170, "level": 0.2}
    assert alarms(model, hum(3, 4, **moved)) == 1
    assert model.finetune(pieces(model, hum(30, 5, **moved))).levels == ("normal",)
    assert alarms(model, hum(20, 6, **moved)) <= 0.05 and alarms(model, hum(3, 7, "whine", **moved)) == 1
    lines("rollback", machine, "--state", tmp_path)
    assert model.reload() and alarms(model, hum(3, 4, **moved)) == 1


def test_offsets_count_in_a_log_and_the_channel_is_named(logged, tmp_path):
    later = room(4, 1)
    later[144:288, 0] += 8
    later[288:432, 2] = 1
    path = write_log(tmp_path / "later.csv", later, NAMES, 600, label=["ok"] * 144 + ["bad"] * 288 + ["ok"] * 144)
    answers = lines("predict", logged, path)
    assert [answer["odd"][0]["what"] for answer in answers[12:36:12]] == ["temperature is high", "valve is high"]
    assert answers[0]["label"] == "normal" and answers[0]["odd"] == []
    (figures,) = lines("eval", logged, path)
    assert (figures["auc"], figures["missed"]) == (1, 0) and figures["false_alarms"] <= 3
    assert np.sum(list(figures["histogram"].values())) == figures["samples"]
    assert "false alarms" in (logged.parent / "report.html").read_text()

    streamed = lines("stream", logged, path)
    assert len(streamed) == len(later) and streamed[200]["unknown"] and not streamed[100]["unknown"]
    (event,) = lines("stream", logged, path, "--events")
    assert event["label"] == "anomaly" and abs(event["time"] / 600 - 144) < 15 and abs(event["end"] / 600 - 432) < 15


def test_a_reading_that_overflows_is_an_anomaly_of_its_channel(logged):
    model, window = ffruntime.load(logged), room(1, 4)[:12]
    window[5, 1] = 1e30
    result = model.predict(window)
    assert result.unknown and result.confidence == 1 and model.explain(window)[0].channel == "pressure"


def test_a_channel_that_is_still_warming_up_may_go_on():
    random = np.random.default_rng(0)
    rows = np.column_stack([np.linspace(20, 26, 900) + random.normal(0, 0.02, 900), random.normal(5, 0.1, 900)])
    windows = np.lib.stride_tricks.sliding_window_view(rows, (12, 2))[:, 0]
    scores = fftrain.fit(windows[:400:4], task="anomaly").anomalies
    assert np.mean(scores(windows[400:]) > 1) < 0.05 and np.mean(scores(windows[400:] + np.array([0, 0.5])) > 1) == 1


def test_marked_faults_move_the_threshold_but_not_into_the_normal_samples(logged, tmp_path):
    model, usual = ffruntime.load(logged, state=tmp_path), room(20, 2)
    mild = usual + np.array([0, 22, 0])
    missed = [piece for piece in pieces(model, mild[:720]) if not model.predict(piece).unknown]
    before, marked = alarms(model, mild[720:]), sorted(missed, key=lambda piece: model.predict(piece).anomaly)[-3:]
    assert model.finetune(marked, ["fault"] * 3).levels == ("threshold",)
    assert all(model.predict(piece).unknown for piece in marked)
    assert alarms(model, mild[720:]) > before + 0.05 and alarms(model, usual) <= 0.08

    calmest = min(pieces(model, usual), key=lambda piece: model.predict(piece).anomaly)
    update = model.finetune([calmest], ["fault"])
    assert not update.kept and "stay missed" in update.reason


def test_a_few_or_stuck_samples_make_no_new_normal(logged, tmp_path):
    model = ffruntime.load(logged, state=tmp_path)
    assert "10 normal samples or more" in model.finetune(pieces(model, room(1, 3))[:4]).reason
    short = write_log(tmp_path / "short.csv", room(1, 3)[:50], NAMES, 600)
    assert "that of 4." in CliRunner().invoke(ffrun, ["finetune", str(logged), str(short), "--dry-run"]).output
    assert "stuck" in model.finetune(np.ones((30, 12, 3))).reason
    assert model.generation == 0
    with pytest.raises(OptionError, match="as a whole"):
        model.finetune(np.ones((30, 12, 3)), level="layers")


def test_a_table_row_is_odd_if_its_columns_disagree():
    height = np.random.default_rng(0).normal(170, 10, (2, 600))
    rows = np.column_stack([height[0], height[0] * 0.4 + (height[1] - 170) / 10])
    trained = fftrain.fit(np.vstack([rows, [[185, 62]]]), ["ok"] * 600 + ["typo"], task="anomaly", normal="ok")
    found = trained.summary.detections["held-out"]
    assert trained.summary.samples["train"] == 600 and found.missed == 0 and found.false_alarms < 2
    assert trained.anomalies([[185, 74]]) < 1


def test_a_stain_is_found_and_placed(tmp_path):
    write_cloth(tmp_path / "cloth/train/good", 30, 0), write_cloth(tmp_path / "cloth/test/good", 6, 1)
    stained = write_cloth(tmp_path / "cloth/test/stain", 3, 2, stain=(0.75, 0.25))
    options = {"model": "mobilenet", "weights": write_weights(tmp_path / "weights"), "input_size": 96}
    bundle, trained = exported(tmp_path / "cloth", tmp_path, max_macs=7.4e5, **options)
    assert len(trained.checkpoint.network.layers) < 4  # later layers of random weights no longer tell places apart
    assert trained.summary.detections["test"].auc == 1 and "Apache" in trained.summary.settings.notice
    for answer in lines("predict", bundle, stained):
        assert answer["odd"][0]["place"] == pytest.approx([0.75, 0.25], abs=0.2)
    assert lines("finetune", bundle, write_cloth(tmp_path / "new", 12, 3, stain=(0.75, 0.25)))[0]["kept"]
    assert not any(answer["unknown"] for answer in lines("predict", bundle, stained))


@pytest.mark.parametrize(
    ("count", "options", "words"),
    [
        (5, {}, "too few"),
        (50, {"epochs": 3}, "--epochs"),
        (50, {"model": "nano"}, "only for photos"),
        (50, {"max_ram": 100}, "--max-ram"),
    ],
)
def test_what_cannot_work_is_refused(count, options, words):
    with pytest.raises((DataError, OptionError), match=words):
        fftrain.fit(np.random.default_rng(0).normal(size=(count, 3)), task="anomaly", **options)


def test_an_array_that_may_be_a_recording_is_not_silently_a_table(caplog):
    with pytest.raises(DataError, match="save it as CSV"):
        fftrain.fit(hum(1, 0), task="anomaly")
    with caplog.at_level("INFO", "ffedge"):
        model = fftrain.fit(room(1, 0), task="anomaly")
    assert "Each row is judged alone" in caplog.text and model.checkpoint.network.preprocessing.kind == "table"


def test_a_logger_that_keeps_skipping_a_row_is_told_of_once(logged, tmp_path):
    log = write_log(tmp_path / "skips.csv", room(1, 4), NAMES, 600)
    log.write_text("".join(line for row, line in enumerate(log.read_text().splitlines(True)) if row % 30 != 29))
    result = CliRunner().invoke(ffrun, ["stream", str(logged), str(log), "--events"])
    assert result.exit_code == 0 and result.output.count("rows are missing") == 1


def test_eval_says_that_it_takes_samples_without_labels_as_normal(logged, tmp_path):
    result = CliRunner().invoke(
        ffrun, ["eval", str(logged), str(write_log(tmp_path / "a.csv", room(1, 4), NAMES, 600))]
    )
    assert "counts as normal" in result.output


def test_the_auc_is_scikit_learns_even_with_ties():
    scores, y = np.random.default_rng(0).integers(0, 4, (2, 200))
    assert Detection.of(scores + y / 2, y).auc == pytest.approx(roc_auc_score(y > 0, scores + y / 2))
