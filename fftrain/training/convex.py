"""Training's last step: readouts whose loss is convex are solved for, with the layers held still."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.data import Samples
from fftrain.models.readouts import Straight
from fftrain.rules.base import Rule
from fftrain.training.defaults import spread
from fftrain.training.scoring import prepared_batches

MOST_SAMPLES, STEPS = 10_000, 100


def solve_for_inputs(rule: Rule, train: Samples) -> None:
    """A readout straight on the inputs becomes the usual logistic or ridge regression."""
    for readout in (each for each in rule.readouts.values() if isinstance(each, Straight)):
        some = spread(train, 10 * MOST_SAMPLES)
        x = torch.cat(list(prepared_batches(rule, some.x)))
        y = rule.prepare_target(torch.from_numpy(np.asarray(some.y)).to(x.device))
        _fit_ridge(readout, x, y, F.cross_entropy if rule.task.classifies else F.mse_loss, 0.5 / y.numel())


def refit_to_changes(rule: Rule, train: Samples) -> None:
    """A forecaster's readouts turn from values to changes from the last value.

    The layers learn most from the values. But readouts that give values cannot follow a series to a level that
    training did not see, and then do far worse than repeating the last value.
    """
    rule.task = replace(rule.task, from_last=True)
    some = rule.task.aims(spread(train, MOST_SAMPLES))
    rule.targets.fit(np.asarray(some.y))
    rule.targets.offset.zero_()  # so that a readout of zero means no change
    rule.eval()
    with torch.no_grad():
        parts = [rule.activities(batch) for batch in prepared_batches(rule, some.x)]
    activities = {number: torch.cat([part[number] for part in parts]) for number in parts[0]}
    y = rule.prepare_target(torch.from_numpy(np.asarray(some.y)).to(activities[1].device))
    # Windows overlap, so it takes this many of them to make one sample's worth of evidence.
    overlap = some.x.shape[2] + rule.task.horizon
    for number, readout in rule.readouts.items():
        _fit_ridge(readout, activities[int(number)], y, F.mse_loss, overlap / y.numel())


def _fit_ridge(readout: nn.Module, activity: Tensor, y: Tensor, misfit: Callable[..., Tensor], penalty: float) -> None:
    weights = [nn.init.zeros_(weight) for weight in readout.parameters()]
    optimizer = torch.optim.LBFGS(weights, max_iter=STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = misfit(readout(activity), y) + penalty * sum(weight.square().sum() for weight in weights)
        value.backward()
        return value

    optimizer.step(loss)
