"""Settings that suit the data, for whatever the user leaves out."""

import dataclasses
import math

import numpy as np
import torch

from ffruntime.data import Dataset, Samples
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import PRESETS, parse_spec
from fftrain.rules.base import Rule
from fftrain.rules.registry import build_rule, find_rule, parse_options
from fftrain.settings import Request, Settings
from fftrain.training.augment import mirroring_keeps_labels
from fftrain.training.budget import largest_fitting
from fftrain.training.motion import vectors_of
from fftrain.training.optimizer import RATES

SAMPLES_TO_SEE = 700_000
FEWEST_STEPS = 300
MOST_EPOCHS = {"series": 100, "sound": 200}  # more than of other samples, as these are varied so much


def settle(request: Request, dataset: Dataset) -> Settings:
    preprocessing, task, count = dataset.preprocessing, dataset.task, len(dataset.train)
    name = request.rule or (
        "group" if str(request.model).startswith("paper-") else "mfan" if task.horizon else "energy"
    )
    rule, paper = find_rule(name), request.recipe == "paper"
    model = request.model or rule.suggest_model(preprocessing, task) or suggest_model(preprocessing)
    options = parse_options(name, {**(rule.published(parse_spec(model)) if paper else {}), **request.rule_options})
    optimizer = request.optimizer or ("adamw" if paper else "muon")
    batch_size = int(min(request.batch_size or np.clip(count // 20, 16, 250), count))
    most = MOST_EPOCHS.get(preprocessing.kind, 40) if task.classifies else 40
    epochs = max(int(np.clip(SAMPLES_TO_SEE / count, 3, most)), math.ceil(FEWEST_STEPS / (count // batch_size)))
    settings = Settings(
        model=",".join(map(str, parse_spec(model))),
        rule=name,
        chunk=int(request.chunk or rule.chunk) if rule.local else None,
        epochs=int(request.epochs or epochs),
        seed=int(request.seed),
        lr=float(request.lr or RATES[optimizer]),
        batch_size=batch_size,
        optimizer=optimizer,
        recipe=request.recipe,
        rule_options=dataclasses.asdict(options),
        heads=rule.wants_heads(options, dataset),
    )

    def build(spec: str) -> Rule:
        return build_rule(dataclasses.replace(settings, model=spec), preprocessing, task)

    settings = dataclasses.replace(settings, model=largest_fitting(settings.model, request, build))
    if not (paper or task.horizon):
        settings = dataclasses.replace(settings, epochs_on_all=_epochs_on_all(settings.epochs, dataset))
    return _with_augmentation(settings, request, dataset) if request.augment and not paper else settings


def suggest_model(preprocessing: Preprocessing) -> str:
    height, width, channels = preprocessing.shape
    if max(height, width) < 4 or (preprocessing.kind in ("table", "series") and width == 1):
        return "d128,d64"
    if preprocessing.sound and height == 1:
        return "32,32k5p,48k5p,64p,64k5"
    if min(height, width) == 1:
        return "32k5p,32k5p,48p,64"
    side = math.sqrt(height * width)
    if side < 16:
        return "32,48p,64"
    halvings = ["16s"] * int(math.log2(side / 24))  # larger frames are brought down to between 24 and 48
    return ",".join([*halvings, PRESETS["nano"] if channels > 1 else "16p,32,48p,64,64"])


def spread(samples: Samples, most: int) -> Samples:
    """Up to `most` of the samples, from all over the set, and no more than 64M values."""
    chosen = spread_rows(samples, most)
    return Samples(np.asarray(samples.x[chosen]), None if samples.y is None else samples.y[chosen])


def spread_rows(samples: Samples, most: int) -> np.ndarray:
    most = max(min(most, 2**26 // math.prod(samples.x.shape[1:])), 2)
    return np.sort(np.random.default_rng(0).permutation(len(samples))[:most])


def _epochs_on_all(epochs: int, dataset: Dataset) -> int:
    """A held-out group or stretch of time is a kind of sample that training lacks. The larger it is, the longer."""
    whole = dataset.whole
    if whole is None or (whole.groups is None and whole.spans is None):
        return 0
    return round(2 * epochs * (1 - len(dataset.train) / len(whole)))


def _with_augmentation(settings: Settings, request: Request, dataset: Dataset) -> Settings:
    height, width, _ = dataset.preprocessing.shape
    vectors = vectors_of(dataset.preprocessing, request.vectors)
    if dataset.preprocessing.kind == "series" and dataset.task.classifies:
        shift = width // 8 * (dataset.preprocessing.takes == "whole")  # a log's windows begin anywhere as it is
        return dataclasses.replace(settings, motion=True, vectors=vectors, shift=(0, shift))
    if sound := dataset.preprocessing.sound:
        if dataset.task.classifies and not sound.centred:
            return dataclasses.replace(settings, room=True)
        return dataclasses.replace(settings, shift=(height // 32, width // 8))
    if dataset.preprocessing.kind != "image" or not dataset.task.classifies:
        return settings
    with torch.device("meta"):
        parameters = build_rule(settings, dataset.preprocessing, dataset.task).parameter_count
    # A large network, given time, learns lightly changed images by heart.
    lasting = settings.epochs >= 30 and not any(layer.dense for layer in parse_spec(settings.model))
    reach = 8 if lasting and parameters > 400_000 else 16
    some = spread(dataset.train, max(3000, 50 * dataset.task.outputs))
    return dataclasses.replace(
        settings,
        flip=mirroring_keeps_labels(some.x, np.asarray(some.y)),
        shift=(round(height / reach), round(width / reach)),
        cutout=min(height, width) // 4 if lasting and parameters > 700_000 else 0,
    )
