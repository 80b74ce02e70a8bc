"""Forecasts that keep learning on a stream of rows. `forecaster.Forecaster` is the way in."""
