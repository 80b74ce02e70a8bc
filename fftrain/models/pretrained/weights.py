"""A preset's weights: from the user's folder, from the hub's cache, or else from the hub."""

import logging
import os
from pathlib import Path

from ffruntime.errors import OptionError
from ffruntime.graph.tensors import Tensors
from fftrain.models.pretrained.presets import PRETRAINED_PRESETS

FILE = "model.safetensors"

log = logging.getLogger("ffedge")


def read_weights(name: str, folder: Path | None) -> Tensors:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    preset = PRETRAINED_PRESETS[name]
    path = fetch(preset.repository) if folder is None else folder / FILE if folder.is_dir() else folder
    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise OptionError(
            f"Cannot read weights from {path}: {error}. Give --weights a folder with the {FILE} of {preset.repository}."
        ) from None


def fetch(repository: str) -> Path:
    """A copy in the cache opens no connection."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the client reads it once, as it is imported
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, FILE)
    if isinstance(cached, str):
        return Path(cached)
    log.info(f"Downloading {repository} from the Hugging Face hub. It is kept for later runs.")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, FILE, token=False))
    except Exception as error:  # the client raises whatever its HTTP library does
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise OptionError(
            f"Cannot download the pretrained weights, and they are not in the cache: {cause}.\n"
            f"On another machine, fetch {huggingface_hub.hf_hub_url(repository, FILE)}\n"
            "Put it in a folder and give --weights FOLDER, or train from nothing with --model nano."
        ) from None
