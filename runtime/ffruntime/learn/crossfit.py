"""Learn from labels once per fold, judge each result on the fold that it has not seen, and keep their mean.

So every sample both teaches and validates, which matters when there are fifty.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class Fits:
    """What one level made of `start`, without each fold in turn. A `share` below 1 goes only part of the way there."""

    start: Network
    networks: list[Network]

    def mean(self, share: float) -> Network:
        return blend([self.start, *self.networks], [1 - share, *[share / FOLDS] * FOLDS])

    def held_out(self, workshop: Workshop, lesson: Lesson, share: float, modes: Iterable[str]) -> Outputs:
        rows = lesson.judged
        folds, outputs = lesson.folds()[rows], {}
        for fold, network in enumerate(self.networks):
            damped = blend([self.start, network], [1 - share, share])
            for term, values in workshop.outputs(damped, lesson.x, rows[folds == fold], modes).items():
                outputs.setdefault(term, np.empty((len(rows), values.shape[1]), np.float32))[folds == fold] = values
        return outputs


def cross_fit(
    workshop: Workshop, start: Network, lesson: Lesson, scope: Scope, tick: Callable[[], object]
) -> dict[str, Fits]:
    """The readouts follow their layers, so the level `layers` ends by training them too."""
    assert lesson.y is not None
    (views, sources), readouts = lesson.views(workshop), readouts_of(start)
    targets, folds = Targets.of(start, lesson.y)[sources], lesson.folds()[sources]
    fits = {}

    def finish(network: Network, walk: Walk, rows: np.ndarray, trained: tuple[int, ...]) -> Network:
        while walk.number <= len(network.layers):
            network = train_layer(network, walk, targets, rows) if walk.number in trained else network
            walk = walk.advance(network, readouts)
        tick()
        return train_readouts(network, walk, targets, rows, {*scope.get(READOUT, ()), *trained})

    # What comes before a level's first layer is the same for every fold.
    walk = Walk.begin(workshop, views, lesson.y[sources] if LAYERS in scope else None)
    for level in (level for level in (LAYERS, READOUT) if level in scope):
        trained = scope[LAYERS] if level == LAYERS else ()
        while walk.number < min(trained, default=len(start.layers) + 1):
            walk = walk.advance(start, readouts)
        fits[level] = Fits(start, [finish(start, walk, np.flatnonzero(folds != k), trained) for k in range(FOLDS)])
    return fits
