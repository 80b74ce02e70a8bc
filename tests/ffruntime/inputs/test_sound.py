import numpy as np
import pytest

from ffruntime.base.records import from_plain
from ffruntime.data import ReadOptions
from ffruntime.inputs.sound import LogMel
from fftrain.transfer.reading import Source, read_as_declared
from sounds import GLIDES, folder_of, spoken

SOUND = LogMel.covering(1.0, 16000)


def noise(samples, deviation=0.05):
    return np.random.default_rng(0).normal(0, deviation, samples)


def test_a_second_at_16_khz_is_50_frames_with_the_bands_as_channels():
    assert (SOUND.window, SOUND.hop, SOUND.shape) == (512, 320, (1, 50, 32))
    edges = np.geomspace(750, 8700, 34) - 700
    for band in 3, 17, 30:
        features = SOUND.features(np.sin(2 * np.pi * edges[band + 1] * np.arange(SOUND.clip) / 16000))
        assert features.max() == 1 and features.min() == 0 and set(features[0].argmax(axis=1)) == {band}


@pytest.mark.parametrize("rate", [1000, 8000, 11025, 16000])
@pytest.mark.parametrize("seconds", [0.05, 0.3, 1.0, 10.0])
def test_at_any_rate_and_length_the_clip_is_covered_and_an_offset_is_unheard(rate, seconds):
    sound = LogMel.covering(seconds, rate)
    assert seconds <= sound.seconds <= max(seconds + sound.hop / rate, sound.window / rate)
    waveform = noise(sound.clip, 1e-3)
    np.testing.assert_allclose(sound.powers(waveform + 0.5), sound.powers(waveform), rtol=1e-6)
    assert LogMel.covering(seconds, rate, bands=12, frames=40).shape == (1, 40, 12)


def test_a_frame_is_the_same_in_every_clip_that_holds_it():
    waveform = noise(2 * SOUND.clip) * np.linspace(0, 1, 2 * SOUND.clip)
    powers = SOUND.powers(waveform)
    clips = np.stack([powers[start : start + SOUND.frames] for start in (0, 7)])
    for start, features in zip((0, 7 * SOUND.hop), SOUND.from_powers(clips), strict=True):
        np.testing.assert_allclose(features, SOUND.features(waveform[start : start + SOUND.clip]), atol=1e-4)


def test_loudness_is_divided_out_unless_it_is_kept():
    loud, machine = noise(SOUND.clip), SOUND.with_loudness()
    np.testing.assert_allclose(SOUND.features(loud / 10), SOUND.features(loud), atol=2e-4)
    np.testing.assert_allclose((machine.features(loud) - machine.features(loud / 10)) * 120, 20, atol=0.01)
    assert SOUND.is_silent(SOUND.powers(loud / 100)) and not SOUND.is_silent(SOUND.powers(loud / 10))
    assert not machine.is_silent(machine.powers(loud * 0))


def test_a_short_sound_lies_in_the_middle_of_its_clip():
    heard = np.flatnonzero(SOUND.features(noise(3200))[0].any(axis=1))
    assert heard[0] + heard[-1] == SOUND.frames - 1


def test_a_record_of_format_version_1_still_centres_its_clips():
    plain = {"rate": 8000, "clip": 8019, "window": 486, "hop": 243, "bands": 32, "range_db": 40.0, "quiet_db": -60.0}
    sound, word = from_plain(LogMel, plain), np.sin(np.arange(2000) * 0.7) * np.hanning(2000)
    assert sound.shape == (32, 32, 1)
    np.testing.assert_allclose(sound.features(np.pad(word, (5000, 0))), sound.features(word), atol=1e-3)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [((1, 49, 40), (1, 49, 40)), ((1, None, 20), (1, 48, 20)), ((20, 30, 1), (20, 30, 1)), (None, (32, 48, 1))],
)
def test_an_imported_network_gets_its_own_bands_and_layout(tmp_path, declared, shape):
    words = folder_of(tmp_path, dict.fromkeys(GLIDES, spoken), takes=2)
    assert read_as_declared(Source(words, None), ReadOptions(), declared).train.x.shape[1:] == shape
