"""The fftrain command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ffruntime.base.console import Command, Quantity, harmless, json_option, print_json, print_table
from ffruntime.base.records import to_plain
from ffruntime.base.units import BYTES, COUNTS
from fftrain.models.pretrained import PRETRAINED_PRESETS
from fftrain.models.spec import PRESETS

if TYPE_CHECKING:
    from fftrain.checkpoint import Checkpoint


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write KEY=VALUE, such as threshold=2.")
    return dict(value.split("=", 1) for value in values)


def _size(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    sides = value.lower().split("x")
    if len(sides) > 2 or not all(map(str.isdecimal, sides)):
        raise click.BadParameter("write a side, such as 96, or HEIGHTxWIDTH, such as 48x64.")
    return int(sides[0]), int(sides[-1])


@click.command(
    cls=Command, epilog=f"Presets: {', '.join(PRESETS)}. Pretrained, for photos: {', '.join(PRETRAINED_PRESETS)}."
)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", type=Path, default="model.pt", show_default=True, help="The checkpoint to write.")
@click.option(
    "--model",
    metavar="PRESET|SPEC|FILE",
    help="A preset; layers such as 16p,32p,32x4,d128; a trained network as .onnx; or a checkpoint to go on from.",
)
@click.option("--weights", type=Path, metavar="FOLDER", help="A pretrained preset's weights, in place of a download.")
@click.option(
    "--mean", metavar="M[,M,M]", help="ONNX: what its training subtracted from pixels in 0-1, or from sensor values."
)
@click.option("--deviation", "--std", metavar="D[,D,D]", help="ONNX: what it then divided those pixels or values by.")
@click.option("--rule", help="energy (the default), hinton, group, mfan or backprop.")
@click.option("--chunk", type=int, metavar="1|2", help="How many layers a gradient spans.")
@click.option("--epochs", type=int)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--lr", type=float, help="The peak learning rate.")
@click.option("--batch-size", type=int)
@click.option("--optimizer", type=click.Choice(["muon", "adamw"], case_sensitive=False))
@click.option("--no-augment", is_flag=True, help="Never shift, mirror or turn a sample, or add noise to it.")
@click.option("--scout/--no-scout", default=None, help="A quick first exit. With a checkpoint, only that is trained.")
@click.option("--vector", "vectors", metavar="X,Y,Z", multiple=True, help="Columns that turn with the sensor, or none.")
@click.option("--recipe", type=click.Choice(["ours", "paper"]), default="ours", help="paper: the method as published.")
@click.option(
    "--rule-option", "rule_options", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="A rule's setting."
)
@click.option("--target", metavar="BOARD", help="Pick the best network that fits a board, such as nano33ble.")
@click.option("--max-flash", type=Quantity(BYTES), metavar="SIZE", help="Pick the largest network within, say, 128KB.")
@click.option("--max-ram", type=Quantity(BYTES), metavar="SIZE", help="The same, for RAM in inference.")
@click.option("--max-macs", type=Quantity(COUNTS), metavar="COUNT", help="The same, for MACs, such as 5M.")
@click.option("--validation", metavar="DATA", help="Validate on this, not on a share of DATA.")
@click.option("--input-size", metavar="SIDE|HxW", callback=_size, help="The size that images are brought to.")
@click.option("--resize", type=click.Choice(["crop", "squash"]), help="How to meet the aspect ratio.")
@click.option("--depth", type=int, metavar="BITS", help="The bits in a pixel. By default, the range is found.")
@click.option("--clip", type=float, metavar="SECONDS", help="The length of a sound clip.")
@click.option(
    "--background",
    metavar="LABEL...",
    multiple=True,
    help="Classes that give no event.  [default: silence, noise, unknown, background]",
)
@click.option("--predict", metavar="COLUMN", multiple=True, help="CSV: a column to predict from the others.")
@click.option("--forecast", metavar="COLUMN", help="CSV: the column to forecast.")
@click.option("--window", type=int, help="CSV: the rows that make one sample.")
@click.option("--horizon", type=int, help="CSV: the rows to forecast.")
@click.option("--input", "inputs", metavar="COLUMN", multiple=True, help="CSV: an input column; by default, all.")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="CSV: a column that is no input.")
@click.option("--group", metavar="COLUMN|NAME", help="Whose a sample is: a column, or one such name in the paths.")
@click.option("--missing", metavar="VALUE", multiple=True, help="CSV: a cell that stands for no value, such as -999.")
@click.option("--where", metavar="COLUMN=VALUE", multiple=True, help="CSV: read only the rows that have this value.")
@click.option(
    "--task",
    type=click.Choice(["classes", "numbers", "anomaly"]),
    help="What a column of whole numbers holds; or anomaly, to learn only what is normal.",
)
@click.option("--normal", metavar="LABEL", help="With --task anomaly: the normal class, if there are several.")
@click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark, where it is ambiguous.")
@click.option("--device", help="cpu, cuda or cuda:N. By default, CUDA when present.")
@click.option("--resume", is_flag=True, help="Continue a run that was stopped.")
@click.option("--report", type=Path, metavar="FILE.html", help="Write curves, errors and goodness to a page.")
@json_option
def main(data: tuple[str, ...], no_augment: bool, as_json: bool, **options: Any) -> None:
    """Train a network on DATA, and write a checkpoint for ffexport.

    DATA is digits, mnist, cifar10, a folder of images, sounds or recordings, an .npz, or one or more CSV files.
    Whatever you leave out is chosen to suit it.
    """
    from ffruntime.anomaly.figures import COLUMNS
    from fftrain.api import fit

    if options["background"]:  # several labels may follow one --background, and click takes the others for DATA
        first = next((word for word in data if Path(word).exists()), data[0])
        paths = tuple(word for word in data if Path(word).is_file()) if Path(first).is_file() else (first,)
        data, options["background"] = paths, options["background"] + tuple(w for w in data if w not in paths)
    trained = fit(data[0] if len(data) == 1 else data, augment=not no_augment, **options)
    if trained is None:
        return
    if as_json:
        print_json(_figures(trained.checkpoint))
        return
    summary, output, target = trained.summary, options["output"], options["target"] or "rpi"
    if summary.detections:
        print_table(["", *COLUMNS], [[split, *found.cells] for split, found in summary.detections.items()])
    else:
        _print_errors(trained.checkpoint)
    click.echo(harmless(f"Wrote {output}: {summary.parameters:,} parameters, {summary.macs:,} MACs."))
    click.echo(harmless(f"Next: ffexport --target {target} {output}, or see which boards it fits: ffprofile {output}"))


def _figures(checkpoint: "Checkpoint") -> dict[str, Any]:
    figures = to_plain(checkpoint.summary)
    splits = [split for split in ("train", "validation", "test") if figures[f"{split}_errors"]]
    headline = {f"{split}_error": figures[f"{split}_errors"]["one-pass"] for split in splits}
    return {**headline, "metric": "error" if checkpoint.network.task.classifies else "rmse", **figures}


def _print_errors(checkpoint: "Checkpoint") -> None:
    summary = checkpoint.summary
    splits = {"validation": summary.validation_errors} | ({"test": summary.test_errors} if summary.test_errors else {})
    metric, form = ("error", "{:.2f}%") if checkpoint.network.task.classifies else ("RMSE", "{:.5g}")
    rows = [[mode, *(form.format(errors[mode]) for errors in splits.values())] for mode in summary.validation_errors]
    baselines = summary.persistence_errors
    rows += [["repeating the last value", *map(form.format, baselines.values())]] if baselines else []
    print_table(["mode", *(f"{split} {metric}" for split in splits)], rows)
    if any(splits[split]["one-pass"] >= baseline for split, baseline in baselines.items()):
        click.echo("The network alone does no better than repeating the last value. `ffrun stream` learns as it goes.")
    last = checkpoint.network.modes["one-pass"].exits[-1].layer
    if last < len(summary.layer_errors):
        later = [error for error in summary.layer_errors[last:] if error is not None]
        best = f" The best later layer's validation {metric} is {form.format(min(later))}." if later else ""
        click.echo(f"One-pass stops after layer {last}.{best}")
