"""Turn checkpoints into bundles for boards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ffexport.api import Export, export

__all__ = ["Export", "export"]


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, so it waits until one of these names is used."""
    if name not in __all__:
        raise AttributeError(f"module 'ffexport' has no attribute {name!r}")
    return getattr(import_module("ffexport.api"), name)
