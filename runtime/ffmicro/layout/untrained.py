"""The most that a network can take on a microcontroller, before it is trained."""

import sys
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ffboards import Board
from ffmicro.layout.classes import with_blank_gaussians
from ffmicro.layout.schedule import Schedule
from ffmicro.layout.sizes import Footprint, fit
from ffruntime.forecast.mixture import rehearse
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.event_settings import MOST_SMOOTHING, settings_of
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import EARLY_EXIT, Exit, Mode, Network
from ffruntime.graph.quantize import quantize

# It has room for every level of learning, and needs the most code: both the fast kernels and arithmetic on floats.
ANY_CHIP = Board(
    name="any chip",
    kind="microcontroller",
    core="any",
    formats=("c",),
    ram_bytes=sys.maxsize,
    flash_bytes=sys.maxsize,
    dsp=True,
    fpu=False,
    erase_bytes=4096,
    program_bytes=256,
)
PACKING_ALLOWANCE = 1.2  # fewer exits need fewer tensors, but those may happen to pack less tightly into the arena


def largest_footprint(network: Network, plans: Mapping[str, Plan], board: Board) -> Footprint:
    """For a float network, whichever exits training chooses from `plans`."""
    events = replace(settings_of(network.preprocessing, network.task), smoothing=MOST_SMOOTHING)
    network = replace(network, modes=fullest_modes(network, plans), task=replace(network.task, events=events))
    # Only the statistics' shapes count, and one blank sample gives those.
    x, y = np.zeros((1, *network.preprocessing.shape), network.preprocessing.dtype), np.zeros((1, network.task.outputs))
    ranges, statistics = calibrate(network, x)
    network = replace(network, statistics=statistics | (rehearse(network, x, y) if network.task.horizon else {}))
    network = with_blank_gaussians(network) if network.detector else network
    source, sizes = fit(quantize(network, dict.fromkeys(ranges, (-1.0, 1.0))), board)
    arena = max(sizes.arena_bytes, *map(_peak_with_all_rows, source.schedules.values()))
    return replace(sizes, arena_bytes=round(arena * PACKING_ALLOWANCE))


def fullest_modes(network: Network, plans: Mapping[str, Plan]) -> dict[str, Mode]:
    """Every exit that a mode may have, each summing every readout so far.

    Exits that are alike share their constants. So each mode's get a gain and a number of terms of their own.
    """
    modes = {}
    for index, (name, plan) in enumerate(plans.items()):
        terms: tuple[str, ...] = ()
        exits = []
        for number, layer in enumerate(network.layers, 1):
            if plan.output in layer.readouts:
                terms += (layer.readouts[plan.output],)
                exits.append(Exit(number, terms + terms[-1:] * index, gain=1.0 + index))
        modes[name] = Mode(plan.labels, tuple(exits if name == EARLY_EXIT else exits[-1:]), error=0.0)
    return modes


def _peak_with_all_rows(schedule: Schedule) -> int:
    """An exit keeps a row per label until the next one. With exits left out, any two of those can meet."""
    buffers = [buffer for step in schedule.steps for buffer in (step.output, step.scratch) if buffer]
    return max(
        sum(buffer.size for buffer in buffers if buffer.stride or buffer.first <= time <= buffer.last)
        for time in range(len(schedule.steps))
    )
