"""The time of one stream step, a forecast and an update: python benchmarks/forecast_speed.py DATA"""

from pathlib import Path

import click
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from river import time_series

import forecast_methods as methods
from ffruntime.forecast.online import Online
from timing import per_sample, print_markdown, processor

ROWS = 200


@click.command(help=__doc__)
@click.argument("data", type=Path)
def main(data: Path) -> None:
    torch.set_num_threads(1)
    series = methods.Series.read(data, "nyc_taxi")
    network, window, horizon = methods.train(series, epochs=5), series.window, series.horizon
    rows, z = series.values[:ROWS], series.standard()[0]
    samples = sliding_window_view(z, window + horizon)[:ROWS].astype(np.float32)

    def backprop(optimizer):
        model = methods.Backprop(window, horizon, optimizer)
        return lambda sample: (model.learn(sample[:window], sample[window:]), model.predict(sample[horizon:])), samples

    def river(model):
        methods.run_river(model, z[:ROWS], ROWS, horizon)
        return lambda value: (model.learn_one(value), model.forecast(horizon)), z[:ROWS].tolist()

    jobs = {
        "ffedge": (Online(network).step, rows),
        "ffedge, --update paper": (Online(network, "paper").step, rows),
        "PyTorch backprop, Adam": backprop(torch.optim.Adam),
        "PyTorch backprop, plain SGD": backprop(torch.optim.SGD),
        f"River SNARIMAX, {window} lags": river(methods.snarimax(window, 0, 1e-3)),
        "River Holt-Winters": river(time_series.HoltWinters(0.5, 0.1, 0.1, series.day)),
    }
    times = per_sample(jobs, rounds=15)
    print(f"{processor()}, one thread; window {window}, horizon {horizon}, widths {methods.WIDTHS}.\n")
    table = [[name, f"{time:.0f}", f"{times['ffedge'] / time:.2f}"] for name, time in times.items()]
    print_markdown(["Step", "Microseconds", "ffedge over it"], table)


if __name__ == "__main__":
    main()
