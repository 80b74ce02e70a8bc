import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ffruntime.base.records import from_plain, to_plain
from ffruntime.errors import DataError, OptionError
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import LogMel

COLOUR = Preprocessing("image", (6, 8, 3), "uint8")
GREY = Preprocessing("image", (6, 8, 1), "uint8")
TABLE = Preprocessing("table", (1, 1, 3), "float32", columns=("Mass", "site"), categories=(("site", ("east", "west")),))
WINDOW = Preprocessing("series", (1, 5, 2), "float32", columns=("ax", "ay"), rate=50.0)
SOUND = Preprocessing("sound", (32, 32, 1), "float32", sound=LogMel(8000, 8019, 486, 243))
FRAME = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def chirp(samples=2400):
    time = np.arange(samples) / 8000
    return np.sin(2 * np.pi * (500 + 2000 * time) * time) * np.hanning(samples) / 2


@pytest.mark.parametrize("preprocessing", [COLOUR, TABLE, WINDOW, SOUND])
def test_preprocessing_survives_a_manifest(preprocessing):
    assert from_plain(Preprocessing, to_plain(preprocessing)) == preprocessing


@pytest.mark.parametrize(
    "change", [{"shape": [6, 8, 2]}, {"shape": [0, 8, 3]}, {"kind": "sound"}, {"shape": [9999] * 3}]
)
def test_an_impossible_manifest_is_refused(change):
    with pytest.raises(ValueError):
        from_plain(Preprocessing, to_plain(COLOUR) | change)


def test_a_ready_frame_is_not_copied():
    assert COLOUR.sample(FRAME) is FRAME


@pytest.mark.parametrize(
    "raw",
    [
        FRAME / 255,
        FRAME.astype(np.float32),
        FRAME.astype(np.int64),
        FRAME.astype(np.uint16) * 257,
        FRAME.tolist(),
        FRAME[None],
        FRAME.transpose(2, 0, 1)[None] / 255,
        np.asfortranarray(FRAME),
        np.dstack([FRAME, np.zeros((6, 8), np.uint8)]),
        FRAME.repeat(5, axis=0).repeat(5, axis=1),
        FRAME.repeat(40, axis=0).repeat(40, axis=1),
        np.pad(FRAME, [(0, 0), (3, 3), (0, 0)]),
        Image.fromarray(FRAME),
    ],
)
def test_every_form_of_a_frame_gives_the_same_input(raw):
    sample = COLOUR.sample(raw)
    assert sample.dtype == np.uint8 and sample.flags.c_contiguous
    np.testing.assert_array_equal(sample, FRAME)


@pytest.mark.parametrize("preprocessing", [COLOUR, GREY])
def test_bgr_and_bgra_frames(preprocessing):
    for frame in FRAME[:, :, ::-1].copy(), np.dstack([FRAME[:, :, ::-1], FRAME[:, :, 0]]):
        np.testing.assert_array_equal(preprocessing.sample(frame, "bgr"), preprocessing.sample(FRAME))
    with pytest.raises(OptionError, match="bgr"):
        preprocessing.sample(FRAME, "yuv")


def test_grey_and_colour_convert_both_ways():
    grey = np.asarray(Image.fromarray(FRAME).convert("L"))
    np.testing.assert_allclose(GREY.sample(FRAME)[:, :, 0], grey.astype(int), atol=1)
    np.testing.assert_array_equal(COLOUR.sample(grey), np.dstack([grey] * 3))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(6, 500), st.integers(8, 500))
def test_squashing_averages_areas(height, width):
    frame = np.asarray(Image.fromarray(FRAME).resize((width, height), Image.BILINEAR))
    exact = frame.repeat(6, axis=0).reshape(6, height, width, 3).mean(axis=1)
    exact = exact.repeat(8, axis=1).reshape(6, 8, width, 3).mean(axis=2)
    squashed = Preprocessing("image", (6, 8, 3), "uint8", "squash").sample(frame)
    assert np.abs(squashed - exact).mean() < 3


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (FRAME / 127.5 - 1, "not raw pixels"),
        (FRAME.view(np.int8), "not raw pixels"),
        (FRAME.astype(int) * 9, "not raw pixels"),
        (FRAME / 150, "not raw pixels"),
        (FRAME * np.nan, "NaN"),
        (FRAME.ravel(), "not an image"),
        (np.stack([FRAME] * 2), "not an image"),
        (FRAME[:0], "not an image"),
        (FRAME.reshape(-1, 3), "too thin"),
        (None, "not a sample"),
        ("cat.png", "not a sample"),
        ([[1, 2], [3]], "not a sample"),
    ],
)
def test_what_cannot_be_a_frame_is_refused(raw, cause):
    with pytest.raises(DataError, match=cause):
        COLOUR.sample(raw)


def test_a_row_by_name_or_by_position():
    for raw in {"SITE": "West ", "mass": 2.5, "other": None}, [2.5, "west"], [2.5, 0, 1]:
        assert TABLE.sample(raw).tolist() == [[[2.5, 0, 1]]]
    for raw, cause in ({"mass": 1}, "lacks 'site'"), ([1, "south"], "'east', 'west'"), ([1e300, 0, 1], "too large"):
        with pytest.raises(DataError, match=cause):
            TABLE.sample(raw)


def test_a_window_in_either_axis_order():
    window = np.arange(10).reshape(5, 2)
    for raw in window, window.T, {"ay": window[:, 1], "ax": window[:, 0]}:
        np.testing.assert_array_equal(WINDOW.sample(raw), window[None])
    with pytest.raises(DataError, match="5 x 2"):
        WINDOW.sample(window.ravel())


def test_a_tone_lands_in_its_mel_band():
    centres = np.geomspace(750, 4700, 34)[1:-1] - 700
    for band in 3, 16, 29:
        features = SOUND.sample(np.sin(2 * np.pi * centres[band] * np.arange(8000) / 8000))
        assert features[:, 16, 0].argmax() == band and features.max() == pytest.approx(1, abs=1e-3)


def test_a_word_is_the_same_at_any_loudness_and_place():
    word = chirp()
    forms = word / 20, np.pad(word, (5000, 0)), (word * 32767).astype(np.int16), np.stack([word, word], 1), word + 0.2
    for form in forms:
        np.testing.assert_allclose(SOUND.sample(form), SOUND.sample(word), atol=0.02)


def test_silence_stays_silent_and_a_long_clip_is_refused():
    assert not SOUND.sample(np.zeros(100)).any()
    assert SOUND.sample(np.random.default_rng(0).normal(0, 3e-5, 8000)).max() < 0.6
    with pytest.raises(DataError, match="ffrun stream"):
        SOUND.sample(chirp(20_000))


def test_resizing_an_array_loads_nothing_but_numpy():
    program = """
import sys, numpy
from ffruntime.inputs.preprocess import Preprocessing
import ffruntime.data
Preprocessing("image", (32, 32, 3), "uint8").sample(numpy.zeros((480, 640, 4), "uint8"))
assert not {"PIL", "soundfile", "sklearn", "tqdm", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
