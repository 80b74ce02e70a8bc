"""The subcommands of ffrun, and the options that several of them take."""

from pathlib import Path

import click

from ffruntime.engines import ENGINES
from ffruntime.graph.network import MODES, ONE_PASS

bundle_argument = click.argument("bundle", type=Path)
mode_option = click.option("--mode", type=click.Choice(MODES), default=ONE_PASS, show_default=True)
engine_option = click.option("--engine", type=click.Choice(list(ENGINES)), help="By default, the fastest one at hand.")
state_option = click.option(
    "--state", type=Path, metavar="DIR", help="Where learned state lives.  [default: BUNDLE/state]"
)
threads_option = click.option("--threads", type=click.IntRange(min=1), default=1, show_default=True)
