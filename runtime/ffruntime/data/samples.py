"""What the readers take and give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Optional, Union

import numpy as np

from ffruntime.data.disk_array import select
from ffruntime.data.normal import says_normal
from ffruntime.errors import OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, name_key

TASKS = ("classes", "numbers", "anomaly")
# Whether data for a model that exists has that model's labels, perhaps new ones too, or none whatever its names say.
Labelling = Literal["known", "new", "none"]


@dataclass(frozen=True, eq=False)
class Samples:
    """`x` is [n, height, width, channels]. A large one lies on disk: use only len, shape, dtype and x[rows].

    `y` is int64 [n] class indices, float32 [n, outputs], or None. Samples that share a number in `groups` stay on one
    side of a split. A window of a log covers the rows `spans[i, 0]` up to, but not including, `spans[i, 1]`.
    """

    x: Any
    y: Optional[np.ndarray]
    groups: Optional[np.ndarray] = None
    spans: Optional[np.ndarray] = None
    files: Optional[np.ndarray] = None  # the Path that each came from, if they are images or sounds from files

    def __len__(self) -> int:
        return len(self.x)

    def take(self, indices: Any) -> "Samples":
        rows = np.arange(len(self))[indices]
        others = (None if array is None else array[rows] for array in (self.y, self.groups, self.spans, self.files))
        return Samples(select(self.x, rows), *others)


@dataclass(frozen=True)
class Account:
    """What a reader understood, in the user's words, beyond what the samples and their preprocessing show."""

    layout: str = ""  # such as "a folder per class"
    groups: str = ""  # such as "the column 'subject'"
    left_out: tuple[tuple[str, str], ...] = ()  # what, and why
    remarks: tuple[str, ...] = ()  # whole sentences


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Optional[Samples]
    preprocessing: Preprocessing
    task: Task
    account: Account = field(default_factory=Account)
    validation: Optional[Samples] = None  # if the data has such a split
    whole: Optional[Samples] = None  # once `train` has given up samples for validation, what it was before


@dataclass(frozen=True)
class ReadOptions:
    """`input_size` is a side, or height and width; for sound, bands and frames. `clip` is in seconds.

    `inputs` names a CSV's input columns, `task` says what a numeric target is, and `decimal` gives a CSV's decimal
    mark. Each is worked out from the data when left out. `ignore` names columns that are no inputs, `group` the one
    that tells who or what a row is of, `missing` cells that stand for no value, and `where` the rows to read, each as
    "COLUMN=VALUE".
    """

    input_size: Union[int, tuple[int, int], None] = None
    resize: Optional[Literal["crop", "squash"]] = None
    predict: tuple[str, ...] = ()
    forecast: Optional[str] = None
    window: Optional[int] = None
    horizon: Optional[int] = None
    inputs: tuple[str, ...] = ()
    task: Optional[Literal["classes", "numbers", "anomaly"]] = None
    decimal: Optional[Literal[".", ","]] = None
    clip: Optional[float] = None
    ignore: tuple[str, ...] = ()
    group: Optional[str] = None
    missing: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    depth: Optional[int] = None  # the bits in a camera's pixel. By default, training finds the range
    preferred_size: Optional[tuple[int, int]] = None  # an `input_size` that data without a size may pass over
    normal: Optional[str] = None  # for the task `anomaly`, the label of the samples to learn from
    # Has the last word on how images are taken in. It is given the default way, and their usual height and width.
    framing: Optional[Callable[[Preprocessing, tuple[float, float]], Preprocessing]] = None
    preferred_channels: Optional[int] = None  # of a 1-D network, which for sound are its bands
    spectrogram: bool = False  # whether a sound's bands are rows, for a 2-D network, and not channels

    def __post_init__(self) -> None:
        for name in "predict", "inputs", "ignore", "missing", "where":
            given = getattr(self, name)
            several = () if given is None else [given] if np.isscalar(given) else given
            object.__setattr__(self, name, tuple(map(str, several)))
        for name, choices in ("resize", ("crop", "squash")), ("task", TASKS), ("decimal", (".", ",")):
            if getattr(self, name) not in (None, *choices):
                raise OptionError(f"--{name} cannot be {getattr(self, name)!r}. Use {' or '.join(map(repr, choices))}.")
        if self.normal is not None:
            object.__setattr__(self, "normal", str(self.normal))
            if self.task != "anomaly":
                raise OptionError("--normal is for anomaly detection. Add --task anomaly, or leave it out.")
        if self.task == "anomaly":
            self.refuse("not for --task anomaly", "forecast")
        sizes = {"input-size": self.size and min(self.size), "window": self.window, "horizon": self.horizon}
        for name, size in {**sizes, "clip": self.clip}.items():
            if size is not None and not size > 0:
                raise OptionError(f"--{name} must be above 0, not {size}.")
        if self.predict and self.forecast:
            raise OptionError("--predict and --forecast exclude each other. Give one of them.")
        if self.horizon and not self.forecast:
            raise OptionError("--horizon is for forecasts. Add --forecast COLUMN, or leave it out.")

    def refuse(self, purpose: str, *names: str) -> None:
        """Stop at any of these options that was given."""
        for name in names:
            if getattr(self, name):
                raise OptionError(f"--{name.replace('_', '-').replace('inputs', 'input')} is {purpose}. Leave it out.")

    @property
    def size(self) -> Optional[tuple[int, int]]:
        return (self.input_size, self.input_size) if isinstance(self.input_size, int) else self.input_size


@dataclass(frozen=True)
class Wanted:
    """What the options, or a model that exists, say of the data."""

    kind: Optional[str] = None  # image, sound or table
    columns: tuple[str, ...] = ()  # that hold the label
    group: Optional[str] = None  # the column that holds the group, or one group's name
    labels: Optional[tuple[str, ...]] = None  # None if no model exists yet
    numbers: bool = False  # whether the labels are quantities
    anomalies: bool = False  # whether one label is normal, and any other an anomaly
    labelling: Labelling = "known"

    def knows(self, label: Optional[str]) -> bool:
        if label is not None and self.anomalies and says_normal(label):
            return True
        return label is not None and name_key(label) in self._keys

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(name_key, self.labels or ()))


@dataclass(frozen=True, eq=False)
class Raw:
    """One split as it was found. `x` is an array or a sequence of raw samples; whole numbers in `y` index `names`."""

    x: Any
    y: Any = None
    names: tuple[str, ...] = ()
    groups: Optional[np.ndarray] = None
    unread: tuple[str, ...] = ()  # without `y`, the arrays of an .npz that could be labels
