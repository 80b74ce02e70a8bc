"""ffrun predict"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Optional

import click

from ffruntime.base.console import (
    Command,
    harmless,
    json_option,
    message_of,
    print_json,
    show_label,
    show_values,
    show_verdict,
)
from ffruntime.base.records import to_plain
from ffruntime.commands import (
    bundle_argument,
    depth_option,
    engine_option,
    mode_option,
    state_option,
    threads_option,
    where_option,
)
from ffruntime.data import read_inputs
from ffruntime.errors import FFError
from ffruntime.inputs.schema import with_where
from ffruntime.model import Model


@click.command("predict", cls=Command)
@bundle_argument
@click.argument("inputs", nargs=-1)
@mode_option
@engine_option
@threads_option
@state_option
@depth_option
@where_option
@click.option(
    "--min-confidence", type=click.FloatRange(0, 1), default=0.0, metavar="P", help="Below it, give no label."
)
@click.option("--label-unknown", is_flag=True, help="Give the best label even to a sample that is unknown.")
@json_option
def command(
    bundle: Path, inputs: tuple[str, ...], depth: Optional[int], where: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Answer for each sample in INPUTS: images, WAV, .npy, .npz or CSV files, or folders.

    With no INPUTS, or with -, read paths from stdin and answer each at once. A bad file gives an error line and the
    rest go on; the status is then 1.
    """
    model, failed = Model(bundle, **options), False
    preprocessing = model.preprocessing.at_depth(depth)
    if where:
        preprocessing = replace(preprocessing, schema=with_where(preprocessing.schema, where))
    for path in _paths(inputs or ("-",)):
        try:
            for name, sample in read_inputs(Path(path), preprocessing):
                _print_result(name, model, sample, as_json)
        except BrokenPipeError:
            raise
        except (FFError, OSError) as error:
            failed = True
            click.echo(f"Error: {message_of(error)}", err=True)
            if as_json:
                print_json({"input": path, "error": message_of(error)})
    sys.exit(failed)


def _paths(inputs: tuple[str, ...]) -> Iterator[str]:
    for name in inputs:
        if name == "-":
            yield from filter(None, (os.fsdecode(line.rstrip(b"\r\n")) for line in sys.stdin.buffer))
        else:
            yield name


def _print_result(name: str, model: Model, sample: Any, as_json: bool) -> None:
    result = model.predict(sample)
    scores = result.scores.tolist()
    if result.index is None:
        fields: dict[str, Any] = {"value": scores if len(scores) > 1 else scores[0]}
        text = show_values(scores)
    else:
        fields = {"label": result.label, "index": result.index, "confidence": result.confidence, "scores": scores}
        fields |= {"anomaly": result.anomaly, "unknown": result.unknown}
        text = show_label(result.label, result.confidence, result.unknown)
    last = f"layer {result.layer}"
    if model.task.detects_anomalies:
        oddities = model.explain(sample) if result.unknown else []
        fields["odd"], last = to_plain(oddities), harmless("; ".join(oddity.what for oddity in oddities))
        text = show_verdict(model.labels[0], result.anomaly)
    if as_json:
        print_json({"input": name, **fields, "layer": result.layer})
    else:
        click.echo(f"{harmless(name)}\t{text}\t{last}")
