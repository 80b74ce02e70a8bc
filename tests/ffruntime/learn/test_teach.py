"""Classes that are taught on the device."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import ffexport
import ffruntime
import fftrain
from ffruntime.bundle import store
from ffruntime.cli import main as ffrun
from ffruntime.engines import ENGINES
from ffruntime.graph.network import MODES
from ffruntime.graph.taught import DetectorSpace


@pytest.fixture(scope="module")
def exported(digits, tmp_path_factory):
    """A model of the digits 0 to 7."""
    old = digits.train.y < 8
    trained = fftrain.fit(digits.train.x[old], digits.train.y[old], model="16,24p,32", epochs=6, device="cpu")
    return ffexport.export(trained, "rpi", tmp_path_factory.mktemp("eight") / "bundle").folder


@pytest.fixture
def model(exported, tmp_path):
    return ffruntime.load(shutil.copytree(exported, tmp_path / "bundle"))


@pytest.fixture
def takes(digits):
    return lambda digit: digits.train.x[digits.train.y == digit][::7][:16]


def teach(model, frames, label):
    return model.finetune(frames, [label] * len(frames), add_classes=True)


def share(model, x, label):
    return np.mean([result.label == label for result in model.predict_batch(x)])


def old_error(model, digits, change=lambda x: x):
    old = digits.test.y < 8
    return 100 * np.mean(
        [result.index for result in model.predict_batch(change(digits.test.x[old]))] != digits.test.y[old]
    )


def test_every_mode_engine_and_process_sees_a_taught_class(model, digits, takes, tmp_path):
    before, nines = old_error(model, digits), digits.test.x[digits.test.y == 9]
    update = teach(model, takes(9), "nine")
    assert (update.kept, update.levels, update.taught) == (True, ("classes",), {"nine": 16})
    assert model.labels[8:] == ("nine",) and old_error(model, digits) < before + 3
    for options in [{"mode": mode} for mode in MODES] + [{"engine": engine} for engine in ENGINES]:
        assert share(ffruntime.load(model.state.export, **options), nines, "nine") > 0.7
    result = model.predict(takes(9)[0])
    assert result.index == result.scores.argmax() == 8 and result.scores.sum() == pytest.approx(1)
    np.save(tmp_path / "x.npy", takes(9)[:1])
    assert b"nine" in subprocess.check_output([sys.executable, model.state.export, "predict", tmp_path / "x.npy"])


def test_the_order_of_the_samples_does_not_matter(model, exported, takes, tmp_path):
    teach(model, takes(9), "nine")
    other = ffruntime.load(exported, state=tmp_path / "other")
    for part in takes(9)[:5:-1], takes(9)[1:6], takes(9)[:1]:
        teach(other, part, "nine")
    for frame in takes(8):
        np.testing.assert_allclose(other.predict(frame).scores, model.predict(frame).scores, atol=0.02)


def test_frames_of_one_scene_count_once(model, takes):
    teach(model, takes(9)[:4].repeat([30, 1, 1, 1], axis=0), "nine")
    assert model.bundle.taught.counts == pytest.approx([4])


def test_one_view_is_said_to_be_too_few(model, takes):
    assert "count as 1." in teach(model, takes(9)[:1].repeat(10, axis=0), "nine").reason
    assert "count as" not in teach(model, takes(9), "nine").reason


def test_a_new_class_is_named_by_its_folder_whatever_its_files_are_called(cli, model, takes, tmp_path):
    teach(model, takes(8), "eight")
    (tmp_path / "data/nine").mkdir(parents=True)
    for index, frame in enumerate(takes(9)):
        Image.fromarray(frame[:, :, 0]).save(tmp_path / f"data/nine/eight_{index}.png")
    assert cli.json(ffrun, "finetune", model.state.export, tmp_path / "data", "--add-classes")["taught"] == {"nine": 16}


def test_a_taught_class_stays_where_it_is_when_the_detector_widens(model):
    network = model.bundle.network
    wider = {**network.parameters, "anomaly.weights": network.parameters["anomaly.weights"] / 9}
    distance = network.detector[-1]
    tensors = {distance.inputs[0]: distance.array(network.parameters, "means")}
    before, after = (DetectorSpace(each).points(tensors) for each in (network, replace(network, parameters=wider)))
    np.testing.assert_allclose(after, before)


def test_a_taught_class_is_known_and_nonsense_is_not(model):
    random = np.random.default_rng(0)
    bars = np.tile([[30], [220]], (60, 4, 1, 8)).reshape(60, 8, 8, 1) + random.integers(0, 30, (60, 8, 8, 1))
    bars, blanks = bars.astype(np.uint8), np.full((2, 8, 8, 1), [[[[0]]], [[[255]]]], np.uint8)
    assert share(model, bars, None) == 1
    teach(model, bars[:20], "bars")
    assert share(model, bars[20:], "bars") > 0.9 and share(model, blanks, None) == 1


@pytest.mark.parametrize("level", ["stats", "readout", "layers"])
def test_a_taught_class_survives_other_updates(model, digits, takes, level):
    def change(x):
        return x // 3 + 60 if level == "stats" else x

    old, nines = np.flatnonzero(digits.train.y < 8)[::8], digits.test.x[digits.test.y == 9]
    teach(model, takes(9), "nine")
    assert level in model.finetune(change(digits.train.x[old]), digits.train.y[old], level=level, force=True).levels
    assert share(model, change(nines), "nine") > 0.6 and old_error(model, digits, change) < 10
    if level == "stats":
        assert model.finetune(digits.train.x[old]).levels == ("export",)
        assert share(model, nines, "nine") > 0.7


def test_without_the_option_only_samples_that_fit_are_added(model, takes):
    teach(model, takes(9)[:8], "nine")
    assert model.finetune(takes(9)[8:], ["Nine"] * 8).taught == {"nine": 8}
    update = model.finetune(takes(4), ["nine"] * 16)
    assert not update.kept and "look unlike" in update.reason
    assert "hard to tell from '4'" in teach(model, takes(4), "for").reason


def test_the_commands_teach_show_forget_and_roll_back(cli, model, takes, tmp_path):
    bundle, data = model.state.export, tmp_path / "data"
    for index, frame in enumerate(takes(9)):
        (data / f"nine/scene{index % 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame[:, :, 0]).save(data / f"nine/scene{index % 4}/{index}.png")
    assert "--add-classes" in cli.error(ffrun, "finetune", bundle, data)
    assert not cli.json(ffrun, "finetune", bundle, data, "--add-classes", "--dry-run")["kept"]
    assert "Kept: taught 'nine' from 16" in cli(ffrun, "finetune", bundle, data, "--add-classes").stdout
    teach(model, takes(8), "eight")
    assert "will not see the taught classes: 'nine', 'eight'" in cli(ffrun, "status", bundle).stdout
    assert "+eight" in cli(ffrun, "status", bundle).stdout
    assert cli.json(ffrun, "eval", bundle, data)["recall"]["nine"] > 80
    assert "was taught 'nine', 'eight'" in cli.error(ffrun, "forget", bundle, "3")
    assert cli.json(ffrun, "forget", bundle, "nine")["forgotten"] == ["nine"]
    assert model.reload() and model.labels[8:] == ("eight",) and share(model, takes(8), "eight") > 0.8
    assert model.forget("eight").kept and len(model.predict(takes(8)[0]).scores) == 8
    cli(ffrun, "rollback", bundle, "--to", 1)
    assert cli.json(ffrun, "status", bundle)["taught"] == ["nine"]


def test_bad_lessons_name_the_fix(model, takes):
    with pytest.raises(ffruntime.DataError, match="folder of its name"):
        model.finetune(takes(9), add_classes=True)
    with pytest.raises(ffruntime.DataError, match="empty"):
        teach(model, takes(9), " ")
    assert model.finetune(takes(9), ["Nine", "nine"] * 8, add_classes=True).taught == {"Nine": 16}


def test_a_kill_leaves_the_old_classes(model, takes, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    teach(model, takes(9), "nine")
    for step in "write_synced", "replace_file":
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(store, step, killed)
            teach(model, takes(8), "eight")
        assert ffruntime.load(model.state.export).labels[8:] == ("nine",)
    assert teach(model, takes(8), "eight").kept and model.labels[8:] == ("nine", "eight")


@pytest.mark.parametrize("rule", ["backprop", "group", "hinton", "mfan"])
def test_every_rule_can_be_taught(rule, own_bundle, digits):
    model, threes = ffruntime.load(own_bundle(rule)), np.rot90(digits.train.x[digits.train.y == 3], 1, (1, 2))
    teach(model, threes[::8], "fallen")
    assert np.mean([result.index == 10 for result in model.predict_batch(threes)]) > 0.7
