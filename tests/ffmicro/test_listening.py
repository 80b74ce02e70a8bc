"""The C library's events against those of Python."""

import numpy as np
import pytest

import ffexport
import ffruntime
import fftrain
from c_arm import CORES
from c_listener import build_listener, bursts, listening_network, sound_network
from c_networks import expected, random_network
from ffboards import load_board
from ffexport.writers.c import emulate, footprint
from ffruntime.events.trigger import Trigger
from ffruntime.events.windows import RowWindows, SoundWindows
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import LogMel
from sounds import RATE, folder_of, machine

pytest_plugins = ["c_fixtures"]

SOUND = LogMel.covering(0.3, 8000)
MOTION = Preprocessing("series", (1, 20, 3), "float32", rate=50.0)
FRAMES = Preprocessing("image", (6, 5, 3), "uint8")
BAD_INPUT = 3


def events_of(network, scores, length):
    """Python's, from each window's scores or None."""
    settings = network.task.events
    trigger, hop = Trigger(settings, network.task.labels), settings.hop
    spans = [*(trigger.step(None if each is None else trigger.votes(each)) for each in scores), trigger.finish()]
    return [
        (span.index, span.first * hop, span.last * hop + length, pytest.approx(span.confidence))
        for span in filter(None, spans)
    ]


def scores_of(network, windows):
    return [None if each.sample is None else expected(network, each.sample, "one-pass").scores for each in windows]


@pytest.mark.parametrize(
    ("smoothing", "threshold", "hold", "lasting"),
    [(1, 0.5, 0, False), (3, 0.8, 2, False), (8, 0.6, 4, True), (2, 0.2, 0, True)],
)
def test_votes_give_the_events_of_python(sanitized, smoothing, threshold, hold, lasting):
    network = listening_network(FRAMES, hop=2, smoothing=smoothing, threshold=threshold, hold=hold, lasting=lasting)
    random = np.random.default_rng(0)
    shown = np.repeat(np.arange(400) * 7 % 11 % 4, random.integers(1, 14, 400))[:2000]
    scores = np.array([random.dirichlet(0.2 + 8 * np.eye(4)[label]) for label in shown], np.float32)
    kinds = np.append(0, random.choice(3, len(scores) - 1, p=[0.94, 0.03, 0.03]))  # plain, unknown, or nothing
    heard = build_listener(sanitized, network)(np.column_stack([scores, kinds]).astype(np.float32), "50f")
    given = [None if kind else each for each, kind in zip(scores, kinds, strict=True)]
    wanted = [event for start in range(0, 2000, 50) for event in events_of(network, given[start : start + 50], 1)]
    assert heard.events == wanted and len(wanted) > 50 and {event[0] for event in wanted} == {0, 1, 3}


def test_pcm_in_blocks_of_any_length_gives_the_events_of_python(sanitized):
    network, pcm = sound_network(SOUND), bursts(SOUND.rate, 20)
    scores = scores_of(network, SoundWindows(SOUND, network.task.events, None).add(pcm, None))
    listen, run = build_listener(sanitized, network), [each for each in scores if each is not None]
    heard = listen(pcm, len(pcm) + 1)
    assert 0.3 < len(run) / len(scores) < 0.8, "the network is skipped in silence"
    np.testing.assert_allclose(heard.scores, run, atol=0.02)
    assert heard.events == events_of(network, scores, SOUND.clip) and len(heard.events) > 3
    in_pieces = listen(pcm, 1, 80, 0, "333w", 4000)
    assert in_pieces.events == heard.events and np.array_equal(in_pieces.scores, heard.scores)


@pytest.mark.parametrize("hop", [1, 7, 33])
def test_rows_give_the_events_of_python(sanitized, hop):
    network, random = listening_network(MOTION, hop=hop, smoothing=2, hold=0), np.random.default_rng(0)
    rows = (np.repeat(random.normal(0, 2, (15, 3)), 40, axis=0) + random.normal(size=(600, 3))).astype(np.float32)
    windows = RowWindows(MOTION, network.task.events, None)
    scores = scores_of(network, (window for row in rows for window in windows.add(row, None)))
    heard = build_listener(sanitized, network)(np.insert(rows, 30, [0, np.nan, 0], axis=0), "54w")
    np.testing.assert_allclose(heard.scores, scores, atol=1e-5)
    assert heard.events == events_of(network, scores, 20) and heard.events and heard.statuses == [BAD_INPUT]
    np.testing.assert_array_equal(heard.windows[1], rows[87:107].ravel())


def test_a_regressor_gives_each_windows_answer_and_no_event(sanitized):
    network, x = random_network(0, "regression", MOTION, Task(targets=("speed",)))
    heard = build_listener(sanitized, network)(x[:2])
    assert len(heard.scores) == 11 and not heard.events
    np.testing.assert_allclose(heard.scores[-1], expected(network, x[1], "one-pass").scores, atol=1e-4)


@pytest.mark.parametrize("target", CORES[:2])
@pytest.mark.parametrize("network", [sound_network(SOUND), listening_network(MOTION)], ids=["sound", "motion"])
def test_the_footprint_bounds_a_listener(network, target):
    stated, measured = footprint(network, load_board(target)), emulate(network, load_board(target))
    assert stated.ram_bytes - 600 < measured.ram_bytes <= stated.ram_bytes
    assert stated.flash_bytes - 4096 < measured.flash_bytes <= stated.flash_bytes
    assert measured.hop.instructions > measured.instructions["one-pass"]
    if network.preprocessing.sound:
        assert measured.hop.silent_instructions < measured.hop.instructions - 0.9 * measured.instructions["one-pass"]


def test_a_machines_anomalies_are_the_events_of_python(plain, tmp_path):
    trained = fftrain.fit(folder_of(tmp_path / "normal", {"sound": machine}, takes=40), task="anomaly")
    done, random = ffexport.export(trained, "rpi", tmp_path / "bundle"), np.random.default_rng(1)
    parts = [machine(name, random, seconds=4) for name in ("sound", "leak", "sound")]
    samples = (32767 * np.concatenate(parts)).astype(np.int16)
    stream = ffruntime.EventStream(ffruntime.load(done.folder, engine="numpy"))
    wanted = [(round(RATE * event.time), round(RATE * event.end)) for event in stream.feed(samples) + stream.finish()]
    heard = [(start, end) for _, start, end, _ in build_listener(plain, done.network)(samples).events]
    assert heard == wanted and any(start <= 4.5 * RATE and end >= 7.5 * RATE for start, end in heard)
