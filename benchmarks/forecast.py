"""RMSE on six series, trained on the first fifth and streamed over the rest: python benchmarks/forecast.py DATA"""

from pathlib import Path

import click
import torch

import forecast_methods as methods
from timing import print_markdown


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--seed", default=0)
@click.option("--quick", is_flag=True, help="Leave out the slow rivals: River, backprop and the paper's update.")
def main(data: Path, seed: int, quick: bool) -> None:
    torch.set_num_threads(1)
    rows = []
    for name in methods.SERIES:
        series = methods.Series.read(data, name)
        network = methods.train(series, seed=seed)
        forecasts = [methods.stream(series, network), methods.persistence(series), methods.linear(series)]
        chosen = []
        if not quick:
            model, of_river = methods.river(series)
            forecasts += [methods.stream(series, network, "paper"), methods.backprop(series), of_river]
            chosen = [model]
        ours, *others = map(series.rmse, forecasts)
        rows.append([name, f"{ours:.4g}", f"{ours / min(others[:2]):.3f}", *(f"{e:.4g}" for e in others), *chosen])
    header = ["Series", "ffedge", "Over the better of the next two", "Persistence", "Linear filter"]
    print_markdown(header + ([] if quick else ["Paper's update", "Online backprop", "River", "River's model"]), rows)


if __name__ == "__main__":
    main()
