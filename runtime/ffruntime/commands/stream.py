"""ffrun stream"""

import re
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Optional

import click
import numpy as np

from ffruntime.base.console import (
    Command,
    Quantity,
    harmless,
    json_option,
    print_json,
    show_label,
    show_values,
    show_verdict,
)
from ffruntime.bundle.manifest import read_manifest
from ffruntime.commands import (
    bundle_argument,
    engine_option,
    mode_option,
    new_state_option,
    warn_if_absent,
    where_option,
)
from ffruntime.errors import DataError, OptionError
from ffruntime.events.sources import PIXELS, frame_events, row_events, sound_events
from ffruntime.events.stream import Event
from ffruntime.forecast.forecaster import SAVE_EVERY, Forecaster
from ffruntime.forecast.online import UPDATES
from ffruntime.forecast.rows import predict_rows
from ffruntime.graph.network import check_mode
from ffruntime.listen import listen
from ffruntime.model import Model

SECONDS = Quantity({"ms": 1e-3, "s": 1, "min": 60, "h": 3600})
OPTIONS = {
    "forecasts": ("time", "where", "update", "save_every"),
    "classifies sound": ("hop", "smoothing", "rate", "engine", "min_confidence"),
    "reads windows of rows": ("time", "where", "engine", "min_confidence"),
    "reads single rows": ("where", "engine", "min_confidence"),
    "takes images": ("video_size", "pixels", "engine", "min_confidence"),
}
KINDS = {
    "sound": "classifies sound",
    "series": "reads windows of rows",
    "table": "reads single rows",
    "image": "takes images",
}
FOR_EVENTS = ("hop", "smoothing", "rate")  # of any kind of model

Line = tuple[dict[str, Any], str]  # as JSON, and as text


def _video_size(context: click.Context, parameter: click.Parameter, value: Optional[str]) -> Optional[tuple[int, int]]:
    if value is None:
        return None
    if not (sides := re.fullmatch(r"([1-9][0-9]*)[xX]([1-9][0-9]*)", value)):
        raise click.BadParameter("write WIDTHxHEIGHT, such as 640x480.")
    return int(sides[1]), int(sides[2])


@click.command("stream", cls=Command)
@bundle_argument
@click.argument("source", metavar="FILE|FOLDER|-")
@click.option("--events", is_flag=True, help="A line for each word, gesture or state, and none for the background.")
@click.option("--time", metavar="COLUMN", help="The column of times, if it is not that of training.")
@where_option
@click.option("--update", type=click.Choice(list(UPDATES)), help="How a forecaster learns.  [default: kalman]")
@click.option("--save-every", type=SECONDS, metavar="TIME", help=f"How often it saves.  [default: {SAVE_EVERY:g}s]")
@click.option("--hop", type=SECONDS, metavar="TIME", help="Sound, events: from one window to the next, such as 125ms.")
@click.option("--smoothing", type=int, metavar="N", help="Sound, events: how many windows to average.")
@click.option(
    "--rate", type=float, metavar="HZ", help="The rate of piped 16-bit mono PCM; for events, of rows or frames."
)
@click.option("--video-size", callback=_video_size, metavar="WxH", help="Of piped raw video.  [default: the model's]")
@click.option("--pixels", type=click.Choice(list(PIXELS)), help="Of piped raw video.  [default: the model's]")
@click.option("--min-confidence", type=click.FloatRange(0, 1), metavar="P", help="Below it, give no label or event.")
@mode_option
@engine_option
@new_state_option
@json_option
def command(
    bundle: Path, source: str, events: bool, mode: str, state: Optional[Path], as_json: bool, **options: Any
) -> None:
    """Answer at once for each row of a CSV file or pipe, or for each window of a sound.

    With --events, say only what happens in them, or in a folder of frames or piped raw video.

    A forecaster learns as values arrive, and saves what it has learned. Run again, it goes on from there, and skips
    a file's rows that it has seen. Bad rows are reported on stderr, and the stream goes on.
    """
    manifest = read_manifest(bundle)
    check_mode(mode, manifest.modes)
    kind = "forecasts" if manifest.task.horizon else KINDS.get(manifest.preprocessing.kind)
    if events and not manifest.task.classifies:
        raise OptionError("This model gives numbers, and events are of classes. Leave out --events.")
    if kind is None or (kind == "takes images" and not events):
        frames = "Add --events for frames, or pipe" if kind else "Pipe"
        raise OptionError(f"This model reads neither CSV rows nor sound. {frames} paths into `ffrun predict BUNDLE -`.")
    options = {name: value for name, value in options.items() if value not in (None, ())}
    for name in set(options) - {*OPTIONS[kind], *FOR_EVENTS * events}:
        raise OptionError(f"This model {kind}, so --{name.replace('_', '-')} does not apply. Leave it out.")
    piped = source == "-"
    rows: dict[str, Any] = {name: options.pop(name) for name in ("time", "where") if name in options}
    needs = f"the model needs {manifest.preprocessing.shape[1]} rows with no gap"
    if kind == "forecasts":
        with Forecaster(bundle, state, **options) as forecaster:
            try:
                if _print(_forecasts(forecaster, sys.stdin if piped else Path(source), rows), as_json):
                    click.echo(f"No forecast yet: {needs}. The next run goes on from here.", err=True)
            finally:
                _summarize(forecaster.rmse())
        return
    warn_if_absent(state)
    model = Model(
        bundle, mode, options.pop("engine", None), min_confidence=options.pop("min_confidence", 0), state=state
    )
    if events:
        _print(_events(model, source, {**rows, **options}), as_json)
    elif kind == "classifies sound":
        _print(_sounds(model, sys.stdin.buffer if piped else Path(source), options), as_json)
    elif (
        _print(_predictions(model, sys.stdin if piped else Path(source), rows), as_json) and kind != "reads single rows"
    ):
        whole = ", or give a single recording to `ffrun predict`" * (manifest.preprocessing.takes == "whole")
        raise DataError(f"No row got an answer: {needs}. Give it more{whole}.")


def _forecasts(forecaster: Forecaster, source: Any, rows: dict[str, Any]) -> Iterable[Line]:
    for line, forecast in forecaster.follow(source, **rows):
        values = None if forecast.values is None else forecast.values.tolist()
        fields = {"line": line, "forecast": values, "source": forecast.source, "problem": forecast.problem}
        yield fields, f"{line}\t{show_values(values)}\t{forecast.source}" if values else f"{line}\tnull"


def _predictions(model: Model, source: Any, rows: dict[str, Any]) -> Iterable[Line]:
    for line, result, problem in predict_rows(model, source, **rows):
        fields: dict[str, Any]
        if result is None:
            fields, text = {"label" if model.labels else "value": None}, "null"
        elif model.labels:
            fields = {name: getattr(result, name) for name in ("label", "confidence", "anomaly", "unknown")}
            text = show_label(result.label, result.confidence, result.unknown)
            text = show_verdict(model.labels[0], result.anomaly) if model.task.detects_anomalies else text
        else:
            fields, text = {"value": np.asarray(result.value).tolist()}, show_values(result.scores.tolist())
        yield {"line": line, **fields, "problem": problem}, f"{line}\t{text}"


def _sounds(model: Model, source: Any, options: dict[str, Any]) -> Iterable[Line]:
    for heard in listen(model, source, **options):
        text = show_label(heard.label, heard.confidence) if heard.confidence else "(silence)"
        text = show_verdict(model.labels[0], heard.anomaly) if model.task.detects_anomalies else text
        yield asdict(heard), f"{heard.time:.3f}\t{text}"


def _events(model: Model, source: str, options: dict[str, Any]) -> Iterable[Line]:
    found: Iterable[tuple[str, Event]]
    if model.preprocessing.kind in ("series", "table"):
        found = row_events(model, sys.stdin if source == "-" else Path(source), **options)
    else:
        read = sound_events if model.preprocessing.sound else frame_events
        found = (("", event) for event in read(model, sys.stdin.buffer if source == "-" else Path(source), **options))
    for group, event in found:
        text = f"{event.time:.3f}\t{event.end:.3f}\t{show_label(event.label, event.confidence)}"
        yield ({**asdict(event), "group": group}, f"{text}\t{harmless(group)}") if group else (asdict(event), text)


def _print(lines: Iterable[Line], as_json: bool) -> bool:
    """Whether there were lines, and none had an answer."""
    before, nulls = None, set()
    for fields, text in lines:
        nulls.add(text.endswith("\tnull") and fields.get("label") is None)
        problem = fields.get("problem")
        if problem and problem != before:  # a sensor that has died is reported once
            click.echo(f"Warning: line {fields['line']}: {harmless(problem)}.", err=True)
        before = problem
        if as_json:
            print_json(fields)
        else:
            click.echo(text)
    return nulls == {True}


def _summarize(rmse: dict[str, float]) -> None:
    if rmse:
        others = ", ".join(f"{name} {rmse[name]:.4g}" for name in ("persistence", "linear") if name in rmse)
        click.echo(f"RMSE in this run: {rmse['forecast']:.4g} ({others}).", err=True)
