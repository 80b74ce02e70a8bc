"""A folder for each class, and within it perhaps one for each group: cat/garden/1.jpg."""

import logging
import shlex

from ffruntime.data.layouts.listing import Listing
from ffruntime.data.layouts.names import PERSON, known_labels, warn_if_reversible
from ffruntime.data.layouts.splits import is_filler, split_of
from ffruntime.inputs.preprocess import quoted

LAYOUT = "a folder per class"

log = logging.getLogger("ffedge")


def unwrap(listing: Listing) -> None:
    """A folder that holds everything is no class, unless it is the model's, or is all that could name its files."""
    while len(names := {entry.folders[:1] for entry in listing.entries}) == 1 and names != {()}:
        name = listing.entries[0].folders[0]
        plain = is_filler(name) or name == listing.root.resolve().name
        inner = {"".join(entry.folders[1:2]) for entry in listing.entries}
        # A class that is being taught may come alone, with a subfolder for each scene.
        wraps = "" not in inner and (listing.wanted.labelling != "new" or any(map(listing.wanted.knows, inner)))
        if listing.wanted.knows(name) or not (plain or wraps):
            return
        for entry in listing.entries:
            entry.folders = entry.folders[1:]


def read_named_group(listing: Listing) -> bool:
    """With --group anna, the folders as deep as anna/ are the groups."""
    for depth in range(max(len(entry.folders) for entry in listing.entries)):
        if listing.group_by(["".join(entry.folders[depth : depth + 1]) for entry in listing.entries], "folders"):
            for entry in listing.entries:
                entry.folders = entry.folders[:depth] + entry.folders[depth + 1 :]
            return True
    return False


def read_people(listing: Listing) -> None:
    """Samples that are sorted by person first: subject1/walk.csv, or anna/walk.csv for a model that knows walk."""
    if _are_people(listing):
        listing.note_groups("folders")
        for entry in listing.entries:
            entry.group, entry.folders = entry.folders[0], entry.folders[1:]


def read_labels(listing: Listing) -> None:
    if any(entry.folders for entry in listing.entries):
        _warn_of_doubts(listing)
        listing.layout = LAYOUT
        for entry in listing.entries:
            entry.label = entry.folders[0] if entry.folders else None


def read_groups(listing: Listing) -> None:
    """A subfolder's name is its group in every class, since one speaker records all the words."""
    nested = [entry for entry in listing.entries if len(entry.folders) > 1 and not entry.group]
    nested = [entry for entry in nested if entry.folders[0] == entry.label]
    for entry in nested:
        entry.group = entry.folders[1]
        listing.note_groups("subfolders")
    warn_if_reversible(listing, [entry.label for entry in nested], [entry.group for entry in nested])


def names_known_classes(listing: Listing) -> bool:
    """Whether the folders or the names hold labels of the model."""
    folders = {folder for entry in listing.entries for folder in entry.folders}
    return any(map(listing.wanted.knows, folders)) or bool(known_labels(listing))


def _hold_one_class_each(listing: Listing) -> bool:
    """Then a new class's folder is its label, whatever its files are called: bottle/glass1.jpg."""
    pairs = set(zip((entry.folders for entry in listing.entries), known_labels(listing) or ()))
    flat, labels = {folders for folders, _ in pairs if len(folders) == 1}, {label for _, label in pairs}
    return 0 < len(pairs) == len(flat) == len(labels)


def _are_people(listing: Listing) -> bool:
    names = {"".join(entry.folders[:1]) for entry in listing.entries}
    if "" in names or any(map(listing.wanted.knows, names)):
        return False
    if listing.wanted.labelling == "new" and _hold_one_class_each(listing):
        return False
    numbered = listing.kind == "table" and all(map(PERSON.fullmatch, names))
    return numbered or (bool(listing.wanted.labels) and not listing.layout and names_known_classes(listing))


def _warn_of_doubts(listing: Listing) -> None:
    nested = sorted({entry.folders[0] for entry in listing.entries if len(entry.folders) > 1})
    for name in nested:
        split, rest = split_of(name)
        if split and not rest and not listing.wanted.knows(name):
            message = "Took %s as a class. If it is a split, put it beside a folder for the others: train/ and test/."
            log.warning(message, quoted([name]))
    numbered = len(nested) > 1 and len({name.rstrip("0123456789") for name in nested} - {""}) == 1
    if (numbered or any(map(is_filler, nested))) and listing.wanted.labels is None:
        message = "Took %s as classes. If their subfolders are the classes, pass --group %s."
        log.warning(message, quoted(nested, 3), shlex.quote(nested[0]))
