"""How well, and at what cost, a bundle predicts labelled samples."""

import logging
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Optional

import numpy as np

from ffruntime.anomaly.figures import Detection
from ffruntime.data import Samples
from ffruntime.errors import DataError
from ffruntime.graph.metrics import confusion_of, error_of
from ffruntime.graph.task import last_values
from ffruntime.model import Model

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Evaluation:
    """A classifier has `error`, `accuracy` and `recall` in percent; a regressor has `rmse`."""

    samples: int
    mode: str
    engine: str
    mean_macs: float
    exits: dict[str, int]  # how many samples stopped after each layer
    error: Optional[float] = None
    accuracy: Optional[float] = None
    recall: Optional[dict[str, Optional[float]]] = None
    confusion: Optional[list[list[int]]] = None  # [true][predicted], in the order of `recall`
    unknown: Optional[float] = None  # percent. `error` counts their best class all the same
    rmse: Optional[float] = None
    rmse_by_target: Optional[dict[str, float]] = None  # if there are several, since their units may differ
    persistence_rmse: Optional[float] = None  # a forecaster's baseline: repeating the last value
    auc: Optional[float] = None  # an anomaly model has the fields of a `Detection`
    false_alarms: Optional[float] = None
    missed: Optional[float] = None
    histogram: Optional[dict[str, tuple[int, int]]] = None

    @property
    def headline(self) -> str:
        if self.histogram:
            return Detection(self.auc, self.false_alarms, self.missed, self.histogram).headline
        baseline = "" if self.persistence_rmse is None else f" (repeating the last value: {self.persistence_rmse:.5g})"
        return f"Error {self.error:.2f}%" if self.rmse is None else f"RMSE {self.rmse:.5g}{baseline}"


def persistence_error(samples: Samples) -> float:
    return error_of(last_values(samples.x), np.asarray(samples.y))


def evaluate(model: Model, samples: Samples) -> Evaluation:
    if samples.y is None and model.task.detects_anomalies:  # as in training, they are normal
        log.warning("The data has no labels, so all of it counts as normal. Put faults in a folder called faults.")
        samples = replace(samples, y=np.zeros(len(samples), int))
    if samples.y is None:
        raise DataError("The data has no labels to compare with. Give labelled data, or use `ffrun predict`.")
    results = model.predict_prepared(samples.x)
    scores = np.array([result.scores for result in results])
    stops = np.bincount([result.layer for result in results], minlength=len(model.bundle.manifest.layers) + 1)
    layers = [stop.layer for stop in model.bundle.manifest.modes[model.mode].exits]
    macs = accumulate(graph.macs for graph in model.bundle.network.segments(model.mode))
    mean_macs = float(stops[layers] @ list(macs) / len(results))
    cost = (len(results), model.mode, model.engine, mean_macs, {str(layer): int(stops[layer]) for layer in layers})
    unknown = 100 * sum(result.unknown for result in results) / len(results)
    if model.task.detects_anomalies:
        found = Detection.of(np.array([result.anomaly for result in results]), samples.y)
        return Evaluation(*cost, found.error, 100 - found.error, unknown=unknown, **vars(found))
    error = error_of(scores, samples.y)
    if not model.task.classifies:
        y, targets = samples.y, model.task.targets
        each = {name: error_of(scores[:, i], y[:, i]) for i, name in enumerate(targets)} if len(targets) > 1 else None
        baseline = persistence_error(samples) if model.task.horizon else None
        return Evaluation(*cost, rmse=error, rmse_by_target=each, persistence_rmse=baseline)
    confusion = confusion_of(scores, samples.y).tolist()
    recall = {
        label: 100 * row[i] / sum(row) if sum(row) else None
        for i, (label, row) in enumerate(zip(model.labels, confusion))
    }
    return Evaluation(*cost, error, 100 - error, recall, confusion, unknown)
