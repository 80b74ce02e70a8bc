"""Sections of the training report: predictions over truth, errors per layer, and t-SNE maps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from ffreport import Cell, Facts, Lines, Scatter, Section, Series, Table, Text
from ffreport.clusters import GROUP_COLORS, Clusters
from ffruntime.data import Samples
from ffruntime.forecast.mixture import REHEARSED, rehearse
from ffruntime.forecast.online import Online
from ffruntime.graph.calibrate import batches
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import INPUT, ONE_PASS, SCORES, Network
from ffruntime.graph.reference import execute
from fftrain.checkpoint import Checkpoint
from fftrain.training.defaults import spread

MOST_ROWS, ROWS_DRAWN, PERIODS = 3000, 400, 40
MOST_POINTS, MOST_TARGETS, VALUE_GROUPS, MOST_FEATURES = 500, 6, 5, 50
WORTHWHILE = 0.97  # of the better baseline's error


def sections(checkpoint: Checkpoint, validation: Samples, train: Samples | None = None) -> list[Section]:
    """For a forecaster or regressor. A forecaster's filters start from `train`, or from nothing if it is left out."""
    network = checkpoint.network
    if network.task.classifies:
        return []
    if not network.task.horizon:
        return [_regression(network, spread(validation, MOST_POINTS))]
    # The checkpoint's own filters may have seen the rows that they would be scored on.
    statistics = {name: array for name, array in network.statistics.items() if name not in REHEARSED}
    if train:
        some = spread(train, 10_000)
        statistics |= rehearse(network, some.x, np.asarray(some.y))
    return _forecasts(replace(network, statistics=statistics), validation.take(slice(0, MOST_ROWS)), warm=bool(train))


def tsne_sections(activations: Sequence[np.ndarray], y: np.ndarray, labels: Sequence[str]) -> list[Section]:
    """A map of each layer's activations. Without `labels`, `y` holds values, and points are grouped by their mean."""
    rows = np.random.default_rng(0).permutation(len(y))[:MOST_POINTS]
    names, groups = (labels, y[rows]) if len(labels) else _value_groups(y[rows].reshape(len(rows), -1).mean(axis=1))
    shown = np.sort(np.argsort(-np.bincount(groups), kind="stable")[: len(GROUP_COLORS)])
    rows, groups = rows[np.isin(groups, shown)], groups[np.isin(groups, shown)]
    charts = []
    for number, activity in enumerate(activations, 1):
        features = activity[rows].reshape(len(rows), -1)
        if len(rows) < 10 or features.shape[1] < 2 or not np.ptp(features, axis=0).any():
            continue
        features = PCA(min(MOST_FEATURES, *features.shape), random_state=0).fit_transform(features)
        across, up = TSNE(perplexity=min(30, len(rows) / 4), random_state=0).fit_transform(features).T
        points = [Series(names[g], up[groups == g], across[groups == g]) for g in shown if (groups == g).any()]
        charts.append(Clusters(f"Layer {number}", points))
    note = "Each point is a validation sample. Those that a layer finds alike lie close together (t-SNE)."
    if len(names) > len(GROUP_COLORS):
        note += f" The {len(GROUP_COLORS)} commonest classes are shown."
    return [Section("What each layer tells apart", [Text(note, "note"), *charts])] if charts else []


def _value_groups(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    edges = np.quantile(values, np.linspace(0, 1, VALUE_GROUPS + 1))
    names = [f"{low:.5g} to {high:.5g}" for low, high in pairwise(edges)]
    return names, np.searchsorted(edges[1:-1], values)


def _predict(network: Network, samples: Samples) -> np.ndarray:
    (graph,) = network.segments(ONE_PASS)
    return np.concatenate([execute(graph, {INPUT: batch})[SCORES] for batch in batches(graph, samples.x)])


def _regression(network: Network, samples: Samples) -> Section:
    y = np.asarray(samples.y)
    predicted, mean = _predict(network, samples), network.parameters["target.offset"]
    rows, charts = [], []
    for index, name in enumerate(network.task.targets):
        rows.append([name, *(f"{error_of(guess[..., index], y[:, index]):.4g}" for guess in (predicted, mean))])
        if index < MOST_TARGETS:
            points = [Series("", predicted[:, index], y[:, index])]
            charts.append(Scatter(name, points, diagonal=True, x_label="true", y_label="predicted"))
    table = Table(["Target", "RMSE", "RMSE of guessing the mean"], rows, f"On {len(y):,} validation samples")
    return Section("Predictions over truth", [table, *charts])


def _stream(network: Network, samples: Samples) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each candidate's [samples, horizon] as `ffrun stream` would give them, and what weighed most each time."""
    online, found, sources = Online(network), [], []
    follows = np.zeros(len(samples), bool) if samples.spans is None else np.diff(samples.spans[:, 0], prepend=-2) == 1
    for window, onward in zip(np.asarray(samples.x[:])[:, 0], follows, strict=True):
        if not onward:
            online.restart()
        sources.append([online.step(row) for row in (window[-1:] if onward else window)][-1].source or "")
        found.append(online.candidates())
    return {name: np.array([each[name] for each in found]) for name in online.names}, sources


def _forecasts(network: Network, samples: Samples, warm: bool) -> list[Section]:
    y, horizon, column = np.asarray(samples.y), network.task.horizon, network.task.targets[0]
    candidates, sources = _stream(network, samples)
    linear = min((name for name in candidates if "linear" in name), key=lambda name: error_of(candidates[name], y))
    main = {
        "ffrun stream": candidates["forecast"],
        "persistence": candidates["persistence"],
        "linear filter": candidates[linear],
        "without learning": _predict(network, samples),
    }
    errors = {name: error_of(values, y) for name, values in main.items()}
    baseline = min("persistence", "linear filter", key=errors.__getitem__)
    if errors["ffrun stream"] < WORTHWHILE * errors[baseline]:
        gain = 1 - errors["ffrun stream"] / errors[baseline]
        verdict = Text(f"The stream's error is {gain:.0%} below that of the better baseline, {baseline}.")
    else:
        verdict = Text(f"The network does not earn its keep on these rows: {baseline} does about as well.", "warning")
    note = (
        f"The {len(y):,} validation windows, streamed in order. Persistence repeats the last value, the linear filter "
        "is the best of the stream's three, and 'without learning' is what ffrun predict gives."
    ) + " The filters start cold here, and a bundle's start from the training rows." * (not warm)
    by_step = [Series(name, np.sqrt(np.square(values - y).mean(axis=0))) for name, values in main.items()]
    blocks: list[Facts | Text | Lines] = [
        Facts({name: Cell(f"{error:.4g}", "RMSE") for name, error in errors.items()}),
        verdict,
        Text(note, "note"),
        *(_over_truth(main, y, step, column) for step in sorted({1, horizon})),
        Lines("Error by step", by_step, x_label="rows ahead", y_label="RMSE"),
    ]
    return [Section("Forecasts over truth", blocks), _over_time(candidates, sources, y, linear)]


def _over_truth(main: dict[str, np.ndarray], y: np.ndarray, step: int, column: str) -> Lines:
    rows = np.arange(len(y))[-ROWS_DRAWN:]
    drawn = [Series(name, values[rows, step - 1], rows, dashed=name != "ffrun stream") for name, values in main.items()]
    title = f"{step} row{'s' * (step > 1)} ahead"
    return Lines(
        title, [*drawn[:3], Series("truth", y[rows, step - 1], rows)], x_label="row", y_label=column, wide=True
    )


def _over_time(candidates: dict[str, np.ndarray], sources: list[str], y: np.ndarray, linear: str) -> Section:
    periods = np.array_split(np.arange(len(y)), min(PERIODS, len(y)))
    starts, layers = np.array([rows[0] for rows in periods]), [name for name in candidates if name.startswith("layer")]
    shown = {**{name: name for name in layers}, "persistence": "persistence", "linear filter": linear}
    errors = [
        Series(label, [error_of(candidates[name][rows], y[rows]) for rows in periods], starts, name not in layers)
        for label, name in shown.items()
    ]
    chosen = np.array(["linear filter" if "linear" in source else source for source in sources])
    shares = [Series(label, [100 * np.mean(chosen[rows] == label) for rows in periods], starts) for label in shown]
    return Section(
        "Error per layer over time",
        [
            Lines("Error", errors, x_label="row", y_label="RMSE", wide=True),
            Lines("What weighed most in the forecast", shares, x_label="row", y_label="% of rows", wide=True),
        ],
    )
