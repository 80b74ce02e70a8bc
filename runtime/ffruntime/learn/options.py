"""What the user asks of an update, and which layers each level may then change."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Optional, Union

from ffruntime.base.units import BYTES, parse, show
from ffruntime.errors import OptionError
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.learn.levels.descent import readouts_of
from ffruntime.learn.memory import LAYERS, LEVELS, READOUT, STATS, training_bytes

DEEPEST = 3  # earlier layers hold general features, which a few hundred samples only make worse

Scope = dict[str, tuple[int, ...]]  # by level, the layers that it may change

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Options:
    level: Union[str, Sequence[str], None] = None  # one or several; by default, whichever validate best
    layers: Union[int, str, Sequence[int], None] = None  # counting from 1, or text such as "1,3-5"
    memory: Union[float, str, None] = None  # bytes, or text such as "2MB"
    dry_run: bool = False
    force: bool = False  # keep the update whatever the checks say
    add_classes: bool = False  # labels that the model lacks become classes

    @property
    def levels(self) -> tuple[str, ...]:
        return (self.level,) if isinstance(self.level, str) else tuple(self.level or ())

    @property
    def picked(self) -> tuple[int, ...]:
        if self.layers is None:
            return ()
        parts = self.layers if isinstance(self.layers, Iterable) and not isinstance(self.layers, str) else [self.layers]
        return tuple(number for part in parts for number in _parse_layers(str(part)))

    @property
    def memory_bytes(self) -> Optional[float]:
        return parse(self.memory, BYTES) if isinstance(self.memory, str) else self.memory

    def scope(self, network: Network) -> Scope:
        needs, every = training_bytes(network, batch=1), range(1, len(network.layers) + 1)
        if not needs:
            raise OptionError(
                "This model was trained end to end, so it cannot learn on the device. Train with --rule energy."
            )
        for level in set(self.levels) - set(LEVELS):
            raise OptionError(f"There is no level {level!r}. Use {' or '.join(LEVELS)}.")
        for number in set(self.picked or ()) - set(every):
            raise OptionError(f"There is no layer {number!r}. This model has the layers 1 to {len(every)}.")
        asked = tuple(sorted(set(self.picked or every)))
        last = network.modes[ONE_PASS].exits[-1].layer
        readouts = sorted(readouts_of(network).values())
        wanted = {
            STATS: asked,
            READOUT: tuple(number for number in asked if number in readouts),
            LAYERS: tuple(number for number in asked if self.picked or number > last - DEEPEST),
        }
        if READOUT in self.levels and not wanted[READOUT]:
            raise OptionError(f"None of these layers has a readout. Pick from {', '.join(map(str, readouts))}.")
        return self._within_memory({level: wanted[level] for level in self.levels or LEVELS}, needs)

    def _within_memory(self, scope: Scope, needs: dict[str, tuple[int, ...]]) -> Scope:
        cap = math.inf if self.memory_bytes is None else self.memory_bytes
        fitting = {level: tuple(n for n in numbers if needs[level][n - 1] <= cap) for level, numbers in scope.items()}
        for level, numbers in scope.items():
            if fitting[level] != numbers:
                size, number = max((needs[level][n - 1], n) for n in numbers)
                needed = show(1.005 * size, BYTES)  # rounded up, so that the figure is enough
                cause = f"The level {level} needs {needed} for layer {number}, and --memory gives {show(cap, BYTES)}."
                if not any(fitting.values()) or (self.levels and (self.picked or not fitting[level])):
                    raise OptionError(f"{cause} Raise it, or pick other layers with --layers.")
                log.warning("%s Leaving out what does not fit.", cause)
        return {level: numbers for level, numbers in fitting.items() if numbers}


def _parse_layers(text: str) -> tuple[int, ...]:
    """`1,3-5` is the layers 1, 3, 4 and 5."""
    spans = [re.fullmatch(r"\s*(\d{1,3})(?:-(\d{1,3}))?\s*", part) for part in text.split(",")]
    runs = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else () for span in spans]
    if not all(runs):
        raise OptionError(f"Cannot read the layers {text!r:.40}. Write them as 4,5 or 3-5.")
    return tuple(number for run in runs for number in run)
