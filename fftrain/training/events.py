"""The settings of events that a classifier starts training with."""

from collections.abc import Sequence
from dataclasses import replace

from ffruntime.data import Dataset
from ffruntime.errors import OptionError
from ffruntime.events.settings import default_settings
from fftrain.checkpoint import Checkpoint
from fftrain.training.sound.classes import SoundClasses


def with_events(dataset: Dataset, background: str | Sequence[str], earlier: Checkpoint | None) -> Dataset:
    """Going on from a checkpoint, its background stays unless another is named."""
    task, sound = dataset.task, dataset.preprocessing.sound
    background = [background] if isinstance(background, str) else list(map(str, background))
    if not task.classifies:
        if background:
            raise OptionError("--background names classes, and this data holds numbers. Leave it out.")
        return dataset
    if not background and earlier and earlier.network.task == task and (before := earlier.network.task.events):
        background = list(before.background)
    task = replace(task, events=default_settings(dataset.preprocessing, task.labels, background))
    if sound and not SoundClasses.of(dataset.train, sound, task).mostly_brief:
        task = replace(task, events=default_settings(dataset.preprocessing, task.labels, background, lasting=True))
    return replace(dataset, task=task)
