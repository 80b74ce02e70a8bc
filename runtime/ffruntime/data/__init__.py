"""Reading data, for training and for a model that exists.

A library that only one kind of file needs is imported where it is used, so that `ffrun predict` starts quickly.
"""

from ffruntime.data.inputs import read_inputs
from ffruntime.data.samples import Dataset, ReadOptions, Samples
from ffruntime.data.sources import dataset_from, load_dataset, load_samples, samples_from
from ffruntime.data.split import hold_out

__all__ = [
    "Dataset",
    "ReadOptions",
    "Samples",
    "dataset_from",
    "hold_out",
    "load_dataset",
    "load_samples",
    "read_inputs",
    "samples_from",
]
