"""What ffprofile and ffexport say of a model that is always on."""

import json
import math
from dataclasses import replace

import pytest
from click.testing import CliRunner

import ffexport
import fftrain
from c_listener import listening_network, sound_network
from ffboards import load_board
from ffexport.profile.cli import main
from ffexport.profile.target import profile_target
from ffruntime.errors import OptionError
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import LogMel
from sounds import GLIDES, folder_of, spoken

BOARD = load_board("nano33ble")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    words = folder_of(folder / "words", dict.fromkeys(GLIDES, spoken), takes=10)
    fftrain.fit(words, epochs=1, output=folder / "model.pt")
    (folder / "slow.toml").write_text('extends = "nano33ble"\nmhz = 4')
    return folder / "model.pt"


def ffprofile(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def targets(*arguments):
    return json.loads(ffprofile(*arguments, "--json").stdout)["targets"]


@pytest.mark.parametrize("board", ["nano33ble", "pico"])
def test_the_estimate_of_a_second_is_near_its_emulation(model, board):
    estimated, emulated = (targets(model, "--target", board, *more)[board] for more in ((), ("--emulate",)))
    assert [each["bases"]["instructions_per_second"] for each in (estimated, emulated)] == ["estimated", "emulated"]
    for key in "instructions_per_second", "silent_instructions_per_second":
        assert estimated["load"][key] == pytest.approx(emulated["load"][key], rel=0.2)
    load = emulated["load"]
    parts = load["silent_instructions_per_second"] + load["windows_per_second"] * emulated["instructions"]
    features = load["windows_per_second"] * math.prod(fftrain.load(model).checkpoint.network.preprocessing.shape)
    # The rest turns levels into features. Without an FPU, noise also costs the network more than the test vector does.
    assert 0 < (emulated["instructions_per_second"] - parts) / features < (30 if load_board(board).fpu else 500)
    assert load["share_range"][0] == pytest.approx(emulated["instructions_per_second"] / load_board(board).mhz / 1e6)


def test_a_tiny_load_is_shown_without_an_exponent(model):
    model.with_name("fast.toml").write_text('extends = "nano33ble"\nmhz = 100_000_000')
    assert "under 0.1%" in ffprofile(model, "--target", model.with_name("fast.toml")).stdout


def test_a_board_that_is_too_slow_does_not_fit_and_gets_no_bundle(model, tmp_path):
    slow, page = model.with_name("slow.toml"), tmp_path / "report.html"
    found = targets(model, "--target", slow, "--target", "nano33ble", "--target", "rpi", "-o", page)
    assert {name: target["fits"] for name, target in found.items()} == {"slow": False, "nano33ble": True, "rpi": True}
    low, high = found["nano33ble"]["load"]["share_range"]
    assert found["nano33ble"]["load"]["energy_range_mj"] == pytest.approx([9.9 * low, 9.9 * high])
    assert found["rpi"]["instructions_per_second"] is None and "Keeps up" in page.read_text()
    done = ffprofile(model, "--target", slow, "--max-ram", "1MB")
    assert done.exit_code == 1 and "instructions a second" in done.stderr and "Keeps up" in done.stdout
    with pytest.raises(OptionError, match=r"up to \d+% of slow's time"):
        ffexport.export(model, str(slow), tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_a_model_without_settings_for_events_is_exported_with_a_warning(model, tmp_path, caplog):
    trained = fftrain.load(model)
    network = trained.checkpoint.network
    network = replace(network, task=replace(network.task, events=None))
    trained = replace(trained, checkpoint=replace(trained.checkpoint, network=network))
    done = ffexport.export(trained, str(model.with_name("slow.toml")), tmp_path / "bundle")
    assert "cannot be always on" in caplog.text and not done.profile.targets["slow"].fits


def test_a_front_end_that_centres_its_clips_pays_for_every_frame_and_a_whole_clip():
    streaming = LogMel.covering(1.0, 16000)
    new, old = (profile_target(sound_network(each), BOARD) for each in (streaming, replace(streaming, centred=True)))
    assert old.instructions_per_second > 7 * new.load.silent_instructions_per_second > 0
    assert old.ram_bytes > new.ram_bytes + 25_000


def test_a_sensors_load_follows_its_rate_and_is_unknown_without_one():
    slow, fast, unknown = (
        profile_target(listening_network(Preprocessing("series", (1, 40, 3), "float32", rate=rate)), BOARD)
        for rate in (50.0, 1e5, None)
    )
    assert slow.load.windows_per_second == 10 and slow.load.silent_instructions_per_second is None
    assert fast.instructions_per_second == pytest.approx(2000 * slow.instructions_per_second, rel=1e-3)
    assert slow.fits and not fast.fits and unknown.fits and unknown.load is None


def test_training_for_a_slow_board_narrows_the_network_until_it_keeps_up(model):
    board = model.with_name("slower.toml")
    board.write_text('extends = "nano33ble"\nmhz = 12')
    assert not targets(model, "--target", board)["slower"]["fits"]
    trained = fftrain.fit(model.with_name("words"), epochs=1, target=str(board))
    assert ffexport.export(trained, str(board), model.with_name("bundle")).profile.targets["slower"].fits
