"""How many layers of a pretrained preset, on photos of which size, do best within a budget."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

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

SMALLER_SIDES = (144, 128, 112, 96, 80, 64, 48)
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
    sized = [whole]
    for side in () if fixed_size else SMALLER_SIDES:
        height, width = (max(STEP * round(each * side / SIDE / STEP), STEP) for each in sample.shape[:2])
        sized.append(replace(whole, preprocessing=replace(sample, shape=(height, width, sample.shape[2]))))

    def deepest(network: Network, most: int, fewest: int) -> list[Cut]:
        """Every depth is tried, since fewer layers can need more RAM: the first run in strips only if more follow."""
        tried = (Cut(network, layers, dataset) for layers in range(most, fewest - 1, -1))
        return list(islice((cut for cut in tried if not cut.excess(request)), 1))

    smallest, cuts = deepest(sized[-1], len(whole.layers), 1), list[Cut]()
    if required and not smallest:
        raise OptionError(
            f"No part of {preset.name} fits. At {' x '.join(map(str, sized[-1].preprocessing.shape[:2]))}, its first "
            f"layer {Cut(sized[-1], 1, dataset).excess(request)}. Raise the limit, or leave out --model."
        )
    for network in sized if smallest else ():
        cuts += deepest(network, smallest[0].layers, cuts[-1].layers + 1 if cuts else 1)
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
