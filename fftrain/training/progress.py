"""The save that ends every epoch, from which `--resume` continues."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np

from ffruntime.base.records import to_plain
from ffruntime.data import Dataset, Samples
from ffruntime.errors import OptionError
from fftrain.checkpoint import PROGRESS, read_file, write_file
from fftrain.settings import Settings
from fftrain.training.outputs import replaceable_like

log = logging.getLogger("ffedge")


class Progress:
    """Lies beside the output, and belongs to one data set and one choice of settings."""

    def __init__(self, output: Path, settings: Settings, dataset: Dataset, validation: Samples) -> None:
        self.path = output.with_name(output.name + ".resume")
        self._settings = to_plain(settings)
        digest = hashlib.sha256(repr((dataset.preprocessing, dataset.task)).encode())
        for samples in dataset.train, validation:
            digest.update(np.asarray(samples.y).tobytes())
            for start in range(0, len(samples), 256):
                digest.update(samples.x[start : start + 256].tobytes())
        self._data = digest.hexdigest()

    def save(self, state: dict[str, Any]) -> None:
        write_file(self.path, PROGRESS, {"settings": self._settings, "data": self._data, "state": state})

    def load(self) -> dict[str, Any]:
        if not self.path.exists():
            raise OptionError(f"There is nothing to resume: {self.path} does not exist. Leave out --resume to start.")
        saved = read_file(self.path, PROGRESS)
        if saved["data"] != self._data and saved["settings"]["seed"] == self._settings["seed"]:
            raise OptionError("The data has changed since the run began. Give the same data, or leave out --resume.")
        changed = [f"{key} was {old}" for key, old in saved["settings"].items() if self._settings[key] != old]
        if changed:
            raise OptionError(
                f"The options have changed: {', '.join(changed)}. Give the same ones, or leave out --resume."
            )
        return saved["state"]

    def set_aside(self) -> None:
        """A forgotten `--resume` must not cost the hours that an earlier run has spent."""
        if self.path.exists():
            kept = self.path.replace(replaceable_like(self.path.with_name(self.path.name + ".old"), PROGRESS))
            log.warning(
                f"Starting anew. The unfinished run is kept as {kept}; rename it to {self.path.name} to resume it."
            )
