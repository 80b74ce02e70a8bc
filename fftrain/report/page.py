"""The page that `fftrain --report` writes."""

from pathlib import Path

import numpy as np

from ffreport import Bars, Facts, HeatMap, Histogram, Lines, Page, Section, Series, Table, Text, render
from ffruntime.base.atomic import replace_file
from ffruntime.base.records import to_plain
from ffruntime.base.units import COUNTS, show
from ffruntime.data import Samples
from ffruntime.graph.exits import answer_in_mode
from ffruntime.graph.metrics import confusion_of
from ffruntime.graph.network import ONE_PASS
from fftrain.checkpoint import Summary
from fftrain.models.draft import tensor_name
from fftrain.report import forecast as forecast_report
from fftrain.trained import Trained
from fftrain.training.defaults import spread
from fftrain.training.scoring import outputs_of


def write_report(path: Path, trained: Trained, train: Samples, validation: Samples) -> None:
    summary, network = trained.summary, trained.checkpoint.network
    metric = "error, %" if network.task.classifies else "RMSE"
    some = spread(validation, 1000)
    sections = [
        _results(summary, metric),
        _curves(summary, metric),
        *(_classes(trained, validation) if network.task.classifies else []),
        *forecast_report.sections(trained.checkpoint, validation, train),
        *forecast_report.tsne_sections(trained.activations(some.x), np.asarray(some.y), trained.labels),
        Section(
            "Settings",
            [Table(["Setting", "Value"], [[k, str(v)] for k, v in to_plain(summary.settings).items()], text_columns=2)],
            folded=True,
        ),
    ]
    replace_file(
        path, render(Page("Training report", sections, f"{summary.settings.model}, {summary.settings.rule} rule"))
    )


def _results(summary: Summary, metric: str) -> Section:
    splits = {"Training": summary.train_errors, "Validation": summary.validation_errors, "Test": summary.test_errors}
    splits = {name: errors for name, errors in splits.items() if errors}
    rows = [[mode, *(f"{errors[mode]:.4g}" for errors in splits.values())] for mode in summary.validation_errors]
    facts = {
        "Parameters": f"{summary.parameters:,}",
        "MACs": show(summary.macs, COUNTS),
        "Epochs": str(len(summary.history)),
    }
    return Section("Results", [Facts(facts), Table(["Mode", *(f"{name} {metric}" for name in splits)], rows)])


def _curves(summary: Summary, metric: str) -> Section:
    errors = np.array([epoch.layer_errors for epoch in summary.history], float).T  # [layers, epochs]
    scored = {f"layer {index + 1}": index for index, error in enumerate(summary.layer_errors) if error is not None}
    loss = Lines("Training loss", [Series("", [epoch.loss for epoch in summary.history])], x_label="epoch")
    curves = [Series(name, errors[index]) for name, index in scored.items()]
    final = Series("", [summary.layer_errors[index] or 0.0 for index in scored.values()])
    return Section(
        "Learning",
        [
            loss,
            Lines("Validation, layer by layer", curves, x_label="epoch", y_label=metric),
            Bars("Each layer's own prediction, at the end", [final], list(scored), x_label=metric),
        ],
    )


def _classes(trained: Trained, validation: Samples) -> list[Section]:
    network, y = trained.checkpoint.network, np.asarray(validation.y)
    outputs = outputs_of(trained.module, validation.x)
    confusion = confusion_of(answer_in_mode(network, ONE_PASS, outputs), y)
    matrix = HeatMap(
        "Validation samples, one-pass", confusion, trained.labels, trained.labels, x_label="predicted", y_label="true"
    )
    true = np.arange(len(trained.labels)) == y[:, None]
    histograms = []
    for number in trained.module.shapes:
        goodness = outputs.get(tensor_name(number, "goodness"), outputs.get(tensor_name(number, "scores")))
        if goodness is not None:
            negative = np.random.default_rng(0).choice(goodness[~true], len(y))
            sides = [Series("positive", goodness[true]), Series("negative", negative)]
            loss = network.layers[number - 1].loss
            threshold = f", threshold {loss.options['threshold']:g}" if loss and "threshold" in loss.options else ""
            histograms.append(Histogram(f"Layer {number}{threshold}", sides, x_label="goodness", y_label="samples"))
    note = "Positive is a sample's goodness, or score, for its true label; negative, for a wrong one."
    return [Section("Confusion matrix", [matrix]), Section("Goodness", [Text(note, "note"), *histograms])]
