"""Run what an export wrote on each engine at hand, and compare it with the numpy engine."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ffruntime.bundle.files import MODEL, Bundle
from ffruntime.engines import native, open_session, usable_engines
from ffruntime.errors import FFError
from ffruntime.graph.network import ANOMALY, INPUT, LABEL, Graph, Network
from ffruntime.graph.ops import Labels
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.softmax import Softmax
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Arrays, to_real

REFERENCE = "numpy"
# Engines round differently, by a step here and there. A wrong axis, scale or saturated sum is far beyond this.
TOLERANCE = 0.1


class SelfCheckError(FFError):
    """An engine does not compute what the reference does."""


def check(bundle: Bundle, samples: np.ndarray) -> list[str]:
    """Check every file, each fed with the reference's own tensors, and return the engines that ran."""
    network, engines = bundle.network, usable_engines(bundle)
    stems = {MODEL, *(name.rpartition(".")[0] for name in bundle.manifest.files)}
    by_labels: dict[Labels, dict[str, Graph]] = {}
    for stem, graph in bundle.graphs.items():
        if stem in stems:
            by_labels.setdefault(graph.labels if network.takes_labels else "neutral", {})[stem] = graph
    for labels, graphs in by_labels.items():
        runs = [_reference_runs(network, labels, graphs.values(), sample) for sample in samples]
        for (stem, graph), *expected in zip(graphs.items(), *runs, strict=True):
            for engine in (engine for engine in engines if engine != REFERENCE):
                session = open_session(engine, bundle, stem)
                actual = [session({name: native(engine, run[name]) for name in graph.inputs}) for run in expected]
                _compare(graph, expected, actual, f"{stem} on {engine}")
    return engines


def _reference_runs(network: Network, labels: Labels, graphs: Collection[Graph], sample: np.ndarray) -> list[Arrays]:
    """Each graph's inputs and outputs. The graphs share their layers, so each of those runs once."""
    layers = {op.output for op in network.ops}
    shared = network.graph({op.output for graph in graphs for op in graph.ops} & layers, labels)
    known = {INPUT: sample[None], LABEL: np.eye(1, network.task.outputs, dtype=np.float32)}
    known |= execute(shared, known)
    runs: list[Arrays] = []
    for graph in graphs:
        answer = replace(graph, ops=tuple(op for op in graph.ops if op.output not in layers), inputs=tuple(known))
        tensors = execute(answer, known)
        runs.append({name: tensors[name] for name in (*graph.inputs, *graph.outputs)})
    return runs


def _compare(graph: Graph, expected: Sequence[Arrays], actual: Sequence[Arrays], where: str) -> None:
    for name in graph.outputs:
        if not (gap := _gap(graph, name, expected, actual)) <= TOLERANCE:
            raise SelfCheckError(
                f"The self-check failed, so nothing was written: {name} of {where} is {gap:.0%} from the reference.\n"
                "Upgrade that engine, or leave its files out with --format."
            )


def _gap(graph: Graph, name: str, expected: Sequence[Arrays], actual: Sequence[Arrays]) -> float:
    """The mean difference, as a share of the tensor's mean size plus the least that can matter in it."""
    held, maker = graph.quantization.get(name), next(op for op in graph.ops if op.output == name)
    wanted, got = (np.stack([to_real(run[name], held) for run in runs]) for runs in (expected, actual))
    size, least = np.abs(wanted).mean(), held.scale if held else 1e-6
    if isinstance(maker, Affine):  # values in the target's units, whose offset says nothing of their size
        size = np.abs(wanted - maker.array(graph.parameters, "offset")).mean()
        least = float(np.abs(maker.array(graph.parameters, "gain")).mean())
    elif isinstance(maker, Softmax):  # it magnifies rounding where two classes are close
        least = 2 * size
    elif name == ANOMALY:  # what matters is its distance from the threshold, 1
        least = 1.0
    return float(np.abs(wanted - got).mean() / (size + least))
