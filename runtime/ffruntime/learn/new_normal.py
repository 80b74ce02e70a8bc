"""What `finetune` makes of an anomaly model: a new normal, a threshold that marked faults have moved, or both."""

from collections.abc import Callable
from dataclasses import replace
from typing import Optional

import numpy as np

from ffruntime.anomaly.normal import (
    FEATURES,
    FEWEST_SAMPLES,
    HELD_OUT,
    lowest_threshold,
    scores_of,
    side_by_side,
    with_normal,
)
from ffruntime.bundle.files import Bundle, layer_stem
from ffruntime.bundle.state import State
from ffruntime.bundle.store import Update, commit
from ffruntime.data import Samples
from ffruntime.data.split import with_groups
from ffruntime.engines import choose_engine, native, open_session
from ffruntime.errors import OptionError
from ffruntime.graph.network import ANOMALY, INPUT, Network
from ffruntime.graph.reference import execute
from ffruntime.learn.options import Options

NORMAL, THRESHOLD = "normal", "threshold"  # an update's levels


def update_normal(
    state: State, bundle: Bundle, read: Callable[[], Samples], options: Options, engine: Optional[str], update: Update
) -> Update:
    """The caller holds the lock. `update` is a blank one."""
    if options.levels or options.picked or options.memory or options.add_classes:
        raise OptionError("An anomaly model learns a new normal as a whole. Give no option but --dry-run and --force.")
    network, update = _learn(bundle, choose_engine(bundle, engine), read(), options.force, update)
    if network is bundle.network or options.dry_run:
        return replace(update, dry_run=options.dry_run)
    return commit(state, bundle.rewritten(network), replace(update, kept=True))


def _learn(bundle: Bundle, engine: str, samples: Samples, force: bool, update: Update) -> tuple[Network, Update]:
    """Samples without labels count as normal. The network is the bundle's own if nothing changes."""
    network, features = bundle.network, _features(bundle, engine, samples)
    faults = np.zeros(len(samples), bool) if samples.y is None else samples.y != 0
    levels, remarks = [], []
    if not faults.all():
        normal = samples.take(~faults)
        if refusal := _objection(normal, force):
            remarks.append(refusal)
        else:
            kind, alarms = network.preprocessing.kind, np.mean(~(scores_of(network, features[~faults]) <= 1))
            network, _ = with_normal(
                network, features[~faults], with_groups(normal, kind) if kind == "image" else normal
            )
            levels.append(NORMAL)
            remarks.append(
                f"a new normal, from {len(normal):,} samples. {alarms:.0%} of them were anomalies until now."
                + " If they are faults, roll back, and give them in a folder called faults." * bool(alarms > 0.5)
            )
    if faults.any():
        before = network
        network, remark = _with_faults(network, scores_of(network, features[faults]))
        levels += [THRESHOLD] * (network is not before)
        remarks.append(remark)
    update = replace(update, samples=len(samples), labelled=samples.y is not None)
    return network, replace(update, reason=" ".join(remarks), levels=tuple(levels))


def _features(bundle: Bundle, engine: str, samples: Samples) -> np.ndarray:
    """The layers run on the engine, and what the detector makes of their outputs in numpy."""
    network = bundle.network
    sessions = [open_session(engine, bundle, layer_stem(n)) for n in range(1, len(network.layers) + 1)]
    rest = network.graph([FEATURES], given=[layer.output for layer in network.layers])
    features = np.empty((len(samples), network.extents[FEATURES].size), np.float32)
    for row in range(len(samples)):
        tensors = {INPUT: np.asarray(samples.x[row : row + 1])}
        for layer, session in zip(network.layers, sessions):
            tensors[layer.output] = session({layer.input: native(engine, tensors[layer.input])})[layer.output]
        features[row] = execute(rest, tensors)[FEATURES][0]
    return features


def _objection(normal: Samples, force: bool) -> str:
    if len(normal) < FEWEST_SAMPLES:
        return f"A new normal takes {FEWEST_SAMPLES} normal samples or more, and these are {len(normal)}."
    if not force and (worth := side_by_side(normal)) < FEWEST_SAMPLES:
        return (
            f"A new normal takes the length of {FEWEST_SAMPLES} windows or more, and this is that of {int(worth)}. "
            "Record for longer. --force learns it even so."
        )
    some = np.asarray(normal.x[:: len(normal) // FEWEST_SAMPLES])
    if not force and (some == some[0]).all():
        return "The normal samples are all the same, as from a sensor that is stuck. --force learns them even so."
    return ""


def _with_faults(network: Network, scores: np.ndarray) -> tuple[Network, str]:
    """The threshold comes down to halfway between the normal samples and the mildest fault that stands out of them."""
    lowest = lowest_threshold(network)
    distinct = scores[scores > lowest]
    hidden = int(np.count_nonzero(scores <= lowest))
    rest = f" {hidden} of the {len(scores)} faults look as normal as normal samples do, and stay missed." * bool(hidden)
    factor = np.float32(np.sqrt(lowest * distinct.min(initial=np.inf)))
    if factor >= 1:
        return network, f"The threshold stays.{rest or ' It catches these faults with room to spare.'}"
    weights, held_out = f"{ANOMALY}.weights", network.statistics[HELD_OUT] / factor
    moved = replace(
        network,
        parameters={**network.parameters, weights: network.parameters[weights] / factor},
        statistics={**network.statistics, HELD_OUT: held_out},
    )
    alarms = max(np.count_nonzero(held_out[1:] > 1), 1)
    return moved, f"The threshold came down to {factor:.2f} of what it was; expect {alarms}% false alarms.{rest}"
