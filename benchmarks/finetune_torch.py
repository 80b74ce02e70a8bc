"""What a PyTorch user would do to adapt the same network: reset its BatchNorms, then backprop, or retrain its head."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import fftrain
from ffruntime.data import Samples
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import ONE_PASS
from fftrain.training.augment import Augmentation
from fftrain.training.scoring import settle_norms

BATCH, EPOCHS = 8, 8


class Rival:
    """The checkpoint in float. Its loss is that of the one-pass answer, and its norms stay fixed while it learns."""

    def __init__(self, checkpoint: Path, head_only: bool = False) -> None:
        self.trained = fftrain.load(checkpoint)
        self.module, self.exit = self.trained.module, self.trained.checkpoint.network.modes[ONE_PASS].exits[-1]
        self.readouts = [term.removeprefix("layer").partition(".")[0] for term in self.exit.terms]
        self.module.bodies.requires_grad_(not head_only)

    def step(self, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor) -> None:
        activities = self.module.activities(self.module.prepare(x))
        total = sum(self.module.readouts[number](activities[int(number)]) for number in self.readouts)
        optimizer.zero_grad()
        F.cross_entropy(self.exit.gain * total, y, label_smoothing=0.1).backward()
        optimizer.step()

    def reset_norms(self, samples: Samples) -> "Rival":
        settle_norms(self.module, samples.x, np.asarray(samples.y))
        self.module.eval()
        return self

    def learn(self, samples: Samples, rate: float) -> "Rival":
        """Adam with a falling rate, on samples that are moved as they were in training."""
        torch.manual_seed(0)
        x, y = torch.from_numpy(np.array(samples.x)), torch.from_numpy(np.array(samples.y))
        batches = torch.cat([torch.randperm(len(x)) for _ in range(EPOCHS)]).split(BATCH)
        optimizer = torch.optim.Adam(self.module.parameters(), rate)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
        augment = Augmentation(shift=self.trained.summary.settings.shift)
        for rows in batches:
            self.step(optimizer, augment(x[rows]), y[rows])
            schedule.step()
        return self

    def error(self, samples: Samples) -> float:
        return error_of(self.trained.scores(samples.x), np.asarray(samples.y))
