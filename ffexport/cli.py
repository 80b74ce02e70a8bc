"""The ffexport command."""

from pathlib import Path
from typing import Any

import click

from ffboards import BoardError, board_names, load_board
from ffruntime.base.console import Command, harmless, json_option, print_json
from ffruntime.base.records import to_plain


def _list_targets(context: click.Context, parameter: click.Parameter, asked: bool) -> None:
    if asked:
        for board in sorted(map(load_board, board_names()), key=lambda board: board.kind):
            click.echo(f"{board.name:18}{', '.join(board.formats):14}{board.description}")
        context.exit()


@click.command(cls=Command)
@click.argument("model", type=Path)
@click.option("--target", required=True, metavar="BOARD", help="A board, such as rpi, or a .toml file.")
@click.option("-o", "--output", type=Path, metavar="BUNDLE", help="The folder to write.  [default: bundle]")
@click.option("--format", "formats", type=click.Choice(["tflite", "onnx", "c"]), multiple=True, help="Only this one.")
@click.option("--precision", type=click.Choice(["int8", "float"]), default="int8", show_default=True)
@click.option("--data", help="Also measure the error on this, as int8 and as float.")
@click.option("--spare-classes", type=int, metavar="N", help="Room for classes taught on a chip.  [default: up to 4]")
@click.option("--exit-loss", type=float, metavar="POINTS", help="The error that early exit may add.  [default: 0.2]")
@click.option("--force", is_flag=True, help="Replace a bundle even if it has learned something.")
@click.option(
    "--list-targets", is_flag=True, is_eager=True, expose_value=False, callback=_list_targets, help="Show the boards."
)
@json_option
def main(as_json: bool, **options: Any) -> None:
    """Export MODEL, a checkpoint of fftrain, as a bundle: one folder with all that the board needs."""
    from ffexport.api import export
    from ffexport.profile.terminal import print_summary

    try:
        done = export(**options)
    except BoardError as error:
        raise click.ClickException(str(error)) from None
    report = done.folder / "report.html"
    if as_json:
        where = {"bundle": str(done.folder), "report": str(report), "target": done.board.name}
        print_json({**where, "checked": done.checked, "evaluations": to_plain(done.evaluations)})
        return
    print_summary(done.profile)
    for precision, result in done.evaluations.items():
        click.echo(f"{result.headline} as {precision}, on {result.samples:,} samples.")
    click.echo(f"Self-check passed on {', '.join(done.checked)}.")
    click.echo(harmless(f"Wrote {done.folder if done.folder.name else done.folder.resolve()}. Report: {report}"))
