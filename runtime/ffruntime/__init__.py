"""Run ffedge bundles, and go on learning, with numpy and one engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ffruntime.errors import BundleError, DataError, FFError, OptionError
from ffruntime.model import Model, Result, load

if TYPE_CHECKING:
    from ffruntime.events.stream import Event, EventStream
    from ffruntime.forecast.forecaster import Forecaster

__all__ = [
    "BundleError",
    "DataError",
    "Event",
    "EventStream",
    "FFError",
    "Forecaster",
    "Model",
    "OptionError",
    "Result",
    "load",
]

_MODULES = {"Event": "events.stream", "EventStream": "events.stream", "Forecaster": "forecast.forecaster"}


def __getattr__(name: str) -> Any:
    """A program that only predicts does not pay for importing the rest."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
