"""What the user asks of a run, and what the run then uses."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Literal

from ffboards import Board, BoardError, load_board
from ffruntime.errors import OptionError

Value = bool | int | float | str

PRETRAINED = "pretrained"  # stands where the rule does, for a network that was trained elsewhere
BY_GRADIENTS = ("rule", "chunk", "epochs", "lr", "batch_size", "optimizer", "rule_options", "recipe")


@dataclass(frozen=True)
class Request:
    """The options of `fftrain`. Whatever is None is chosen to suit the data."""

    model: str | None = None
    rule: str | None = None
    chunk: int | None = None
    epochs: int | None = None
    seed: int = 0
    lr: float | None = None
    batch_size: int | None = None
    optimizer: Literal["muon", "adamw"] | None = None
    augment: bool = True
    scout: bool | None = None
    vectors: tuple[str, ...] = ()  # each names three columns, with commas between
    rule_options: dict[str, Value] = field(default_factory=dict)
    recipe: Literal["ours", "paper"] = "ours"
    max_flash: float | None = None  # bytes
    max_ram: float | None = None
    max_macs: float | None = None
    target: str | None = None  # a board's name, or its file

    def __post_init__(self) -> None:
        object.__setattr__(self, "vectors", (self.vectors,) if isinstance(self.vectors, str) else tuple(self.vectors))
        for name, choices in ("chunk", (1, 2)), ("optimizer", ("muon", "adamw")), ("recipe", ("ours", "paper")):
            if getattr(self, name) not in (None, *choices):
                raise OptionError(f"--{name} cannot be {getattr(self, name)!r}. Use {choices[0]} or {choices[1]}.")
        for name, least in ("epochs", 1), ("batch_size", 2), ("seed", 0):
            value, option = getattr(self, name), name.replace("_", "-")
            if value is not None and not (isinstance(value, Integral) and least <= int(value) < 2**63):
                raise OptionError(f"--{option} must be a whole number, {least} or more, not {value!r}.")
        if self.lr is not None and not (isinstance(self.lr, float | int) and 0 < self.lr < math.inf):
            raise OptionError(f"--lr must be a number above 0, not {self.lr!r}.")
        self.board  # noqa: B018 (an unknown one is refused before the data is read)

    @cached_property
    def board(self) -> Board | None:
        try:
            return None if self.target is None else load_board(str(self.target))
        except BoardError as error:
            raise OptionError(str(error)) from None

    def training_options(self, resume: bool) -> list[str]:
        """Those that were given, and that only training by gradients has a use for."""
        given = [name for name in BY_GRADIENTS if getattr(self, name) != getattr(Request(), name)] + ["resume"] * resume
        return ["--" + name.replace("_", "-").replace("options", "option") for name in given]


@dataclass(frozen=True)
class Settings:
    model: str  # a SPEC, or the name of a pretrained network's file or class
    rule: str
    chunk: int | None  # None where gradients cross every layer
    epochs: int
    seed: int
    lr: float
    batch_size: int
    optimizer: str
    recipe: str
    rule_options: dict[str, Value]
    heads: bool = False  # whether training has them
    flip: bool = False
    shift: tuple[int, int] = (0, 0)
    cutout: int = 0
    motion: bool = False  # whether windows of a sensor begin on any row, and are played faster or slower
    vectors: tuple[tuple[int, int, int], ...] = ()  # the channels of each
    turn: float = 0.0  # the usual angle, in degrees, by which they are turned
    epochs_on_all: int = 0  # that follow the others, with the validation samples too
    room: bool = False  # whether sounds are heard with noise and echo
    mean: tuple[float, ...] = ()  # of the input that a pretrained network was trained on
    deviation: tuple[float, ...] = ()
    views: tuple[str, ...] = ()  # the varied copies that a pretrained network's readouts learned from
    notice: str = ""  # what the licence of its weights asks to be passed on with them

    @classmethod
    def of_pretrained(cls, name: str, seed: int, mean: tuple[float, ...], deviation: tuple[float, ...]) -> "Settings":
        return cls(name, PRETRAINED, None, 0, int(seed), 0.0, 0, "none", "ours", {}, mean=mean, deviation=deviation)

    @property
    def is_pretrained(self) -> bool:
        return not self.epochs
