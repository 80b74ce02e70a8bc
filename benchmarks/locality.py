"""Local rules beside backprop: the test error of `nano` on CIFAR-10 after six epochs.

usage: python benchmarks/locality.py DATA WORK [--seeds 3] [--only RUN]...

DATA holds the folder cifar10. WORK keeps each run's checkpoint, so the script can be stopped and taken up again.
"""

from pathlib import Path

import click
import numpy as np

import fftrain
from timing import print_markdown

RUNS = {
    "chunk-2": {"chunk": 2},
    "backprop": {"rule": "backprop"},
    "chunk-1": {"chunk": 1},
    "chunk-2-no-heads": {"chunk": 2, "rule_options": {"heads": "no"}},
    "chunk-1-no-heads": {"chunk": 1, "rule_options": {"heads": "no"}},
}


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("work", type=Path)
@click.option("--seeds", default=3)
@click.option("--only", type=click.Choice(list(RUNS)), multiple=True, default=list(RUNS))
def main(data: Path, work: Path, seeds: int, only: tuple[str, ...]) -> None:
    for seed in range(seeds):
        for name in only:
            if not (path := work / f"{name}.{seed}.pt").exists():
                options = {"model": "nano", "epochs": 6, "scout": False, "seed": seed, **RUNS[name]}
                fftrain.fit(data / "cifar10", output=path, resume=path.with_suffix(".pt.resume").exists(), **options)
    rows = []
    for name in RUNS:
        if summaries := [fftrain.load(path).summary for path in sorted(work.glob(f"{name}.?.pt"))]:
            errors = [each.test_errors["one-pass"] for each in summaries]
            layers = np.array([each.layer_errors for each in summaries], float).mean(axis=0)
            by_layer = ", ".join(f"{error:.1f}" for error in layers[~np.isnan(layers)])
            rows.append([name, f"{np.mean(errors):.1f}", ", ".join(f"{error:.1f}" for error in errors), by_layer])
    print_markdown(["Run", "Test error", "By seed", "Validation error by layer"], rows)


if __name__ == "__main__":
    main()
