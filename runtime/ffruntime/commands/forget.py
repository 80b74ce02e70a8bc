"""ffrun forget"""

from pathlib import Path
from typing import Optional

import click

from ffruntime.base.console import Command, harmless, json_option, print_json
from ffruntime.base.records import to_plain
from ffruntime.bundle.state import State, name_of
from ffruntime.commands import bundle_argument, state_option
from ffruntime.learn.update import forget


@click.command("forget", cls=Command)
@bundle_argument
@click.argument("labels", metavar="CLASS...", nargs=-1, required=True)
@state_option
@json_option
def command(bundle: Path, labels: tuple[str, ...], state: Optional[Path], as_json: bool) -> None:
    """Remove classes that `finetune --add-classes` has taught. All else that was learned stays."""
    update = forget(State(bundle, state), labels)
    if as_json:
        print_json(to_plain(update))
    else:
        click.echo(f"{harmless(update.reason)}\nLive: {name_of(update.generation)}.")
