"""What is odd about a sample: a channel or a band, a column, or a place in a photo."""

import math
from dataclasses import dataclass
from typing import Optional

import numpy as np

from ffruntime.anomaly.normal import FEATURES, WHITENED
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.bands import Bands
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Arrays
from ffruntime.inputs.preprocess import Preprocessing

MOST_SHOWN, LEAST_SHARE = 3, 0.1
BRIGHTNESS = "brightness"  # the tensor of a photo's mean pixel
PEAK = 0.7  # of the way from the usual place to the oddest, above which a place belongs to the peak
FINE = 32  # cells a side, on which maps of unlike sizes are added up


@dataclass(frozen=True)
class Oddity:
    what: str  # in words
    share: float  # of the score
    channel: Optional[str] = None  # the column, or "channel 2" where they have no names
    band: Optional[tuple[float, float]] = None  # in Hz or, if the rate is not known, in cycles per row
    place: Optional[tuple[float, float]] = None  # across and down a photo as the model sees it, from 0 to 1


def usual_map(tensor: str) -> str:
    """The name of the statistic that holds a map's mean over the normal photos."""
    return f"{tensor}.usual"


def explain(network: Network, sample: np.ndarray) -> list[Oddity]:
    """The parts of a prepared sample that make most of its score, the largest first."""
    with np.errstate(over="ignore", invalid="ignore"):
        tensors = execute(network.graph([WHITENED]), {INPUT: sample[None]})
    overflowed = ~np.isfinite(tensors["scaled"][0])  # whitening spreads that over every feature
    offsets = (overflowed if overflowed.any() else np.nan_to_num(tensors[WHITENED][0])).astype(np.float64)
    shares = np.square(offsets) / max(float(offsets @ offsets), 1e-30)
    if network.preprocessing.kind == "image":
        return _in_photo(network, tensors, offsets, shares)
    parts = _parts(network)
    totals: dict[tuple[Optional[str], str], list[int]] = {}
    for index, (channel, _, aspect) in enumerate(parts):
        totals.setdefault((channel, aspect), []).append(index)
    oddities = []
    for members in totals.values():
        worst = members[int(shares[members].argmax())]
        channel, band, aspect = parts[worst]
        words = aspect.split("|")[int(offsets[worst] < 0)]
        what = f"{channel or 'the sound'} {words}{_in_band(network.preprocessing, band)}"
        oddities.append(Oddity(what, float(shares[members].sum()), channel, band))
    first, *others = sorted(oddities, key=lambda oddity: -oddity.share)[:MOST_SHOWN]
    return [first, *(oddity for oddity in others if oddity.share >= LEAST_SHARE)]


Part = tuple[Optional[str], Optional[tuple[float, float]], str]  # a channel, a band, and words for more | less


def _parts(network: Network) -> list[Part]:
    """One for each feature."""
    sample = network.preprocessing
    categories = dict(sample.categories)
    names = [f"{name}={value}" if value else name for name in sample.columns for value in categories.get(name, [""])]
    count = sample.shape[2] if sample.kind == "series" else math.prod(sample.shape)
    names = names or [f"{'channel' if sample.kind == 'series' else 'value'} {index + 1}" for index in range(count)]
    banks = [op for op in network.ops if isinstance(op, Bands)]
    if sample.sound:  # its channels are bands already
        edges = sample.sound.edges.round().tolist()
        heard = list(zip(edges, edges[2:]))
        parts: list[Part] = [(None, band, "is louder|is quieter") for band in heard]
        for op in banks:
            each = [band for band in heard for _ in _bands(op, network)]
            parts += [(None, band, "is less steady|is steadier") for band in each * (1 + op.bursts)]
        return parts
    parts = [(name, None, "is high|is low") for name in names]
    for op in banks:
        aspects = ["varies more|varies less", "comes in bursts|is more even"][: 1 + op.bursts]
        parts += [(name, band, aspect) for aspect in aspects for name in names for band in _bands(op, network)]
    return parts


def _bands(op: Bands, network: Network) -> list[Optional[tuple[float, float]]]:
    """A single filter is too wide to name a frequency."""
    count, length = op.array(network.parameters, "cosines").shape[:2]
    rate = network.preprocessing.rate or 1.0
    bands = [
        ((wave - 0.5) * rate / length, min(wave + 0.5, length / 2) * rate / length) for wave in range(1, count + 1)
    ]
    return [None] if count == 1 else [*bands]


def _in_band(sample: Preprocessing, band: Optional[tuple[float, float]]) -> str:
    if band is None:
        return ""
    low, high = (float(f"{edge:.3g}") for edge in band)
    return f" at {low:g} to {high:g} {'Hz' if sample.sound or sample.rate else 'cycles per row'}"


def _in_photo(network: Network, tensors: Arrays, offsets: np.ndarray, shares: np.ndarray) -> list[Oddity]:
    """The place whose difference from the usual photo pulls the features furthest from normal."""
    makers: dict[str, Operation] = {op.output: op for op in network.detector}
    parameters, inputs = network.parameters, makers[FEATURES].inputs
    slopes = (offsets + offsets @ parameters["correction.weight"] @ parameters["along.weight"]) * parameters[
        "scaled.gain"
    ]
    ends = np.cumsum([network.extents[name].size for name in inputs])[:-1]
    heat, oddities = np.zeros((FINE, FINE)), []
    for name, slope, share in zip(inputs, np.split(slopes, ends), np.split(shares, ends)):
        if name == BRIGHTNESS:
            oddities.append(Oddity("the brightness or colour", float(share.sum())))
            continue
        mean = makers[name].inputs[0]
        source = makers[mean].inputs[0]
        pull = (network.real(source, tensors[source][0]) - network.statistics[usual_map(source)]) @ slope
        down, across = (_stretching(side) for side in pull.shape)
        heat += down @ pull @ across.T / np.sqrt(np.square(tensors[mean]).mean() + 1e-12)
    peak = (
        np.maximum(heat - PEAK * heat.max() - (1 - PEAK) * np.median(heat), 0) + 1e-30
    )  # its centre lies between cells
    x, y = (round(float(np.average(np.arange(FINE) + 0.5, weights=peak.sum(axis=axis))) / FINE, 2) for axis in (0, 1))
    (light,) = oddities
    found = [light, Oddity(f"the place {x:.0%} across and {y:.0%} down", 1 - light.share, place=(x, y))]
    return sorted((oddity for oddity in found if oddity.share >= LEAST_SHARE), key=lambda oddity: -oddity.share)


def _stretching(side: int) -> np.ndarray:
    """[FINE, side], for linear interpolation."""
    places = ((np.arange(FINE) + 0.5) * side / FINE - 0.5).clip(0, side - 1)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(side)), 0)
