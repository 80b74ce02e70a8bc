"""Run ffedge bundles, and go on learning, with numpy and one engine."""

from typing import TYPE_CHECKING, Any

from ffruntime.errors import BundleError, DataError, FFError, OptionError
from ffruntime.model import Model, Result, load

if TYPE_CHECKING:
    from ffruntime.forecast.forecaster import Forecaster

__all__ = ["BundleError", "DataError", "FFError", "Forecaster", "Model", "OptionError", "Result", "load"]


def __getattr__(name: str) -> Any:
    """A program that only predicts does not pay for importing the forecaster."""
    if name != "Forecaster":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ffruntime.forecast.forecaster import Forecaster

    return Forecaster
