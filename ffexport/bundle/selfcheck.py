"""Run what an export wrote on each engine at hand, and compare it with the numpy engine."""

from collections.abc import Sequence

import numpy as np

from ffruntime.bundle.files import Bundle
from ffruntime.engines import native, open_session, usable_engines
from ffruntime.errors import FFError
from ffruntime.graph.network import INPUT, LABEL, SCORES, Graph
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Arrays, to_real

# Engines round differently, by a step here and there. A wrong axis, scale or saturated sum is far beyond this.
TOLERANCE = 0.1


class SelfCheckError(FFError):
    """An engine does not compute what the reference does."""


def check(bundle: Bundle, samples: np.ndarray) -> list[str]:
    """Check every file, each fed with the reference's own tensors, and return the engines that ran."""
    network, engines = bundle.network, usable_engines(bundle)
    label = np.eye(1, network.task.outputs, dtype=np.float32)
    for stem, graph in bundle.graphs.items():
        before = network.graph(set(graph.inputs) - {LABEL}, graph.labels)
        feeds = [{LABEL: label, **execute(before, {INPUT: sample[None], LABEL: label})} for sample in samples]
        expected = [execute(graph, feed) for feed in feeds]
        for engine in engines:
            session = open_session(engine, bundle, stem)
            actual = [session({name: native(engine, feed[name]) for name in graph.inputs}) for feed in feeds]
            for name in graph.outputs:
                if not (gap := _gap(graph, name, expected, actual)) <= TOLERANCE:
                    raise SelfCheckError(
                        f"The self-check failed, so nothing was written: {name} of {stem} on {engine} is {gap:.0%} "
                        "from the reference.\nUpgrade that engine, or leave its files out with --format."
                    )
    return engines


def _gap(graph: Graph, name: str, expected: Sequence[Arrays], actual: Sequence[Arrays]) -> float:
    """The mean difference, as a share of the tensor's mean size plus the least that can matter in it."""
    wanted, got = (
        np.stack([to_real(run[name], graph.quantization.get(name)) for run in runs]) for runs in (expected, actual)
    )
    size, least = np.abs(wanted).mean(), graph.constants.get(f"{name}.scale", 1e-6)
    if f"{name}.offset" in graph.parameters:  # values in the target's units, whose offset says nothing of their size
        size, least = np.abs(wanted - graph.parameters[f"{name}.offset"]).mean(), graph.parameters[f"{name}.gain"]
    elif name == SCORES:  # a softmax magnifies rounding where two classes are close
        least = 2 * size
    return float(np.abs(wanted - got).mean() / (size + np.mean(least)))
