"""ffrun rollback"""

from pathlib import Path
from typing import Optional

import click

from ffruntime.base.console import Command, json_option, print_json
from ffruntime.bundle.state import State, name_of
from ffruntime.bundle.store import roll_back
from ffruntime.commands import bundle_argument, state_option


@click.command("rollback", cls=Command)
@bundle_argument
@click.option(
    "--to", type=click.IntRange(min=0), metavar="N", help="0 is the export, and forgets a stream's state too."
)
@state_option
@json_option
def command(bundle: Path, to: Optional[int], state: Optional[Path], as_json: bool) -> None:
    """Make the generation before the live one live again, or generation N."""
    generation = roll_back(State(bundle, state), to)
    if as_json:
        print_json({"generation": generation})
    else:
        click.echo(f"Live: {name_of(generation)}.")
