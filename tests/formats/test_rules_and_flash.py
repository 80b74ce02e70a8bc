"""What version 0.1 wrote for each rule opens whole, answers as it did, and learns on: on Linux and on a chip.

The archives are never made anew. Each model's folder holds its checkpoint, a bundle, images of a chip's two flash
slots, and the answers that all these gave. In 1-rules the bundle has a learned generation, `stats` has recoloured the
first layer in flash, and the answers are for the first of the samples. In 1-streams each state has seen 300 rows, and
the answers are for the first of the rows that follow.
"""

import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ffexport
import ffruntime
import fftrain
from ffruntime.data import Samples
from ffruntime.engines import ENGINES
from fftrain.training.familiar import grouped, with_class_statistics

pytest_plugins = ["c_fixtures"]

RULES = ("energy", "group", "hinton", "hinton-pixels", "mfan", "mfan-numbers")
FORECASTERS, WINDOW = ("dense", "conv"), 8


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for name in "1-rules.tar.xz", "1-streams.tar.xz":
        with tarfile.open(Path(__file__).with_name(name)) as archive:
            archive.extraction_filter = lambda member, _: member  # it is our own
            archive.extractall(folder)
    return folder


@pytest.fixture
def old(unpacked, name, tmp_path):
    """A model's own copy of its folder, and its answers."""
    folder = shutil.copytree(unpacked / name, tmp_path / name)
    return SimpleNamespace(folder=folder, **json.loads((folder / "answers.json").read_text()))


@pytest.fixture
def samples(unpacked, name):
    """Frames, and new targets for them that no model has learned yet."""
    saved = np.load(unpacked / "samples.npz")
    if name == "mfan-numbers":
        return saved["x"].astype(np.float32) / 64 - 2, saved["numbers"] * np.float32([1, -1])
    return saved["x"], (saved["classes"] + 1) % 3


@pytest.fixture
def rows(unpacked):
    return np.load(unpacked / "rows.npy")


def assert_answers(predict, x, wanted, tolerance=1e-4):
    """The tolerance is a share of the largest score."""
    found = [predict(sample).scores for sample in x[: len(wanted)]]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def error(predict, x, y):
    scores = np.array([predict(sample).scores for sample in x])
    return np.abs(scores - y).mean() if y.ndim > 1 else np.mean(scores.argmax(axis=1) != y)


def errors_by_pass(forecast, rows):
    """Over a wave that is twice as fast as any that the forecaster has seen. Without learning, all are equal."""
    fast = rows[::2]
    return [np.abs(np.array(forecast(fast))[WINDOW:-1, 0] - fast[WINDOW + 1 :, 0]).mean() for _ in range(8)]


def firmware(builder, old):
    checkpoint = fftrain.load(old.folder / "model.pt").checkpoint
    return builder.build(checkpoint.int8(), old.board, checkpoint.model_id("int8"))


@pytest.mark.parametrize("name", RULES + FORECASTERS)
def test_a_checkpoint_that_is_saved_again_keeps_its_model_id(old):
    for _ in range(3):
        trained = fftrain.load(old.folder / "model.pt")
        assert trained.checkpoint.model_id("int8") == old.model_id
        trained.save(old.folder / "model.pt")


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_checkpoint_answers_and_exports_as_the_same_model(old, samples, saved_again):
    x, path = samples[0], old.folder / "model.pt"
    if saved_again:
        fftrain.load(path).save(path)
    assert fftrain.load(path).scores(x[: len(old.float)]) == pytest.approx(np.array(old.float), abs=1e-3)
    again = ffexport.export(path, "rpi", old.folder / "again").folder
    for mode, wanted in old.exported.items():
        assert_answers(ffruntime.load(again, mode, "numpy").predict, x, wanted)
        learned = ffruntime.load(again, mode, "numpy", state=old.folder / "bundle/state")
        assert_answers(learned.predict, x, old.learned[mode])


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_bundle_answers_as_exported_and_as_learned(old, samples, engine):
    for state, answers in (old.folder / "none", old.exported), (None, old.learned):
        for mode, wanted in answers.items():
            model = ffruntime.load(old.folder / "bundle", mode, engine, state=state)
            assert_answers(model.predict, samples[0], wanted, 1e-4 if engine == "numpy" else 0.03)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("level", ["readout", "layers"])
def test_a_generation_learns_on_with_labels(old, samples, level):
    model = ffruntime.load(old.folder / "bundle")
    before = error(model.predict, *samples)
    assert model.finetune(*samples, level=level, force=True).generation == 2
    assert error(ffruntime.load(old.folder / "bundle").predict, *samples) < 0.75 * before


@pytest.mark.parametrize("name", RULES[:-1])
def test_a_generation_learns_on_without_labels(old, samples):
    model, darker, y = ffruntime.load(old.folder / "bundle"), samples[0] // np.uint8([1, 2, 3]), (samples[1] - 1) % 3
    before = error(model.predict, darker, y)
    assert model.finetune(darker, level="stats", force=True).generation == 2
    assert error(model.predict, darker, y) < before / 2


@pytest.mark.parametrize("name", RULES)
def test_new_firmware_loads_the_old_flash_and_learns_on(plain, old, samples):
    x, y = samples
    with firmware(plain, old) as host:
        for level, wanted in old.flash.items():
            host.init(level)
            host.flash((old.folder / f"{level}.flash").read_bytes())
            assert host.load() == "OK"
            assert_answers(host.predict, x, wanted)
        before = error(host.predict, x, y)
        for _ in range(3):
            host.learn_readout(x, y)
        assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
        assert error(host.predict, x, y) < 0.75 * before


@pytest.mark.parametrize("name", ["energy", "hinton"])
def test_the_old_flash_loads_from_either_slot_once_a_checkpoint_has_class_statistics(plain, old, samples):
    checkpoint, (x, y) = fftrain.load(old.folder / "model.pt").checkpoint, samples
    network = with_class_statistics(checkpoint, grouped(Samples(x, (y - 1) % 3))).int8()
    image = (old.folder / "readout.flash").read_bytes()
    board = old.folder / "roomy.toml"
    board.write_text(f'extends = "{old.board}"\nspare_classes = 30')
    with plain.build(network, str(board), checkpoint.model_id("int8")) as host:
        assert 2 * host.defines["SLOT_BYTES"] > len(image)
        for content in image, image[len(image) // 2 :] + image[: len(image) // 2]:
            host.init("readout")
            host.flash(content.ljust(2 * host.defines["SLOT_BYTES"], b"\xff"))
            assert host.load() == "OK"
            assert_answers(host.predict, x, old.flash["readout"])
            assert (host.teach(x[:1], "new"), host.save(), host.load()) == (["OK"], "OK", "OK")
            assert (host.taught()[0], host.roll_back(), host.taught()[0]) == ("new", "OK", "")
            assert_answers(host.predict, x, old.flash["readout"])


@pytest.mark.parametrize("name", FORECASTERS)
@pytest.mark.parametrize("update", ["kalman", "paper"])
@pytest.mark.parametrize("exported_again", [False, True])
def test_a_stream_continues_and_learns_on(old, rows, update, exported_again):
    bundle = old.folder / "bundle"
    if exported_again:
        bundle = ffexport.export(old.folder / "model.pt", "rpi", old.folder / "again").folder
    with ffruntime.Forecaster(bundle, old.folder / update, update) as forecaster:
        assert forecaster.step(rows[0]).values == pytest.approx(old.streams[update], abs=1e-3)
        errors = errors_by_pass(lambda rows: [forecaster.step(row).values for row in rows], rows)
    assert errors[-1] < 0.95 * errors[0]


@pytest.mark.parametrize("name", FORECASTERS)
def test_a_new_forecasting_firmware_loads_the_old_flash_and_learns_on(plain, old, rows):
    with firmware(plain, old) as host:
        host.init("stream")
        host.flash((old.folder / "stream.flash").read_bytes())
        assert host.load() == "OK"
        assert host.forecast(rows[:WINDOW])[-1] == pytest.approx(old.flash, abs=0.01)
        errors = errors_by_pass(host.forecast, rows)
        assert errors[-1] < 0.95 * errors[0]
        assert (host.save(), host.init("stream"), host.load()) == ("OK", None, "OK")
