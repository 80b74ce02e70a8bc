"""The page that `fftrain --report` writes."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ffreport import Bars, Facts, Histogram, Lines, Page, Section, Series, Table, Text, render
from ffruntime.base.records import to_plain
from ffruntime.base.units import COUNTS, show
from ffruntime.data import Dataset, Samples
from ffruntime.graph.exits import answer_in_mode
from ffruntime.graph.network import ONE_PASS
from fftrain.checkpoint import Checkpoint, Summary
from fftrain.report import forecast as forecast_report
from fftrain.report.samples import Judged, classes_section, confusion_section, mistakes_sections
from fftrain.report.saving import save_page
from fftrain.trained import Trained
from fftrain.training.defaults import spread
from fftrain.training.scoring import outputs_of, prepared_batches
from fftrain.transfer.features import Folds

MAP_SIDE = 8
PRETRAINED_ONLY = ("mean", "deviation", "views", "own_classifier")


def write_report(path: Path, trained: Trained, dataset: Dataset, validation: Samples) -> None:
    summary, network, train = trained.summary, trained.checkpoint.network, dataset.train
    metric = "error, %" if network.task.classifies else "RMSE"
    some = spread(validation, forecast_report.MOST_POINTS)
    pictures = network.task.classifies and network.preprocessing.kind == "image"
    sections = [
        _results(summary, metric),
        *([classes_section(train, trained.labels)] if pictures else []),
        *(_classes(trained, dataset, validation) if network.task.classifies else []),
        _learning(trained.checkpoint, metric),
        *forecast_report.sections(trained.checkpoint, validation, train),
        *forecast_report.tsne_sections(_coarse_activations(trained, some.x), np.asarray(some.y), trained.labels),
        _settings(summary),
    ]
    origin = summary.settings.rule + " rule" * (not summary.settings.is_pretrained)
    save_page(path, render(Page("Training report", sections, f"{summary.settings.model}, {origin}")))


def _results(summary: Summary, metric: str) -> Section:
    splits = {"Training": summary.train_errors, "Validation": summary.validation_errors, "Test": summary.test_errors}
    splits = {name: errors for name, errors in splits.items() if errors}
    rows = [[mode, *(f"{errors[mode]:.4g}" for errors in splits.values())] for mode in summary.validation_errors]
    if summary.persistence_errors:
        baselines = (summary.persistence_errors.get(name.lower()) for name in splits)
        rows.append(["repeating the last value", *("" if error is None else f"{error:.4g}" for error in baselines)])
    facts = {
        "Parameters": f"{summary.parameters:,}",
        "MACs": show(summary.macs, COUNTS),
        **({"Epochs": str(len(summary.history))} if summary.history else {}),
    }
    return Section("Results", [Facts(facts), Table(["Mode", *(f"{name} {metric}" for name in splits)], rows)])


def _learning(checkpoint: Checkpoint, metric: str) -> Section:
    summary, network = checkpoint.summary, checkpoint.network
    scored = {number: error for number, error in enumerate(summary.layer_errors, 1) if error is not None}
    terms = set(network.modes[ONE_PASS].exits[-1].terms)
    names = [f"layer {n}" + " (chosen)" * bool(terms & {*network.layers[n - 1].readouts.values()}) for n in scored]
    bars = Bars("Each layer's own prediction, at the end", [Series("", list(scored.values()))], names, x_label=metric)
    if not summary.history:
        return Section("Learning", [bars])
    errors = np.array([epoch.layer_errors for epoch in summary.history], float).T  # [layers, epochs]
    loss = Lines("Training loss", [Series("", [epoch.loss for epoch in summary.history])], x_label="epoch")
    curves = [Series(f"layer {number}", errors[number - 1]) for number in scored]
    return Section(
        "Learning", [loss, Lines("Validation, layer by layer", curves, x_label="epoch", y_label=metric), bars]
    )


def _coarse_activations(trained: Trained, x: np.ndarray) -> list[np.ndarray]:
    """Each layer's activity, averaged down to a few places: a large network's would fill the memory."""

    def coarse(activity: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(activity, [min(side, MAP_SIDE) for side in activity.shape[2:]])  # type: ignore[arg-type]

    with torch.no_grad():
        parts = [[*map(coarse, trained.module.activities(b).values())] for b in prepared_batches(trained.module, x)]
    return [torch.cat(layer).numpy() for layer in zip(*parts, strict=True)]


def _settings(summary: Summary) -> Section:
    settings = to_plain(summary.settings) | {"own_classifier": summary.own_classifier}
    if summary.settings.is_pretrained:
        names = ["model", "seed", *PRETRAINED_ONLY]
    else:
        names = [name for name in settings if name not in (*PRETRAINED_ONLY, "notice")]
    lists = {name: ", ".join(map(str, value)) or "none" for name, value in settings.items() if isinstance(value, list)}
    rows = [[name, lists.get(name, str(settings[name]))] for name in names]
    return Section("Settings", [Table(["Setting", "Value"], rows, text_columns=2)], folded=True)


def _classes(trained: Trained, dataset: Dataset, validation: Samples) -> list[Section]:
    network, test = trained.checkpoint.network, dataset.test
    outputs = trained.checkpoint.held_out or outputs_of(trained.module, validation.x)
    answers = answer_in_mode(network, ONE_PASS, outputs)
    # Cross-validation judges training samples too, each by readouts that never saw it.
    folds = Folds.of(dataset, validation, crosses=len(answers) > len(validation))
    splits, y = [Judged("Validation", folds.judged, answers)], folds.y
    if test and test.y is not None:
        splits.append(Judged("Test", [test], answer_in_mode(network, ONE_PASS, outputs_of(trained.module, test.x))))
    mistakes = mistakes_sections(splits, trained.labels, images=network.preprocessing.kind == "image")

    true = np.arange(len(trained.labels)) == y[:, None]
    histograms = []
    for number, layer in enumerate(network.layers, 1):
        if layer.readouts:
            goodness = outputs[layer.readouts.get("goodness") or layer.readouts["scores"]]
            negative = np.random.default_rng(0).choice(goodness[~true], len(y))
            sides = [Series("positive", goodness[true]), Series("negative", negative)]
            loss = layer.loss
            threshold = f", threshold {loss.options['threshold']:g}" if loss and "threshold" in loss.options else ""
            histograms.append(Histogram(f"Layer {number}{threshold}", sides, x_label="goodness", y_label="samples"))
    note = "Positive is a sample's goodness, or score, for its true label; negative, for a wrong one."
    goodness_section = Section("Goodness", [Text(note, "note"), *histograms], folded=True)
    return [confusion_section(splits, trained.labels), *mistakes, goodness_section]
