"""ffrun finetune"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Optional

import click

from ffruntime.base.console import Command, Quantity, harmless, json_option, print_json, print_table
from ffruntime.base.records import to_plain
from ffruntime.base.units import BYTES
from ffruntime.bundle.manifest import read_manifest
from ffruntime.bundle.state import State, name_of
from ffruntime.bundle.store import Update
from ffruntime.commands import bundle_argument, depth_option, engine_option, new_state_option
from ffruntime.data import load_samples
from ffruntime.data.samples import Labelling
from ffruntime.learn.memory import LEVELS
from ffruntime.learn.options import Options
from ffruntime.learn.update import finetune
from ffruntime.measure.accuracy import persistence_error


@click.command("finetune", cls=Command)
@bundle_argument
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--level",
    type=click.Choice(LEVELS),
    multiple=True,
    help="Only this; repeat it to combine levels. By default, whichever validate best.",
)
@click.option("--layers", metavar="LIST", help="Change only these, counting from 1: 4,5 or 3-5.")
@click.option(
    "--memory", type=Quantity(BYTES), metavar="SIZE", help="The most RAM for the layer that is learning, such as 2MB."
)
@click.option("--add-classes", is_flag=True, help="Labels that the model lacks become classes.")
@click.option("--no-labels", is_flag=True, help="Read no labels: each folder of DATA is one clip or scene.")
@click.option("--dry-run", is_flag=True, help="Do the work and report, but keep nothing.")
@click.option("--force", is_flag=True, help="Keep the update even if the checks advise against it.")
@engine_option
@new_state_option
@depth_option
@json_option
def command(
    bundle: Path,
    data: tuple[str, ...],
    depth: Optional[int],
    engine: Optional[str],
    state: Optional[Path],
    no_labels: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Learn from DATA, with or without labels, and make the result live if it passes the checks.

    An update that is declined leaves the model as it was, gives the reason, and is not an error.
    """
    manifest, asked = read_manifest(bundle), Options(**options)
    labelling: Labelling = "none" if no_labels else "new" if asked.add_classes else "known"
    read = cache(
        partial(load_samples, data, manifest.preprocessing.at_depth(depth), split="train", labelling=labelling)
    )
    with _progress_bar() as progress:
        update = finetune(State(bundle, state), read, asked, engine, progress)
    if as_json:
        print_json(to_plain(update))
        return
    if update.tried:
        rows = {"as it was": update.error_before, **update.tried}
        if manifest.task.horizon:
            rows["repeating the last value"] = persistence_error(read(manifest.task))
        figure = "error, %" if manifest.task.classifies else "RMSE"
        print_table(["", f"held-out {figure}"], [[name, f"{error:.3g}"] for name, error in rows.items()])
    _print_verdict(update)


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], object]]:
    """A bar that appears, on a terminal, once training has begun."""
    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(click.progressbar(length=100, label="Learning", file=sys.stderr)))
        yield lambda share: bar().update(round(100 * share) - bar().pos) if sys.stderr.isatty() else None


def _print_verdict(update: Update) -> None:
    if not update.tried and update.levels and update.confidence_after is not None:
        click.echo(f"Mean confidence went from {update.confidence_before:.2f} to {update.confidence_after:.2f}.")
    verdict = "Kept" if update.kept else "Would keep" if update.levels else "Declined"
    click.echo(f"{verdict}: {harmless(update.reason)}\nLive: {name_of(update.generation)}.")
