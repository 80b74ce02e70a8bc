"""Train networks with layer-local rules."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fftrain.api import Trained, fit, load
    from fftrain.rules.base import Rule
    from fftrain.rules.registry import register

__all__ = ["Rule", "Trained", "fit", "load", "register"]


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, so it waits until one of these names is used."""
    if name not in __all__:
        raise AttributeError(f"module 'fftrain' has no attribute {name!r}")
    return getattr(
        import_module({"Rule": "fftrain.rules.base", "register": "fftrain.rules.registry"}.get(name, "fftrain.api")),
        name,
    )
