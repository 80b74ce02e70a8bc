"""An exported library's listener, built for this machine. The benchmark uses it too."""

import subprocess
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from c_host import HERE
from c_networks import random_network
from ffmicro.layout.listening import Listening
from ffruntime.graph.event_settings import default_settings
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing


class Heard(NamedTuple):
    events: list  # index, start, end, confidence
    scores: list  # of the windows that went through the network
    windows: list
    statuses: list  # other than FFM_OK


def build_listener(builder, network):
    """A function from the data, and block sizes as listener.c takes them, to what was heard."""
    program = builder.program(network, HERE / "listener.c", f"-DFEED_{Listening.of(network).feed.upper()}")

    def listen(data, *blocks):
        done = subprocess.run([program, *map(str, blocks or [1000])], input=data.tobytes(), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        heard, at = Heard([], [], [], []), 0
        while at < len(done.stdout):
            kind, count, *event, confidence = np.frombuffer(done.stdout, np.float64, 6, at).tolist()
            values = np.frombuffer(done.stdout, np.float32, int(count), at + 48)
            heard[int(kind)].append(values if kind else (*map(int, event), confidence))
            at += 48 + values.nbytes
        return heard

    return listen


def listening_network(preprocessing, **settings):
    """A random network whose classes come and go, with a threshold that they reach."""
    task = Task(("a", "b", "noise", "d"))
    events = replace(default_settings(preprocessing, task.labels), **{"threshold": 0.3} | settings)
    return random_network(3, preprocessing=preprocessing, task=replace(task, events=events))[0]


def sound_network(sound, **settings):
    return listening_network(Preprocessing("sound", sound.shape, "float32", sound=sound), **settings)


def bursts(rate, seconds):
    """16-bit tones and hisses, loud and faint, with silence between some of them."""
    random, parts = np.random.default_rng(0), []
    for _ in range(2 * seconds):
        time = np.arange(rate // 2)
        tone = np.sin(random.uniform(0.05, 3) * time) * np.hanning(len(time))
        parts.append(random.choice([0, 0, 1e2, 1e4]) * (tone + random.choice([0, 0.3]) * random.normal(size=len(time))))
    return np.concatenate(parts).astype(np.int16)
