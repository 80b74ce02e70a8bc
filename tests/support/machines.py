"""Small made-up data for anomaly models: a humming machine, a room's log, and photos of cloth."""

import numpy as np
from PIL import Image

RATE = 4000


def hum(seconds, seed, fault=None, pitch=110, level=0.1):
    """Every fault but `loud` leaves the loudness as it was."""
    random, time = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    healthy = (
        np.sin(2 * np.pi * pitch * time) + 0.4 * np.sin(6 * np.pi * pitch * time) + random.normal(0, 0.3, len(time))
    )
    knocks = np.convolve(np.arange(len(time)) % 530 == 0, 4 * np.cos(2 * np.arange(30)) * 0.8 ** np.arange(30), "same")
    sound = healthy + {"whine": 0.4 * np.sin(2 * np.pi * 1500 * time), "knocks": knocks}.get(fault, 0)
    return (sound * level * (2 if fault == "loud" else 1) * healthy.std() / sound.std()).astype(np.float32)


def room(days, seed):
    """[rows, 3] every ten minutes: a temperature that follows the day, the pressure in Pa, and a valve that is shut."""
    random, rows = np.random.default_rng(seed), 144 * days
    temperature = 21 + np.sin(np.arange(rows) * 2 * np.pi / 144) + random.normal(0, 0.05, rows)
    return np.column_stack([temperature, random.normal(101_325, 20, rows), np.zeros(rows)])


def write_log(path, values, names, period, **more):
    """`more` are further columns of text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = [np.arange(len(values)) * period, *np.reshape(values, (len(values), -1)).T, *more.values()]
    lines = [",".join(["time_s", *names, *more]), *(",".join(map(str, row)) for row in zip(*columns, strict=True))]
    path.write_text("\n".join(lines) + "\n")
    return path


def write_cloth(folder, count, seed, stain=None):
    """`stain` is a place, across and down from 0 to 1."""
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        pixels = (120 + random.normal(0, 3, (96, 96))) * random.uniform(0.95, 1.05)
        if stain:
            x, y = (round(96 * share) for share in stain)
            pixels[y - 12 : y + 12, x - 12 : x + 12] *= np.repeat([1.4, 0.2, 1.4, 0.2], 6)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")
    return folder
