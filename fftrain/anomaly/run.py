"""A whole run of `fftrain --task anomaly`."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from ffboards import Board
from ffmicro.layout.sizes import Footprint, footprint
from ffruntime.anomaly.normal import with_blank_normal
from ffruntime.data import Dataset, ReadOptions
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.event_settings import default_settings
from ffruntime.graph.network import ONE_PASS, Network
from fftrain.anomaly.fitting import fit_normal, with_scoring
from fftrain.anomaly.photos import photo_network
from fftrain.models.pretrained import DEFAULT, PRETRAINED_PRESETS, SIDE, pretrained_network
from fftrain.settings import Request, Settings
from fftrain.trained import Trained
from fftrain.training.account import account_of
from fftrain.training.budget import Needs, excess_of
from fftrain.training.hardware import claim_hardware
from fftrain.transfer.photos import Framing
from fftrain.transfer.reading import Source
from fftrain.transfer.readouts import first_layers
from fftrain.transfer.start import Pretrained, Start

SIDES = (SIDE, 128, 96, 64)
MOST_VALUES = 4096  # in a sample whose values are its features
RECORDING = "If it is a recording, save it as CSV, or cut it into an array of [windows, time, channels]."

log = logging.getLogger("ffedge")


class _Needs(Needs):
    """They are exact, since training has no exits to choose."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def max_macs(self) -> int:
        return self._network.segments(ONE_PASS)[0].macs

    def on(self, board: Board) -> Footprint:
        return footprint(self._network, board)


def train_on_normal(
    sources: tuple[Source, Source | None],
    reading: ReadOptions,
    request: Request,
    start: Start,
    device: str | None,
    output: Path | None,
    report: Path | None,
) -> Trained | None:
    """`sources` are the data and the validation data. Under `torchrun`, only the first process gets a checkpoint."""
    for option in request.training_options(resume=False):
        raise OptionError(f"An anomaly model is fitted without gradients, so {option} does not apply. Leave it out.")
    if not isinstance(start, Pretrained | None):
        presets = " or ".join(PRETRAINED_PRESETS)
        raise OptionError(f"With --task anomaly, --model is only for photos, and is {presets}. Leave it out.")
    source, validation = sources
    dataset, backbone = Framing(reading).read(source), None
    settings = Settings.of_pretrained("statistics", request.seed, (), ())
    if start or dataset.preprocessing.kind == "image":
        preset = start or Pretrained(DEFAULT)
        dataset, backbone = _within_limits(dataset, preset, source, reading, request)
        settings = replace(settings, model=preset.name, notice=PRETRAINED_PRESETS[preset.name].notice)
    sample = dataset.preprocessing
    if (values := math.prod(sample.shape) if sample.kind in ("table", "array") else sample.shape[2]) > MOST_VALUES:
        raise DataError(f"A sample has {values:,} values, and anomaly detection takes {MOST_VALUES:,}. Give fewer.")
    if sample.kind == "table" and not sample.columns:
        if values == 1:
            raise DataError(f"The array is one column, and each value would be judged alone. {RECORDING}")
        remarks = (*dataset.account.remarks, f"Each row is judged alone. {RECORDING}")
        dataset = replace(dataset, account=replace(dataset.account, remarks=remarks))
    task = replace(dataset.task, events=default_settings(sample, (), lasting=True))
    given = validation.samples(sample, task) if validation else dataset.validation
    dataset, backbone = replace(dataset, task=task, validation=given), backbone and replace(backbone, task=task)
    with claim_hardware(device) as hardware:
        if hardware.rank:
            return None
        log.info(account_of(dataset, given, held_out=False))
        checkpoint = fit_normal(dataset, backbone, settings, hardware.device)
    if need := excess_of(_Needs(checkpoint.network), request):
        raise OptionError(f"The model {need}. Raise the limit, or use a shorter --window or fewer inputs.")
    if output:
        checkpoint.save(output)
    if report:
        from fftrain.anomaly.report import write_report

        write_report(report, checkpoint.summary)
    return Trained(checkpoint)


def _within_limits(
    dataset: Dataset, preset: Pretrained, source: Source, reading: ReadOptions, request: Request
) -> tuple[Dataset, Network]:
    """As many blocks as fit, at the largest size that has room for that many."""
    sample = dataset.preprocessing
    whole = pretrained_network(preset.name, sample, dataset.task, preset.weights)
    for layers in range(len(whole.layers), 0, -1):
        for side in SIDES[:1] if reading.size else SIDES:
            height, width = (round(each * side / SIDE) for each in sample.shape[:2])
            sized = replace(sample, shape=(height, width, sample.shape[2]))
            cut = first_layers(replace(whole, preprocessing=sized), layers)
            if not (need := excess_of(_Needs(with_blank_normal(with_scoring(photo_network(cut)))), request)):
                if sized != sample:
                    dataset = Framing(replace(reading, input_size=(height, width))).read(source)
                return dataset, cut
    raise OptionError(f"Even the first layer of {preset.name}, at {height} x {width}, {need}. Raise the limit.")
