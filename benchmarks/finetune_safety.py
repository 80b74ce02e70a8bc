"""What an update does to the test error, for every condition of the sensor and every kind of collected samples.

usage: python benchmarks/finetune_safety.py DATA WORK [--domain images] [--side python] [--seeds 2] [--develop] ...

DATA holds cifar10, trash, spoken-digits and watch. WORK keeps the trained models and a line for each finished cell, so
a run can be stopped and taken up again. Empty cells.jsonl after changing the code. The C side needs gcc.
Every cell draws its samples with a seed of its own, and --seeds repeats the whole grid with others.
"""

import itertools
import json
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import click
import numpy as np

import ffexport
import ffruntime
from ffruntime.data import samples_from
from fftrain.checkpoint import read_checkpoint
from finetune_cases import COLLECTIONS, DOMAINS, Domain, collect
from timing import print_markdown

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from c_host import Builder

KEY = ("domain", "side", "condition", "collection", "labels", "seed")
COLLECTED = {"images": 400, "photos": 200, "sound": 200, "motion": 200}
PER_STAGE = 100  # of a round in C, as the manual advises
HARM, LARGE_GAIN, SHARE_OF_GAIN = 2, 10, 0.8


class Bench:
    """One domain's model, on both sides."""

    def __init__(self, domain: Domain, count: int, folder: Path, stack: ExitStack) -> None:
        self.domain, self.count, self.folder = domain, count, folder
        self.bundle = ffexport.export(domain.checkpoint, "rpi", folder / "bundle", formats=["tflite"]).folder
        self.exported = ffruntime.load(self.bundle)
        network = read_checkpoint(domain.checkpoint).int8()
        self.chip = cache(
            lambda: stack.enter_context(Builder(folder, ("gcc", "-O3", "-DGUARD=0")).build(network, "nucleo-h743"))
        )
        self.test, self.before = cache(self._test), cache(lambda condition: self.error(self.exported, condition))
        # A cell with labels follows the one without, on the same frames. On the chip it goes on from where that ended.
        self.collected, self._round = lru_cache(1)(self._collected), (None, "")

    def inputs(self, frames: np.ndarray) -> np.ndarray:
        return np.asarray(samples_from(frames, None, self.exported.preprocessing, self.exported.task).x)

    def answers(self, frames: np.ndarray, model: Any = None) -> np.ndarray:
        return np.array([result.index for result in (model or self.exported).predict_batch(frames)])

    def error(self, model: Any, condition: str) -> float:
        return 100 * float(np.mean(self.answers(self.test(condition), model) != self.domain.test[1]))

    def run(self, side: str, condition: str, collection: str, labels: bool, seed: int) -> dict[str, Any]:
        x, y = self.collected(side, condition, collection, seed)
        cell = {"before": self.before(condition), "after": self.before(condition), "reason": "nothing to collect"}
        if len(x) and side == "c":
            return cell | self._in_c(x, y if labels else None, condition)
        if len(x):
            cell |= self._in_python(x, y if labels else None, condition)
            if collection == "independent":  # only a declined update can differ
                forced = cell if cell["kept"] else self._in_python(x, y if labels else None, condition, force=True)
                cell["forced"] = forced["after"]
        return cell

    def _collected(self, side: str, condition: str, collection: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
        count = self.count if side == "python" else PER_STAGE * self.chip().defines["STATS_STAGES"]
        random = np.random.default_rng([seed, zlib.crc32(f"{condition} {collection}".encode())])
        x, y = collect(self.domain, condition, collection, count, self.answers, random)
        if not len(x):
            return x, y
        rows = np.arange(max(count, len(x)) if side == "c" else len(x)) % len(x)  # a small pool comes round again
        return self.inputs(x)[rows], y[rows]

    def _in_python(self, x: np.ndarray, y: np.ndarray | None, condition: str, force: bool = False) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(dir=self.folder) as state:
            model = ffruntime.load(self.bundle, state=state)
            update = model.finetune(x, y, force=force)
            after = self.error(model, condition) if update.kept else self.before(condition)
        return {"after": after, "kept": update.kept, "reason": update.reason}

    def _in_c(self, x: np.ndarray, y: np.ndarray | None, condition: str) -> dict[str, Any]:
        chip = self.chip()
        if self._round[0] is not x:
            chip.init("readout")
            self._round = x, chip.learn_stats(x)
        status = self._round[1]
        kept = status == "OK" or y is not None
        if y is not None:
            chip.learn_readout(x, y)
            self._round = None, ""
        after = chip.error(self.test(condition), self.domain.test[1]) if kept else self.before(condition)
        return {"after": float(after), "kept": kept, "reason": status}

    def _test(self, condition: str) -> np.ndarray:
        x = self.domain.conditions[condition](self.domain.test[0].astype(np.float32), np.random.default_rng(0))
        return self.inputs(self.domain.frame(x))


def cells(bench: Bench, name: str, options: dict[str, Any]) -> Iterator[tuple]:
    conditions = [each for each in bench.domain.conditions if each in (options["condition"] or [each])]
    labels = [each == "yes" for each in options["labels"]]
    seeds = range(1000 * options["develop"], 1000 * options["develop"] + options["seeds"])
    for seed, side, condition, collection, labelled in itertools.product(
        seeds, options["side"], conditions, options["collection"], labels
    ):
        if labelled or not collection.endswith("labels"):
            yield name, side, condition, collection, labelled, seed


def report(done: list[dict[str, Any]]) -> None:
    def kind(cell: dict[str, Any]) -> tuple[str, str, str]:
        return cell["domain"], cell["side"], "yes" if cell["labels"] else "no"

    rows, faults = [], []
    for key, group in itertools.groupby(sorted(done, key=kind), kind):
        own = list(group)
        changes = np.array([cell["after"] - cell["before"] for cell in own])
        large = [cell for cell in own if cell["before"] - cell.get("forced", np.inf) >= LARGE_GAIN]
        missed = [c for c in large if c["before"] - c["after"] < SHARE_OF_GAIN * (c["before"] - c["forced"])]
        faults += [cell for cell, change in zip(own, changes, strict=True) if change > HARM] + missed
        counts = len({cell["seed"] for cell in own}), len(own), sum(cell.get("kept", 0) for cell in own)
        gains = f"{len(missed)} of {len(large)}" if key[1] == "python" else ""
        rows.append(
            [
                *key,
                *map(str, counts),
                f"{changes.mean():+.1f}",
                f"{changes.max():+.1f}",
                str((changes > HARM).sum()),
                gains,
                f"{sum(cell['seconds'] for cell in own) / 60:.1f}",
            ]
        )
    heads = ["Seeds", "Cells", "Kept", "Mean change", "Worst", f"Over {HARM} worse", "Large gains missed", "Minutes"]
    print_markdown(["Domain", "Side", "Labels", *heads], rows)
    if faults:
        lines = [
            [*(str(cell[name]) for name in KEY), f"{cell['before']:.1f}", f"{cell['after']:.1f}"] for cell in faults
        ]
        print_markdown([*map(str.capitalize, KEY), "Before", "After"], lines)


def several(name: str, choices: list[str]) -> Any:
    return click.option(name, type=click.Choice(choices), multiple=True, default=choices)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("work", type=Path)
@several("--domain", list(DOMAINS))
@several("--side", ["python", "c"])
@several("--labels", ["no", "yes"])
@several("--collection", COLLECTIONS)
@click.option("--condition", multiple=True, help="Such as unchanged or dark. By default, all eight of each domain.")
@click.option("--seeds", default=1, help="0 only prints what is done.")
@click.option("--develop", is_flag=True, help="Use other seeds and other data than those that are reported.")
def main(data: Path, work: Path, **options: Any) -> None:
    work.mkdir(parents=True, exist_ok=True)
    record = work / ("develop.jsonl" if options["develop"] else "cells.jsonl")
    done = [json.loads(line) for line in record.read_text().splitlines()] if record.exists() else []
    finished = {tuple(cell[name] for name in KEY) for cell in done}
    for name in options["domain"] if options["seeds"] else ():
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            bench = Bench(DOMAINS[name](data, work, options["develop"]), COLLECTED[name], Path(scratch), stack)
            for key in (key for key in cells(bench, name, options) if key not in finished):
                start, cell = time.perf_counter(), bench.run(*key[1:])
                done.append(dict(zip(KEY, key, strict=True)) | cell | {"seconds": time.perf_counter() - start})
                with record.open("a") as file:
                    print(json.dumps(done[-1]), file=file)
    report(done)


if __name__ == "__main__":
    main()
