"""The ffprofile command."""

from pathlib import Path
from typing import Any

import click

from ffruntime.base.console import Command, Quantity, harmless, json_option
from ffruntime.base.units import BYTES, MILLISECONDS
from ffruntime.errors import OptionError


@click.command(cls=Command)
@click.argument("model", type=Path)
@click.option("--target", "targets", metavar="BOARD", multiple=True, help="A board or a .toml file.  [default: all]")
@click.option("--precision", type=click.Choice(["int8", "float"]), default="int8", show_default=True)
@click.option("--exit-loss", type=float, metavar="POINTS", help="As for ffexport.")
@click.option("--emulate", is_flag=True, help="Build and run the C library, for instructions and exact sizes.")
@click.option("--measured", type=Path, metavar="FILE", multiple=True, help="What `ffrun profile --json` recorded.")
@click.option("-o", "--output", type=Path, metavar="FILE.html", help="Also write the report as a page.")
@click.option("--max-flash", type=Quantity(BYTES), metavar="SIZE", help="Fail above this, such as 256KB.")
@click.option("--max-ram", type=Quantity(BYTES), metavar="SIZE", help="Fail if inference needs more.")
@click.option("--max-latency", type=Quantity(MILLISECONDS), metavar="TIME", help="Fail if one pass may take longer.")
@json_option
def main(
    output: Path | None,
    max_flash: float | None,
    max_ram: float | None,
    max_latency: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show which boards MODEL, a checkpoint of fftrain, fits, how fast it will be, and what each figure rests on."""
    if output and (output.suffix.lower() not in (".html", ".htm") or output.is_dir()):
        raise OptionError(f"The report is a page, so it cannot be {output}. Use a file name that ends in .html.")
    from ffexport.profile.budgets import over_budget
    from ffexport.profile.files import to_html, to_json
    from ffexport.profile.terminal import print_profile
    from ffexport.profiling import profile
    from fftrain.report.saving import check_page, save_page

    if output:
        check_page(output)
    result = profile(**options)
    if output:
        save_page(output, to_html(result))
    if as_json:
        click.echo(to_json(result))
    else:
        print_profile(result)
        click.echo(harmless(f"Wrote {output}.") if output else "For every layer, mode and level: -o report.html")
    if over := over_budget(result, max_flash, max_ram, max_latency, must_fit=bool(options["targets"])):
        raise click.ClickException("\n".join(map(harmless, over)))
