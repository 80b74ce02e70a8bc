"""The MFAN paper's Table 1, at its widths: python benchmarks/mfan_classes.py DATA"""

from pathlib import Path

import click
import numpy as np
import torch

import fftrain
from ffruntime.data import Samples, load_dataset
from ffruntime.graph.calibrate import batches
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import INPUT, ONE_PASS, SCORES, Network
from ffruntime.graph.reference import execute
from timing import print_markdown

# The layers, the rates of the input encoder, output encoder and decoder, and alpha2: the paper's Tables A1 and A2.
SETUPS = {
    "mnist": ("d500,d300,d300", (5e-5, 5e-4, 5e-2), 0.6),
    "cifar10": ("d256,d128,d64", (5e-2, 5e-3, 5e-2), 1.0),
}


def as_published(rates: tuple[float, float, float], alpha2: float) -> dict[str, object]:
    paces = {"output_pace": rates[1] / rates[0], "decoder_pace": rates[2] / rates[0]}
    return {"rule": "mfan", "recipe": "paper", "lr": rates[0], "rule_options": {**paces, "alpha2": alpha2}}


def error_on(network: Network, samples: Samples) -> float:
    (graph,) = network.segments(ONE_PASS)
    scores = np.concatenate([execute(graph, {INPUT: batch})[SCORES] for batch in batches(graph, samples.x)])
    return error_of(scores, samples.y)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--epochs", type=int, help="By default, as fftrain chooses.")
def main(data: Path, epochs: int | None) -> None:
    torch.set_num_threads(1)
    rows = []
    for name, (model, rates, alpha2) in SETUPS.items():
        test = load_dataset(data / name).test
        runs = {
            "mfan": {"rule": "mfan"},
            "mfan, as published": as_published(rates, alpha2),
            "mfan, no cosine loss": {"rule": "mfan", "rule_options": {"contrast": 0}},
            "backprop": {"rule": "backprop"},
        }
        for run, options in runs.items():
            checkpoint = fftrain.fit(data / name, model=model, epochs=epochs, **options).checkpoint
            errors = checkpoint.summary.test_errors[ONE_PASS], error_on(checkpoint.int8(), test)
            rows.append([name, run, checkpoint.summary.settings.epochs, *(f"{error:.2f}" for error in errors)])
    print_markdown(["Data", "Rule", "Epochs", "Test error, %", "As int8"], rows)


if __name__ == "__main__":
    main()
