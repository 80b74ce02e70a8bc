"""What a network makes of the samples, kept so that readouts can be fitted without each fold in turn."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
import torch
from tqdm import tqdm

from ffruntime.data import Dataset, Samples
from ffruntime.errors import DataError
from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.gaussians import folds_of
from ffruntime.graph.metrics import error_of
from ffruntime.graph.tensors import Tensors
from fftrain.models.frozen import Frozen
from fftrain.training.run import MOST_VALIDATION
from fftrain.training.scoring import prepared_batches
from fftrain.transfer.linear import LinearMap, discriminants, regressions
from fftrain.transfer.views import View, plain

FOLDS = 5  # of the training samples, beside the validation samples
SAMPLES_PER_SUM = 256  # a sum of outer products is quick only over many samples at once


@dataclass(frozen=True)
class Folds:
    """The first of the `judged` is the validation data. The `rest` are always fitted on, and never judged."""

    judged: tuple[Samples, ...]
    rest: Samples | None
    fits_validation: bool  # not if the user set it apart

    @classmethod
    def of(cls, dataset: Dataset, validation: Samples, crosses: bool) -> "Folds":
        """If it `crosses`, folds of the training samples are judged too, until there are enough."""
        train, held_out = dataset.train, dataset.whole is not None
        if not (held_out and crosses) or train.spans is not None:  # windows that overlap have no folds
            return cls((validation,), train, held_out)
        more = cls.over(train, (MOST_VALIDATION - len(validation)) * FOLDS // len(train))
        return replace(more, judged=(validation, *more.judged))

    @classmethod
    def over(cls, samples: Samples, count: int = FOLDS) -> "Folds":
        """With the first `count` of the samples' folds judged."""
        y = np.asarray(samples.y)
        folds = folds_of(y if y.ndim == 1 else np.zeros(len(y), int), samples.groups, FOLDS)
        judged = tuple(samples.take(folds == fold) for fold in np.unique(folds) if fold < count)
        return cls(judged, samples.take(folds >= count) if folds.max() >= count else None, True)

    @cached_property
    def y(self) -> np.ndarray:
        return np.concatenate([np.asarray(part.y) for part in self.judged])

    @cached_property
    def rows(self) -> list[np.ndarray]:
        """Of each fold, among all that are judged."""
        return np.split(np.arange(len(self.y)), np.cumsum([len(part) for part in self.judged[:-1]], dtype=int))


class Features:
    """Some of a network's tensors. Each view of the samples goes through the network once, when it is first needed."""

    def __init__(self, module: Frozen, names: Sequence[str], folds: Folds, seed: int) -> None:
        self.folds, self.task = folds, module.network().task
        parameters = module.network().parameters
        self._gain, self._offset = parameters.get("target.gain", 1), parameters.get("target.offset", 0)
        self.y = self.standardised(folds.y)
        self._module, self._names, self._seed = module, names, seed
        self._judged: dict[View, Tensors] = {}
        self._rest: dict[View, dict[str, ClassStatistics]] = {}

    def standardised(self, y: np.ndarray) -> np.ndarray:
        return y if self.task.classifies else (y - self._offset) / self._gain

    def error_of(self, scores: np.ndarray) -> float:
        """On the judged samples: a percentage, or the RMSE in the targets' units."""
        return error_of(scores * self._gain + self._offset, self.folds.y)

    def judged(self, view: View = plain) -> Tensors:
        """[judged samples, values] by name."""
        if view not in self._judged:
            parts = [tensors for tensors, _ in self._passes(self.folds.judged, view)]
            self._judged[view] = {name: np.concatenate([part[name] for part in parts]) for name in self._names}
        return self._judged[view]

    def out_of_fold(
        self, name: str, views: Sequence[View], shrinkages: Sequence[float], judged: View = plain
    ) -> np.ndarray:
        """[shrinkages, judged samples, outputs]: each sample's scores, by readouts that never saw its group."""
        parts, values = self._parts(name, views), self.judged(judged)[name]
        scores = np.empty((len(shrinkages), len(values), self.task.outputs), np.float32)
        for fold, rows in enumerate(self.folds.rows):
            others = reduce(add, (part for key, part in parts.items() if key != fold))
            scores[:, rows] = [readout(values[rows]) for readout in self._readouts(others, shrinkages)]
        return scores

    def fitted(self, name: str, views: Sequence[View], shrinkage: float) -> LinearMap:
        return next(self._readouts(reduce(add, self._parts(name, views).values()), [shrinkage]))

    def _readouts(self, statistics: ClassStatistics, shrinkages: Sequence[float]) -> Iterator[LinearMap]:
        if self.task.classifies:
            return discriminants(statistics, shrinkages)
        return regressions(statistics, self.task.outputs, shrinkages)

    def _parts(self, name: str, views: Sequence[View]) -> dict[int | None, ClassStatistics]:
        """By fold, and under None those of the rest."""
        parts: dict[int | None, ClassStatistics] = {}
        for fold, rows in enumerate(self.folds.rows if self.folds.fits_validation else ()):
            values = np.concatenate([self.judged(view)[name][rows] for view in views])
            parts[fold] = self._statistics(values, np.concatenate([self.y[rows]] * len(views)))
        if self.folds.rest:
            parts[None] = reduce(add, (self._sums(self.folds.rest, view)[name] for view in views))
        return parts

    def _sums(self, rest: Samples, view: View) -> dict[str, ClassStatistics]:
        if view not in self._rest:
            sums = self._rest[view] = {}
            for tensors, y in self._passes([rest], view):
                for name, values in tensors.items():
                    more = self._statistics(values, y)
                    sums[name] = sums[name] + more if name in sums else more
        return self._rest[view]

    def _statistics(self, values: np.ndarray, y: np.ndarray) -> ClassStatistics:
        if self.task.classifies:
            return ClassStatistics.of(values, y, self.task.outputs)
        return ClassStatistics.of_numbers(values, y)

    def _passes(self, parts: Sequence[Samples], view: View) -> Iterator[tuple[Tensors, np.ndarray]]:
        """For some samples at a time: the tensors, and `y`."""
        module, names, random = self._module, self._names, np.random.default_rng(self._seed)
        with tqdm(total=sum(map(len, parts)), desc=view.__name__, unit="sample", leave=False, disable=None) as bar:
            for samples in parts:
                for rows in np.array_split(np.arange(len(samples)), math.ceil(len(samples) / SAMPLES_PER_SUM)):
                    x = view(np.asarray(samples.x[rows]), random)
                    runs = [module.tensors(batch, names) for batch in prepared_batches(module, x)]
                    tensors = {name: torch.cat([run[name] for run in runs]).flatten(1).cpu().numpy() for name in names}
                    if not all(np.isfinite(values).all() for values in tensors.values()):
                        raise DataError(
                            "The network gives NaN or infinity on this data. Check its weights, and --deviation."
                        )
                    bar.update(len(rows))
                    yield tensors, self.standardised(np.asarray(samples.y)[rows])
