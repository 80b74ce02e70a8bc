"""The engines that run a bundle's graphs, behind one small interface."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.bundle.files import Bundle
from ffruntime.errors import BundleError, OptionError

# ONNX Runtime stores a device ID and events for its maker, unless this is set before anything imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@dataclass(frozen=True)
class Session:
    """One graph on an engine, for one sample. `invoke` reads the arrays in `inputs` and fills those in `outputs`.

    Quantised tensors are int8, or uint8 on ONNX Runtime; `to_real` reads both.
    """

    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    invoke: Callable[[], object]
    owner: object = None  # whatever must live as long as the arrays do

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name, tensor in self.inputs.items():
            tensor[...] = feeds[name]
        self.invoke()
        return {name: tensor.copy() for name, tensor in self.outputs.items()}


class Engine(NamedTuple):
    module: str
    needs: str  # the bundle's file that shows that it has this engine's format
    imports: tuple[str, ...]  # any one will do
    package: str


ENGINES = {  # fastest first
    "litert": Engine("litert", "model.tflite", ("ai_edge_litert", "tflite_runtime"), "ai-edge-litert"),
    "onnxruntime": Engine("onnx_runtime", "model.onnx", ("onnxruntime",), "onnxruntime"),
    "numpy": Engine("reference", "weights.npz", ("numpy",), "numpy"),
}


def usable_engines(bundle: Bundle) -> list[str]:
    return [
        name
        for name, engine in ENGINES.items()
        if engine.needs in bundle.manifest.files and any(map(find_spec, engine.imports))
    ]


def choose_engine(bundle: Bundle, name: Optional[str]) -> str:
    """The engine asked for, checked, or else the fastest one at hand."""
    usable = usable_engines(bundle)
    if name is None or name in usable:
        return name or usable[0]
    if name not in ENGINES:
        raise OptionError(f"There is no engine {name!r}. Use {' or '.join(usable)}.")
    if ENGINES[name].needs not in bundle.manifest.files:
        raise BundleError(
            f"{bundle.folder} has no files for {name}. Use {' or '.join(usable)}, or export without --format."
        )
    raise OptionError(
        f"The engine {name} is not installed. Run `pip install {ENGINES[name].package}`, or use {usable[0]}."
    )


def native(engine: str, tensor: np.ndarray) -> np.ndarray:
    """A tensor of the numpy engine as another engine takes it."""
    return (tensor.view(np.uint8) ^ 128) if engine == "onnxruntime" and tensor.dtype == np.int8 else tensor


def open_session(engine: str, bundle: Bundle, stem: str, threads: int = 1) -> Session:
    return import_module(f"{__name__}.{ENGINES[engine].module}").open_session(bundle, stem, threads)
