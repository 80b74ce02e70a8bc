"""From a file or a PyTorch module to an ONNX model."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import torch
from google.protobuf.message import DecodeError
from torch import nn

from ffruntime.bundle.foreign import TFLITE_MAGIC
from ffruntime.errors import OptionError
from fftrain.models.importing.layout import Shape, arrange, holds


def read_file(path: Path) -> onnx.ModelProto:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise OptionError(f"Cannot read the network {path}: {error.strerror}. Check the path.") from None
    if content[4:8] == TFLITE_MAGIC:
        raise OptionError(f"{path} is a TFLite file, and only ONNX can be imported. Export the float network as ONNX.")
    if content.startswith((b"PK\3\4", b"\x89HDF")):
        raise OptionError(f"{path} is a framework's own file, not ONNX. Convert it with torch.onnx.export or tf2onnx.")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.input and model.graph.output and model.opset_import):
        raise OptionError(f"{path} is damaged, or is not an ONNX file. Copy or export it again.")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise OptionError(
            f"{path} keeps its weights in another file, which is missing or damaged. Put that file beside it.\n{error}"
        ) from None
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def module_shape(module: nn.Module) -> tuple[int | None, None, int] | None:
    """A module fixes no more than what its first convolution shows."""
    first = next((part for part in module.modules() if isinstance(part, nn.Conv1d | nn.Conv2d)), None)
    return None if first is None else (1 if isinstance(first, nn.Conv1d) else None, None, first.in_channels)


def export_module(module: nn.Module, shape: Shape) -> onnx.ModelProto:
    with _quiet():
        module = copy.deepcopy(module).cpu().float().eval()
        sample = _accepted_batch(module, shape)
        try:
            program = torch.onnx.export(module, (sample,), dynamo=True, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise OptionError(
                f"PyTorch cannot export this {type(module).__name__}: {cause}\n"
                "Its forward() must take one tensor, and do the same steps whatever the values are."
            ) from error
    assert program is not None
    return program.model_proto


def _accepted_batch(module: nn.Module, shape: Shape) -> torch.Tensor:
    """Zeros in the first layout that the module runs on. There are two samples, so no axis passes for the batch."""
    failures = []
    for layout in ("c", "cw", "chw", "hw", "wc", "hwc"):
        if holds(layout, shape):
            batch = torch.zeros(arrange(np.empty((2, *shape)), layout).shape)
            try:
                with torch.no_grad():
                    module(batch)
                return batch
            except Exception as error:  # the module is the user's, and may raise anything
                failures.append(f"on a batch of {tuple(batch.shape)}: {error}")
    raise OptionError(
        f"This {type(module).__name__} does not run on the data. Give it samples of the size and channels that it "
        "was made for. It fails\n" + "\n".join(failures)
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter prints, warns and logs about its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
