"""The C writer: a network as a C99 library for a microcontroller, what it takes there, and what it does there."""

from ffexport.c.emulation import Emulation, LayerRun, emulate
from ffexport.c.library import write_library
from ffexport.c.sizes import Footprint, LayerFootprint, footprint

__all__ = ["Emulation", "Footprint", "LayerFootprint", "LayerRun", "emulate", "footprint", "write_library"]
