"""ffrun status"""

import shlex
from itertools import groupby
from pathlib import Path
from typing import Optional

import click

from ffruntime.base.console import Command, harmless, json_option, print_json, print_table
from ffruntime.base.records import to_plain
from ffruntime.base.units import BYTES, show
from ffruntime.bundle.state import State, name_of
from ffruntime.bundle.status import Generation, status_of
from ffruntime.bundle.store import Update
from ffruntime.commands import bundle_argument, state_option
from ffruntime.inputs.preprocess import quoted


@click.command("status", cls=Command)
@bundle_argument
@state_option
@json_option
def command(bundle: Path, state: Optional[Path], as_json: bool) -> None:
    """Show the generations, what each update changed, and the live files."""
    status = status_of(State(bundle, state))
    if as_json:
        print_json(to_plain(status))
        return
    if status.generations:
        header = ["generation", "from", "time (UTC)", "samples", "levels", "changed", "error", "confidence", "size"]
        print_table(header, list(map(_row, status.generations)))
    lines = [f"Live: {name_of(status.generation)} of model {status.model_id}."]
    lines += [f"  {file}" for file in status.files if str(Path(file).parent) == status.folder]
    lines.append(f"  {Path(status.folder, 'layers')}/")
    if status.taught:
        lines.append(f"Stock tools will not see the taught classes: {quoted(status.taught, 100)}. Only ffruntime does.")
    if status.stream:
        words = shlex.join(map(str, [bundle, "--to", 0, *(["--state", state] if state else [])]))
        lines.append(f"What the stream has learned is in {status.stream}. `ffrun rollback {words}` removes it.")
    lines += [
        f"Set aside, since another export learned it: {folder}. It can be deleted." for folder in status.set_aside
    ]
    click.echo("\n".join(map(harmless, lines)))


def _row(generation: Generation) -> list[object]:
    name = f"{generation.generation}{' (live)' * generation.live}{' (damaged)' * generation.damaged}"
    update, size = generation.update, show(generation.bytes, BYTES)
    if update is None:
        return [name, *"-" * 7, size]
    return [
        name,
        update.parent,
        update.time[:16].replace("T", " "),
        update.samples,
        "+".join(update.levels),
        _changed(update),
        _change(update.error_before, update.error_after),
        _change(update.confidence_before, update.confidence_after),
        size,
    ]


def _changed(update: Update) -> str:
    runs = [[layer for _, layer in run] for _, run in groupby(enumerate(update.layers), lambda pair: pair[1] - pair[0])]
    layers = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    parts = [f"layers {layers}"] * bool(runs) + [f"+{label}" for label in update.taught or ()]
    return harmless(" ".join(parts + [f"-{label}" for label in update.forgotten]))


def _change(before: Optional[float], after: Optional[float]) -> str:
    return "-" if before is None else f"{before:.3g} -> {after:.3g}"
