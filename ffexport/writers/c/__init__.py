"""The C writer: a network as a C99 library for a microcontroller, what it takes there, and what it does there."""

from ffexport.writers.c.emulation import Emulation, LayerRun, emulate
from ffexport.writers.c.library import write_library
from ffmicro.layout.sizes import Footprint, LayerFootprint, footprint

__all__ = ["Emulation", "Footprint", "LayerFootprint", "LayerRun", "emulate", "footprint", "write_library"]
