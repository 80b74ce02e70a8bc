"""Labels and groups in file names: cat.3f2a.jpg, cat_012.jpg, 7_alice_3.wav, or wave.csv for a whole class."""

import logging
import re
from collections.abc import Iterator
from typing import Optional

from ffruntime.data.layouts.listing import Entry, Listing
from ffruntime.data.layouts.splits import SPLIT_WORD
from ffruntime.inputs.preprocess import name_key, quoted

PERSON = re.compile(
    r"(?<![^\s_/-])(subj(ect)?|user|speaker|spk|wearer|person|participant|patient|session|[spu])[\s_-]?\d+(?![^\W_])",
    re.IGNORECASE,
)
FEWEST_GROUPS = 3  # in a class. With fewer, holding one out would cost half of the data
MOST_WORDS = 4

# Speech Commands marks the speaker, Roboflow the copies of a photo, and Edge Impulse the pieces of a recording.
_ORIGIN = re.compile(r"(.+)_nohash_\d+|(.+)\.rf\.\w+|(.+)\.s\d+")
_COUNTER = re.compile(r"([\s_(-]+(\d+|(?=[a-f]*\d)[\da-f]{6,})\)?)+$|(?<=[^\W\d_])\d+$", re.IGNORECASE)
_NO_LABEL = re.compile(
    r"(img|image|dsc[fn]?|pxl|photo|frame|screenshot|rec(ording)?|sample|log|data|file|take)[\W\d_]*|.*\d{4}.*|",
    re.IGNORECASE,
)

log = logging.getLogger("ffedge")

Labels = list[Optional[str]]


def read_labels(listing: Listing) -> None:
    """The label is the start of the name: as much of it as gives classes, or gives those of the model."""
    stems, wanted = _stems(listing.entries), listing.wanted
    # A test split often has no labels, so the training split decides.
    rows = [row for row, entry in enumerate(listing.entries) if entry.split == "train"] or range(len(stems))
    readings = [(labels, [labels[row] for row in rows]) for labels in _readings(stems)]
    labels = next((labels for labels, deciding in readings if _are_classes(deciding, listing.kind)), None)
    if wanted.labels is not None:
        known, deciding = max(readings, key=lambda reading: sum(map(wanted.knows, reading[1])))
        if 2 * sum(map(wanted.knows, deciding)) > len(deciding):
            log.info("The labels are taken from the file names.")
            labels = known
        elif labels and not (wanted.numbers and "".join(filter(None, labels)).isdecimal()):
            log.warning("The files count as unlabelled: the model does not know names like %s.", _examples(labels))
            labels = None
    elif labels and _cross(rests := [_rest(stem, label) for stem, label in zip(stems, labels)], labels):
        message = "Took %s in the file names as classes, and %s as groups. If that is wrong, give each class a folder."
        log.warning(message, _examples(labels), _examples(rests))
    if labels:
        listing.layout = "labels in the file names"
        for entry, label in zip(listing.entries, labels):
            entry.label = label


def read_groups(listing: Listing) -> None:
    entries = [entry for entry in listing.entries if not entry.group]
    labels = [entry.label for entry in entries]
    people = [PERSON.search(entry.path.relative_to(listing.root).as_posix()) for entry in entries]
    groups: Labels = [person and name_key(person[0]) for person in people]
    if not all(groups):
        rests = [_rest(entry.path.stem, entry.label) for entry in entries]
        groups = rests if _cross(rests, labels) else groups
    enough = all(groups) and len(set(zip(labels, groups))) >= FEWEST_GROUPS * len(set(labels))
    for entry, group in zip(entries, groups):
        origin = _ORIGIN.fullmatch(entry.path.stem)
        entry.group = origin[origin.lastindex or 0] if origin else group if enough else None
        if entry.group:
            listing.note_groups("names")


def _stems(entries: list[Entry]) -> list[str]:
    """The names without what they all say of a person or a split."""
    stems = [entry.path.stem.partition(".rf.")[0] for entry in entries]
    for pattern in PERSON, SPLIT_WORD:
        if all(map(pattern.search, stems)):
            stems = [pattern.sub("", stem).strip(" _-") for stem in stems]
    return stems


def _readings(stems: list[str]) -> Iterator[Labels]:
    """What comes before a dot; what comes before a counter; or only the first few words of that."""
    yield [_usable(stem.partition(".")[0]) if "." in stem else None for stem in stems]
    bodies = ["" if stem.isdecimal() else _body(stem.partition(".")[0]) for stem in stems]
    words = [re.split(r"([\s_-]+)", body) for body in bodies]  # with what parts them
    starts = [[_usable("".join(each[: 2 * count + 1])) for each in words] for count in range(MOST_WORDS)]
    whole = [_usable(body) for body in bodies]
    crossed = [labels for labels in starts if _cross([_rest(*pair) for pair in zip(bodies, labels)], labels)]
    yield from (*crossed, whole, *starts)


def _body(stem: str) -> str:
    """A name without its counter, which is at the end or else at the start."""
    body, count = _COUNTER.subn("", stem, count=1)
    return body if count else re.sub(r"^\d+[\s_-]+", "", stem)


def _usable(label: str) -> Optional[str]:
    return None if _NO_LABEL.fullmatch(label) else label


def _rest(stem: str, label: Optional[str]) -> Optional[str]:
    """The words between the label and the counter."""
    if not label or not stem.startswith(label) or stem[len(label) :][:1] not in (" ", "_", "-"):
        return None
    return _COUNTER.sub("", stem[len(label) :], count=1).strip(" _-") or None


def _cross(rests: Labels, labels: Labels) -> bool:
    """Whether nearly every one of these occurs with every label, as speakers do with words."""
    counts = len(set(rests)), len(set(labels))
    return all(rests) and min(counts) > 1 and len(set(zip(rests, labels))) > 0.75 * counts[0] * counts[1]


def _are_classes(labels: Labels, kind: str) -> bool:
    """Most files have a label, and share it with others. A table may hold a whole class."""
    found = [label for label in labels if label]
    most = len(found) if kind == "table" and not any(re.search(r"\d", label) for label in found) else len(found) / 2
    return 2 * len(found) > len(labels) and 2 <= len(set(found)) <= most


def _examples(labels: Labels) -> str:
    return quoted(sorted(set(filter(None, labels))), 3)
