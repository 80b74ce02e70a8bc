"""Whether samples look like the training data, like those of the last update, or like neither.

The test is on the export's first layer, which tells sensors and rooms apart far better than it tells classes apart.
"""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.calibrate import SIGNATURE_CHANNELS, signature
from ffruntime.graph.network import Network
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.levels.stats import unrectified
from ffruntime.learn.requantize import in_float

CHANCE = 3.5  # the distance of n familiar samples is about 1 / n, and seldom this many times that
NEGLIGIBLE, FAR = 0.02, 0.3
RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Novelty:
    offset: np.ndarray  # of the mean signature from that of training, in units in which one sample strays by 1
    count: int  # of independent samples
    variety: float  # how much the samples differ from one another; 1 is as in training

    @classmethod
    def of(cls, export: Network, cache: ActivationCache, mix: np.ndarray, count: int) -> "Novelty":
        op = export.first_convolution
        signatures = np.concatenate(list(map(signature, unrectified(export, cache, in_float(export, cache.layer), op))))
        means, scatter = (
            op.array(export.statistics, "signature"),
            op.array(export.statistics, "scatter").astype(np.float64),
        )
        variance = op.array(export.statistics, "variance")[:SIGNATURE_CHANNELS]
        whitening = np.linalg.cholesky(scatter + np.diag(np.tile(RIDGE * variance + 1e-5 * variance.mean() + 1e-20, 2)))
        freedom = np.linalg.solve(whitening @ whitening.T, scatter).trace() + 1e-9
        offset = np.linalg.solve(whitening, signatures.mean(axis=0) - mix @ means) / np.sqrt(freedom)
        # Both are the share of a channel's variance that lies between samples, so that dimness does not count.
        centres, spreads = np.split(signatures, 2, axis=1)
        here = signatures.var(axis=0).sum() / ((centres.var(axis=0) + np.square(spreads).mean(axis=0)).sum() + 1e-20)
        usual = (scatter.trace() + means.var(axis=0).sum()) / (variance.sum() + 1e-20)
        return cls(offset, count, float(here / (usual + 1e-20)))

    @property
    def is_like_training(self) -> bool:
        return bool(self.offset @ self.offset < CHANCE / self.count + NEGLIGIBLE)

    @property
    def is_far(self) -> bool:
        """Far enough to explain a model that is no better than chance."""
        return bool(self.offset @ self.offset > CHANCE / self.count + FAR)

    def is_like(self, offset: np.ndarray, count: int) -> bool:
        """Whether these could be more of `count` earlier samples. A large shift also changes how far samples stray."""
        allowed = CHANCE * (1 / self.count + 1 / count) + NEGLIGIBLE + 0.1 * offset @ offset
        # A few samples could be of anything, so they must also be nearer to those than to the training data.
        return bool(np.square(self.offset - offset).sum() < min(allowed, self.offset @ self.offset))
