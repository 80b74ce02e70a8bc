"""A progress bar for reading, made with click because a bundle's requirements hold no other library for it."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

FEWEST_SHOWN = 200


def shown(items: Iterable[T], count: int, label: str) -> Iterator[T]:
    if count < FEWEST_SHOWN or not sys.stderr.isatty():
        yield from items
        return
    import click

    with click.progressbar(items, count, label, file=sys.stderr) as bar:
        yield from bar
