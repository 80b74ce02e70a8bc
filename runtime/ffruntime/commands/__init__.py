"""The subcommands of ffrun, and the options that several of them take."""

import os
from functools import partial
from pathlib import Path
from typing import Optional

import click

from ffruntime.base.console import harmless
from ffruntime.engines import ENGINES
from ffruntime.graph.network import MODES, ONE_PASS


def warn_if_absent(state: Optional[Path]) -> Optional[Path]:
    """It is no error, since the first update makes the folder."""
    if state and not os.path.exists(state):  # noqa: PTH110 - Path.exists can raise
        click.echo(harmless(f"Warning: there is no state folder {state}, so the export is live."), err=True)
    return state


bundle_argument = click.argument("bundle", type=Path)
mode_option = click.option("--mode", type=click.Choice(MODES), default=ONE_PASS, show_default=True)
depth_option = click.option(
    "--depth", type=int, metavar="BITS", help="The bits in a pixel, for images with more than 8."
)
engine_option = click.option("--engine", type=click.Choice(list(ENGINES)), help="By default, the fastest one at hand.")
_state = partial(
    click.option, "--state", type=Path, metavar="DIR", help="Where learned state lives.  [default: BUNDLE/state]"
)
state_option = _state(callback=lambda context, option, state: warn_if_absent(state))
new_state_option = _state()  # for the commands that make the folder
threads_option = click.option("--threads", type=click.IntRange(min=1), default=1, show_default=True)
where_option = click.option(
    "--where", metavar="COLUMN=VALUE", multiple=True, help="CSV: the rows to read, if they are not those of training."
)
