"""Whether an imported network's own last layer suits the data, and in which order."""

import logging

import numpy as np

from ffruntime.graph.metrics import error_of, is_clearly_lower, sample_losses
from ffruntime.graph.network import Network
from ffruntime.inputs.preprocess import quoted
from fftrain.checkpoint import Checkpoint
from fftrain.transfer.linear import LinearMap
from fftrain.transfer.start import Foreign, Pretrained

log = logging.getLogger("ffedge")


def for_task(own: LinearMap, network: Network) -> LinearMap | None:
    """With one row per output of the task, or None if it has another number. Values come out standardised."""
    weight, bias = own
    if network.task.classifies and (len(bias), network.task.outputs) == (1, 2):  # one logit, for the second class
        return LinearMap(np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2)
    if len(bias) != network.task.outputs:
        log.info(
            f"The network has {len(bias):,} outputs and the data {network.task.outputs:,}, so readouts replace them."
        )
        return None
    if network.task.classifies:
        return own
    gain, offset = network.parameters["target.gain"], network.parameters["target.offset"]
    return LinearMap(weight / gain[:, None], (bias - offset) / gain)


def input_advice(start: Foreign | Pretrained | Checkpoint, pixels: bool) -> str:
    """What may help a network that does badly on its own task."""
    if not isinstance(start, Foreign):
        return "check that the data is of the kind that the checkpoint was made from."
    if not (start.mean or start.deviation):
        return "give the --mean and --deviation of its training."
    if pixels and max(start.mean + start.deviation) > 1:
        return "divide --mean and --deviation by 255: they are for pixels from 0 to 1."
    return "check that --mean and --deviation are those of its training."


def likeliest_order(confusion: np.ndarray) -> np.ndarray:
    """For each class, the output that stands for it, given counts [true class, output]. A tie changes nothing."""
    from scipy.optimize import linear_sum_assignment  # a quarter of a second, which most runs can spare

    return linear_sum_assignment(confusion + np.eye(len(confusion)) / (len(confusion) + 1), maximize=True)[1]


def confirmed_order(
    network: Network, own: np.ndarray, fitted: np.ndarray, y: np.ndarray, likeliest: np.ndarray, advice: str
) -> np.ndarray | None:
    """The order in which to keep its outputs, or None. `own` and `fitted` are scores on validation samples.

    `likeliest` comes from the training samples, so these can confirm it.
    """
    task, given = network.task, np.arange(network.task.outputs)
    order = min(given, likeliest, key=lambda order: error_of(own[:, order], y))
    guess = np.bincount(y, minlength=task.outputs) if task.classifies else y.mean(axis=0)
    losses, rival, chance = (
        sample_losses(scores, y) for scores in (own[:, order], fitted, np.tile(guess, (len(y), 1)))
    )
    guesses = not is_clearly_lower(losses, chance)
    figures = f"{_shown(losses, network)} on the validation data, against {_shown(rival, network)} with fitted readouts"
    if is_clearly_lower(rival, losses) or (guesses and rival.sum() < losses.sum()):
        verdict = "is near chance" if guesses else "does clearly worse"
        log.warning(
            f"The network's own last layer {verdict}: {figures}. The readouts replace it.\n"
            f"If it was trained for this very task, {advice}"
        )
        return None
    if guesses:
        log.warning(f"The network is near chance: {figures}. Check the labels, and {advice}")
    if not np.array_equal(order, given):
        labels = quoted(task.labels[index] for index in order.argsort())
        log.warning(f"The network has its classes in another order: {labels}. Its outputs are put in the data's order.")
    log.info(f"The network's own last layer stays as the last exit: {figures}.")
    return order


def _shown(losses: np.ndarray, network: Network) -> str:
    if network.task.classifies:
        return f"{losses.mean():.1%} error"
    return f"an RMSE of {np.sqrt(losses.mean()):.3g} standard deviations"
