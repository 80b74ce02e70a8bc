"""How many layers of a pretrained preset, on photos of which size, do best within a budget."""

import logging
import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import distributed

from ffruntime.data import Dataset
from ffruntime.data.arrays import convert
from ffruntime.data.groups import find_groups
from ffruntime.errors import OptionError
from ffruntime.graph.network import ONE_PASS, Network
from fftrain.models.frozen import Frozen
from fftrain.models.pretrained import SIDE, pretrained_network
from fftrain.settings import Request
from fftrain.training.budget import excess
from fftrain.training.defaults import spread_rows
from fftrain.training.run import split_off_validation, train
from fftrain.transfer import readouts
from fftrain.transfer.choosing import Trial
from fftrain.transfer.features import Features, Folds
from fftrain.transfer.photos import SMALLEST_PHOTO, STEP
from fftrain.transfer.start import Pretrained
from fftrain.transfer.views import plain

SIDES = (SIDE, 128, 112, 96, 80, 64, 48)
MOST_TRIED = 1500  # samples on which cuts are compared

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Cut:
    whole: Network  # without readouts
    layers: int
    dataset: Dataset  # at the largest size

    @property
    def size(self) -> tuple[int, int]:
        return self.whole.preprocessing.shape[:2]

    @property
    def is_small(self) -> bool:
        """Whether so little is left of the network that its pretraining may not make up for its shape."""
        return 2 * self.layers < len(self.whole.layers) or math.prod(self.size) < SMALLEST_PHOTO

    @cached_property
    def _pooled(self) -> tuple[Network, list[str]]:
        network, features = readouts.with_features(readouts.first_layers(self.whole, self.layers), flattened=False)
        return network, [names[0] for names in features]

    def excess(self, request: Request) -> str:
        return excess(Frozen(readouts.with_blank_readouts(*self._pooled)), request)

    @cached_property
    def trial(self) -> Trial:
        (network, names), samples = self._pooled, self.dataset.train
        some = samples.take(spread_rows(replace(samples, x=np.arange(len(samples))), MOST_TRIED))
        some = replace(some, x=convert(some.x[:], replace(network.preprocessing, resize="squash")))
        folds = Folds.over(replace(some, groups=find_groups(some, "image")))
        return Trial.of(Features(Frozen(network), names, folds, 0), names, [plain])


def best_cut(preset: Pretrained, dataset: Dataset, request: Request, fixed_size: bool, required: bool) -> Cut | None:
    """A smaller input is worth a trial only if it makes room for more layers."""
    sample = dataset.preprocessing
    whole = readouts.for_targets(pretrained_network(preset.name, sample, dataset.task, preset.weights), dataset.train)
    cuts: list[Cut] = []
    for side in SIDES[:1] if fixed_size else SIDES:
        size = [max(STEP * round(each * side / SIDE / STEP), STEP) for each in sample.shape[:2]]
        shape = sample.shape if side == SIDE else (size[0], size[1], sample.shape[2])
        sized = replace(whole, preprocessing=replace(sample, shape=shape))
        deeper = [Cut(sized, layers, dataset) for layers in range(1, len(whole.layers) + 1)]
        deeper = deeper[cuts[-1].layers if cuts else 0 :]
        if deeper and not deeper[0].excess(request):
            cuts.append(deeper[bisect_left(deeper, True, 1, key=lambda cut: bool(cut.excess(request))) - 1])
    if not cuts and required:
        raise OptionError(
            f"Even the first layer of {preset.name}, at {' x '.join(map(str, deeper[0].size))}, "
            f"{deeper[0].excess(request)}. Raise the limit, or leave out --model."
        )
    return min(cuts, key=lambda cut: cut.trial.loss) if len(cuts) > 1 else next(iter(cuts), None)


def is_beaten_from_nothing(cut: Cut, dataset: Dataset, request: Request, device: str | None) -> bool:
    """By a trial run on the `dataset`, which is read for such a network. `torchrun` can start only one run."""
    if distributed.is_torchelastic_launched():
        return True
    log.info("Little of the pretrained network fits, so a network that is trained from nothing gets a trial.")
    try:
        rival = train(*split_off_validation(dataset, request.seed), request, None, False, device)
    except OptionError:  # none fits
        return False
    assert rival is not None
    return rival.summary.validation_errors[ONE_PASS] < cut.trial.error
