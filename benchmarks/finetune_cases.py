"""For finetune_safety.py: models, the conditions that their sensors may meet, and what a device may collect there."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator

import fftrain
from ffruntime.data import ReadOptions, hold_out, load_dataset

Change = Callable[[np.ndarray, Generator], np.ndarray]
Labelled = tuple[np.ndarray, np.ndarray]

WINDOW, CLIP, RATE = 128, 8000, 8000
PHOTO_MODEL = "16s,16p,32p,48,64p,96"


@dataclass(frozen=True)
class Domain:
    checkpoint: Path
    pool: Labelled  # to collect from
    test: Labelled
    conditions: dict[str, Change]
    film: Callable[[np.ndarray, Generator], np.ndarray]  # one more frame of each scene
    frame: Callable[[np.ndarray], np.ndarray]  # what the model is given of them


def _gains(*gains: float) -> Change:
    return lambda x, _: x * gains


def _noise(deviation: float) -> Change:
    return lambda x, random: x + random.normal(0, deviation, x.shape)


def _smoothed(x: np.ndarray, length: int, axis: int = 1) -> np.ndarray:
    steps = np.arange(x.shape[axis])
    return np.mean([x.take(steps + shift - length // 2, axis, mode="clip") for shift in range(length)], axis=0)


def _moved(x: np.ndarray, most: int, axis: int, random: Generator) -> np.ndarray:
    steps = np.arange(x.shape[axis])
    return np.stack([one.take(steps + random.integers(-most, most + 1), axis - 1, mode="clip") for one in x])


def _trained(path: Path, *data: object, **options: object) -> Path:
    if not path.exists():
        fftrain.fit(*data, output=path, device="cpu", **options)
    return path


def _camera(checkpoint: Path, pool: Labelled, test: Labelled) -> Domain:
    conditions = {
        "unchanged": lambda x, _: x,
        "dark": lambda x, random: _noise(5)(x * [0.45, 0.3, 0.2], random),
        "noise": _noise(20),
        "blur": lambda x, _: _smoothed(_smoothed(x, 3, 1), 3, 2),
        "turned": lambda x, _: np.rot90(x, 1, (1, 2)),
        "warm": _gains(1, 0.85, 0.65),
        "cold": _gains(0.75, 0.9, 1),
        "green": _gains(0.9, 1, 0.9),
    }
    return Domain(
        checkpoint,
        pool,
        test,
        conditions,
        film=lambda x, random: _moved(_moved(x, 1, 1, random), 1, 2, random),
        frame=lambda x: np.ascontiguousarray(x.round().clip(0, 255), np.uint8),
    )


def images(data: Path, _: Path, develop: bool) -> Domain:
    dataset = load_dataset(data / "cifar10")
    unseen, cut = (hold_out(dataset.train, 0.05, 0)[1], 1200) if develop else (dataset.test, 8000)
    order = np.random.default_rng(0).permutation(len(unseen))
    x, y = np.asarray(unseen.x)[order], unseen.y[order]
    return _camera(Path(__file__).parents[1] / "models/cifar10-nano.pt", (x[:cut], y[:cut]), (x[cut:], y[cut:]))


def photos(data: Path, folder: Path, develop: bool) -> Domain:
    dataset = load_dataset(data / "trash", ReadOptions(input_size=64))
    train, validation = hold_out(dataset.train, 0.15, 0)
    pool, test = ((np.asarray(part.x), part.y) for part in (train, validation if develop else dataset.test))
    checkpoint = _trained(folder / "photos.pt", *pool, validation=(validation.x, validation.y), model=PHOTO_MODEL)
    return _camera(checkpoint, pool, test)


def sound(data: Path, folder: Path, develop: bool) -> Domain:
    """Four speakers' digits. Of every five takes, three train, one may be collected and one tests."""
    speaker = "theo" if develop else "george"
    files = sorted((data / "spoken-digits" / speaker / "others").glob("*/*.wav"))
    x, y = np.zeros((len(files), CLIP), np.float32), np.array([int(file.parent.name) for file in files])
    for clip, file in zip(x, files, strict=True):
        take = soundfile.read(file, CLIP)[0]
        clip[(CLIP - len(take)) // 2 :][: len(take)] = 0.3 * take / np.abs(take).max()
    part = np.arange(len(x)) % 5
    if not (folder / speaker).exists():
        for row in np.flatnonzero(part > 1):
            (folder / speaker / str(y[row])).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / speaker / str(y[row]) / f"{row}.wav", x[row], RATE)
    steps = np.arange(CLIP)
    conditions = {
        "unchanged": lambda x, _: x,
        "noise": _noise(0.01),
        "hum": lambda x, _: x + 0.02 * np.sign(np.sin(2 * np.pi * 100 * steps / RATE)),
        "echo": lambda x, _: x + 0.6 * np.roll(x, 600, 1) + 0.4 * np.roll(x, 1300, 1),
        "faster": lambda x, _: np.stack([np.interp(1.15 * (steps - CLIP / 2) + CLIP / 2, steps, one) for one in x]),
        "muffled": lambda x, _: _smoothed(_smoothed(x, 3), 3),
        "tinny": lambda x, _: x - 0.95 * np.roll(x, 1, 1),
        "boxy": lambda x, _: x + 0.7 * np.roll(x, 5, 1),
    }
    return Domain(
        _trained(folder / f"{speaker}.pt", folder / speaker),
        (x[part == 0], y[part == 0]),
        (x[part == 1], y[part == 1]),
        conditions,
        film=lambda x, random: _noise(1e-4)(_moved(x, 400, 1, random), random),
        frame=lambda x: x.clip(-1, 1).astype(np.float32),
    )


def motion(data: Path, folder: Path, develop: bool) -> Domain:
    """A watch's exercises. The first half of each recording trains. A scene is two windows' length of the rest."""
    parts: list[list[tuple[np.ndarray, int]]] = [[], [], []]
    for label, exercise in enumerate(sorted(path.name for path in (data / "watch/train").iterdir())):
        for file in sorted((data / "watch").glob(f"*/{exercise}/*/*.csv")):
            rows = np.loadtxt(file, np.float32, delimiter=",", skiprows=1)[:, 1:]
            pieces = np.split(rows, [len(rows) // 2, 3 * len(rows) // 4])
            lengths, strides = (WINDOW, 2 * WINDOW, 2 * WINDOW), (WINDOW // 2, WINDOW, WINDOW)
            for part, piece, length, stride in zip(parts, pieces, lengths, strides, strict=True):
                part += [(piece[start : start + length], label) for start in range(0, len(piece) - length, stride)]
    train, *rest = ((np.stack([x for x, _ in part]), np.array([y for _, y in part])) for part in parts)
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    conditions = {
        "unchanged": lambda x, _: x,
        "turned": lambda x, _: x @ np.kron(np.eye(2), [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]),
        "noise": _noise(0.3),
        "smoothed": lambda x, _: _smoothed(x, 15),
        "weaker": _gains(*[0.5] * 6),
        "biased": lambda x, _: x + np.array([0.3, -0.3, 0.2, 0, 0, 0]),
        "uneven": _gains(1, 0.85, 0.65, 1, 0.85, 0.65),
        "drifted": lambda x, _: x + np.array([0, 0, 0, 0.5, 0.5, -0.5]),
    }
    pool, test = rest[::-1] if develop else rest
    return Domain(
        _trained(folder / "motion.pt", train[0][:, None], train[1]),
        pool,
        test,
        conditions,
        film=lambda x, random: np.stack([np.roll(one, -random.integers(WINDOW), 0) for one in x]),
        frame=lambda x: x[:, None, :WINDOW].astype(np.float32),
    )


DOMAINS = {"images": images, "photos": photos, "sound": sound, "motion": motion}
CLIPS = [f"{scenes} {order}" for scenes in (1, 2, 10) for order in ("in order", "shuffled")]  # scenes a class
FAULTS = ["five samples", "covered sensor", "one class", "corrections", "shuffled labels", "swapped labels"]
COLLECTIONS = ["independent", *CLIPS, "30 frames", *FAULTS]


def collect(
    domain: Domain, condition: str, collection: str, count: int, predict: Callable, random: Generator
) -> Labelled:
    """About `count` frames, where the pool has so many, and their labels."""
    (x, y), classes = domain.pool, domain.pool[1].max() + 1
    rows, frames = random.permutation(len(y)), 1

    def sensed(scenes: np.ndarray) -> np.ndarray:
        return domain.frame(domain.conditions[condition](scenes.astype(np.float32), random))

    if collection in CLIPS:
        scenes = int(collection.split()[0])
        rows = random.permutation(np.concatenate([rows[y[rows] == label][:scenes] for label in range(classes)]))
        frames = max(count // len(rows), 6)
    elif collection == "30 frames":
        rows, frames = rows[: count // 30], 30
    elif collection == "five samples":
        rows = rows[:5]
    elif collection == "covered sensor":
        return domain.frame(0.02 * np.abs(x[0]).max() * random.random((count, *x.shape[1:]))), np.resize(y[rows], count)
    elif collection == "one class":
        rows = rows[y[rows] == y[rows[0]]]
    elif collection == "corrections":
        seen = sensed(x[rows[: 8 * count]])
        wrong = np.flatnonzero(predict(seen) != y[rows[: 8 * count]])[:count]
        return seen[wrong], y[rows[wrong]]
    rows = rows[:count].repeat(frames)
    rows = random.permutation(rows) if collection.endswith("shuffled") else rows
    labels = {"shuffled labels": random.permutation(y[rows]), "swapped labels": (y[rows] + 1) % classes}
    return sensed(domain.film(x[rows], random) if frames > 1 else x[rows]), labels.get(collection, y[rows])
