"""ffrun profile"""

from pathlib import Path
from typing import Any, Optional

import click

from ffruntime.base.console import Command, json_option, print_json, print_table
from ffruntime.base.records import to_plain
from ffruntime.base.units import BYTES, MILLISECONDS, show
from ffruntime.commands import bundle_argument, engine_option, state_option, threads_option
from ffruntime.data import load_samples
from ffruntime.measure.describe import describe_layer
from ffruntime.measure.latency import measure
from ffruntime.model import Model


@click.command("profile", cls=Command)
@bundle_argument
@click.option("--data", help="Time these samples, not made-up ones. Early exit's latency depends on them.")
@click.option("--runs", type=click.IntRange(min=1), default=1000, show_default=True, help="Per layer and per mode.")
@engine_option
@threads_option
@state_option
@json_option
def command(bundle: Path, data: Optional[str], runs: int, as_json: bool, **options: Any) -> None:
    """Measure latency per layer and mode, start-up time and peak memory, on this machine."""
    model = Model(bundle, **options)
    result = measure(model, load_samples(data, model.preprocessing, model.task).x[:runs] if data else None, runs)
    if as_json:
        print_json(to_plain(result))
        return
    network = model.bundle.network
    layers = [f"layer {number}: {describe_layer(network, layer)}" for number, layer in enumerate(network.layers, 1)]
    timed = {**dict(zip(layers, result.layers)), **result.modes}
    rows = [
        [name, show(latency.median_ms, MILLISECONDS), show(latency.p99_ms, MILLISECONDS)]
        for name, latency in timed.items()
    ]
    print_table(["", "median", "p99"], rows)
    click.echo(f"Start-up {show(result.startup_ms, MILLISECONDS)}, peak memory {show(result.peak_rss_bytes, BYTES)}.")
    click.echo(
        f"Measured on {result.machine} with {result.engine}, {result.threads} thread(s), on {result.inputs} inputs."
    )
