"""The files of a bundle for a Linux board."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jinja2

import ffruntime
from ffboards import Board
from ffexport.writers.onnx import write_onnx
from ffexport.writers.tflite import write_tflite
from ffruntime.bundle.files import MODEL, WEIGHTS, graphs_of, pack_weights, segment_stem
from ffruntime.bundle.manifest import MANIFEST, File, Manifest, sha256
from ffruntime.bundle.slots import Slot
from ffruntime.graph.network import ONE_PASS, Graph, Network
from ffruntime.graph.stored import Index
from fftrain.settings import PRETRAINED

WRITERS: dict[str, Callable[[Graph], tuple[bytes, tuple[Slot, ...]]]] = {"tflite": write_tflite, "onnx": write_onnx}

ONNX_REQUIREMENTS = ("onnxruntime>=1.19", "numpy>=1.23")
MAIN = '''"""`python BUNDLE COMMAND ...` is `ffrun COMMAND BUNDLE ...`."""

import sys
from pathlib import Path

sys.dont_write_bytecode = True  # predicting writes nothing

from ffruntime.cli import run_bundle  # noqa: E402

run_bundle(Path(__file__).parent)
'''


def model_files(
    network: Network, board: Board, model_id: str, rule: str, one_pass_only: bool = False
) -> dict[str, bytes]:
    """The weights, a file per graph and format, and the manifest that lists them."""
    writers = WRITERS | {"tflite": partial(write_tflite, micro=board.is_microcontroller)}
    formats = writers.keys() & set(board.formats)
    graphs = {MODEL: network.segments(ONE_PASS)[0]} if one_pass_only else graphs_of(network)
    if rule == PRETRAINED:  # its modes are often alike, and each copy would take megabytes
        for name, mode in network.modes.items():
            if name != ONE_PASS and mode.exits == network.modes[ONE_PASS].exits:
                graphs.pop(segment_stem(name, 0), None)
    written = {f"{stem}.{name}": writers[name](graph) for stem, graph in graphs.items() for name in sorted(formats)}
    written[WEIGHTS] = pack_weights(network), ()
    files = {name: File(sha256(content), slots) for name, (content, slots) in written.items()}
    manifest = Manifest(
        model_id,
        board.name,
        rule,
        network.precision,
        network.preprocessing,
        network.task,
        network.layers,
        network.modes,
        files,
        Index.of(network),
        network.detector,
    )
    return {name: content for name, (content, _) in written.items()} | {MANIFEST: manifest.to_bytes()}


def runtime_files(network: Network, board: Board) -> dict[str, bytes]:
    """A copy of ffruntime, what it needs from pip, and how to install that."""
    package = Path(ffruntime.__file__).parent
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in package.rglob("*.py")}
    readers = {"image": ["pillow>=9.1"], "sound": ["soundfile>=0.12"]}.get(network.preprocessing.kind, [])
    readers += ["python-dateutil>=2.8"] if network.preprocessing.columns else []
    lines = board.requirements if "tflite" in board.formats else ONNX_REQUIREMENTS
    readme = jinja2.Template(Path(__file__).with_name("README.md.jinja").read_text(encoding="utf-8"), trim_blocks=True)
    return files | {
        "README.md": readme.render(board=board).encode(),
        "__main__.py": MAIN.encode(),
        "requirements.txt": "\n".join([*lines, "click>=8.1", *readers, ""]).encode(),
    }
