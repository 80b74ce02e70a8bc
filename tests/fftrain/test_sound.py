"""Training on sound in made-up rooms."""

import numpy as np
import pytest

import fftrain
from ffruntime.data import ReadOptions, load_dataset
from ffruntime.errors import OptionError
from fftrain.cli import main
from fftrain.training.events import with_events
from fftrain.training.loop import Trainer
from fftrain.training.sound.classes import powers_of
from fftrain.training.sound.room import Room
from sounds import GLIDES, RATE, folder_of, machine, spoken

WORDS = dict.fromkeys(GLIDES, spoken)


def room_of(folder, makers, background=()):
    dataset = with_events(load_dataset(folder_of(folder, makers)), background, None)
    return Room(dataset.preprocessing.sound, dataset.task, dataset.train), dataset


def heard(room, dataset, label, count=400):
    """Batches of one class, and the names that they are given."""
    rows = np.resize(np.flatnonzero(dataset.train.y == dataset.task.labels.index(label)), count)
    x, y = room.batch(dataset.train.x[rows], dataset.train.y[rows], np.random.default_rng(0))
    return powers_of(x, room.sound), np.array(dataset.task.labels)[y]


def whistle(_, random):
    return 0.1 * np.sin(2 * np.pi * 3600 * np.arange(RATE // 2) / RATE + random.random())


def test_a_word_is_whole_and_what_is_not_goes_to_the_background(tmp_path):
    others = {
        "unknown": lambda _, random: spoken("high", random)[::-1],
        "silence": lambda _, r: r.normal(0, 0.01, 4000),
    }
    room, dataset = room_of(tmp_path, WORDS | others)
    powers, names = heard(room, dataset, "up")
    assert set(names) == {"up", "unknown", "silence"} and 0.7 < np.mean(names == "up") < 0.9
    loudness = powers.sum(axis=2) / powers.sum(axis=(1, 2))[:, None]
    off_centre = abs(loudness @ np.linspace(-1, 1, room.sound.frames))
    assert np.median(off_centre[names == "unknown"]) > 2 * np.median(off_centre[names == "up"]) > 0.2
    assert dataset.task.events.background == ("silence", "unknown") and not dataset.task.events.lasting


def test_the_users_background_is_mixed_into_the_words(tmp_path):
    def share_with_whistle(background):
        room, dataset = room_of(tmp_path / str(background), WORDS | {"kettle": whistle}, background)
        powers, names = heard(room, dataset, "up")
        floor = np.median(powers[names == "up"], axis=1)
        return np.mean(floor[:, -2:].sum(axis=1) > 0.8 * floor.sum(axis=1) + 1e-9), set(names)

    (mixed, _), (unmixed, names) = share_with_whistle(["Kettle"]), share_with_whistle([])
    assert mixed > 0.15 > 0.03 > unmixed
    assert names == {"up", "down", "high", "kettle"}  # a part of a word gets any label


@pytest.mark.parametrize(
    "line", ["data --background up down", "--background up down data", "data --background up --background down"]
)
def test_several_labels_may_follow_one_background(tmp_path, monkeypatch, cli, line):
    folder_of(tmp_path / "data", WORDS)
    monkeypatch.chdir(tmp_path)
    cli.json(main, *line.split(), "--model", "8p", "--epochs", 1)
    assert fftrain.load("model.pt").checkpoint.network.task.events.background == ("down", "up")


def test_a_background_label_is_not_taken_for_the_folder_of_its_name(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(folder_of(tmp_path / "data", WORDS))
    cli.json(main, ".", "--background", "up", "down", "--model", "8p", "--epochs", 1, "-o", tmp_path / "model.pt")
    assert fftrain.load(tmp_path / "model.pt").checkpoint.network.task.events.background == ("down", "up")


def test_training_says_so_if_no_class_is_background(tmp_path):
    dataset = load_dataset(folder_of(tmp_path, WORDS))
    assert "'unknown'" in with_events(dataset, (), None).account.remarks[-1]
    assert "'unknown'" not in str(with_events(dataset, "up", None).account.remarks)


def test_pitch_varies_only_in_a_class_whose_clips_differ_in_it(tmp_path):
    def beep(_, random):
        return np.pad(0.3 * np.sin(2 * np.pi * 1000 * np.arange(1000) / RATE), 1500)

    room, dataset = room_of(tmp_path, WORDS | {"beep": beep})
    reach = dict(zip(dataset.task.labels, room.classes.pitch_spread, strict=True))
    assert reach["beep"] < 0.01 < 0.1 < reach["up"]


def test_machines_that_differ_by_a_faint_noise_are_told_apart(tmp_path):
    data = folder_of(tmp_path, {"sound": machine, "leak": machine})
    trained, random = fftrain.fit(data, model="8k5p,8p", epochs=15), np.random.default_rng(1)
    assert trained.checkpoint.network.task.events.lasting
    for index, name in enumerate(trained.labels):
        assert trained.scores([machine(name, random) for _ in range(20)])[:, index].min() > 0.8


def test_a_resumed_run_is_the_same_run(tmp_path, monkeypatch):
    data, options = folder_of(tmp_path / "data", WORDS, takes=8), {"model": "8p,8p", "epochs": 3, "device": "cpu"}
    whole, run_epoch = fftrain.fit(data, **options), Trainer.run_epoch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", lambda self, bar: _stop() if self.history else run_epoch(self, bar))
        fftrain.fit(data, output=tmp_path / "model.pt", **options)
    resumed = fftrain.fit(data, output=tmp_path / "model.pt", resume=True, **options)
    assert resumed.checkpoint.checksum == whole.checkpoint.checksum


def _stop():
    raise KeyboardInterrupt


@pytest.mark.parametrize("clip", [0.02, 0.1, 3])
def test_odd_clips_give_finite_batches(tmp_path, clip):
    makers = WORDS | {"silence": lambda *_: np.zeros(RATE // 2), "faint": lambda _, r: 1e-3 * spoken("up", r)}
    dataset = with_events(load_dataset(folder_of(tmp_path, makers, 3), ReadOptions(clip=clip)), (), None)
    room, random = Room(dataset.preprocessing.sound, dataset.task, dataset.train), np.random.default_rng(0)
    for rows in slice(None), slice(1):
        x, y = dataset.train.x[rows], dataset.train.y[rows]
        assert np.isfinite(room.batch(x, y, random)[0]).all() and np.isfinite(room.scenes(x, y, random)).all()


def test_background_is_kept_when_training_goes_on_and_needs_classes(tmp_path, stripes):
    first = fftrain.fit(*stripes, model="4p", epochs=1, background=["1"])
    assert fftrain.fit(*stripes, model=first, epochs=1).checkpoint.network.task.events.background == ("1",)
    with pytest.raises(OptionError, match="holds numbers"):
        fftrain.fit(stripes[0], stripes[1] + 0.5, background="1")
