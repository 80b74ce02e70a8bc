"""ffrun eval"""

from pathlib import Path
from typing import Any, Optional

import click

from ffruntime.base.console import Command, json_option, print_json, print_table
from ffruntime.base.records import to_plain
from ffruntime.base.units import COUNTS, show
from ffruntime.commands import bundle_argument, depth_option, engine_option, mode_option, state_option, threads_option
from ffruntime.data import load_samples
from ffruntime.measure.accuracy import evaluate
from ffruntime.model import Model


@click.command("eval", cls=Command)
@bundle_argument
@click.argument("data", nargs=-1, required=True)
@mode_option
@engine_option
@threads_option
@state_option
@depth_option
@json_option
def command(bundle: Path, data: tuple[str, ...], depth: Optional[int], as_json: bool, **options: Any) -> None:
    """Measure the error on DATA: on its test split, or else its validation split, if it has one."""
    model = Model(bundle, **options)
    result = evaluate(model, load_samples(data, model.preprocessing.at_depth(depth), model.task, split="test"))
    if as_json:
        print_json({key: value for key, value in to_plain(result).items() if value is not None})
        return
    if result.histogram:
        print_table(["score", "normal", "anomalies"], [[name, *counts] for name, counts in result.histogram.items()])
    if result.recall and result.confusion:
        rows = zip(result.recall.items(), map(sum, result.confusion))
        print_table(
            ["label", "samples", "recall"],
            [[label, count, f"{recall:.1f}%"] for (label, recall), count in rows if count],
        )
    if result.rmse_by_target:
        print_table(["target", "RMSE"], [[name, f"{rmse:.5g}"] for name, rmse in result.rmse_by_target.items()])
    cost = f"{result.mode} on {result.engine}, {show(result.mean_macs, COUNTS)} MACs a sample"
    click.echo(f"{result.headline} on {result.samples:,} samples ({cost}).")
    if result.unknown and not result.histogram:
        click.echo(f"{result.unknown:.2f}% of them are unknown. The error counts their best class.")
