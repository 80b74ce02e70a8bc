"""Learn from labels without each fold in turn, to judge a level on every sample; then learn from them all."""

from collections.abc import Iterable
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.graph.exits import Outputs
from ffruntime.graph.network import Network
from ffruntime.learn.candidate import blend
from ffruntime.learn.descent import readouts_of, train_layer, train_readouts
from ffruntime.learn.lesson import FOLDS, Lesson
from ffruntime.learn.losses import Targets
from ffruntime.learn.memory import LAYERS, READOUT
from ffruntime.learn.options import Scope
from ffruntime.learn.walk import Walk, Workshop


class Recipe(NamedTuple):
    level: str
    pace: float  # below 1, only that share of the way to the trained weights is taken; above, the steps are longer


class CrossFit:
    def __init__(self, workshop: Workshop, start: Network, lesson: Lesson, scope: Scope) -> None:
        assert lesson.y is not None
        self.workshop, self.start, self.lesson, self.scope = workshop, start, lesson, scope
        self.levels = [level for level in (LAYERS, READOUT) if level in scope]
        views, sources = lesson.views(workshop)
        self._targets, self._folds = Targets.of(start, lesson.y)[sources], lesson.folds()[sources]
        self._walks: dict[str, Walk] = {}  # as far as all the folds of a level go together
        self._fits: dict[tuple[str, float, Optional[int]], Network] = {}
        walk = Walk.begin(workshop, views, lesson.y[sources] if LAYERS in scope else None)
        for level in self.levels:
            while walk.number < min(self._trained(level), default=len(start.layers) + 1):
                walk = walk.advance(start, readouts_of(start))
            self._walks[level] = walk

    def held_out(self, recipe: Recipe, modes: Iterable[str]) -> Outputs:
        """For each judged sample, the outputs of the weights that did not learn from it."""
        rows = self.lesson.judged
        folds, outputs = self.lesson.folds()[rows], dict[str, np.ndarray]()
        for fold in range(FOLDS):
            network = self.without(fold, recipe)
            for term, values in self.workshop.outputs(network, self.lesson.x, rows[folds == fold], modes).items():
                outputs.setdefault(term, np.empty((len(rows), values.shape[1]), np.float32))[folds == fold] = values
        return outputs

    def without(self, fold: Optional[int], recipe: Recipe) -> Network:
        key = recipe.level, max(recipe.pace, 1), fold
        if key not in self._fits:
            self._fits[key] = self._fit(*key)
            self.workshop.progress(len(self._fits) / (FOLDS * (len(self.levels) + 1) + 2))
        return blend(self.start, self._fits[key], min(recipe.pace, 1))

    def _trained(self, level: str) -> tuple[int, ...]:
        return self.scope[LAYERS] if level == LAYERS else ()

    def _fit(self, level: str, boldness: float, fold: Optional[int]) -> Network:
        """Readouts have to follow their layers, so the level `layers` ends by training them too."""
        network, walk, trained = self.start, self._walks[level], self._trained(level)
        repeats = round(self.lesson.passes * len(self.lesson) / len(self._folds))
        rows = np.tile(np.flatnonzero(self._folds != fold), repeats)
        while walk.number <= len(network.layers):
            network = train_layer(network, walk, self._targets, rows, boldness) if walk.number in trained else network
            walk = walk.advance(network, readouts_of(network))
        return train_readouts(network, walk, self._targets, rows, {*self.scope.get(READOUT, ()), *trained}, boldness)
