"""Photos start from a pretrained network. This reads them for it, and cuts it down to a budget."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from ffruntime.data import Dataset, ReadOptions
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.pretrained import DEFAULT, SIDE
from fftrain.settings import Request
from fftrain.training.budget import is_limited
from fftrain.transfer.reading import Source
from fftrain.transfer.start import Pretrained

SMALLEST_PHOTO = 96 * 96  # pixels
STRETCH = 4 / 3  # the pretrained networks saw photos stretched so far, and do not mind it
STEP = 16  # the sides are multiples of this, which the strides divide

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Framing:
    """Brings images to about `side` squared, whole: a crop may cut away a defect."""

    options: ReadOptions
    side: int = SIDE

    def __call__(self, found: Preprocessing, usual: tuple[float, float]) -> Preprocessing:
        """`usual` is the images' own height and width."""
        size = self.options.size or size_for(usual[0] / usual[1], self.side)
        return replace(found, shape=(*size, found.shape[2]), resize=self.options.resize or "squash")

    def read(self, source: Source) -> Dataset:
        return source.dataset(replace(self.options, framing=self))


@dataclass(frozen=True)
class DefaultFraming:
    """Frames photos for the default preset, or says which option keeps them from it. Small images stay as `found`."""

    options: ReadOptions
    training_options: list[str]

    def __call__(self, found: Preprocessing, usual: tuple[float, float]) -> Preprocessing:
        is_large = math.prod(self.options.size or usual) >= SMALLEST_PHOTO
        if is_large and not self.training_options:
            return Framing(self.options)(found, usual)
        if math.prod(usual) >= SMALLEST_PHOTO and "--resume" not in self.training_options:
            given = " and ".join(self.training_options) or "an --input-size under 96"
            fix = f"Leave out {given}" if self.training_options else f"Add --model {DEFAULT}"
            log.warning(
                f"With {given}, a network is trained from nothing, which takes far more photos. "
                f"{fix} to start from a pretrained one."
            )
        return found


def size_for(aspect: float, side: int) -> tuple[int, int]:
    """As near to a square as can be without stretching photos of this height over width too far."""
    ratio = math.sqrt(aspect / np.clip(aspect, 1 / STRETCH, STRETCH))
    short = STEP * max(round(side / max(ratio, 1 / ratio) / STEP), 2)
    long = STEP * (side**2 // short // STEP)
    return (long, short) if aspect > 1 else (short, long)


def read_for_preset(
    source: Source, options: ReadOptions, start: Pretrained | None, request: Request, resume: bool, device: str | None
) -> tuple[Dataset, Pretrained | None]:
    """The data, and the preset to start from. Without a `start`, that is the default one if the data is photos."""
    framing = Framing(options) if start else DefaultFraming(options, request.training_options(resume))
    dataset = source.dataset(replace(options, framing=framing))
    sample = dataset.preprocessing
    is_photo = sample.kind == "image" and math.prod(sample.shape[:2]) >= SMALLEST_PHOTO  # smaller images stay small
    if start is None and (request.training_options(resume) or not is_photo):
        return dataset, None
    preset = start or Pretrained(DEFAULT)
    if not is_limited(request):
        return dataset, preset
    from fftrain.transfer.cutting import best_cut, is_beaten_from_nothing

    cut = best_cut(preset, dataset, request, fixed_size=bool(options.size), required=bool(start))
    if start is None and (cut is None or cut.is_small):
        small = source.dataset(options)
        if cut is None or is_beaten_from_nothing(cut, small, request, device):
            log.info(f"Within these limits, a network that is trained from nothing does better than {preset.name}.")
            return small, None
    assert cut is not None
    if cut.size != sample.shape[:2]:
        dataset = Framing(replace(options, input_size=cut.size)).read(source)
    return dataset, replace(preset, layers=cut.layers)
