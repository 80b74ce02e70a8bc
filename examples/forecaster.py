"""Forecast a greenhouse's temperature two hours ahead, and keep learning as readings arrive.

    python examples/forecaster.py [--days 30] [--folder greenhouse]

The readings are simulated. The model trains on the first fifth of them. Later the sensor drops out, spikes, and is
moved to a warmer spot.
"""

from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
import fftrain

PER_DAY = 96  # a reading every quarter of an hour


def simulate(days: int) -> np.ndarray:
    """[readings, 2]: the temperature, which follows the sun with a lag, and the light."""
    random = np.random.default_rng(0)
    sun = np.sin(2 * np.pi * np.arange(days * PER_DAY) / PER_DAY).clip(0)
    light = 800 * sun * random.uniform(0.4, 1, days).repeat(PER_DAY)
    warmth = np.convolve(light, np.exp(-np.arange(60) / 12))[: len(light)] / 600
    return np.column_stack([12 + warmth + random.normal(0, 0.1, len(light)), light])


@click.command(help=__doc__)
@click.option("--days", type=click.IntRange(min=15), default=30)
@click.option("--folder", type=Path, default="greenhouse")
def main(days: int, folder: Path) -> None:
    past, live = np.split(simulate(days), [days * PER_DAY // 5])

    # On the workstation: train and export.
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "log.csv", past, "%.2f", ",", header="temperature,light", comments="")
    model = fftrain.fit(folder / "log.csv", forecast="temperature", window=24, horizon=8)
    bundle = ffexport.export(model, "rpi", folder / "bundle", force=True).folder

    # On the board: a forecast for each reading.
    live[200, 0], live[400, 0] = np.nan, -127
    live[len(live) // 2 :, 0] += 3
    with ffruntime.Forecaster(bundle) as forecaster:
        for index, (temperature, light) in enumerate(live):
            forecast = forecaster.step({"temperature": temperature, "light": light}, time=900 * index)
            if forecast.problem:
                print(f"Reading {index}: {forecast.problem}.")
    print(f"Now {temperature:.1f} degrees; in two hours {forecast.values[-1]:.1f}.")
    for name in "forecast", "linear", "persistence":
        print(f"RMSE of {name}: {forecaster.rmse()[name]:.2f}")


if __name__ == "__main__":
    main()
