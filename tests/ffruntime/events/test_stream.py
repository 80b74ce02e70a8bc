"""Events from sound, logs and frames: in a live loop, and from `ffrun stream --events`."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import soundfile
from PIL import Image

import ffexport
import ffruntime
import fftrain
from ffruntime.cli import main
from ffruntime.data import wav
from ffruntime.inputs.sound import LogMel
from sounds import GLIDES, RATE, folder_of, pcm, spoken, word

SAID = ["down", "up", "up", "high"]
SHOWN = [0] * 12 + [1] + [0] * 8 + [2] * 15


def exported(trained, folder):
    return ffexport.export(trained, "rpi", folder / "bundle").folder


@pytest.fixture
def events(cli):
    def run(*arguments, **options):
        result = cli(main, "stream", *arguments, "--events", "--json", **options)
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


@pytest.fixture
def passes(monkeypatch):
    """The samples that a network has been run on."""
    samples, predict = [], ffruntime.Model.predict
    monkeypatch.setattr(ffruntime.Model, "predict", lambda self, x: samples.append(x) or predict(self, x))
    return samples


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """No class of this model is background."""
    folder = tmp_path_factory.mktemp("words")
    data = folder_of(folder / "data", dict.fromkeys(GLIDES, spoken))
    return exported(fftrain.fit(data, model="16k5p,16k5p,24k5p,24k5", epochs=150, device="cpu"), folder)


def talk(noise=0.0):
    """A word in the middle of each second."""
    random = np.random.default_rng(1)
    sound = np.concatenate([np.pad(spoken(name, random), RATE // 4) for name in SAID])
    return sound + random.normal(0, noise, len(sound))


@pytest.mark.parametrize("noise", [0, 0.04])
def test_each_word_gives_one_event(words, events, tmp_path, noise):
    soundfile.write(tmp_path / "talk.wav", np.frombuffer(pcm(talk(noise)), "<i2"), RATE)
    found = events(words, tmp_path / "talk.wav")
    assert [event["label"] for event in found] == SAID
    assert all(second < event["time"] < second + 0.5 < event["end"] for second, event in enumerate(found))
    assert list(found[0]) == ["time", "end", "label", "confidence"]
    assert events(words, "-", input=pcm(talk(noise))) == found


def test_noise_gives_no_event_though_no_class_is_background(words, events):
    random = np.random.default_rng(2)
    hiss = random.normal(0, 0.1, 4 * RATE)
    rumble, swell = np.convolve(hiss, np.ones(12) / 4, "same"), hiss * np.sin(np.arange(len(hiss)) / 900)
    assert events(words, "-", input=pcm(np.concatenate([hiss, rumble, swell]))) == []


def test_the_rate_that_is_assumed_of_a_pipe_is_named(words, cli):
    assert f"at {RATE} Hz" in cli(main, "stream", words, "-", "--events", input=pcm(talk())).stderr
    assert not cli(main, "stream", words, "-", "--events", "--rate", RATE, input=pcm(talk())).stderr


def test_a_word_alone_is_heard(words, events):
    (event,) = events(words, "-", input=pcm(word("up", np.random.default_rng(0))))
    assert (event["label"], event["time"]) == ("up", 0) and event["end"] < 0.3


def test_blocks_may_have_any_length_and_rate(words, events):
    sound = np.concatenate(list(wav.resample([talk(0.01).astype(np.float32)], RATE, 22050)))
    samples, stream = np.frombuffer(pcm(sound), "<i2"), ffruntime.EventStream(ffruntime.load(words), rate=22050)
    whole = events(words, "-", "--rate", 22050, input=pcm(sound))
    for blocks in np.array_split(samples, 701), [b"", samples[:1], samples[1:].tobytes()]:
        found = [event for block in blocks for event in stream.feed(block)] + stream.finish()
        assert [asdict(event) for event in found] == whole
    assert [event["label"] for event in whole] == SAID


def test_a_frame_is_computed_once_and_silence_needs_no_network(words, passes, monkeypatch):
    frames, powers = [], LogMel.powers
    model, sound = ffruntime.load(words), np.concatenate([np.zeros(2 * RATE), talk(0.01)])
    front, stream = model.preprocessing.sound, ffruntime.EventStream(model)
    monkeypatch.setattr(LogMel, "powers", lambda self, x: frames.extend(made := powers(self, x)) or made)
    stream.feed(sound[: 2 * RATE])
    assert not passes
    stream.feed(sound[2 * RATE :])
    assert len(sound) - stream.settings.hop - front.window <= len(frames) * front.hop <= len(sound)
    start = (len(frames) - front.frames) * front.hop
    np.testing.assert_allclose(passes[-1], front.features(sound[start : start + front.clip]), atol=1e-3)


def test_a_model_of_the_first_front_end_gives_events(tmp_path, events, monkeypatch):
    monkeypatch.setattr(LogMel, "covering", lambda *_: LogMel(RATE, 4026, 244, 122))
    monkeypatch.setattr(wav, "replace", lambda sound, **_: sound)
    checkpoint = fftrain.fit(folder_of(tmp_path / "data", dict.fromkeys(GLIDES, spoken)), model="8p,16p").checkpoint
    network = replace(checkpoint.network, task=replace(checkpoint.network.task, events=None))
    bundle = exported(fftrain.Trained(replace(checkpoint, network=network)), tmp_path)
    assert ffruntime.load(bundle).preprocessing.sound.centred
    assert [event["label"] for event in events(bundle, "-", input=pcm(talk()))] == SAID


def motion(name, rows, random):
    turns = {"rest": 0, "wave": 0.3, "shake": 1.4}[name] * np.arange(rows) + random.uniform(0, 6)
    return np.sin(turns) * (name != "rest") + random.normal(0, 0.05, rows)


def write_log(path, parts, random):
    """At 10 Hz. A part without a name is a gap."""
    lines, row = ["seconds,x,doing"], 0
    for name, rows in parts:
        for number, x in enumerate(motion(name, rows, random) if name else ()):
            lines += [f"{500 + (row + number) / 10:.1f},{x:.3f},{name}"]
        row += rows
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def moves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moves")
    log = write_log(folder / "log.csv", [("rest", 200), ("wave", 200), ("shake", 200)] * 4, np.random.default_rng(0))
    options = {"predict": "doing", "window": 16, "background": "rest", "model": "8p,16", "epochs": 15}
    return exported(fftrain.fit(log, **options), folder)


def test_events_span_the_states_of_a_log(moves, events, tmp_path):
    parts = [("rest", 100), ("wave", 200), ("shake", 100), (None, 600), ("shake", 100)]
    log = write_log(tmp_path / "log.csv", parts, np.random.default_rng(1))
    found = events(moves, log)
    assert [event["label"] for event in found] == ["wave", "shake", "shake"]
    spans = [(event["time"], event["end"]) for event in found]
    np.testing.assert_allclose(spans, [(10, 30), (30, 40), (100, 110)], atol=1.6)
    assert events(moves, "-", input=log.read_text()) == found


def test_each_group_of_a_table_has_its_own_events(tmp_path, events):
    def rows(levels):
        random = np.random.default_rng(0)
        cells = ((who, each[step]) for step in range(len(levels["a"])) for who, each in levels.items())
        return "who,x,doing\n" + "".join(f"{who},{x + random.normal(0, 0.1)},{('idle', 'on')[x]}\n" for who, x in cells)

    (tmp_path / "log.csv").write_text(rows(dict.fromkeys("abcdef", [0, 1] * 20)))
    trained = fftrain.fit(tmp_path / "log.csv", predict="doing", group="who", background="idle", model="d8", epochs=20)
    found = events(exported(trained, tmp_path), "-", input=rows({"a": [1] * 9 + [0] * 11, "b": [0] * 12 + [1] * 8}))
    assert [(each["group"], each["time"], each["end"]) for each in found] == [("a", 0, 8), ("b", 12, 19)]


def test_a_table_goes_by_its_clock_and_a_gap_ends_a_state(tmp_path, events, cli):
    def rows(levels):
        start, random = np.datetime64("2024-03-01T08:00:00"), np.random.default_rng(0)
        cells = ((start + 60 * minute, x + random.normal(0, 0.1), ("idle", "on")[x]) for minute, x in levels)
        return "date,x,doing\n" + "".join(f"{when},{x},{doing}\n" for when, x, doing in cells)

    (tmp_path / "log.csv").write_text(rows(enumerate([0, 1] * 120)))
    trained = fftrain.fit(tmp_path / "log.csv", predict="doing", background="idle", model="d8", epochs=20)
    bundle, log = exported(trained, tmp_path), rows((minute, 1) for minute in [*range(10), *range(500, 510)])
    (tmp_path / "log.csv").write_text(log)
    for found in events(bundle, tmp_path / "log.csv"), events(bundle, "-", input=log):
        np.testing.assert_allclose([(e["time"], e["end"]) for e in found], [(0, 600), (30000, 30600)], atol=1e-3)
    assert "no gaps" in cli(main, "stream", bundle, "-", "--events", input="x\n1\n").stderr


def test_times_in_bare_milliseconds_are_given_in_seconds(tmp_path, cli):
    def rows(name, times):
        cells = zip(times, motion(name, len(times), random), strict=True)
        return "timestamp,x\n" + "".join(f"{time},{x:.3f}\n" for time, x in cells)

    random, data = np.random.default_rng(0), tmp_path / "data"
    data.mkdir()
    for number, name in enumerate(["wave", "shake"] * 20):
        (data / f"{name}.{number}.csv").write_text(rows(name, range(0, 320, 10)))
    bundle = exported(fftrain.fit(data, model="8p,16", epochs=30), tmp_path)
    log = rows("shake", [*range(0, 320, 10), *range(2310, 2630, 10)])
    result = cli(main, "stream", bundle, "-", "--events", "--json", input=log)
    assert [(e["time"], e["end"]) for e in map(json.loads, result.stdout.splitlines())] == [(0, 0.32), (2.31, 2.63)]
    assert "time jumped by 2 s" in result.stderr


def test_rows_in_a_live_loop(moves, passes):
    stream, random = ffruntime.EventStream(ffruntime.load(moves)), np.random.default_rng(1)
    assert not [event for x in motion("wave", 100, random) for event in stream.feed({"x": x})]
    assert (stream.label, len(passes)) == ("wave", (100 - 16) // 2 + 1)
    (event,) = [event for x in motion("rest", 100, random) for event in stream.feed([x])]
    assert (event.label, event.time, event.end, stream.label) == ("wave", 0, pytest.approx(10, abs=1.6), None)


def frame(label, random):
    image = random.integers(60, 66, (32, 48, 3))
    image[10 * label : 10 * label + 10, :, label] += 120
    return image.astype(np.uint8)


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    random, y = np.random.default_rng(0), np.arange(90) % 3
    x = np.stack([frame(label, random) for label in y])
    trained = fftrain.fit(x, np.array(["red", "green", "blue"])[y], model="8p,8p", epochs=8, augment=False)
    return exported(trained, tmp_path_factory.mktemp("camera"))


def test_frames_from_a_folder_or_a_pipe(camera, events, cli, tmp_path):
    frames = [frame(label, np.random.default_rng(number)) for number, label in enumerate(SHOWN)]
    for number, image in enumerate(frames):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    found = events(camera, tmp_path, "--rate", 10)
    assert [(each["label"], each["time"], each["end"]) for each in found] == [
        ("red", 0, pytest.approx(2.1)),
        ("blue", pytest.approx(2.1), pytest.approx(3.6)),
    ]
    assert events(camera, "-", "--rate", 10, input=np.stack(frames).tobytes()) == found
    large = np.stack(frames).repeat(2, 1).repeat(2, 2)[..., ::-1].tobytes()
    assert events(camera, "-", "--rate", 10, "--video-size", "96x64", "--pixels", "bgr", input=large) == found
    assert "Check --video-size" in cli.error(main, "stream", camera, "-", "--events", "--video-size=9x7", input=b"x")


def test_a_camera_loop_skips_frames_that_have_not_changed(camera, passes):
    stream, random = ffruntime.EventStream(ffruntime.load(camera, color="bgr")), np.random.default_rng(0)
    buffer, labels, found = np.empty((32, 48, 3), np.uint8), [], []
    for number, label in enumerate(SHOWN):
        buffer[:] = frame(label, random)[..., ::-1]
        found += stream.feed(buffer, time=100 + number)
        labels.append(stream.label)
    assert [label for label, before in zip(labels, [0, *labels], strict=False) if label != before] == [
        None,
        "red",
        "blue",
    ]
    assert len(passes) == 4
    assert [(event.time, event.end) for event in found + stream.finish()] == [(100, 120), (121, 135)]
    stream.feed(buffer)
    buffer[:4, :4] += 40
    stream.feed(buffer)
    assert len(passes) == 6


def test_what_cannot_work_is_refused(words, camera, cli, tmp_path):
    for bundle, source, options, complaint in [
        (camera, tmp_path, [], "Add --events"),
        (camera, tmp_path, ["--events"], "not a folder of images"),
        (camera, tmp_path, ["--events", "--rate", "0"], "rate cannot be"),
        (words, "-", ["--events", "--pixels", "rgb"], "--pixels does not apply"),
        (words, "-", ["--events", "--smoothing", "99"], "1 to 32 windows"),
        (words, "-", ["--events", "--hop", "9s"], "at most a clip"),
    ]:
        assert complaint in cli.error(main, "stream", bundle, source, *options)
    for block in b"odd", np.full(9, np.nan):
        with pytest.raises(ffruntime.DataError):
            ffruntime.EventStream(ffruntime.load(words)).feed(block)
