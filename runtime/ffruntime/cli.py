"""The ffrun command. Each subcommand is the `command` of a module in `commands`, imported when it is used."""

import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Optional

import click

from ffruntime import commands


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return [module.name for module in iter_modules(commands.__path__)]

    def get_command(self, context: click.Context, name: str) -> Optional[click.Command]:
        return import_module(f"{commands.__name__}.{name}").command if name in self.list_commands(context) else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def main() -> None:
    """Run a bundle that ffexport wrote."""


def run_bundle(folder: Path) -> None:
    """`python BUNDLE COMMAND ...`"""
    arguments = sys.argv[1:]
    if arguments and not arguments[0].startswith("-"):
        arguments.insert(1, str(folder))
    main(arguments, prog_name="ffrun")
