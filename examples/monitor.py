"""Watch a fan through an accelerometer, having heard it only while it was healthy.

    python examples/monitor.py [--folder fan]

The vibration is simulated. Later a bearing begins to knock, no louder than the fan was. Once it has been replaced, the
fan runs faster, and the monitor learns that as its new normal.
"""

from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
import fftrain

RATE = 2000  # readings a second

random = np.random.default_rng(0)


def vibration(seconds: float, speed: float = 24, worn: bool = False) -> np.ndarray:
    """[readings, 2]: across and along the shaft, which turns `speed` times a second."""
    turns = speed * np.arange(round(seconds * RATE)) / RATE + random.random()
    shaft, blades = np.sin(2 * np.pi * turns), 0.5 * np.sin(2 * np.pi * 7 * turns)
    healthy = np.column_stack([shaft + blades, blades]) + random.normal(0, 0.2, (len(turns), 2))
    ringing = np.cos(2 * np.pi * 700 * np.arange(20) / RATE) * 0.8 ** np.arange(20)
    knocks = np.convolve(np.diff(np.floor(3.6 * turns), prepend=0), ringing, "same")
    signal = healthy + worn * np.outer(knocks, [1, 0])
    return signal * healthy.std(axis=0) / signal.std(axis=0)


def windows(model: ffruntime.Model, readings: np.ndarray) -> list[np.ndarray]:
    rows = model.preprocessing.shape[1]
    return [readings[start : start + rows] for start in range(0, len(readings) - rows + 1, rows)]


def watch(model: ffruntime.Model, title: str, readings: np.ndarray) -> None:
    seen = windows(model, readings)
    odd = [window for window in seen if model.predict(window).unknown]
    why = f" ({model.explain(odd[-1])[0].what})" if odd else ""
    print(f"{title}: {len(odd)} of {len(seen)} windows are anomalies{why}.")


@click.command(help=__doc__)
@click.option("--folder", type=Path, default="fan")
def main(folder: Path) -> None:
    # On the workstation: one recording of the healthy fan.
    folder.mkdir(parents=True, exist_ok=True)
    healthy = vibration(20)
    log = np.column_stack([np.arange(len(healthy)) / RATE, healthy])
    np.savetxt(folder / "healthy.csv", log, "%.4f", ",", header="time,across,along", comments="")
    trained = fftrain.fit(folder / "healthy.csv", task="anomaly")
    bundle = ffexport.export(trained, "rpi", folder / "bundle", force=True).folder

    # On the board.
    model = ffruntime.load(bundle)
    watch(model, "Healthy", vibration(20))
    watch(model, "Worn", vibration(20, worn=True))
    watch(model, "Faster", vibration(20, speed=33))
    print("Learned", model.finetune(windows(model, vibration(40, speed=33))).reason)
    watch(model, "Faster", vibration(20, speed=33))
    watch(model, "Faster and worn", vibration(20, speed=33, worn=True))


if __name__ == "__main__":
    main()
