"""A sound model's exits and events, chosen on the validation clips as they would be heard in a room."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ffruntime.data import Samples
from ffruntime.events.trigger import Trigger
from ffruntime.graph.event_settings import EventSettings, settings_of
from ffruntime.graph.exits import Outputs, answer_in_mode, choose_modes
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import ONE_PASS, Network
from fftrain.rules.base import Rule
from fftrain.training.scoring import outputs_of
from fftrain.training.sound.room import Room

SMOOTHINGS, HOLDS = (1, 2, 3), (1, 2)
THRESHOLDS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99)
FALSE_EVENT = 3  # costs as much as so many missed ones
MOST_SCENES, MOST_REPEATS, SCENES_AT_ONCE = 800, 3, 50

log = logging.getLogger("ffedge")


def tuned_for_room(network: Network, rule: Rule, room: Room, validation: Samples, outputs: Outputs) -> Network:
    """`outputs` are those of the validation clips as they are. Each mode's error and confidence remain theirs."""
    y, noisy = np.asarray(validation.y), outputs_of(rule, room.varied(validation).x)
    both = {name: np.concatenate([outputs[name], noisy[name]]) for name in outputs}
    network = replace(network, modes=choose_modes(network, rule.plans(), both, np.tile(y, 2)))
    answers = {name: answer_in_mode(network, name, outputs) for name in network.modes}
    modes = {
        name: replace(mode, error=error_of(answers[name], y), confidence=float(answers[name].max(axis=1).mean()))
        for name, mode in network.modes.items()
    }
    events = settings_of(network.preprocessing, network.task)
    if room.classes.brief.any():
        error = error_of(answer_in_mode(network, ONE_PASS, noisy), y)
        log.info(f"With made-up noise and echo, the validation error is {error:.1f}%.")
    if not events.lasting and not room.classes.background[y].all():  # with no sound to find, the strictest would win
        events = _tuned_events(
            events, rule.task.labels, room, validation, lambda x: answer_in_mode(network, ONE_PASS, outputs_of(rule, x))
        )
    return replace(network, modes=modes, task=replace(network.task, events=events))


def _tuned_events(
    settings: EventSettings,
    labels: tuple[str, ...],
    room: Room,
    validation: Samples,
    answer: Callable[[np.ndarray], np.ndarray],
) -> EventSettings:
    """`answer` gives the probabilities for samples."""
    random = np.random.default_rng(0)
    rows = random.permutation(np.tile(np.arange(len(validation)), MOST_REPEATS))[:MOST_SCENES]
    y, frames, hop = np.asarray(validation.y)[rows], room.sound.frames, settings.hop // room.sound.hop
    votes, scenes = [], []
    for first in range(0, len(rows), SCENES_AT_ONCE):
        part = slice(first, first + SCENES_AT_ONCE)
        powers = np.concatenate(room.scenes(validation.x[rows[part]], y[part], random))  # [time, bands]
        starts = np.arange(0, len(powers) - frames + 1, hop)
        windows = room.sound.from_powers(powers[starts[:, None] + np.arange(frames)])
        votes += Trigger(settings, labels).votes(answer(windows))
        scenes += (first + (starts + frames // 2) // (2 * frames)).tolist()
    wanted = {(scene, label) for scene, label in enumerate(y.tolist()) if not room.classes.background[label]}

    def mistakes(trial: EventSettings) -> tuple[int, int]:
        """The sounds that are missed, and the events that are false."""
        events = [(scenes[span.last], span.index) for span in map(Trigger(trial, labels).step, votes) if span]
        found = len(wanted.intersection(events))
        return len(wanted) - found, len(events) - found

    trials = [
        [replace(settings, smoothing=smoothing, hold=hold, threshold=threshold) for threshold in THRESHOLDS]
        for smoothing, hold in itertools.product(SMOOTHINGS, HOLDS)
    ]
    counts = np.array([[mistakes(trial) for trial in row] for row in trials])
    # A threshold's neighbours count too, so that it lies well inside a good range, and not at a lucky end of it.
    costs = np.pad(counts @ (1, FALSE_EVENT), ((0, 0), (1, 1)), "edge")
    costs = costs[:, :-2] + 2 * costs[:, 1:-1] + costs[:, 2:]
    # Of equals the strictest is taken, since a device hears far more that is no event than these streams hold.
    row, column = max(np.argwhere(costs == costs.min()).tolist(), key=lambda place: place[::-1])
    missed, false = counts[row, column]
    log.info(
        f"Events: in validation streams with noise, {len(wanted) - missed:,} of {len(wanted):,} sounds are found, "
        f"with {false:,} false event(s) in {2 * len(rows) * room.sound.seconds / 60:.1f} minutes."
    )
    return trials[row][column]
