"""How far a sensor's vectors may be turned in training, before the classes blur into one another."""

import logging
import math
from dataclasses import replace

import numpy as np

from ffruntime.data import Dataset, Samples
from ffruntime.graph.metrics import is_clearly_lower, sample_losses
from ffruntime.inputs.preprocess import quoted
from fftrain.settings import Settings
from fftrain.training.defaults import FEWEST_STEPS
from fftrain.training.hardware import Hardware
from fftrain.training.loop import Trainer, untrained
from fftrain.training.motion import TURNS
from fftrain.training.scoring import outputs_of, settle_norms

PRICE = 1.5  # a sensor that may sit askew is worth this many times the mistakes of a short run

log = logging.getLogger("ffedge")


def with_bearable_turn(settings: Settings, dataset: Dataset, validation: Samples, hardware: Hardware) -> Settings:
    """The largest turn with which a short run is not clearly worse, on the validation windows as they are."""
    if not settings.vectors:
        return settings
    epochs = min(math.ceil(FEWEST_STEPS / (len(dataset.train) // settings.batch_size)), settings.epochs)
    y = np.asarray(validation.y)
    starts = np.arange(len(y)) if validation.spans is None else validation.spans[:, 0] // validation.x.shape[2]

    def mistakes(turn: float) -> np.ndarray:
        """For each window's length of the recordings."""
        trial = replace(settings, epochs=epochs, turn=turn)
        trainer = Trainer(untrained(trial, dataset), trial, dataset, validation.take(slice(2)), hardware)
        trainer.run()
        seen = trainer.seen()
        settle_norms(trainer.rule, seen.x, np.asarray(seen.y))
        *_, last = outputs_of(trainer.rule, validation.x).values()
        return np.bincount(starts, sample_losses(last, y))

    allowed = PRICE * mistakes(0)
    turn = next((turn for turn in TURNS if not is_clearly_lower(allowed, mistakes(turn))), 0.0)
    if hardware.rank == 0:
        names = "; ".join(quoted(dataset.preprocessing.columns[i] for i in vector) for vector in settings.vectors)
        found = f"The classes bear turning by about {turn:g} degrees" if turn else "The classes bear no turning"
        log.info(f"Vectors   {names}. {found}.")
    return replace(settings, turn=turn)
