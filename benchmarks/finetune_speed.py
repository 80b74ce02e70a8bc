"""Time and memory of learning on the device, beside PyTorch on the same network. One thread.

usage: python benchmarks/finetune_speed.py DATA [--model models/cifar10-tiny.pt]

DATA holds the folder cifar10-shifted.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch

import ffexport
import ffruntime
from ffruntime.learn.context import LearningContext
from ffruntime.learn.levels.descent import LayerTrainer
from ffruntime.learn.levels.losses import Targets
from finetune_torch import Rival
from timing import interleaved, per_sample, print_markdown, processor

RATE = 1e-5  # the time of a step does not depend on it
PEAK = "; from ffruntime.measure.resident import peak_resident_bytes; print(peak_resident_bytes())"
OURS = "import sys; from ffruntime.cli import main; main(['finetune', *sys.argv[1:]], standalone_mode=False)"
THEIRS = (
    "import sys, numpy, torch; from finetune_torch import Rival, Samples; torch.set_num_threads(1); "
    "data = Samples(**numpy.load(sys.argv[2])); Rival(sys.argv[1]).learn(data.take(slice(40)), 1e-4)"
)


def local_steps(model: ffruntime.Model, x: np.ndarray, y: np.ndarray) -> Callable[[], None]:
    """A step for every layer, each on what the engine makes of the batch in the layers before it."""
    network = model.bundle.network
    numbers, targets = range(1, len(network.layers) + 1), Targets.of(network, y)
    context = LearningContext(model.engine, model.bundle, None)
    layers = [(LayerTrainer(network, n), context.session(network, n)) for n in numbers]

    def run() -> None:
        values = x
        for trainer, session in layers:
            source, output = trainer.layer.input, trainer.layer.output
            trainer.step({source: network.real(source, values)}, targets, RATE)
            if trainer.layer is not network.layers[-1]:
                values = np.concatenate([session({source: one[None]})[output] for one in values])

    return run


def backprop_step(checkpoint: Path, x: np.ndarray, y: np.ndarray, lean: bool) -> Callable[[], None]:
    rival, batch = Rival(checkpoint), (torch.from_numpy(x), torch.from_numpy(y))
    rival.module.train(not lean)
    optimizer = (torch.optim.SGD if lean else torch.optim.Adam)(rival.module.parameters(), RATE)
    return lambda: rival.step(optimizer, *batch)


def peak_megabytes(code: str, *arguments: object) -> float:
    command = [sys.executable, "-c", code + PEAK, *map(str, arguments)]
    return int(subprocess.check_output(command, cwd=Path(__file__).parent).split()[-1]) / 2**20


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--model", "checkpoint", type=Path, default=Path(__file__).parents[1] / "models/cifar10-tiny.pt")
def main(data: Path, checkpoint: Path) -> None:
    torch.set_num_threads(1)
    checkpoint, adapt = checkpoint.resolve(), data.resolve() / "cifar10-shifted/turned-adapt.npz"
    x, y = np.load(adapt)["x"], np.load(adapt)["y"].astype(np.int64)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle = ffexport.export(checkpoint, "rpi", folder / "bundle").folder
        model, rows = ffruntime.load(bundle), []
        for size in 1, 8:
            jobs = {"ours": local_steps(model, x[:size], y[:size])}
            jobs |= {str(lean): backprop_step(checkpoint, x[:size], y[:size], lean) for lean in (False, True)}
            ours, *theirs = interleaved(jobs, 100).values()
            rows.append([size, f"{1e3 * ours:.2f}", *(f"{1e3 * time:.2f} ({time / ours:.1f}x)" for time in theirs)])
        print(f"{processor()}, {model.engine}\n")
        print_markdown(["Batch", "Every layer once, ms", "PyTorch, Adam", "PyTorch, SGD with fixed norms"], rows)

        many = np.load(data / "cifar10-shifted/turned-test.npz")  # any 4,000 will do: only memory is measured
        np.savez(folder / "many.npz", x=many["x"][:4000], y=many["y"][:4000])
        peaks = {
            "`ffrun finetune`, 400 images": peak_megabytes(OURS, bundle, adapt, "--state", folder / "400"),
            "`ffrun finetune`, 4,000 images": peak_megabytes(
                OURS, bundle, folder / "many.npz", "--state", folder / "4000"
            ),
            "PyTorch backprop, 400 images": (theirs_peak := peak_megabytes(THEIRS, checkpoint, adapt)),
        }
        rows = [[name, f"{peak:.1f}", f"{peak / theirs_peak:.0%}"] for name, peak in peaks.items()]
        print_markdown(["Process", "Peak resident MB", "Of PyTorch's"], rows)

        tuned = ffruntime.load(bundle, state=folder / "400")
        assert tuned.generation
        times = per_sample({"Before": (model.predict, x[:100]), "After": (tuned.predict, x[:100])})
        print_markdown(["Prediction", "us"], [[name, f"{time:.0f}"] for name, time in times.items()])


if __name__ == "__main__":
    main()
