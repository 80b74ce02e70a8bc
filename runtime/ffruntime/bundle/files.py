"""A bundle's model files: their names, reading them, and making them anew for other weights."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Optional

import numpy as np

from ffruntime.bundle.manifest import MANIFEST, REMEDY, File, Manifest, read_manifest, sha256
from ffruntime.bundle.slots import patch
from ffruntime.errors import BundleError
from ffruntime.graph import version1
from ffruntime.graph.network import ONE_PASS, Graph, Network
from ffruntime.graph.stored import Index, stored_arrays, with_arrays
from ffruntime.graph.task import Task

if TYPE_CHECKING:
    from ffruntime.graph.taught import Taught

MODEL = "model"  # the stem of the one-pass graph's files
FEATURES = "segments/features"  # and of the one that runs in its place once classes have been taught
WEIGHTS = "weights.npz"


def layer_stem(number: int) -> str:
    return f"layers/{number}"


def segment_stem(mode: str, index: int) -> str:
    return MODEL if mode == ONE_PASS else f"segments/{mode}-{index + 1}"


def graphs_of(network: Network) -> dict[str, Graph]:
    """Every graph that a bundle holds, by its file's name less the suffix."""
    from ffruntime.graph.taught import teaching_graph, teaching_tensors  # here, to spare the start-up of most programs

    graphs = {segment_stem(mode, i): graph for mode in network.modes for i, graph in enumerate(network.segments(mode))}
    graphs |= {FEATURES: teaching_graph(network)} if teaching_tensors(network) else {}
    return graphs | {layer_stem(n): network.layer_graph(n) for n in range(1, len(network.layers) + 1)}


def pack_weights(network: Network) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **stored_arrays(network))  # type: ignore[arg-type]
    return buffer.getvalue()


@dataclass(frozen=True)
class Bundle:
    """A folder with a manifest and the files that it lists: an export, or a generation learned from one."""

    folder: Path
    manifest: Manifest
    # The files that have matched their checksums, each with its place on the disk, its size and its times.
    checked: set[tuple[object, ...]] = field(default_factory=set, init=False, compare=False, repr=False)

    @classmethod
    def open(cls, folder: Path, manifest: Optional[Manifest] = None) -> "Bundle":
        """Check every file, against the folder's manifest unless the caller has read it already."""
        bundle = cls(folder, manifest or read_manifest(folder))
        for name in bundle.manifest.files:
            bundle.read(name)
        return bundle

    @cached_property
    def _root(self) -> Path:
        return self.folder.resolve()

    def read(self, name: str) -> bytes:
        """A file is hashed once, and again only if it has been written or replaced since."""
        path = self.folder / name
        if not path.resolve().is_relative_to(self._root):
            raise BundleError(f"{self.folder} is damaged: {name!r} lies outside it. {REMEDY}")
        if not path.is_file() or name not in self.manifest.files:
            raise BundleError(f"{self.folder} is damaged: {name} is missing. {REMEDY}")
        content, status = path.read_bytes(), path.stat()
        stamp = name, status.st_ino, len(content), status.st_mtime_ns, status.st_ctime_ns
        if stamp not in self.checked and sha256(content) != self.manifest.files[name].sha256:
            raise BundleError(f"{self.folder} is damaged: {name} does not match its checksum. {REMEDY}")
        self.checked.add(stamp)
        return content

    @cached_property
    def network(self) -> Network:
        try:
            arrays = dict(np.load(io.BytesIO(self.read(WEIGHTS)), allow_pickle=False))
        except ValueError:
            raise BundleError(f"{self.folder} is damaged: {WEIGHTS} holds more than arrays. {REMEDY}") from None
        manifest = self.manifest
        network = Network(
            manifest.preprocessing, manifest.task, manifest.layers, manifest.modes, {}, detector=manifest.detector
        )
        return with_arrays(network, arrays, manifest.index or version1.index_of(arrays))

    @cached_property
    def taught(self) -> Optional["Taught"]:
        if not (self.manifest.index and self.manifest.index.learned):
            return None
        from ffruntime.graph.taught import Taught

        return Taught.of(self.network)

    @property
    def task(self) -> Task:
        """With the taught classes after the trained ones. The manifest's has only those that the engine files give."""
        trained = self.manifest.task
        return replace(trained, labels=trained.labels + self.taught.labels) if self.taught else trained

    @cached_property
    def graphs(self) -> dict[str, Graph]:
        return graphs_of(self.network)

    def stem(self, mode: str, index: int) -> str:
        """Of a mode's segment. One that is the same as one-pass need not have files of its own."""
        stem, modes = segment_stem(mode, index), self.manifest.modes
        same = [stop.terms for stop in modes[mode].exits] == [stop.terms for stop in modes[ONE_PASS].exits]
        return MODEL if same and not any(name.startswith(f"{stem}.") for name in self.manifest.files) else stem

    def graph(self, stem: str) -> Graph:
        """One of `graphs`. Learning asks for layer after layer of changed networks, so those are cut alone."""
        layers = {layer_stem(number): number for number in range(1, len(self.network.layers) + 1)}
        return self.network.layer_graph(layers[stem]) if stem in layers else self.graphs[stem]

    def rewritten(self, network: Network) -> Iterator[tuple[str, bytes]]:
        """Each file's name and content, the manifest last, for a network that differs from this in numbers only."""
        graphs, files = graphs_of(network), {}
        for name, file in self.manifest.files.items():
            stem = name.rpartition(".")[0]
            content = (
                pack_weights(network) if name == WEIGHTS else patch(self.read(name), file.slots, graphs[stem].constants)
            )
            files[name] = File(sha256(content), file.slots)
            yield name, content
        yield MANIFEST, replace(self.manifest, modes=network.modes, files=files, index=Index.of(network)).to_bytes()
