"""The class statistics that a classifier learns on a chip: their sizes and constants. See learn/classes.h."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ffmicro.layout.operations import tensor
from ffmicro.layout.schedule import Schedule
from ffmicro.layout.syntax import WORD
from ffmicro.layout.translate import Translator
from ffruntime.graph import taught
from ffruntime.graph.class_features import CHIP_RANK, gaussians_of, is_energy, pooled, readout_features, with_gaussians
from ffruntime.graph.gaussians import Gaussians
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.tensors import Arrays

LOGITS = "logits"
NAME_BYTES, CLOUD_BYTES = 32, 16  # as in network.h and learn/learning.h
SUMS_BYTES = 12  # as in learn/taught.c
TOTALS_WORDS, CLASS_WORDS = 57, 19  # as in learn/labels.c
CLASS_BYTES = 2048  # a taught class reads as many of the last layers as fit in this, and at least one


def conditions_bytes(network: Network) -> int:
    """Of a cloud in the detector's features."""
    return CLOUD_BYTES + WORD * (network.extents[network.detector[-1].inputs[0]].size if network.detector else 0)


def with_blank_gaussians(network: Network) -> Network:
    """To size a network before it is trained. The blanks differ, or C would share them and seem smaller."""
    random, classes = np.random.default_rng(0), network.task.outputs
    for name in readout_features(network).values():
        size = network.extents[name].shape[-1]
        rank = min(CHIP_RANK, size)
        shapes = classes, (classes, size), size, (rank, size), rank + 1
        network = with_gaussians(network, name, Gaussians(*(random.uniform(1, 2, shape) for shape in shapes)))
    return network


class Labelled:
    """The statistics of the exported classes."""

    def __init__(self, network: Network, readouts: Mapping[Linear, int]) -> None:
        self.network, terms = network, network.modes[ONE_PASS].exits[-1].terms
        scored = (layer.maker(layer.readouts["scores"]) for layer in network.layers if "scores" in layer.readouts)
        self.early = next(scored).inputs[0]
        self.late = max(readouts, key=lambda op: (op.output in terms, readouts[op])).inputs[0]
        self.keep = [self.early, self.late, LOGITS]
        classes, features = network.task.outputs, network.extents[self.late].size
        sums = classes * (classes + 1) + features + classes * (CLASS_WORDS + classes + features)
        self.bytes = WORD * (TOTALS_WORDS + sums) + conditions_bytes(network)
        self.scratch_bytes = 2 * WORD * classes

    def describe(self, translator: Translator, schedule: Schedule, offset: int) -> dict[str, Any]:
        """The fields of an ffm_labelled."""
        priors = np.log(self.network.statistics["class.share"] + 1e-3).astype(np.float32)
        return {
            "offset": offset,
            "early": kept(schedule, self.early),
            "late": kept(schedule, self.late),
            "logits": schedule.tensors[LOGITS].offset,
            "priors": translator.define("priors", "float", priors),
        }


class Teaching:
    """The room for new classes."""

    def __init__(self, network: Network, spare_classes: int) -> None:
        self.network, self.tensors = network, taught.teaching_tensors(network)
        while len(self.tensors) > 1 and self.class_bytes > CLASS_BYTES:
            del self.tensors[min(self.tensors)]
        self.keep = list(self.tensors.values())
        self.scratch_bytes = WORD * (network.task.outputs + spare_classes + self._features)

    @property
    def class_bytes(self) -> int:
        return NAME_BYTES + SUMS_BYTES + WORD * self._features + conditions_bytes(self.network)

    @property
    def _features(self) -> int:
        return sum(self.network.extents[name].shape[-1] for name in self.tensors.values())

    def describe(self, translator: Translator, schedule: Schedule) -> dict[str, Any]:
        """The fields of an ffm_teaching."""
        quiet = taught.silences(self.network)
        described = [self._whitening(translator, schedule, number, quiet) for number in self.tensors]
        layers, means = [fields for fields, _ in described], np.hstack([means for _, means in described])
        weights = np.repeat(
            taught.layer_weights(self.network, self.tensors), [means.shape[1] for _, means in described]
        )
        means, silences = np.split(means, [len(means) - len(taught.HISSES) * bool(quiet)])
        vector = {"type": "FFM_FLOAT", "height": 1, "width": 1, "channels": len(weights), "zero": 0, "scale": 1.0}
        exported = {
            "input": vector,
            "output": vector | {"channels": 1},
            "count": len(means),
            "means": translator.define("class_means", "float", means.astype(np.float32)),
            "weights": translator.define("class_weights", "float", weights.astype(np.float32)),
        }
        silence = {}
        if quiet:
            points = translator.define("silence_means", "float", silences.astype(np.float32))
            op = translator.define("silence", "ffm_distance_op", exported | {"count": len(silences), "means": points})
            silence = {"silence": "&" + op}
        return {
            "layer_count": len(layers),
            "layers": translator.define("whitenings", "ffm_whitening", layers),
            "exported": "&" + translator.define("exported_classes", "ffm_distance_op", exported),
            **silence,
            "between": float(means.var(axis=0) @ weights),
            "gain": len(weights) ** 0.5,
            "margin": taught.MARGIN,
            "sharpness": taught.SHARPNESS,
            "prior_spread": taught.PRIOR_SPREAD,
        }

    def _whitening(
        self, translator: Translator, schedule: Schedule, number: int, quiet: Arrays
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The fields of an ffm_whitening, and the classes' means and the silences as it whitens and rounds them."""
        name = self.tensors[number]
        gaussians = gaussians_of(self.network, name)
        assert gaussians is not None
        gaussians = gaussians.up_to(CHIP_RANK)
        stretch, largest = gaussians.variances**-0.5, np.abs(gaussians.directions).max(axis=1, keepdims=True)
        directions = np.rint(127 * gaussians.directions / (largest + 1e-20))
        gains = (stretch[:-1] / stretch[-1] - 1) / np.square(directions).sum(axis=1).clip(1)
        scale = gaussians.scale * stretch[-1]
        silences = [pooled(self.network, name, quiet[name])] if quiet else []
        means = np.concatenate([gaussians.means[gaussians.counts > 0], *silences]) * scale
        for direction, gain in zip(directions, gains, strict=True):
            means += gain * np.outer(means @ direction, direction)
        fields = {
            "activity": kept(schedule, name),
            "is_energy": is_energy(self.network, name),
            "rank": len(directions),
            "scale": translator.define("whitening_scale", "float", scale.astype(np.float32), number),
            "directions": translator.define("whitening_directions", "int8_t", directions.astype(np.int8), number),
            "gains": translator.define("whitening_gains", "float", gains.astype(np.float32), number),
        }
        return fields, means


def kept(schedule: Schedule, name: str) -> dict[str, Any]:
    """An ffm_kept."""
    return {"tensor": tensor(schedule.steps[-1].graph, name), "offset": schedule.tensors[name].offset}
