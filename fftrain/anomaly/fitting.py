"""From normal samples to a checkpoint. Nothing learns by gradients."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from ffruntime.anomaly.figures import Detection
from ffruntime.anomaly.normal import FEATURES, SCORING, check_enough, scores_of, with_normal
from ffruntime.data import Dataset, Samples
from ffruntime.data.split import with_groups
from ffruntime.graph.calibrate import tensor_of
from ffruntime.graph.network import ANOMALY, ONE_PASS, Exit, Mode, Network
from ffruntime.graph.quantize import quantize
from ffruntime.graph.tensors import Arrays, Range
from fftrain.anomaly.photos import calibrated, photo_features, photo_network
from fftrain.anomaly.signals import signal_network
from fftrain.checkpoint import Checkpoint, Summary
from fftrain.settings import Settings
from fftrain.training.defaults import spread
from fftrain.transfer.correction import corrected_biases

MOST_SEEN = 128  # samples that give ranges and scales. More would only let the rarest one coarsen int8


@dataclass(frozen=True)
class _Fit:
    network: Network  # in float
    scores: Callable[[np.ndarray], np.ndarray]  # of the network as it is exported
    held_out: np.ndarray  # those of the normal samples
    ranges: dict[str, Range] = field(default_factory=dict)
    for_int8: Arrays = field(default_factory=dict)


def fit_normal(dataset: Dataset, backbone: Network | None, settings: Settings, device: torch.device) -> Checkpoint:
    """Photos need a `backbone`. Anomalies among the training samples only count in the figures."""
    train = dataset.train
    odd = np.zeros(len(train), bool) if train.y is None else train.y != 0
    normal = train.take(~odd) if odd.any() else train
    check_enough(normal)
    fit = _fit_photos(backbone, normal, device) if backbone else _fit_signals(dataset, normal)

    scores = np.concatenate([fit.held_out, fit.scores(train.take(odd).x)]) if odd.any() else fit.held_out
    detections = {"held-out": Detection.of(scores, np.sort(odd))}
    for name, part in ("validation", dataset.validation), ("test", dataset.test):
        if part is not None and part.y is not None:
            detections[name] = Detection.of(fit.scores(part.x), part.y)
    error = detections.get("validation", detections["held-out"]).error
    network = replace(fit.network, modes={ONE_PASS: replace(fit.network.modes[ONE_PASS], error=error)})
    summary = Summary(
        parameters=sum(array.size for array in network.parameters.values()),
        macs=network.segments(ONE_PASS)[0].macs,
        train_errors={},
        validation_errors={ONE_PASS: error},
        test_errors={ONE_PASS: detections["test"].error} if "test" in detections else {},
        layer_errors=(None,) * len(network.layers),
        settings=settings,
        history=(),
        labels=network.task.labels,
        inputs=network.preprocessing.columns,
        samples={"train": len(normal), "validation": len(dataset.validation or ()), "test": len(dataset.test or ())},
        detections=detections,
    )
    return Checkpoint(summary, network, fit.ranges, {}, fit.for_int8)


def with_scoring(network: Network) -> Network:
    """With the detector's last operations, and the one mode. Its single score is always 1."""
    mode = Mode("neutral", (Exit(len(network.layers), (ANOMALY,), 1.0),), 0.0)
    return replace(network, detector=(*network.detector, *SCORING), modes={ONE_PASS: mode})


def _fit_signals(dataset: Dataset, normal: Samples) -> _Fit:
    front = signal_network(dataset.preprocessing, dataset.task, spread(normal, MOST_SEEN).x)
    network, held_out = with_normal(with_scoring(front), tensor_of(front, FEATURES, normal.x), normal)
    return _Fit(network, lambda x: tensor_of(network, ANOMALY, x)[:, 0], held_out)


def _fit_photos(backbone: Network, normal: Samples, device: torch.device) -> _Fit:
    """What is normal is fitted twice, since int8 shifts the features."""
    some, normal = spread(normal, MOST_SEEN).x, with_groups(normal, "image")
    front, ranges = calibrated(photo_network(backbone), some)
    biases = corrected_biases(front, ranges, some)
    int8_front = quantize(replace(front, parameters={**front.parameters, **biases}), ranges)
    read = partial(photo_features, device=device)

    def fitted(front: Network) -> tuple[Network, np.ndarray]:
        features, statistics = read(front, normal.x)
        return with_normal(replace(with_scoring(front), statistics=statistics), features, normal)

    (network, _), (int8, held_out) = fitted(front), fitted(int8_front)
    scoring = {name: array for name, array in int8.parameters.items() if name not in int8_front.parameters}
    network = replace(network, statistics=int8.statistics)
    return _Fit(network, lambda x: scores_of(int8, read(int8_front, x)[0]), held_out, dict(ranges), biases | scoring)
