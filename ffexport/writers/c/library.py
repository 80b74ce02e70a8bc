"""The files of a C bundle: the model's source, the kernels, build files, examples and a README."""

import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

import ffmicro
from ffboards import Board
from ffexport.writers.c.vectors import make_vector
from ffmicro.layout.sizes import CAMERA_CODE_BYTES, Footprint, check_fit, fit
from ffmicro.layout.source import Source
from ffmicro.layout.syntax import initializer, prefix_for, string
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from ffruntime.inputs.sound import LOWEST_HZ

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ffexport.writers.c"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(string=string, c=initializer)
EXTRAS = {  # by path in the bundle, the template of each file that a firmware does not compile
    "src/{prefix}_vector.h": "vector.h",
    "examples/main.c": "main.c",
    "examples/predict/predict.ino": "predict.ino",
    "CMakeLists.txt": "CMakeLists.txt",
    "library.properties": "library.properties",
    "README.md": "README.md",
}
SKETCH = {"examples/listen/listen.ino": "listen.ino"}
SOURCES = {"src/{prefix}.h": "model.h", "src/{prefix}.c": "model.c", "src/ffmicro/symbols.h": "symbols.h"}


def write_library(network: Network, board: Board, name: str, model_id: str) -> dict[str, bytes]:
    """Every file by its path in the bundle. `name` may be any text: the C prefix is made from it."""
    source, sizes = checked_source(network, board)
    check_fit(network, sizes)
    listens = source.listening and source.listening.feed != "results"
    return render(source, sizes, prefix_for(name), model_id, SOURCES | EXTRAS | (SKETCH if listens else {}))


def checked_source(network: Network, board: Board) -> tuple[Source, Footprint]:
    if network.precision == "float" and network.has_integer_form:
        raise OptionError("The C library computes in int8, and this model is float. Leave out --precision float.")
    return fit(network, board)


def render(source: Source, sizes: Footprint, prefix: str, model_id: str, pages: Mapping[str, str]) -> dict[str, bytes]:
    """The kernels' files, in one folder so that a single pattern builds them, and the pages filled in."""
    network = source.network
    kernels = {file.name: file for file in Path(ffmicro.__file__).parent.rglob("*.[ch]")}
    files = {f"src/ffmicro/{name}": kernels[name].read_bytes() for name in sorted(kernels)}
    headers = b"".join(content for path, content in files.items() if path.endswith(".h")).decode()
    facts = {
        "source": source,
        "sizes": sizes,
        "board": source.board,
        "p": prefix,
        "P": prefix.upper(),
        "model_id": model_id,
        "sample": network.preprocessing,
        "task": network.task,
        "modes": [f"FFM_{mode.upper().replace('-', '_')}" for mode in network.modes],
        "element": "uint8_t" if network.preprocessing.dtype == "uint8" else "float",
        "functions": re.findall(r"^(?!static|typedef)\w[\w *]*?\b(ffm_\w+)\(", headers, re.MULTILINE),
        "camera_code_bytes": CAMERA_CODE_BYTES,
        "vector": make_vector(network),
        "lowest_hz": LOWEST_HZ,
    }
    camera = {"src/{prefix}_resize.h": "camera.h"} if network.preprocessing.kind == "image" else {}
    for path, page in {**pages, **camera}.items():
        files[path.format(prefix=prefix)] = TEMPLATES.get_template(f"{page}.jinja").render(facts).encode()
    return files
