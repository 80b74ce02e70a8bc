"""Run ffedge bundles, and go on learning, with numpy and one engine."""

from ffruntime.errors import BundleError, DataError, FFError, OptionError
from ffruntime.model import Model, Result, load

__all__ = ["BundleError", "DataError", "FFError", "Model", "OptionError", "Result", "load"]
