"""The training loop."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ffruntime.base.records import from_plain, to_plain
from ffruntime.data import Dataset, Samples
from ffruntime.errors import FFError
from fftrain.checkpoint import Epoch
from fftrain.rules.base import Rule
from fftrain.rules.registry import build_rule
from fftrain.settings import Settings
from fftrain.training.augment import Augmentation
from fftrain.training.defaults import spread, spread_rows
from fftrain.training.hardware import Hardware
from fftrain.training.motion import Motion
from fftrain.training.optimizer import Optimizer
from fftrain.training.scoring import layer_errors, outputs_of
from fftrain.training.sound.room import Room
from fftrain.training.step import Step, add_heads

BLOW_UP = 50  # an epoch whose loss is this many times that of the untrained network has diverged
RATE_ON_ALL = 0.5
MOST_SEEN = 5000  # training samples, for the norms, the ranges and the training error


def untrained(settings: Settings, dataset: Dataset) -> Rule:
    torch.manual_seed(settings.seed)
    rule, some = build_rule(settings, dataset.preprocessing, dataset.task), spread(dataset.train, 10_000)
    rule.fit_scales(some.x, np.asarray(some.y))
    if settings.heads and settings.chunk:
        add_heads(rule, settings.chunk)
    return rule


class DivergenceError(FFError):
    """Training has blown up."""


class Trainer:
    """Each epoch draws its random numbers from the seed and its own number, so a resumed run is the same run."""

    def __init__(
        self, rule: Rule, settings: Settings, dataset: Dataset, validation: Samples, hardware: Hardware
    ) -> None:
        self.settings, self.train, self.validation, self.hardware = settings, dataset.train, validation, hardware
        self.dataset = dataset
        self.rule = rule.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = Optimizer(rule, settings.optimizer, settings.lr, hardware)
        augment = Augmentation(settings.flip, settings.shift, settings.cutout)
        self.step = Step(rule, self.optimizer, augment, settings.chunk or len(rule.bodies), hardware)
        sound = dataset.preprocessing.sound
        self.room = Room(sound, dataset.task, self.train) if sound and settings.room else None
        self.motion = Motion(self.train, settings.vectors, settings.turn) if settings.motion else None
        self.steps = len(self.train) // settings.batch_size
        self.history: list[Epoch] = []
        self._first_loss: float | None = None

    def on_all(self) -> "Trainer":
        """One that goes on with the same network, more gently, on the validation samples too."""
        settings = replace(self.settings, epochs=self.settings.epochs_on_all, lr=self.settings.lr * RATE_ON_ALL)
        dataset = replace(self.dataset, train=self.dataset.whole or self.train)
        return Trainer(self.rule, settings, dataset, self.validation.take(slice(2)), self.hardware)

    def seen(self) -> Samples:
        """Some of the training samples, as varied as a device may meet them."""
        rows = spread_rows(self.train, MOST_SEEN)
        some = self.train.take(rows)
        if self.room:
            some = self.room.varied(some)
        return replace(some, x=self.motion.batch(rows, np.random.default_rng(0)) if self.motion else np.asarray(some.x))

    def bar(self) -> tqdm:
        total, done = self.settings.epochs * self.steps, len(self.history) * self.steps
        hidden = True if self.hardware.rank else None  # None shows the bar on a terminal only
        return tqdm(total=total, initial=done, unit="step", leave=False, disable=hidden)

    def run(self) -> None:
        with self.bar() as bar:
            for _ in range(self.settings.epochs):
                self.run_epoch(bar)

    def run_epoch(self, bar: tqdm) -> Epoch:
        done, settings, hardware = len(self.history), self.settings, self.hardware
        random = np.random.default_rng([settings.seed, done])
        torch.manual_seed(int(random.integers(2**62)) + hardware.rank)
        batches = self._order(random)[: self.steps * settings.batch_size].reshape(self.steps, -1)
        losses = []
        self.rule.train()
        for step, batch in enumerate(batches, done * self.steps):
            rows = batch[hardware.rank :: hardware.processes]
            self.optimizer.set_progress((step + 0.5) / (settings.epochs * self.steps))
            x, y = self._batch(rows, step)
            losses.append(self.step(torch.from_numpy(x), torch.from_numpy(y), step))
            bar.update()
        self._first_loss = self._first_loss or abs(float(losses[0]))
        loss = float(torch.stack(losses).mean())
        outputs = outputs_of(self.rule, self.validation.x)
        if not loss < BLOW_UP * max(self._first_loss, 1) or not all(np.isfinite(o).all() for o in outputs.values()):
            raise DivergenceError(f"Training diverged in epoch {done + 1}. Try --lr {settings.lr / 10:g}, or lower.")
        self.history.append(Epoch(done + 1, loss, layer_errors(self.rule, outputs, np.asarray(self.validation.y))))
        return self.history[-1]

    def state(self) -> dict[str, Any]:
        tensors = copy.deepcopy({"rule": self.rule.state_dict(), "optimizer": self.optimizer.state()})
        return {**tensors, "history": to_plain(self.history), "first_loss": self._first_loss}

    def restore(self, state: dict[str, Any]) -> None:
        self.rule.load_state_dict(state["rule"])
        self.optimizer.restore(state["optimizer"])
        self.history = [from_plain(Epoch, epoch) for epoch in state["history"]]
        self._first_loss = state["first_loss"]

    def _batch(self, rows: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        y, random = (
            np.asarray(self.train.y)[rows],
            np.random.default_rng([self.settings.seed, step, self.hardware.rank]),
        )
        if self.room:
            return self.room.batch(self.train.x[rows], y, random)
        return self.motion.batch(rows, random) if self.motion else self.train.x[rows], y

    def _order(self, random: np.random.Generator) -> np.ndarray:
        """Every sample once; or, where classes are far from even, a draw in which the rare ones come more often."""
        count = len(self.train)
        if self.rule.task.classifies:
            sizes = np.bincount(np.asarray(self.train.y))[self.train.y]
            if sizes.max() > 3 * sizes.min():
                weights = sizes**-0.5
                return random.choice(count, count, p=weights / math.fsum(weights))
        return random.permutation(count)
