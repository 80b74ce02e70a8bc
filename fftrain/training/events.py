"""The settings of events that a classifier starts training with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ffruntime.data import Dataset
from ffruntime.errors import OptionError
from ffruntime.graph.event_settings import default_settings
from ffruntime.inputs.preprocess import quoted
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
    events = default_settings(dataset.preprocessing, task.labels, background)
    remarks = [f"{quoted(events.background)}: background, which gives no event."] if events.background else []
    if sound:
        classes = SoundClasses.of(dataset.train, sound, replace(task, events=events))
        events = default_settings(dataset.preprocessing, task.labels, background, lasting=not classes.mostly_brief)
        if lasting := np.array(task.labels)[~classes.brief & ~classes.background].tolist():
            remarks += [f"{quoted(lasting)}: the sound lasts through the clips, so no noise is mixed into it."]
    if not events.background and not events.lasting:
        other = "words or sounds" if sound else "movements"
        remarks += [f"No class is background, so other {other} may give false events. Add some as the class 'unknown'."]
    account = replace(dataset.account, remarks=(*dataset.account.remarks, *remarks))
    return replace(dataset, task=replace(task, events=events), account=account)
