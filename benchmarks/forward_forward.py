"""The Forward-Forward paper's errors beside ours, as in docs/results.md.

usage: python benchmarks/forward_forward.py DATA RESULTS [PATTERN...]

DATA holds the folders mnist and cifar10. Each run whose name matches a PATTERN (all, by default) is trained, exported
and scored on the test split, and leaves its figures in the folder RESULTS. Runs that are already there are kept, and
a killed one resumes. Those up to paper-optimal, and the three of tiny, take an hour on one core; the rest need a GPU.
"""

import json
import tempfile
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import click
import torch

import ffexport
import ffruntime
import fftrain
from ffruntime.base.records import to_plain
from ffruntime.data import load_samples
from ffruntime.measure.accuracy import evaluate
from timing import print_markdown, processor

BOTH_MODES = ("one-pass", "multi-pass")


@dataclass(frozen=True)
class Run:
    data: str
    options: dict[str, Any]
    paper: dict[str, tuple[float, float]] = field(default_factory=dict)  # training and test error, by mode


def paper(one_pass: tuple[float, float], multi_pass: tuple[float, float]) -> dict[str, tuple[float, float]]:
    return {"one-pass": one_pass, "multi-pass": multi_pass}


def hinton(
    data: str, model: str, epochs: int, published: Any, recipe: str = "ours", chunk: int = 1, **rule_options: Any
) -> Run:
    options = {"rule": "hinton", "model": model, "epochs": epochs, "recipe": recipe, "chunk": chunk}
    return Run(data, {**options, "rule_options": rule_options}, published)


def cifar(model: str, epochs: int, published: Any, **options: Any) -> Run:
    return Run("cifar10", {"model": model, "epochs": epochs, "scout": False, **options}, published)


MNIST_DENSE, MNIST_CONV = paper((8.6, 8.0), (7.3, 7.2)), paper((4.5, 4.4), (4.9, 5.0))
CIFAR_DENSE, CIFAR_CONV = paper((39.2, 39.3), (41.1, 41.2)), paper((20.5, 44.3), (44.8, 48.3))
FF_TINY, FF_SMALL = paper((15.3, 24.4), (17.9, 24.1)), paper((12.3, 23.4), (14.8, 23.1))
FF_MEDIUM, FF_OPTIMAL = paper((8.0, 21.5), (10.1, 20.7)), paper((2.0, 19.6), (2.4, 19.3))
FF_DEEP = paper((1.2, 18.8), (1.8, 18.2))

TABLES = {
    "hinton": {
        "mnist-dense": hinton("mnist", "d500,d500,d500", 15, MNIST_DENSE, negatives=4),
        "mnist-dense-as-published": hinton("mnist", "d500,d500,d500", 15, MNIST_DENSE, "paper"),
        "mnist-conv": hinton("mnist", "16p,32p,64p,d256", 12, MNIST_CONV),
        "cifar10-dense": hinton("cifar10", "d512,d512", 12, CIFAR_DENSE, negatives=4, contrast=True),
        "cifar10-conv": hinton("cifar10", "32s,64p,128p,d256", 14, CIFAR_CONV, chunk=2, contrast=True),
    },
    "group": {
        "paper-tiny": cifar("paper-tiny", 36, FF_TINY),
        "paper-small": cifar("paper-small", 4, FF_SMALL),
        "paper-medium": cifar("paper-medium", 6, FF_MEDIUM),
        "paper-optimal": cifar("paper-optimal", 7, FF_OPTIMAL),
        "paper-deep": cifar("paper-deep", 30, FF_DEEP),
    },
    "energy": {
        "tiny": cifar("tiny", 5, FF_TINY, rule_options={"heads": "no"}),
        "tiny-chunk-1": cifar("tiny", 5, FF_TINY, chunk=1, rule_options={"heads": "no"}),
        "tiny-backprop": cifar("tiny", 5, FF_TINY, rule="backprop"),
        "small": cifar("small", 100, FF_SMALL),
        "medium": cifar("medium", 100, FF_MEDIUM),
        "large": cifar("large", 60, FF_OPTIMAL),
        "deep": cifar("deep", 60, FF_DEEP),
    },
}


def measure(run: Run, data: Path, output: Path, modes: tuple[str, ...]) -> dict[str, Any]:
    if not output.exists():
        fftrain.fit(data / run.data, output=output, resume=output.with_suffix(".pt.resume").exists(), **run.options)
    trained = fftrain.load(output)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = ffexport.export(trained, "host", Path(scratch, "bundle")).folder
        models = {mode: ffruntime.load(bundle, mode=mode, threads=2) for mode in modes}
        test = load_samples(data / run.data, models["one-pass"].preprocessing, models["one-pass"].task)
        int8 = {mode: evaluate(model, test).error for mode, model in models.items()}
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else processor()
    return {**to_plain(trained.summary), "history": [], "int8_errors": int8, "hardware": hardware}


def rows_of(name: str, run: Run, figures: dict[str, Any]) -> list[list[str]]:
    settings = figures["settings"]
    recipe = [settings["optimizer"], f"chunk {settings['chunk']}" if settings["chunk"] else "end to end"]
    recipe += [f"{key}={value}" for key, value in run.options.get("rule_options", {}).items()]
    shared = [name, settings["model"], f"{figures['parameters']:,}", ", ".join(recipe), settings["epochs"]]
    return [
        [
            *(shared if mode == "one-pass" else [""] * len(shared)),
            mode,
            "{} / {}".format(*run.paper[mode]),
            f"{figures['train_errors'][mode]:.1f} / {figures['test_errors'][mode]:.2f}",
            f"{int8:.2f}",
        ]
        for mode, int8 in figures["int8_errors"].items()
    ]


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("results", type=Path)
@click.argument("patterns", nargs=-1)
def main(data: Path, results: Path, patterns: tuple[str, ...]) -> None:
    for rule, runs in TABLES.items():
        rows, conditions = [], set()
        for name, run in runs.items():
            record = results / f"{name}.json"
            if not record.exists() and any(fnmatch(name, pattern) for pattern in patterns or ("*",)):
                modes = BOTH_MODES[:1] if rule == "energy" else BOTH_MODES
                record.write_text(json.dumps(measure(run, data, results / f"{name}.pt", modes)))
            if not record.exists():
                published = "{} / {}".format(*run.paper["one-pass"])
                rows.append([name, *[""] * 4, "one-pass", published, "not measured", ""])
            else:
                figures = json.loads(record.read_text())
                rows += rows_of(name, run, figures)
                conditions.add(f"{figures['hardware']}, seed {figures['settings']['seed']}")
        print(f"{rule}: {'; '.join(sorted(conditions))}\n")
        header = ["Run", "Layers", "Parameters", "Recipe", "Epochs", "Mode"]
        print_markdown([*header, "Paper: training / test", "Ours: training / test", "Ours: test, int8"], rows)


if __name__ == "__main__":
    main()
