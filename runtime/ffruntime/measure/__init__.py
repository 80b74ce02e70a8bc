"""Accuracy, latency and memory of a bundle, measured on this machine."""
