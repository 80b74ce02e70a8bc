"""Forecasts that keep learning on a stream of rows."""

from ffruntime.stream.forecaster import Forecaster
from ffruntime.stream.online import Forecast, Online

__all__ = ["Forecast", "Forecaster", "Online"]
