"""What a library's listener does in the emulator between one window and the next."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ffmicro.layout.listening import Listening

if TYPE_CHECKING:
    from ffboards.emulate import Machine

CALLBACKS_BYTES = 12


@dataclass(frozen=True)
class HopRun:
    instructions: int  # the network's included
    silent_instructions: int
    stack_bytes: int


def emulate_hop(machine: "Machine", prefix: str, model: int, listening: Listening, sample: np.ndarray) -> HopRun:
    """`model` is the address of one that is set up. Sound is noise, loud or too faint to wake the network."""
    listen, listener = f"{prefix}_listen", machine.place(bytes(listening.bytes))
    machine.call(f"{prefix}_start", listener, model, machine.place(bytes(CALLBACKS_BYTES)))
    length, hop = listening.length, listening.settings.hop

    def after_a_window(first: list[tuple[int, ...]], then: list[tuple[int, ...]]) -> tuple[int, int]:
        machine.call(f"{prefix}_finish", listener)
        for arguments in first:
            machine.call(listen, listener, *arguments)
        stretches = [machine.trace(listen, listener, *arguments)[0] for arguments in then]
        return sum(each.instructions for each in stretches), max(each.stack_bytes for each in stretches)

    if not listening.sound:
        rows: list[tuple[int, ...]] = [(machine.place(row.tobytes()),) for row in sample[0]]
        instructions, stack = after_a_window(rows, [rows[index % length] for index in range(hop)])
        return HopRun(instructions, instructions, stack)
    noise = np.random.default_rng(0).normal(size=max(length, hop))
    places = (machine.place((deviation * noise).astype("<i2").tobytes()) for deviation in (3000, 10))
    (loud, stack), (silent, _) = (after_a_window([(place, length)], [(place, hop)]) for place in places)
    return HopRun(loud, silent, stack)
