"""A made-up sensor log, and forecasters that are trained on it once."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import fftrain

WINDOW, HORIZON = 16, 4


def series(count, seed=0, period=5.0):
    """[count, 2]: a level of about 500 that swings by 20, and a column that leads it."""
    phase = np.arange(count) / period
    waves = np.column_stack([500 + 20 * np.sin(phase), np.cos(phase)])
    return waves + np.random.default_rng(seed).normal(0, [0.3, 0.02], (count, 2))


def write(path, rows, header="level,lead"):
    np.savetxt(path, rows, "%.4f", ",", header=header, comments="")
    return path


@functools.cache
def trained(**options):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder) / "log.csv", series(500))
        return fftrain.fit(path, forecast="level", window=WINDOW, horizon=HORIZON, epochs=4, device="cpu", **options)
