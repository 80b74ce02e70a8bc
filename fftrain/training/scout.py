"""A scout: a few small layers that branch off early, and answer the easy samples as the first exit of early exit."""

import copy
import logging
from dataclasses import replace

import numpy as np
import torch

from ffruntime.data import Dataset, Samples
from ffruntime.errors import OptionError
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.exits import ENOUGH_SAMPLES, ON_LINUX, Plan, answer_in_mode, choose_modes
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import EARLY_EXIT, ONE_PASS, SCOUT, Network
from ffruntime.graph.ops import Operation
from fftrain.checkpoint import Checkpoint
from fftrain.models.draft import Draft
from fftrain.models.frozen import Frozen
from fftrain.models.spec import LayerSpec, parse_spec
from fftrain.rules.backprop import Backprop
from fftrain.rules.energy import Energy
from fftrain.settings import Request, Settings
from fftrain.training.budget import is_limited, narrower
from fftrain.training.defaults import settle, spread
from fftrain.training.familiar import grouped, with_class_statistics
from fftrain.training.finish import calibration_rows
from fftrain.training.hardware import Hardware
from fftrain.training.loop import MOST_SEEN, Trainer
from fftrain.training.scoring import outputs_of, settle_norms

SPEC, LARGEST_SIDE = "32s,64s,96", 16  # at its widest; and of the map that it branches from
SHARE = 0.25  # of the network's MACs, for a sample that the scout answers
ONLY_ENERGY = "A scout is for an image classifier that the rule energy has trained. Leave out --scout."

log = logging.getLogger("ffedge")


class Scout(Backprop):
    """A trained network's first layers, which stay as they are, and its own after them, which learn as one block."""

    def __init__(self, trained: Energy, shared: tuple[LayerSpec, ...], spec: str) -> None:
        super().__init__((*shared, *parse_spec(spec)), trained.preprocessing, trained.task, trained.options)
        self.inputs, self.shared, self.spec = copy.deepcopy(trained.inputs), len(shared), spec
        for index in range(self.shared):
            self.bodies[index] = copy.deepcopy(trained.bodies[index]).requires_grad_(False)

    @property
    def macs(self) -> int:
        network = self.network()
        return network.graph([network.layers[-1].readouts["scores"]]).macs

    def train(self, mode: bool = True) -> "Scout":
        super().train(mode).bodies[: self.shared].eval()
        return self

    @torch.no_grad()
    def joined_to(self, network: Network) -> Network:
        """Its operations become a side branch of the last shared layer. A device never changes them."""
        layer, draft = network.layers[self.shared - 1], _Branch()
        source = layer.output
        for draft.step, body in enumerate(self.bodies[self.shared :], 1):
            source = body.describe(draft, source)
        scores = self.readouts[str(len(self.bodies))].describe(draft, source)
        own: tuple[Operation, ...] = tuple(draft.ops)
        layer = replace(
            layer,
            ops=layer.ops + own,
            readouts={**layer.readouts, SCOUT: scores},
            frozen=layer.frozen + tuple(op.output for op in own if op.trainable),
        )
        layers = (*network.layers[: self.shared - 1], layer, *network.layers[self.shared :])
        return replace(network, layers=layers, parameters={**network.parameters, **draft.parameters})


class _Branch(Draft):
    step = 0

    def name(self, role: str) -> str:
        return f"{SCOUT}{self.step}.{role}"


class NoScoutError(OptionError):
    """This network can have none."""


def with_scout_if_useful(
    checkpoint: Checkpoint, dataset: Dataset, validation: Samples, request: Request, device: torch.device
) -> Checkpoint:
    """For a network that has just been trained. With few validation samples, exits are too cautious to repay one."""
    try:
        if request.scout or (request.scout is None and len(validation) >= ENOUGH_SAMPLES):
            return with_scout(checkpoint, dataset, validation, request, device)
    except NoScoutError as error:
        if request.scout:
            log.warning(error)
    return checkpoint


def with_scout(
    checkpoint: Checkpoint, dataset: Dataset, validation: Samples, request: Request, device: torch.device
) -> Checkpoint:
    """The same checkpoint, if the scout that is trained saves no time."""
    if dataset.task != checkpoint.network.task:
        raise NoScoutError("A scout learns the checkpoint's own classes. Give the data that it was trained on.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(request.seed)
        scout = _untrained(checkpoint, request)
        trainer = Trainer(scout, _settings(scout, checkpoint, dataset, request), dataset, validation, Hardware(device))
        log.info(f"Training a scout for early exit: {scout.spec} after layer {scout.shared}.")
        trainer.run()
    seen = spread(dataset.train, MOST_SEEN)
    settle_norms(scout, seen.x, np.asarray(seen.y))
    network = scout.joined_to(checkpoint.network)
    outputs = outputs_of(Frozen(network), validation.x) | dict(checkpoint.held_out)
    plans = {EARLY_EXIT: Plan(scout.output)}
    network = replace(network, modes=network.modes | choose_modes(network, plans, outputs, np.asarray(validation.y)))
    first = network.modes[EARLY_EXIT].exits[0]
    if first.terms != (network.layers[scout.shared - 1].readouts[SCOUT],):
        log.info("The scout is too seldom sure to save time, so it is left out.")
        return checkpoint
    log.info(f"The scout answers {first.share:.0%} of the validation samples.")
    return _measured(checkpoint, network, dataset, validation, seen)


def _untrained(checkpoint: Checkpoint, request: Request) -> Scout:
    network, rule = checkpoint.network, checkpoint.module()
    if not (isinstance(rule, Energy) and EARLY_EXIT in network.modes and network.preprocessing.kind == "image"):
        raise NoScoutError(ONLY_ENERGY)
    if any(SCOUT in layer.readouts for layer in network.layers):
        raise NoScoutError("The checkpoint has a scout already. Leave out --scout.")
    if is_limited(request):
        raise NoScoutError("A budget does not count a scout. Leave out --scout, or the budget; ffprofile checks one.")
    (whole,), specs = network.segments(ONE_PASS), parse_spec(checkpoint.summary.settings.model)
    small = (n for n, shape in rule.shapes.items() if max(shape[:2]) <= LARGEST_SIDE and not rule.is_dense(n))
    shared = next(small, len(specs))
    for spec in narrower(parse_spec(SPEC), 1) if shared < network.modes[ONE_PASS].exits[-1].layer else ():
        scout = Scout(rule, specs[:shared], spec)
        if scout.macs <= SHARE * whole.macs > ON_LINUX.call:
            return scout
    raise NoScoutError("No scout would be much quicker than this network. Leave out --scout.")


def _settings(scout: Scout, checkpoint: Checkpoint, dataset: Dataset, request: Request) -> Settings:
    """As for a new network of its size."""
    specs = *parse_spec(checkpoint.summary.settings.model)[: scout.shared], *parse_spec(scout.spec)
    model = ",".join(map(str, specs))
    return settle(replace(request, model=model, rule="backprop", chunk=None, rule_options={}), dataset)


def _measured(
    checkpoint: Checkpoint, network: Network, dataset: Dataset, validation: Samples, seen: Samples
) -> Checkpoint:
    """The detector may read no layer that comes after the first exit, so it is fitted anew."""

    def error_on(samples: Samples) -> dict[str, float]:
        answers = answer_in_mode(network, EARLY_EXIT, outputs_of(Frozen(network), samples.x))
        return {EARLY_EXIT: error_of(answers, np.asarray(samples.y))}

    old = checkpoint.summary
    summary = replace(
        old,
        parameters=old.parameters + Frozen(network).parameter_count - Frozen(checkpoint.network).parameter_count,
        train_errors=old.train_errors | error_on(seen),
        validation_errors=old.validation_errors | {EARLY_EXIT: network.modes[EARLY_EXIT].error},
        test_errors=old.test_errors | error_on(dataset.test) if old.test_errors and dataset.test else {},
    )
    ranges = calibrate(network, seen.x[calibration_rows(network, seen)]).ranges | checkpoint.ranges
    joined = replace(checkpoint, summary=summary, network=network, ranges=ranges)
    return with_class_statistics(joined, grouped(dataset.train, validation))
