"""Labels and groups in file names: cat.3f2a.jpg, cat_012.jpg, 7_alice_3.wav, or wave.csv for a whole class."""

import logging
import re
import shlex
from collections.abc import Iterator, Sequence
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
_BREAK = re.compile(r"([\s_-]+)")
_FIRST_WORD = re.compile(r"^(?!no[nt]?[\s_-])[^\s_-]+[\s_-]+(?=[^\W\d])", re.IGNORECASE)  # not of not_cat or class_1
_LAST_WORD = re.compile(r"[\s_-]+[^\s_-]+$")
_NO_LABEL = re.compile(
    r"(img|image|dsc[fn]?|pxl|photo|frame|screenshot|rec(ording)?|sample|log|data|file|take)[\W\d_]*|.*\d{4}.*|",
    re.IGNORECASE,
)

log = logging.getLogger("ffedge")

Labels = list[Optional[str]]


def read_labels(listing: Listing) -> None:
    """The label is a part of the name: as much of it as gives classes, or gives those of the model."""
    wanted, rows = listing.wanted, _deciding_rows(listing.entries)
    readings = _readings(listing)
    labels = next((labels for labels in readings if _are_classes([labels[row] for row in rows], listing.kind)), None)
    if wanted.anomalies:  # names are labels only if one of them says normal
        labels = next((labels for labels in _readings(listing) if any(map(wanted.knows, labels))), None)
    elif wanted.labels is not None:
        if known := known_labels(listing):
            log.info("The labels are taken from the file names.")
            labels = known
        elif (
            labels and wanted.labelling != "new" and not (wanted.numbers and "".join(filter(None, labels)).isdecimal())
        ):
            log.warning("The files count as unlabelled: the model does not know names like %s.", _examples(labels))
            labels = None
    if labels:
        listing.layout = "labels in the file names"
        for entry, label in zip(listing.entries, labels):
            entry.label = label


def known_labels(listing: Listing) -> Optional[Labels]:
    """The reading of the names, if there is one, by which most files have a label of the model."""
    rows, knows = _deciding_rows(listing.entries), listing.wanted.knows
    counted = ((sum(knows(labels[row]) for row in rows), labels) for labels in _readings(listing))
    count, labels = max(counted, key=lambda reading: reading[0])
    return labels if 2 * count > len(rows) else None


def read_named_group(listing: Listing) -> bool:
    """With --group anna, the first or else the last word of each name is its group, if one of them is anna."""
    words = [_BREAK.split(body) for body in _without_shared(_bodies(_stems(listing.entries)), listing.entries)]
    return any(listing.group_by([each[end] for each in words], "names") for end in (0, -1))


def read_groups(listing: Listing) -> None:
    entries = [entry for entry in listing.entries if not entry.group]
    labels = [entry.label for entry in entries]
    people = [PERSON.search(entry.path.relative_to(listing.root).as_posix()) for entry in entries]
    groups: Labels = [person and name_key(person[0]) for person in people]
    if not all(groups) and not any(_ORIGIN.fullmatch(entry.path.stem) for entry in entries):
        bodies = _without_shared(_bodies(_stems(entries)), entries)
        rests = [_usable(_without(label, body)) for label, body in zip(labels, bodies)]
        if _cross(rests, labels) and not listing.wanted.anomalies:  # one class cannot show that they are people
            groups = rests
            warn_if_reversible(listing, labels, groups)
    enough = all(groups) and len(set(zip(labels, groups))) >= FEWEST_GROUPS * len(set(labels))
    for entry, group in zip(entries, groups):
        origin = _ORIGIN.fullmatch(entry.path.stem)
        entry.group = origin[origin.lastindex or 0] if origin else group if enough else None
        if entry.group:
            listing.note_groups("names")


def warn_if_reversible(listing: Listing, labels: Labels, groups: Labels) -> None:
    """If everyone makes every gesture, nothing but the words' meaning tells which are the people."""
    unsettled = listing.wanted.labels is None and not listing.wanted.group and not listing.column
    if unsettled and all(labels) and _cross(groups, labels) and not any(PERSON.search(str(each)) for each in groups):
        message = "Took %s as the classes. If those are people or places, and the classes are %s, pass --group %s."
        log.warning(message, _examples(labels), _examples(groups), shlex.quote(str(labels[0])))


def _deciding_rows(entries: list[Entry]) -> Sequence[int]:
    """A test split often has no labels, so the training split decides."""
    return [row for row, entry in enumerate(entries) if entry.split == "train"] or range(len(entries))


def _stems(entries: list[Entry]) -> list[str]:
    """The names without what they say of a group, or all say of a person or a split."""
    stems = [_without(entry.group, entry.path.stem.partition(".rf.")[0]) or entry.path.stem for entry in entries]
    for pattern in PERSON, SPLIT_WORD:
        if all(map(pattern.search, stems)):
            stems = [pattern.sub("", stem).strip(" _-") for stem in stems]
    return stems


def _readings(listing: Listing) -> Iterator[Labels]:
    """What comes before a dot; what comes before a counter; or only the first few words of that."""
    stems = _stems(listing.entries)
    yield [_usable(stem.partition(".")[0]) if "." in stem else None for stem in stems]
    full = _bodies(stems)
    bodies = _without_shared(full, listing.entries)
    starts = _starts(bodies)
    rests = [[_usable(_without(*pair)) for pair in zip(labels, bodies)] for labels in starts]
    yield from (labels for labels, rest in zip(starts, rests) if _cross(rest, labels))
    yield from (list(map(_usable, bodies)), *starts)
    if listing.wanted.labels:  # They may hold a word that all these files share, or follow a person's name.
        yield from (list(map(_usable, full)), *_starts(full))
        yield from (rest for labels, rest in zip(starts, rests) if all(rest) and len(set(labels)) > 1)


def _starts(bodies: list[str]) -> list[Labels]:
    words = [_BREAK.split(body) for body in bodies]  # with what parts them
    return [[_usable("".join(each[: 2 * count + 1])) for each in words] for count in range(MOST_WORDS)]


def _without_shared(bodies: list[str], entries: list[Entry]) -> list[str]:
    """A word that begins or ends every name, as in punch_take and flex_take, tells none from another."""
    rows = _deciding_rows(entries)
    for end in _FIRST_WORD, _LAST_WORD:
        while len(distinct := {bodies[row] for row in rows}) > 1:
            words = {word and word[0] for word in map(end.search, distinct)}
            if len(words) > 1 or not (shared := words.pop()):
                break
            bodies = [body.removeprefix(shared) if end is _FIRST_WORD else body.removesuffix(shared) for body in bodies]
    return bodies


def _bodies(stems: list[str]) -> list[str]:
    return ["" if stem.isdecimal() else _body(stem.partition(".")[0]) for stem in stems]


def _body(stem: str) -> str:
    """A name without its counter, which is at the end or else at the start."""
    body, count = _COUNTER.subn("", stem, count=1)
    return body if count else re.sub(r"^\d+[\s_-]+", "", stem)


def _usable(label: str) -> Optional[str]:
    return None if _NO_LABEL.fullmatch(label) else label


def _without(words: Optional[str], name: str) -> str:
    """The rest of a name that has these words in it."""
    parts = _BREAK.split(name)
    for first in range(0, len(parts) if words else 0, 2):
        if "".join(parts[first : (last := first + len(_BREAK.split(str(words))))]) == words:
            return "".join(parts[:first] + parts[last + 1 :]).strip(" _-")
    return name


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
