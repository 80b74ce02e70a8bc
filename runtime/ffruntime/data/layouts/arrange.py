"""From a folder to its samples' splits, labels and groups, by each reader of a layout in turn."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ffruntime.data.layouts import edge_impulse, files, folders, lists, names, splits
from ffruntime.data.layouts.listing import Entry, Listing
from ffruntime.data.normal import says_fault
from ffruntime.data.samples import Wanted
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted

LABEL_READERS = (folders.read_labels, names.read_labels)  # for files that no list labels; the first to answer counts
GROUP_READERS = (folders.read_groups, names.read_groups)
CONVERT = "Convert them to JPEG, WAV or CSV."

log = logging.getLogger("ffedge")


def list_folder(folder: Path, wanted: Wanted) -> Listing:
    """The samples, with their splits and with whatever lists say of them."""
    paths = files.find_files(folder)
    listing, listed = list_samples(folder, files.main_kind(paths, wanted.kind), paths, wanted)
    _warn_of_others(listing)
    if listing.kind == "table":
        listing.leave_out(lambda entry: entry.path.is_file() and not entry.path.stat().st_size, "are empty")
    splits.read_folders(listing)
    folders.unwrap(listing)
    edge_impulse.read_labels(listing)
    lists.read(listing, listed)
    splits.read_file_names(listing)
    return listing


def list_samples(folder: Path, kind: str, paths: list[Path], wanted: Wanted) -> tuple[Listing, list[Path]]:
    """The files of one kind, and apart from them the lists that name them."""
    samples = dict.fromkeys(files.of_kind(kind, paths))
    if not samples:
        unsupported = files.having(set().union(*files.UNSUPPORTED.values()), paths)
        fix = (
            f"It has files such as {quoted([unsupported[0].name])}. {CONVERT}" if unsupported else "Pass one that does."
        )
        raise DataError(f"The folder {folder} holds no images, sounds, CSV files, IDX files or CIFAR batches. {fix}")
    others = [path for path in paths if path not in samples]
    listing = Listing(folder, kind, _entries(folder, list(samples)), others, wanted)
    return listing, lists.take_lists(listing)


def list_files(paths: Sequence[Path], kind: str, wanted: Wanted) -> Listing:
    """The same for files that were named one by one."""
    if len(paths) > 1:
        paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))  # noqa: PTH100 - links keep their names
    root = Path(os.path.commonpath([path.parent for path in paths]))
    listing = Listing(root, kind, _entries(root, paths), [], wanted)
    splits.read_folders(listing)
    splits.read_file_names(listing)
    return listing


def find_named_group(listing: Listing) -> bool:
    """Whether --group gives one of the groups by its name in a path, and not a column."""
    return bool(listing.wanted.group) and (folders.read_named_group(listing) or names.read_named_group(listing))


def find_labels(listing: Listing) -> None:
    """Afterwards, the files of a split either all have a label or all have none."""
    folders.read_people(listing)
    for read in LABEL_READERS:
        if not listing.layout:
            read(listing)
    if listing.wanted.anomalies and listing.wanted.labels and not listing.layout:
        _mark_faults(listing)
    labelled = {entry.split for entry in listing.entries if entry.label is not None}
    reason = "lie in no class folder" if listing.layout == folders.LAYOUT else "have no label, or several"
    listing.leave_out(lambda entry: entry.label is None and entry.split in labelled, reason)
    _leave_out_unlearned(listing)


def find_groups(listing: Listing) -> None:
    for read in GROUP_READERS:
        read(listing)
    trained = {entry.group for entry in listing.entries if entry.split == "train"}
    shared = sorted({entry.group for entry in listing.entries if entry.split != "train" and entry.group} & trained)
    if shared and listing.wanted.labels is None:
        log.warning("Training shares %s with another split, whose error will flatter the model.", quoted(shared, 3))


def group_by_folder(listing: Listing) -> None:
    """For files without labels, a folder is a clip. One that holds them all is just where they lie."""
    several = len({entry.path.parent for entry in listing.entries}) > 1
    for entry in listing.entries:
        entry.label, entry.group = None, str(entry.path.parent) if several and entry.folders else None


def _mark_faults(listing: Listing) -> None:
    """Files without labels count as normal, but not those of a folder `faults`, or with names like `broken_1.wav`."""
    if all(says_fault(entry.path.stem) or says_fault(entry.path.resolve().parent.name) for entry in listing.entries):
        for entry in listing.entries:
            entry.label = "anomaly"


def _entries(root: Path, paths: Sequence[Path]) -> list[Entry]:
    return [Entry(path, path.parts[len(root.parts) : -1]) for path in paths]


def _warn_of_others(listing: Listing) -> None:
    if found := files.having(files.UNSUPPORTED[listing.kind], listing.others):
        log.warning("Left out %d file(s) such as %s. %s", len(found), listing.name(found[0]), CONVERT)
    rivals = files.of_kind("table", listing.others)
    if listing.kind != "table":
        rivals = files.having(files.SUFFIXES["image"] | files.SUFFIXES["sound"] | {".csv"}, listing.others)
    if rivals:
        suffix = quoted([listing.entries[0].path.suffix])
        log.warning(
            "Left out %d file(s) such as %s: the samples are %s files.", len(rivals), listing.name(rivals[0]), suffix
        )


def _leave_out_unlearned(listing: Listing) -> None:
    """A test split may hold classes that were never meant for training. If it holds only such, that is an error."""
    learned = {name_key(entry.label) for entry in listing.entries if entry.split == "train" and entry.label}
    if listing.wanted.numbers or len(learned) < 2 or (listing.column and not any(map(str.isalpha, "".join(learned)))):
        return
    if listing.wanted.anomalies:
        return
    strangers = {
        entry
        for entry in listing.entries
        if entry.label and name_key(entry.label) not in learned and not listing.wanted.knows(entry.label)
    }
    usable = {entry.split for entry in listing.entries if entry not in strangers}
    if listing.wanted.labels is None or all(map(listing.wanted.knows, learned)):
        listing.leave_out(
            lambda entry: entry in strangers and entry.split in usable, "are of a class that training lacks"
        )
