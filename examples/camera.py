"""A camera that sorts parts is moved to a new room, learns there from corrections, and is taught a new part.

usage: python examples/camera.py [--small]

The frames are drawn here, so that it runs anywhere. With OpenCV, take them from `cv2.VideoCapture`: they are BGR too.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

import ffruntime

SMALL = "--small" in sys.argv
SIDE = 24
FRAMES_PER_UPDATE = 80
random = np.random.default_rng(0)


def camera(room: str, names: Sequence[str] = ("disc", "washer", "plate", "cross")) -> Iterator[tuple[np.ndarray, str]]:
    """BGR frames, each with what the operator would say that it shows."""
    rows, columns = np.mgrid[:SIDE, :SIDE]
    while True:
        down, across = (np.stack([rows, columns]) - random.uniform(9, 15, (2, 1, 1))) / random.uniform(5, 8)
        radius, box = np.hypot(down, across), np.maximum(abs(down), abs(across))
        parts = {
            "disc": radius < 1,
            "washer": (radius < 1) & (radius > 0.5),
            "plate": box < 0.9,
            "cross": (box < 1) & (np.minimum(abs(down), abs(across)) < 0.3),
            "rod": (abs(down - across) < 0.5) & (box < 1.2),
        }
        name = str(random.choice(names))
        bench = (
            random.uniform(30, 90, 3) + (room == "workshop") * 50 * np.sin(columns + random.uniform(0, 7))[..., None]
        )
        frame = np.where(parts[name][..., None], random.uniform(140, 240, 3), bench)
        light = (0.2, 0.35, 0.5) if room == "workshop" else 1  # a dim, warm lamp over a ribbed bench
        yield (frame * light + random.normal(10, 4, frame.shape)).clip(0, 255).astype(np.uint8), name


def on_the_workstation(bundle: Path) -> None:
    import ffexport
    import fftrain

    frames, names = zip(*islice(camera("lab"), 400 if SMALL else 2000), strict=True)
    trained = fftrain.fit(np.stack(frames)[..., ::-1], names, model="12p,16p,24", epochs=6)
    ffexport.export(trained, "rpi", bundle)


def on_the_device(bundle: Path) -> None:
    model = ffruntime.load(bundle, color="bgr")
    frames, labels, corrections = [], [], 0
    for frame, truth in islice(camera("workshop"), FRAMES_PER_UPDATE * (2 if SMALL else 5)):
        label = model.predict(frame).label
        if label != truth:  # the operator presses a button
            label, corrections = truth, corrections + 1
        # Frames that needed no correction count too: they show what an update must not break.
        frames.append(frame)
        labels.append(label)
        if len(frames) == FRAMES_PER_UPDATE:
            print(f"Generation {model.generation}: {corrections} of {len(frames)} frames needed correcting.")
            update = model.finetune(frames, labels)
            print(f"  {'Kept' if update.kept else 'Declined'}: {update.reason}")
            frames, labels, corrections = [], [], 0

    rods = [frame for frame, _ in islice(camera("workshop", ["rod"]), 70)]
    print(model.finetune(rods[:20], ["rod"] * 20, add_classes=True).reason.capitalize())
    found = sum(model.predict(frame).label == "rod" for frame in rods[20:])
    print(f"It now finds {found} of 50 other rods, and knows: {', '.join(model.labels)}.")


with tempfile.TemporaryDirectory() as folder:
    on_the_workstation(Path(folder, "bundle"))
    on_the_device(Path(folder, "bundle"))
