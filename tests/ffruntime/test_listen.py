"""A sound classifier on long recordings and on piped PCM."""

import io

import numpy as np
import pytest
import soundfile

import ffexport
import ffruntime
import fftrain
from ffruntime.listen import listen

RATE, TONES = 8000, {"low": 400, "middle": 1000, "high": 2400}


def tone(hertz, seconds, rate=RATE):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def tune(rate):
    return np.concatenate([tone(400, 1, rate), np.zeros(rate), tone(2400, 1.03, rate)])


def pcm(waveform):
    return (waveform * 32767).astype("<i2").tobytes()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for name, hertz in TONES.items():
        (folder / "data" / name).mkdir(parents=True)
        for take in range(20):
            sound = tone(hertz * random.uniform(0.9, 1.1), random.uniform(0.1, 0.25))
            soundfile.write(folder / f"data/{name}/{take}.wav", sound, RATE)
    trained = fftrain.fit(folder / "data", model="8p,8p", epochs=25, device="cpu")
    return ffruntime.load(ffexport.export(trained, "rpi", folder / "bundle").folder)


def test_all_of_a_long_file_is_heard(model, tmp_path):
    soundfile.write(tmp_path / "tune.wav", tune(22050), 22050)
    heard = list(listen(model, tmp_path / "tune.wav", hop=0.1, smoothing=1))
    assert [window.time for window in heard[:3]] == [0, 0.1, 0.2]
    assert heard[-1].end == pytest.approx(3.03, abs=0.01)
    for start, end, label in (0, 1, "low"), (1.01, 1.99, None), (2, 3.1, "high"):
        assert {window.label for window in heard if start <= window.time and window.end <= end} == {label}


def test_pcm_is_answered_as_it_arrives_however_it_is_cut(model):
    class Trickle(io.BytesIO):
        def read1(self, size):
            return super().read(333)

    whole, pipe = list(listen(model, io.BytesIO(pcm(tune(16000))), rate=16000)), Trickle(pcm(tune(16000)))
    answers = listen(model, pipe, rate=16000)
    first = next(answers)
    assert pipe.tell() < 2 * 16000 * 0.3
    assert [window.label for window in [first, *answers]] == [window.label for window in whole]
    assert (whole[0].label, whole[-1].label) == ("low", "high")


def test_smoothing_rides_over_a_short_intrusion(model):
    clip = model.preprocessing.sound.seconds
    sound = pcm(np.concatenate([tone(400, 3 * clip), tone(2400, clip), tone(400, 3 * clip)]))
    raw, smooth = ([w.label for w in listen(model, io.BytesIO(sound), clip, n)] for n in (1, 4))
    assert (raw.count("high"), set(smooth)) == (1, {"low"})


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "No sound"),
        (b"RIFF1234", {}, "header"),
        (b"1234", {"hop": 5}, "at most a clip"),
        (b"1234", {"rate": 8}, "rate"),
    ],
)
def test_bad_streams_and_options_are_refused(model, content, options, message):
    with pytest.raises(ffruntime.FFError, match=message):
        list(listen(model, io.BytesIO(content), **options))


@pytest.mark.parametrize(
    ("source", "fix"), [(np.zeros(9, np.int16), "BytesIO"), (io.StringIO("text"), "binary"), ("take.pcm", "BUNDLE -")]
)
def test_other_sources_are_told_the_way_in(model, source, fix):
    with pytest.raises(ffruntime.DataError, match=fix):
        list(listen(model, source))
