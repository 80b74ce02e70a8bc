"""The features of sensor windows, sounds and table rows. They are fixed, and in float."""

from dataclasses import replace

import numpy as np

from ffruntime.anomaly.normal import FEATURES, FLOOR
from ffruntime.graph.calibrate import Moments
from ffruntime.graph.network import INPUT, Layer, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.bands import Bands
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Extent, Tensors
from ffruntime.inputs.preprocess import Preprocessing

LONGEST_FRAME, MOST_BANDS = 32, 48  # the bands of all the channels together
SLOW = 4  # times as long are the frames that tell the lowest frequencies apart
FEWEST_FOR_BURSTS = 16  # frames
CHANCE = 0.25  # over the number of frames, a variance that is added to the logarithm of each power
STEADY = 0.03  # a power that changes by this share, 0.13 dB, is as good as unchanged
CONSTANT = 1e-3  # and so is a channel that never moved, if it changes by this share of its value, or of 1


def signal_network(preprocessing: Preprocessing, task: Task, x: np.ndarray) -> Network:
    """One layer, without a detector. `x` are some normal samples."""
    seen = Moments()
    seen.add(x)
    still = np.where(np.ptp(x, axis=(0, 1, 2)) > 0, 0, np.square(CONSTANT * np.maximum(np.abs(seen.mean), 1)))
    if preprocessing.sound:
        still = np.full_like(still, np.square(10 * np.log10(1 + STEADY) / preprocessing.sound.range_db))
    ops: list[Operation] = []
    parameters, floors = Tensors(), [np.tile(still, np.prod(preprocessing.shape[:2]))]
    if preprocessing.kind in ("series", "sound"):
        ops, floors, source = [Mean("level", (INPUT,))], [still], Extent(preprocessing.shape)
        for op, filters in _banks(*preprocessing.shape[1:]):
            parameters |= filters | {op.key("gain"): _gain(op, filters, x, still + np.square(1e-5 * seen.mean))}
            ops.append(op)
            chance = CHANCE / op.frames(source, parameters)  # a power from few frames has a long tail
            floors.append(np.full(op.extent(source, parameters).size, STEADY**2 + chance))
    floor = np.concatenate(floors).astype(np.float32)
    ops.append(Join(FEATURES, tuple(op.output for op in ops) or (INPUT,)))
    network = Network(preprocessing, task, (Layer(INPUT, FEATURES, tuple(ops)),), {}, parameters)
    return replace(network, statistics={FLOOR: floor})


def _banks(rows: int, channels: int) -> list[tuple[Bands, Tensors]]:
    """Short frames for all frequencies, in which knocks stand out; and if there is room, long ones for the lowest."""
    length = 1 << int(np.log2(max(min(rows / SLOW, LONGEST_FRAME, 2 * MOST_BANDS / channels), 2)))
    fast = Bands("fast", (INPUT,), length // 2, bursts=rows >= FEWEST_FOR_BURSTS * length // 2)
    slow = Bands("slow", (INPUT,), SLOW * length // 2)
    banks = [(fast, length, length // 2), (slow, SLOW * length, max(length // 4, 1))]
    return [
        (op, _filters(op, length, bands))
        for op, length, bands in banks[: 1 if 2 * channels > MOST_BANDS else 2]
        if length <= rows
    ]


def _filters(op: Bands, length: int, bands: int) -> Tensors:
    """Waves that fit 1 to `bands` times into a frame, under a Hann taper. A constant gives nothing."""
    taper = np.hanning(length + 2)[1:-1]
    waves = np.exp(2j * np.pi * np.outer(np.arange(1, bands + 1), np.arange(length)) / length)
    filters = (waves - (waves @ taper / taper.sum())[:, None]) * taper
    filters = (filters / np.linalg.norm(filters, axis=1, keepdims=True))[:, :, None, None]
    return {op.key("cosines"): filters.real.astype(np.float32), op.key("sines"): filters.imag.astype(np.float32)}


def _gain(op: Bands, filters: Tensors, x: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The logarithm flattens below the usual power over the number of frames, where chance alone would make it leap."""
    energies = op.energies(x, filters)
    return (1 / (energies.mean(axis=(0, 1)) / energies.shape[1] + least[:, None] + 1e-30)).astype(np.float32)
