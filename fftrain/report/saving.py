"""Putting a page on the disk, in place of nothing but an untouched page of ffedge's."""

import logging
from itertools import count
from pathlib import Path

from ffreport.seal import is_intact, is_unsealed_page
from ffruntime.base.atomic import replace_file
from ffruntime.errors import OptionError

log = logging.getLogger("ffedge")


def check_page(path: Path) -> None:
    content = path.read_bytes() if path.is_file() else b""
    if content and not (is_intact(content) or is_unsealed_page(content)):
        raise OptionError(f"{path} is not a report as ffedge wrote it, so it stays as it is. Choose another name.")


def save_page(path: Path, content: bytes) -> None:
    check_page(path)
    if path.is_file() and is_unsealed_page(path.read_bytes()):
        names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        log.info(f"The earlier report may hold your changes, so it is kept as {kept}.")
    replace_file(path, content)
