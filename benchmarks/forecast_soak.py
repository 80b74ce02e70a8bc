"""A million rows, with long flat stretches, spikes and dropouts: python benchmarks/forecast_soak.py"""

import click
import numpy as np
import torch

import forecast_methods as methods
from ffruntime.forecast.online import Online
from ffruntime.measure.resident import peak_resident_bytes
from timing import print_markdown

STRETCHES = ("waves", "flat", "flat", "flat", "waves", "faults", "waves, 1,000 higher", "flat", "flat", "waves")
WINDOW, HORIZON, NOISE = 48, 12, 0.05


def waves(count: int, random: np.random.Generator) -> np.ndarray:
    return np.sin(np.arange(count) / 5) + 0.5 * np.sin(np.arange(count) / 17) + random.normal(0, NOISE, count)


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000)
def main(rows: int) -> None:
    torch.set_num_threads(1)
    random, count = np.random.default_rng(0), rows // len(STRETCHES)
    online = Online(methods.train(methods.Series(waves(10_000, random)[:, None], WINDOW, HORIZON)))
    table, forecasts = [], np.ones(count)
    for number, kind in enumerate(STRETCHES, 1):
        truth = np.full(count, 0.3) if kind == "flat" else waves(count, random) + 1000 * ("higher" in kind)
        values = truth.copy()
        if kind == "faults":
            values[random.integers(count, size=count // 100)] = random.choice([np.nan, 1e9, -9999], count // 100)
        for index, value in enumerate(values):
            ahead = online.step(value).values
            forecasts[index] = value if ahead is None else ahead[-1]
        settled = (forecasts[:-HORIZON] - truth[HORIZON:])[2 * WINDOW :]
        variances = np.einsum("fii->fi", online.arrays["covariance"])
        figures = [np.sqrt(np.mean(settled**2)), variances.min(), variances.max()]
        table.append(
            [f"{number * count:,}", kind, *(f"{x:.2g}" for x in figures), f"{peak_resident_bytes() / 2**20:.1f}"]
        )
    print_markdown(
        ["Rows", "Stretch", f"RMSE {HORIZON} ahead", "Least variance", "Greatest", "Peak resident MB"], table
    )


if __name__ == "__main__":
    main()
