"""Train networks with layer-local rules."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fftrain.api import fit
    from fftrain.rules.base import Rule
    from fftrain.rules.registry import register
    from fftrain.trained import Trained, load

__all__ = ["Rule", "Trained", "fit", "load", "register"]
_HOMES = {"Rule": "rules.base", "Trained": "trained", "fit": "api", "load": "trained", "register": "rules.registry"}


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, so it waits until one of these names is used."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fftrain' has no attribute {name!r}")
    return getattr(import_module(f"fftrain.{_HOMES[name]}"), name)
