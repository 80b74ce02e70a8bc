"""A board's facts, read from a TOML file. A file may take the facts of a target or a family with `extends`."""

import math
from dataclasses import MISSING, dataclass, fields
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import tomli

TARGETS, FAMILIES = Path(__file__).parent / "targets", Path(__file__).parent / "families"
SIZE_SUFFIXES = {"_kb": 2**10, "_mb": 2**20}
ENGINES = {  # by the format that they read, the default first
    "linux": {"tflite": "litert", "onnx": "onnxruntime"},
    "microcontroller": {"c": "ffmicro", "tflite": "tflite-micro"},
}
REQUIRED = {
    "linux": ("formats",),
    "microcontroller": ("formats", "ram_bytes", "flash_bytes", "erase_bytes", "program_bytes"),
}
# A file that gives one of these facts describes other flash than its parent does.
DETAILS = {"erase_bytes": "sectors_bytes", "program_bytes": "state_unit_bytes"}


class BoardError(ValueError):
    """An unknown target, or a board file that cannot be used. The message names the fix."""


class Slots(NamedTuple):
    """The two slots for learned state. The second follows the first."""

    slot_bytes: int  # of each
    erase_bytes: int
    offset: int | None = None  # from the start of the flash, where not every sector will do


@dataclass(frozen=True)
class Board:
    """A size or a clock of 0 is unknown, or is not fixed: a Linux board's storage is whatever card is in it."""

    name: str
    kind: Literal["linux", "microcontroller"]
    core: str
    description: str = ""
    mhz: float = 0
    ram_bytes: int = 0
    flash_bytes: int = 0
    reserved_ram_bytes: int = 0  # left to the application, or to the operating system
    reserved_flash_bytes: int = 0
    formats: tuple[Literal["tflite", "onnx", "c"], ...] = ()
    requirements: tuple[str, ...] = ()  # pip lines for an engine and a numpy that work together here
    dsp: bool = False
    fpu: bool = False
    zig_target: str = ""  # empty where the core cannot be emulated
    zig_cpu: str = ""
    erase_bytes: int = 0  # of the sectors where learned state would live
    sectors_bytes: tuple[int, ...] = ()  # every sector in order, where they differ in size
    program_bytes: int = 0
    state_unit_bytes: int = 0  # what a saved state's parts are aligned to, if not to `program_bytes`
    spare_classes: int = -1  # that the C library has room to be taught; -1 leaves it to the export
    timed_like: str = ""  # the core whose published runs stand in for this one's, where it has none
    slowdown: float = 1  # of the engine's build here, against one that is tuned for the core
    machine: str = ""  # what /proc/device-tree/model contains on it
    milliwatts: tuple[float, ...] = ()  # the lowest and highest published draw while running
    notes: tuple[str, ...] = ()  # for the bundle's README
    sources: tuple[str, ...] = ()

    @property
    def is_microcontroller(self) -> bool:
        return self.kind == "microcontroller"

    @property
    def engines(self) -> list[str]:
        return [engine for format, engine in ENGINES[self.kind].items() if format in self.formats]

    @property
    def free_ram_bytes(self) -> int | None:
        return self.ram_bytes - self.reserved_ram_bytes if self.ram_bytes else None

    @property
    def free_flash_bytes(self) -> int | None:
        return self.flash_bytes - self.reserved_flash_bytes if self.flash_bytes else None

    def slots_for(self, state_bytes: int) -> Slots | None:
        """The smallest that hold a state, in sectors of one size. None if the flash has no such place."""
        if not (self.sectors_bytes and state_bytes):
            return Slots(math.ceil(state_bytes / self.erase_bytes) * self.erase_bytes, self.erase_bytes)
        sectors, starts, found = self.sectors_bytes, [0, *accumulate(self.sectors_bytes)], []
        for first, size in enumerate(sectors[1:], 1):  # sector 0 holds the vectors
            count = 2 * math.ceil(state_bytes / size)
            if sectors[first : first + count] == (size,) * count and starts[first + count] <= self.flash_bytes:
                found.append(Slots(count // 2 * size, size, starts[first]))
        # The program stays in one piece if the slots end the flash. Otherwise they follow the vectors.
        return min(found, key=lambda s: (s.slot_bytes, (s.offset or 0) + 2 * s.slot_bytes < starts[-1]), default=None)


def board_names() -> list[str]:
    return sorted(path.stem for path in TARGETS.glob("*.toml"))


def load_board(name_or_path: str) -> Board:
    if name_or_path.lower().endswith(".toml"):
        path = Path(name_or_path).expanduser()
    elif name_or_path.lower() in board_names():
        path = TARGETS / f"{name_or_path.lower()}.toml"
    else:
        raise BoardError(
            f"There is no target {name_or_path!r}. Use a .toml file, or one of:\n{', '.join(board_names())}."
        )
    facts = {"name": path.stem, **_read(path)}
    needed = [field.name for field in fields(Board) if field.default is MISSING] + [
        *REQUIRED.get(facts.get("kind", ""), ())
    ]
    if missing := [_key(name) for name in needed if name not in facts]:
        raise BoardError(
            f'{path} lacks {", ".join(missing)}. Add them, or start from a target with `extends = "pico"`.'
        )
    if empty := [_key(name) for name in needed if not facts[name]]:
        raise BoardError(f"In {path}, {empty[0]} cannot be 0 or empty. Give the board's own value.")
    board = Board(**facts)
    if not board.engines:
        raise BoardError(f"{path} has no engine for its formats. Use {' or '.join(map(repr, ENGINES[board.kind]))}.")
    for sector in (board.erase_bytes, *board.sectors_bytes) if board.is_microcontroller else ():
        if not sector or sector % board.program_bytes:
            raise BoardError(
                f"In {path}, a sector of {sector} bytes is not a whole number of program_bytes = "
                f"{board.program_bytes}. Give the flash's write unit, such as 4, 8 or 256."
            )
    for memory in "ram", "flash":
        total, reserved = getattr(board, f"{memory}_bytes"), getattr(board, f"reserved_{memory}_bytes")
        if 0 < total <= reserved:
            raise BoardError(
                f"{path} has {total / 1024:g} KB of {memory}, and reserves {reserved / 1024:g} KB for the application "
                f"(inherited, unless the file sets it). Lower reserved_{memory}_kb."
            )
    return board


def _key(name: str) -> str:
    """A field as board files usually spell it."""
    return name if name == "program_bytes" else name.replace("_bytes", "_kb")


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomli.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BoardError(f"Cannot read the board file {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise BoardError(f"{path} is not TOML: {error}. Correct it.") from None
    inherited = _read(_parent(table.pop("extends"), path)) if "extends" in table else {}
    own = dict(_fact(key, value, path) for key, value in table.items())
    if "core" in own and own["core"] != inherited.get("core") and "zig_cpu" not in own:
        inherited["zig_target"] = ""  # or the parent's core would be emulated in its place
    for key, detail in DETAILS.items():
        if key in own:
            inherited.pop(detail, None)
    return {**inherited, **own, **{key: own.get(key, ()) + inherited.get(key, ()) for key in ("notes", "sources")}}


def _parent(name: object, path: Path) -> Path:
    parents = {file.stem: file for folder in (FAMILIES, TARGETS) for file in sorted(folder.glob("*.toml"))}
    if not isinstance(name, str) or name not in parents:
        raise BoardError(f"{path} extends {name!r}, which does not exist. Use one of:\n{', '.join(parents)}.")
    return parents[name]


def _fact(key: str, value: Any, path: Path) -> tuple[str, Any]:
    """A field of `Board` and its value. `ram_kb = 256` is `ram_bytes = 262144`."""
    kinds = {field.name: field.type for field in fields(Board)}
    factor = SIZE_SUFFIXES.get(key[-3:])
    name = f"{key[:-3]}_bytes" if factor else key
    if name not in kinds:
        raise BoardError(f"{path} has the unknown key {key!r}. The keys are:\nextends, {', '.join(kinds)}.")
    if not _is(value, float if factor and kinds[name] is int else kinds[name]):
        raise BoardError(f"In {path}, {key} cannot be {value!r:.60}. Make it {_describe(kinds[name])}.")
    if isinstance(value, list):
        return name, tuple(item * factor if factor else item for item in value)
    return name, round(value * factor) if factor else value


def _is(value: Any, kind: Any) -> bool:
    if get_origin(kind) is tuple:
        return isinstance(value, list) and all(_is(item, get_args(kind)[0]) for item in value)
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind in (int, float):
        return type(value) in (int, kind) and 0 <= value < math.inf
    return type(value) is kind


def _describe(kind: Any) -> str:
    if get_origin(kind) is tuple:
        return f"a list, each item {_describe(get_args(kind)[0])}"
    plain = {int: "a whole number, 0 or more", float: "a number, 0 or more", bool: "true or false", str: "quoted text"}
    return plain.get(kind) or " or ".join(map(repr, get_args(kind)))
