"""The stream forecaster, cut to fit a chip: persistence, one layer's filter, and the linear ones as room allows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmicro.layout.learning import HEADER_BYTES, TALLY_BYTES
from ffmicro.layout.operations import tensor
from ffmicro.layout.schedule import schedule_pass
from ffmicro.layout.syntax import WORD
from ffmicro.layout.translate import Translator
from ffruntime.base.units import round_up
from ffruntime.forecast import kalman, mixture
from ffruntime.forecast.layers import Layers
from ffruntime.graph.network import Network

STREAM = "stream"
FEATURES = 48  # in a filter, unless its layer is too wide to leave the fewest changes a place
FILTER_BYTES = 36 << 10  # for all of them
PROGRESS_WORDS, RANGE_WORDS, ERROR_WORDS = 3, 5, 3


@dataclass(frozen=True)
class Filter:
    weights: np.ndarray  # [horizon, features]
    covariance: np.ndarray
    drift: float
    from_layer: int

    @classmethod
    def cut(cls, filters: kalman.Filters, index: int, size: int, from_layer: int) -> "Filter":
        """On its first `size` features: what the filter believes, given that the other weights are zero."""
        weights, covariance = filters.weights[:, index], filters.covariance[index]
        link = np.linalg.lstsq(covariance[size:, size:], covariance[size:, :size], rcond=None)[0]
        kept = covariance[:size, :size] - covariance[:size, size:] @ link
        return cls(weights[:, :size] - weights[:, size:] @ link, kept, filters.drifts[index, 0], from_layer)

    @property
    def start(self) -> np.ndarray:
        return np.append(self.weights, self.covariance[np.tril_indices(len(self.covariance))]).astype(np.float32)

    @property
    def bytes(self) -> int:
        return WORD * (self.start.size + 2 * self.weights.size)


class Forecasting:
    """The arena is the program's tensors, the window and the open forecasts, then the state. See forecast/stream.h.

    A saved state is known by a hash of `offsets`, which count from the arena's start. So a model's older states load
    only while its tensors and the tally take as many bytes as they did.
    """

    kind = STREAM

    def __init__(self, network: Network, inference_bytes: int, program_bytes: int) -> None:
        self.network, self.layers = network, Layers(network)
        self.number = min(self.layers.decoders, key=lambda number: self.layers.decoders[number][0].shape[1])
        layer = network.layers[self.number - 1]
        decoder = layer.maker(layer.readouts["scores"])
        width = self.layers.decoders[self.number][0].shape[1]
        self.features = (
            decoder.inputs[0] if width == decoder.array(network.parameters, "weight").shape[1] else decoder.output
        )
        self.schedule = schedule_pass(network, [self.features])
        self.filters = self._choose_filters(width)

        (_, rows, columns), horizon, count = network.preprocessing.shape, network.task.horizon, len(self.filters) + 1
        words = {
            "progress": PROGRESS_WORDS,
            "window": rows * columns,
            "candidates": horizon * count * horizon,
            "forecast": horizon,
            **{f"past{index}": 2 * each.weights.size for index, each in enumerate(self.filters)},
            "header": HEADER_BYTES // WORD,
            "ranges": RANGE_WORDS * columns,
            "errors": ERROR_WORDS * count,
            **{f"learned{index}": each.start.size for index, each in enumerate(self.filters)},
        }
        self.tally_offset = max(inference_bytes, self.schedule.arena_bytes)
        *starts, end = (self.tally_offset + TALLY_BYTES + WORD * np.cumsum([0, *words.values()])).tolist()
        self.offsets = dict(zip(words, starts, strict=True))
        self.state_offset = self.offsets["header"]
        self.state_bytes = {STREAM: round_up(end - self.state_offset, math.lcm(program_bytes, WORD))}
        self.arena_bytes = {STREAM: self.state_offset + self.state_bytes[STREAM]}

    def describe(self, translator: Translator) -> dict[str, Any]:
        """The fields of an ffm_stream."""
        filters = [
            {
                "size": len(each.covariance),
                "from_layer": each.from_layer,
                "drift": each.drift,
                "start": translator.define(f"filter{index}_start", "float", each.start),
                "learned": self.offsets[f"learned{index}"],
                "past": self.offsets[f"past{index}"],
            }
            for index, each in enumerate(self.filters)
        ]
        columns = np.column_stack(
            [self.layers.gain, self.layers.offset, *self.network.statistics["stream.usual"]]
        ).tolist()
        return {
            "network": "&network",
            "program": "learning_pass",
            "layer": tensor(self.schedule.steps[0].graph, self.features),
            "features": self.schedule.tensors[self.features].offset,
            "filter_count": len(filters),
            "filters": translator.define("filters", "ffm_filter", filters),
            "columns": translator.define("columns", "ffm_column", columns),
            "change_gain": self.network.statistics["stream.change_gain"][0],
            "farthest": mixture.FARTHEST,
            "leverage": kalman.LEVERAGE,
            "most_variance": kalman.MOST_VARIANCE,
        } | {name: self.offsets[name] for name in ("progress", "window", "candidates", "forecast", "ranges", "errors")}

    def _choose_filters(self, width: int) -> list[Filter]:
        whole, (_, rows, columns) = mixture.Mixture(self.layers), self.network.preprocessing.shape
        chosen: list[Filter] = []
        for name, own in ("linear", 0), (f"layer {self.number}", width), ("fast linear", 0):
            wanted = max(FEATURES, own + 1 + min(columns, FEATURES) + mixture.FEWEST_CHANGES)
            size = min(wanted, own + columns + rows, whole.filters.weights.shape[2])
            candidate = Filter.cut(whole.filters, whole.names.index(name) - 1, size, own)  # persistence has no filter
            if not chosen or sum(each.bytes for each in [*chosen, candidate]) <= FILTER_BYTES:
                chosen.append(candidate)
        return chosen
