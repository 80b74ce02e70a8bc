"""Keyword spotting on the `commands` set: errors clean and in noise beside DS-CNN, and events in two long streams.

DS-CNN has MLPerf Tiny's shape, and reads ten cepstral coefficients of the same front end. It learns by backprop from
the same made-up rooms, for as many steps, and runs in float. The noise of the test is real, and neither has heard it.
The C library is built for this machine, with gcc.
"""

import csv
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import click
import numpy as np
import soundfile
import torch
from torch import Tensor, nn

import ffexport
import ffruntime
import fftrain
from ffruntime.data import Samples, load_samples
from ffruntime.measure.accuracy import evaluate
from fftrain.training.sound.room import Room
from networks import ds_cnn
from timing import print_markdown

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from c_host import Builder
from c_listener import build_listener

COEFFICIENTS, FRAMES = 10, 49
DS_CNN_MACS = 2_656_768


class Cepstrum(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.cosines = torch.cos(torch.pi / bands * (torch.arange(bands)[:, None] + 0.5) * torch.arange(COEFFICIENTS))
        self.norm = nn.BatchNorm2d(COEFFICIENTS, affine=False)

    def forward(self, levels: Tensor) -> Tensor:  # [batch, 1, frames, bands]
        return self.norm((levels[:, :, :FRAMES] @ self.cosines).transpose(1, 3)).transpose(1, 3)


def trained_rival(trained: fftrain.Trained, train: Samples) -> nn.Module:
    network, settings, random = trained.checkpoint.network, trained.summary.settings, np.random.default_rng(0)
    sound, y, steps = network.preprocessing.sound, np.asarray(train.y), len(train) // settings.batch_size
    assert sound
    torch.manual_seed(0)
    room, module = Room(sound, network.task, train), nn.Sequential(Cepstrum(sound.bands), ds_cnn(len(trained.labels)))
    module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs=settings.epochs, steps_per_epoch=steps)
    weights = np.bincount(y)[y] ** -0.5  # as fftrain draws classes that are far from even
    for _ in range(settings.epochs * steps):
        rows = random.choice(len(y), settings.batch_size, p=weights / weights.sum())
        x, target = map(torch.from_numpy, room.batch(train.x[rows], y[rows], random))
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), target, label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    return module.eval()


def score(events: Iterable[ffruntime.Event], listing: Path, background: tuple[str, ...]) -> tuple[str, int]:
    """A keyword is found if an event with its label overlaps it. Every other event is false, repeats included."""
    with listing.open(newline="") as file:
        words = [(float(row["start"]), float(row["end"]), row["label"]) for row in csv.DictReader(file)]
    keywords, false = [word for word in words if word[2] not in background], 0
    left = list(keywords)
    for event in events:
        hit = next(
            (word for word in left if word[2] == event.label and word[0] < event.end and event.time < word[1]), 0
        )
        if hit:
            left.remove(hit)
        else:
            false += 1
    return f"{100 - 100 * len(left) / len(keywords):.1f}", false


def stream_rows(model: ffruntime.Model, listen_in_c: Callable, folder: Path, name: str) -> list[list[object]]:
    pcm, rate = soundfile.read(folder / f"stream-{name}.wav", dtype="int16")
    stream = ffruntime.EventStream(model)
    in_python = [event for block in np.array_split(pcm, len(pcm) // rate) for event in stream.feed(block)]
    in_c = [
        ffruntime.Event(start / rate, end / rate, model.labels[index], confidence)
        for index, start, end, confidence in listen_in_c(pcm).events
    ]
    shared = set.intersection(*({(each.time, each.end, each.label) for each in found} for found in (in_python, in_c)))
    return [
        [
            name,
            where,
            *score(found, folder / "stream.csv", stream.settings.background),
            f"{len(shared)} of {len(found)}",
        ]
        for where, found in (("Python", in_python), ("C", in_c))
    ]


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--model", type=Path, help="A checkpoint, in place of training one with the defaults.")
@click.option("--seed", default=0)
@click.option("--rival/--no-rival", default=True, help="Whether to train DS-CNN too, which takes minutes.")
def main(data: Path, model: Path | None, seed: int, rival: bool) -> None:
    torch.set_num_threads(1)
    folder = data / "commands"
    trained = fftrain.load(model) if model else fftrain.fit(folder / "clean", seed=seed, device="cpu")
    assert trained
    with tempfile.TemporaryDirectory() as scratch:
        ours = ffruntime.load(ffexport.export(trained, "rpi", Path(scratch, "bundle")).folder)
        tests = [load_samples(folder / name, ours.preprocessing, ours.task) for name in ("clean", "noisy")]
        results = [evaluate(ours, test) for test in tests]
        figures = [f"{each.error:.1f}" for each in results] + [f"{each.unknown or 0:.1f}" for each in results]
        rows = [["ffedge, int8", f"{trained.summary.macs:,}", *figures]]
        listen_in_c = build_listener(Builder(Path(scratch, "c")), trained.checkpoint.int8())
        streams = [row for name in ("quiet", "noisy") for row in stream_rows(ours, listen_in_c, folder, name)]
    if rival:
        module = trained_rival(trained, load_samples(folder / "clean", ours.preprocessing, ours.task, "train"))
        with torch.no_grad():
            wrong = [module(torch.from_numpy(test.x)).argmax(1).numpy() != test.y for test in tests]
        rows += [["DS-CNN, float", f"{DS_CNN_MACS:,}", *(f"{100 * each.mean():.1f}" for each in wrong), "", ""]]
    print_markdown(["Network", "MACs", "Error, clean", "Noisy", "Unknown, clean", "Noisy"], rows)
    print_markdown(["Stream", "Run in", "Keywords found, %", "False events", "Events that both give"], streams)


if __name__ == "__main__":
    main()
