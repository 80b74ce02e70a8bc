"""Learn from labels without each fold in turn, to judge a level on every sample; then learn from them all."""

from collections.abc import Iterable
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.graph.exits import Outputs
from ffruntime.graph.network import Network
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.context import LearningContext
from ffruntime.learn.levels.descent import readouts_of, train_layer, train_readouts
from ffruntime.learn.levels.losses import Targets
from ffruntime.learn.memory import LAYERS, READOUT
from ffruntime.learn.options import Scope
from ffruntime.learn.requantize import blend
from ffruntime.learn.samples import FOLDS, UpdateSamples


class Recipe(NamedTuple):
    level: str
    step_scale: float  # below 1, that share of the way to the trained weights; above, longer steps


class CrossValidation:
    def __init__(self, context: LearningContext, start: Network, samples: UpdateSamples, scope: Scope) -> None:
        assert samples.y is not None
        self.context, self.start, self.samples, self.scope = context, start, samples, scope
        self.levels = [level for level in (LAYERS, READOUT) if level in scope]
        views, sources = samples.views(context)
        self._targets, self._folds = Targets.of(start, samples.y)[sources], samples.folds()[sources]
        self._caches: dict[str, ActivationCache] = {}  # as far as all the folds of a level go together
        self._fits: dict[tuple[str, float, Optional[int]], Network] = {}
        cache = ActivationCache.begin(context, views, samples.y[sources] if LAYERS in scope else None)
        for level in self.levels:
            while cache.number < min(self._trained(level), default=len(start.layers) + 1):
                cache = cache.advance(start, readouts_of(start))
            self._caches[level] = cache

    def held_out(self, recipe: Recipe, modes: Iterable[str]) -> Outputs:
        """For each judged sample, the outputs of the weights that did not learn from it."""
        rows = self.samples.judged
        folds, outputs = self.samples.folds()[rows], dict[str, np.ndarray]()
        for fold in range(FOLDS):
            network = self.without(fold, recipe)
            for term, values in self.context.outputs(network, self.samples.x, rows[folds == fold], modes).items():
                outputs.setdefault(term, np.empty((len(rows), values.shape[1]), np.float32))[folds == fold] = values
        return outputs

    def without(self, fold: Optional[int], recipe: Recipe) -> Network:
        key = recipe.level, max(recipe.step_scale, 1), fold
        if key not in self._fits:
            self._fits[key] = self._fit(*key)
            self.context.progress(len(self._fits) / (FOLDS * (len(self.levels) + 1) + 2))
        return blend(self.start, self._fits[key], min(recipe.step_scale, 1))

    def _trained(self, level: str) -> tuple[int, ...]:
        return self.scope[LAYERS] if level == LAYERS else ()

    def _fit(self, level: str, rate_scale: float, fold: Optional[int]) -> Network:
        """Readouts have to follow their layers, so the level `layers` ends by training them too."""
        network, cache, trained = self.start, self._caches[level], self._trained(level)
        repeats = round(self.samples.passes * len(self.samples) / len(self._folds))
        rows = np.tile(np.flatnonzero(self._folds != fold), repeats)
        while cache.number <= len(network.layers):
            network = (
                train_layer(network, cache, self._targets, rows, rate_scale) if cache.number in trained else network
            )
            cache = cache.advance(network, readouts_of(network))
        return train_readouts(network, cache, self._targets, rows, {*self.scope.get(READOUT, ()), *trained}, rate_scale)
