"""Cross-compile C for a board's core, and call its functions in an emulator that counts instructions.

Needs the `emulate` extra. Instructions are not cycles: no pipeline, cache or flash wait state is modelled.
"""

import io
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import unicorn
import ziglang  # noqa: F401  (it is run as a program, but its absence should show on import, like the others')
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from unicorn import arm_const as arm

from ffboards.board import Board, BoardError

RAM = 0x2000_0000
STACK_BYTES = 0x2000
RETURN = 0x1FFF_F000  # where a called function returns to, and emulation ends
PAINT = b"\xa5"
FLAGS = (
    "-std=c99",
    "-Os",
    "-g",  # or zig strips the symbols at -Os
    "-ffreestanding",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-unwind-tables",
)
LAYOUT = """
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) }
    .rodata : { *(.rodata*) }
    .data 0x20000000 : { *(.data* .bss*) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
"""
CPUS = {
    "cortex_m0plus": arm.UC_CPU_ARM_CORTEX_M0,
    "cortex_m4": arm.UC_CPU_ARM_CORTEX_M4,
    "cortex_m7": arm.UC_CPU_ARM_CORTEX_M7,
    "cortex_m33": arm.UC_CPU_ARM_CORTEX_M33,
}


def cross_compile(files: Mapping[str, bytes], board: Board, roots: Sequence[str]) -> bytes:
    """An ELF file of what the functions in `roots` need from the `.c` files. The first root is its entry point."""
    if board.zig_cpu.partition("+")[0] not in CPUS:
        raise BoardError(f"The {board.core} of {board.name} cannot be emulated. Choose a target with a Cortex-M core.")
    with tempfile.TemporaryDirectory() as folder:
        script = f"ENTRY({roots[0]}) EXTERN({' '.join(roots)}) {LAYOUT}"
        for name, content in {**files, "layout.ld": script.encode()}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        command = [sys.executable, "-m", "ziglang", "cc", "-target", board.zig_target, f"-mcpu={board.zig_cpu}", *FLAGS]
        command += ["-T", "layout.ld", "-Wl,--gc-sections", f"-Wl,-e,{roots[0]}", "-o", "firmware.elf"]
        sources = [name for name in files if name.endswith(".c")]
        built = subprocess.run([*command, *sources], cwd=folder, capture_output=True, text=True)
        if built.returncode:
            raise BoardError(
                f"zig could not build for {board.name}. Check zig_target and zig_cpu.\n{built.stderr[:800]}"
            )
        return Path(folder, "firmware.elf").read_bytes()


@dataclass(frozen=True)
class Stretch:
    """What ran from entering `function` until the next watched function, or the end."""

    function: str
    instructions: int
    stack_bytes: int


class Machine:
    """One core with a firmware in its flash, a stack, and as much RAM as is asked for."""

    def __init__(self, firmware: bytes, board: Board) -> None:
        elf = ELFFile(io.BytesIO(firmware))
        self._core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self._core.ctl_set_cpu_model(CPUS[board.zig_cpu.partition("+")[0]])
        self._core.mem_map(0, 2 * RAM)
        for segment in elf.iter_segments("PT_LOAD"):
            self._core.mem_write(segment["p_vaddr"], segment.data())
        tables = (section for section in elf.iter_sections() if isinstance(section, SymbolTableSection))
        symbols = [symbol for table in tables for symbol in table.iter_symbols()]
        self.addresses: dict[str, int] = {symbol.name: symbol["st_value"] for symbol in symbols}
        self.sizes: dict[str, int] = {symbol.name: symbol["st_size"] for symbol in symbols}
        self.section_bytes: dict[str, int] = {section.name: section["sh_size"] for section in elf.iter_sections()}
        self._stack = self._free = RAM + _aligned(self.section_bytes.get(".data", 0)) + STACK_BYTES

    def place(self, content: bytes) -> int:
        """Put bytes into RAM, and return their address."""
        address, self._free = self._free, self._free + _aligned(len(content))
        self._core.mem_write(address, content)
        return address

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._core.mem_read(address, size))

    def call(self, function: str, *arguments: int) -> int:
        """Call a function of up to four word-sized arguments, and return its result."""
        registers = (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3)
        for register, value in zip(registers[: len(arguments)], arguments, strict=True):
            self._core.reg_write(register, value)
        self._core.reg_write(arm.UC_ARM_REG_SP, self._stack)
        self._core.reg_write(arm.UC_ARM_REG_LR, RETURN | 1)
        self._core.emu_start(self.addresses[function], RETURN)
        return self._core.reg_read(arm.UC_ARM_REG_R0)

    def trace(self, function: str, *arguments: int, watch: Collection[str] = ()) -> list[Stretch]:
        """Call a function, and count. A new stretch begins at each function in `watch`, unless another one calls it."""
        entries = {self.addresses[name] & ~1: name for name in watch}
        stretches: list[Stretch] = []
        lengths: dict[tuple[int, int], int] = {}
        current, count, caller = function, 0, None

        def on_block(core: unicorn.Uc, address: int, size: int, _: None) -> None:
            nonlocal current, count, caller
            if address == caller:
                caller = None
            if address in entries and caller is None:
                stretches.append(Stretch(current, count, self._stack_used(core.reg_read(arm.UC_ARM_REG_SP))))
                current, count, caller = entries[address], 0, core.reg_read(arm.UC_ARM_REG_LR) & ~1
            if (address, size) not in lengths:
                lengths[address, size] = _thumb_instructions(self.read(address, size))
            count += lengths[address, size]

        self._stack_used(self._stack)
        # Blocks that were translated without the hook would not call it.
        self._core.ctl_flush_tb()  # type: ignore[attr-defined]
        hook = self._core.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
        self.call(function, *arguments)
        self._core.hook_del(hook)
        return [*stretches, Stretch(current, count, self._stack_used(self._stack))]

    def stack_bytes(self, function: str, *arguments: int) -> int:
        """Call a function, and give the depth that its stack reached. This is far quicker than a trace."""
        self._stack_used(self._stack)
        self.call(function, *arguments)
        return self._stack_used(self._stack)

    def _stack_used(self, pointer: int) -> int:
        """The depth that the stack has reached since it was last painted. What lies below `pointer` is painted anew."""
        bottom = self._stack - STACK_BYTES
        used = len(self.read(bottom, STACK_BYTES).lstrip(PAINT))
        self._core.mem_write(bottom, PAINT * (pointer - bottom))
        return used


def _aligned(size: int) -> int:
    return (size + 7) & ~7


def _thumb_instructions(code: bytes) -> int:
    count = at = 0
    while at < len(code):
        at += 4 if code[at + 1] >= 0xE8 else 2
        count += 1
    return count
