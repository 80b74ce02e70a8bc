"""A folder for each class, and within it perhaps one for each group: cat/garden/1.jpg."""

import logging

from ffruntime.data.layouts.listing import Listing
from ffruntime.data.layouts.names import PERSON
from ffruntime.data.layouts.splits import is_filler, split_of
from ffruntime.inputs.preprocess import quoted

LAYOUT = "a folder per class"

log = logging.getLogger("ffedge")


def unwrap(listing: Listing) -> None:
    """A folder that holds everything is no class, unless it is the model's, or is all that could name its files."""
    while len(names := {entry.folders[:1] for entry in listing.entries}) == 1 and names != {()}:
        name = listing.entries[0].folders[0]
        plain = is_filler(name) or name == listing.root.resolve().name
        if listing.wanted.knows(name) or not (plain or all(len(entry.folders) > 1 for entry in listing.entries)):
            return
        for entry in listing.entries:
            entry.folders = entry.folders[1:]


def read_people(listing: Listing) -> None:
    """Recordings that are sorted by wearer first: subject1/walk.csv."""
    if listing.kind == "table" and _are_people(listing):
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
    for entry in listing.entries:
        if len(entry.folders) > 1 and entry.folders[0] == entry.label and not entry.group:
            entry.group = entry.folders[1]
            listing.note_groups("subfolders")


def _are_people(listing: Listing) -> bool:
    names = {"".join(entry.folders[:1]) for entry in listing.entries}
    return all(PERSON.fullmatch(name) and not listing.wanted.knows(name) for name in names)


def _warn_of_doubts(listing: Listing) -> None:
    nested = sorted({entry.folders[0] for entry in listing.entries if len(entry.folders) > 1})
    for name in nested:
        split, rest = split_of(name)
        if split and not rest and not listing.wanted.knows(name):
            message = "Took %s as a class. If it is a split, put it beside a folder for the others: train/ and test/."
            log.warning(message, quoted([name]))
    numbered = len(nested) > 1 and len({name.rstrip("0123456789") for name in nested} - {""}) == 1
    if (numbered or any(map(is_filler, nested))) and listing.wanted.labels is None:
        log.warning("Took %s as classes. If their subfolders are the classes, put those on top.", quoted(nested, 3))
