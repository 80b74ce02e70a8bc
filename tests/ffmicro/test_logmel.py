"""The front end in C against the one in Python, on this machine and on each kind of core."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from c_arm import gcc, sources
from c_listener import build_listener, sound_network
from ffboards import load_board
from ffboards.emulate import Machine, cross_compile
from ffexport.writers.c import footprint
from ffmicro.layout.listening import Listening
from ffruntime.inputs.sound import LogMel

pytest_plugins = ["c_fixtures"]

needs_gcc = pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="no gcc for Arm")
SECOND = LogMel.covering(1.0, 16000)
FRONT_ENDS = {
    "default": SECOND,
    "8 kHz, as a picture": replace(LogMel.covering(0.3, 8000), bands_as_channels=False),
    "long frames": LogMel.covering(1.0, 11025, bands=40, frames=6),
    "more bands than bins": replace(LogMel.covering(0.2, 800, bands=2), bands=20),
    "loudness": LogMel.covering(0.3, 12000).with_loudness(),
}


def clips(sound):
    random, time = np.random.default_rng(0), np.arange(sound.clip)
    noise, swell = random.normal(size=sound.clip), np.hanning(sound.clip) ** 4
    pitch = np.cumsum(np.linspace(0.04, 0.07, sound.clip))
    vowel = swell * sum(np.sin(harmonic * pitch) / harmonic**2 for harmonic in range(1, 40))
    made = {
        "vowel": 15000 * vowel + 3 * noise,
        "faint vowel on an offset": 40 * vowel + noise - 30000,
        "clipped noise": 60000 * noise,
        "one step of noise": 0.6 * noise,
        "tone": 32767 * np.sin(0.3 * time),
        "square": 1e6 * np.sin(np.pi / 2 * time + 0.5),
        "highest tone": 1e6 * (-1.0) ** time,
        "clicks": np.where(time % 777, -32768, 32767),
        "constant": np.full(sound.clip, 32767),
        "zeros": 0 * noise,
    }
    return {name: np.clip(np.rint(clip), -32768, 32767).astype(np.int16) for name, clip in made.items()}


def assert_same(sound, features, pcm, name):
    """Within a hundredth of a decibel, down to 80 dB below the loudest cell."""
    wanted = sound.features(pcm / 32768).ravel()
    clear = wanted >= wanted.max() - 80 / sound.range_db
    np.testing.assert_allclose(features[clear], wanted[clear], atol=0.01 / sound.range_db, err_msg=name)
    np.testing.assert_allclose(features, wanted, atol=0.01, err_msg=name)


@pytest.mark.parametrize("sound", FRONT_ENDS.values(), ids=FRONT_ENDS)
def test_features_and_silence_are_those_of_python(sanitized, sound):
    listen = build_listener(sanitized, sound_network(sound))
    for name, pcm in clips(sound).items():
        heard = listen(pcm, 1, 0, 7, f"{sound.clip - 8}w")
        assert_same(sound, *heard.windows, pcm, name)
        assert len(heard.scores) == (not sound.is_silent(sound.powers(pcm / 32768))), name


@pytest.mark.parametrize(
    ("target", "build"),
    [("pico", cross_compile), ("nano33ble", cross_compile), pytest.param("nano33ble", gcc("-O2"), marks=needs_gcc)],
)
def test_each_core_makes_the_same_features(target, build):
    sound, board = LogMel.covering(0.2, 16000), load_board(target)
    network = sound_network(sound)
    roots = [f"ff_model_{name}" for name in ("init", "start", "listen", "window")]
    machine, size = Machine(build(sources(network, board), board, roots), board), footprint(network, board).arena_bytes
    model, arena, callbacks, listener = (machine.place(bytes(n)) for n in (64, size, 12, Listening.of(network).bytes))
    assert machine.call("ff_model_init", model, 0, arena, size) == 0
    after = machine.place(b"untouched")
    for name, pcm in clips(sound).items():
        assert machine.call("ff_model_start", listener, model, callbacks) == 0
        assert machine.call("ff_model_listen", listener, machine.place(pcm.tobytes()), len(pcm)) == 0
        features = machine.read(machine.call("ff_model_window", listener), 4 * sound.frames * sound.bands)
        assert_same(sound, np.frombuffer(features, np.float32), pcm, name)
    assert machine.read(after, 9) == b"untouched"
