"""The sound front end's constants in C."""

import math

import numpy as np

from ffmicro.layout.syntax import Constant
from ffruntime.inputs.sound import FLOOR_DB, STEPS_PER_DB, LogMel

PLACE_BITS, FRACTION = 23, 4096  # as in logmel.h


def describe_front_end(sound: LogMel) -> list[Constant]:
    """The tables, and last the ffm_logmel."""
    window, half = sound.window, sound.window // 2
    cosines = np.rint(2**30 * np.cos(2 * np.pi * np.arange(window) / window))
    reversed_bits = np.arange(half).reshape([2] * (half.bit_length() - 1)).T.ravel()
    places = np.rint(2**PLACE_BITS * sound.bin_places[:half])
    gain = sound.power_gain * (4 * window / 32768) ** 2  # the transform divides by 4 * window
    quiet, span = _level(sound.quiet_db), round(sound.range_db * STEPS_PER_DB)
    lowest_top, highest_top = (_level(0), _level(0)) if sound.keeps_loudness else (quiet, 2**16)
    frame_stride, band_stride = (sound.bands, 1) if sound.bands_as_channels else (1, sound.frames)
    fields = {
        "window": window,
        "hop": sound.hop,
        "bands": sound.bands,
        "frames": sound.frames,
        "cosines": "cosines",
        "phasors": "phasors",
        "reversed": "reversed",
        "places": "places",
        "offset": round((10 * math.log10(gain) - FLOOR_DB) * STEPS_PER_DB * FRACTION),
        "quiet": -1 if sound.keeps_loudness else quiet,
        "lowest_top": lowest_top,
        "highest_top": highest_top,
        "range": span,
        "step": 1 / span,
        "frame_stride": frame_stride,
        "band_stride": band_stride,
    }
    return [
        Constant("cosines", "int32_t", cosines.astype(np.int32)),
        Constant("phasors", "int32_t", _phasors(half)),
        Constant("reversed", "uint16_t", reversed_bits.astype(np.uint16)),
        Constant("places", "uint32_t", places.astype(np.uint32)),
        Constant("logmel", "ffm_logmel", fields),
    ]


def _phasors(points: int) -> np.ndarray:
    """For every stage but the first. A stage joins four transforms of `step` points."""
    steps = [points >> bits for bits in range(2, points.bit_length() - 1, 2)][::-1]
    turns = np.concatenate([np.outer(np.arange(step), (1, 2, 3)) / (4 * step) for step in steps])
    return np.rint(2**30 * np.exp(-2j * np.pi * turns).view(np.float64)).astype(np.int32)


def _level(decibels: float) -> int:
    return round((decibels - FLOOR_DB) * STEPS_PER_DB)
