"""What a bundle has learned, and which files are live."""

from dataclasses import dataclass
from typing import Optional

from ffruntime.bundle.state import STREAM, State
from ffruntime.bundle.store import Update, is_whole, read_update


@dataclass(frozen=True)
class Generation:
    generation: int
    live: bool
    damaged: bool
    bytes: int
    update: Optional[Update]


@dataclass(frozen=True)
class Status:
    model_id: str
    state: str
    generation: int  # the live one; 0 is the export
    folder: str
    files: tuple[str, ...]  # the live files, for stock tools
    taught: tuple[str, ...]  # the classes that those files lack
    generations: tuple[Generation, ...]  # oldest first, without the export
    stream: Optional[str]  # the file with what a forecaster has learned
    set_aside: tuple[str, ...]  # folders of what was learned from other exports


def status_of(state: State) -> Status:
    live, bundle = state.live()
    generations = []
    for number in reversed(state.stored()):
        folder = state.folder_of(number)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        generations.append(Generation(number, number == live, not is_whole(state, number), size, read_update(folder)))
    stream = state.root / STREAM
    return Status(
        state.model_id,
        str(state.root),
        live,
        str(bundle.folder),
        tuple(str(bundle.folder / name) for name in bundle.manifest.files),
        bundle.taught.labels if bundle.taught else (),
        tuple(generations),
        str(stream) if stream.exists() else None,
        tuple(map(str, state.set_aside())),
    )
