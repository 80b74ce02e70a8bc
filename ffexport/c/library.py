"""The files of a C bundle: the model's source, the kernels, build files, examples and a README."""

import re
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from ffboards import Board
from ffexport.c.sizes import check_fit, measure
from ffexport.c.source import Source
from ffexport.c.syntax import initializer, prefix_for, string
from ffexport.c.vectors import make_vector
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.ops import Conv
from ffruntime.sound import LOWEST_HZ

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ffexport.c"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(string=string, c=initializer)


def write_library(network: Network, board: Board, name: str, model_id: str) -> dict[str, bytes]:
    """Every file by its path in the bundle. `name` may be any text: the C prefix is made from it."""
    source = checked_source(network)
    sizes = measure(source, board)
    check_fit(network, sizes)
    prefix = prefix_for(name)
    facts = {"sizes": sizes, "vector": make_vector(network), "lowest_hz": LOWEST_HZ}
    pages = {
        f"src/{prefix}_vector.h": "vector.h",
        "examples/main.c": "main.c",
        "examples/predict/predict.ino": "predict.ino",
        "CMakeLists.txt": "CMakeLists.txt",
        "library.properties": "library.properties",
        "README.md": "README.md",
    }
    return source_files(source, board, prefix, model_id) | _render(pages, source, board, prefix, model_id, **facts)


def checked_source(network: Network) -> Source:
    if network.precision == "float":
        raise OptionError("The C library computes in int8, and this model is float. Leave out --precision float.")
    for op in network.ops:
        if isinstance(op, Conv):
            weight, bias = (np.abs(op.array(network.arrays, role), dtype=np.int64) for role in ("weight", "bias"))
            if (255 * weight.sum(axis=(1, 2, 3)) + bias).max() >= 2**31:
                raise OptionError(f"{op.output} sums {weight[0].size:,} inputs, too many for 32 bits. Pool before it.")
    return Source(network)


def source_files(source: Source, board: Board, prefix: str, model_id: str) -> dict[str, bytes]:
    """What a firmware compiles."""
    kernels = {
        file.name: file.read_bytes() for file in resources.files("ffmicro").iterdir() if file.name[-2:] in (".c", ".h")
    }
    headers = b"".join(content for name, content in sorted(kernels.items()) if name.endswith(".h")).decode()
    functions = re.findall(r"^(?!static|typedef)\w[\w *]*?\b(ffm_\w+)\(", headers, re.MULTILINE)
    pages = {f"src/{prefix}.h": "model.h", f"src/{prefix}.c": "model.c", "src/ffmicro/symbols.h": "symbols.h"}
    files = {f"src/ffmicro/{name}": content for name, content in sorted(kernels.items())}
    return files | _render(pages, source, board, prefix, model_id, functions=functions)


def _render(
    pages: dict[str, str], source: Source, board: Board, prefix: str, model_id: str, **facts: Any
) -> dict[str, bytes]:
    network = source.network
    facts |= {
        "source": source,
        "board": board,
        "p": prefix,
        "P": prefix.upper(),
        "model_id": model_id,
        "sample": network.preprocessing,
        "task": network.task,
        "modes": [f"FFM_{mode.upper().replace('-', '_')}" for mode in network.modes],
        "element": "uint8_t" if network.preprocessing.dtype == "uint8" else "float",
    }
    return {path: TEMPLATES.get_template(f"{page}.jinja").render(facts).encode() for path, page in pages.items()}
