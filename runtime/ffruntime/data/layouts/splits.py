"""Splits by their usual names: train/, valid/ and test/, also as in training_set/, seg_test/ or test.csv."""

import re
from collections.abc import Iterable
from typing import Optional

from ffruntime.data.layouts.listing import Listing
from ffruntime.inputs.preprocess import quoted

SPLITS = {
    "train": "training|train",
    "validation": "validation|validate|valid|val|development|dev",
    "test": "testing|test|evaluation|eval|holdout",
}
# Words that say nothing of what a folder holds.
FILLERS = "data|sets?|splits?|lists?|files|samples|images?|imgs?|photos|pictures|audio|sounds|clips|wavs?|csvs?|logs"

SPLIT_WORD = re.compile(rf"(^|[\s_-])({'|'.join(SPLITS.values())})(?![^\W\d_])", re.IGNORECASE)

_FILL = f"(?:{FILLERS})*"
_FILLED_WORD = re.compile(_FILL + f"(?:{'|'.join(f'(?P<{name}>{words})' for name, words in SPLITS.items())})" + _FILL)


def split_of(name: str) -> tuple[Optional[str], tuple[str, ...]]:
    """The split that a name speaks of, and its other words."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = {word: match.lastgroup for word in words if (match := _FILLED_WORD.fullmatch(word))}
    rest = tuple(word for word in words if word not in found and not is_filler(word))
    return (next(iter(found.values())) if len(set(found.values())) == 1 else None), rest


def is_filler(name: str) -> bool:
    return bool(re.fullmatch(rf"({FILLERS}|[\W_])+", name.lower()))


def read_folders(listing: Listing) -> None:
    """Split folders lie at the top, perhaps inside a wrapper, or else inside every class."""
    for depth in range(min(max(len(entry.folders) for entry in listing.entries), 4)):
        around = {entry.folders[:depth] for entry in listing.entries}
        names = {entry.folders[depth] for entry in listing.entries if len(entry.folders) > depth}
        splits = _splits_among(names, lone=len(around) == 1 and not any(map(listing.wanted.knows, names)))
        inside = {entry.folders[:depth] for entry in listing.entries if splits.keys() & entry.folders[depth:][:1]}
        if splits and inside >= around - {()}:
            _assign(listing, splits, depth)
            return


def read_file_names(listing: Listing) -> None:
    """Tables such as train.csv and test.csv, or files of any kind that all name their split."""
    stems = {entry.path.stem for entry in listing.entries}
    if all(entry.split == "train" for entry in listing.entries) and (
        listing.kind == "table" or all(map(SPLIT_WORD.search, stems))
    ):
        splits = {name: split for family in _families(stems) if _is_whole(family) for name, split in family.items()}
        for entry in listing.entries:
            entry.split = splits.get(entry.path.stem, "train")


def _splits_among(names: set[str], lone: bool) -> dict[str, str]:
    """With `lone`, they need not include both a training split and another, if there is nothing else."""
    if lone and all(split and not rest for split, rest in map(split_of, names)):
        return next(iter(_families(names)), {})
    return next(filter(_is_whole, _families(names)), {})


def _families(names: Iterable[str]) -> list[dict[str, str]]:
    """Splits differ only in the word for them, so train/ beside bus/ or test_tube/ holds pictures of trains."""
    families: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        split, rest = split_of(name)
        if split:
            families.setdefault(rest, {})[name] = split
    return [families[rest] for rest in sorted(families)]


def _is_whole(family: dict[str, str]) -> bool:
    return {"train"} < set(family.values())


def _assign(listing: Listing, splits: dict[str, str], depth: int) -> None:
    listing.leave_out(
        lambda entry: not splits.keys() & entry.folders[depth:][:1], f"lie beside {quoted(sorted(splits))}"
    )
    inside: dict[str, set[tuple[str, ...]]] = {name: set() for name in splits}
    for entry in listing.entries:
        inside[entry.folders[depth]].add(entry.folders[depth + 1 :][:1])
    for entry in listing.entries:
        name = entry.folders[depth]
        doubled = inside[name] == {(name,)}  # as unpacking an archive leaves it: train/train/
        entry.split, entry.folders = splits[name], entry.folders[:depth] + entry.folders[depth + 1 + doubled :]
