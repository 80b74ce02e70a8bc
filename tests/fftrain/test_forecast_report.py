"""The report's sections on forecasts, regression and t-SNE."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fftrain
from ffreport import Page, render
from ffruntime.data import Samples
from fftrain.report.forecast import sections, tsne_sections
from streams import HORIZON, WINDOW, series, trained


def windows(rows):
    starts = np.arange(len(rows) - WINDOW - HORIZON + 1)
    x, y = sliding_window_view(rows, (WINDOW, 2))[starts], sliding_window_view(rows[WINDOW:, 0], HORIZON)
    return Samples(x.astype(np.float32), y.astype(np.float32), spans=np.c_[starts, starts + WINDOW + HORIZON])


@pytest.mark.parametrize("train", [None, windows(series(300))])
def test_a_forecast_stands_beside_persistence_and_a_linear_filter(train):
    samples = windows(series(200, 1)).take(np.r_[0:80, 100:180])
    found = sections(trained().checkpoint, samples, train)
    figures = {name: float(cell.text) for name, cell in found[0].blocks[0].values.items()}
    persistence = np.sqrt(np.mean((samples.y - samples.x[:, 0, -1:, 0]) ** 2))
    assert figures["persistence"] == pytest.approx(persistence, rel=1e-3)
    assert max(figures["ffrun stream"], figures["linear filter"]) < 0.3 * persistence
    errors, shares = found[1].blocks
    assert [each.name for each in errors.series] == ["layer 1", "layer 2", "layer 3", "persistence", "linear filter"]
    np.testing.assert_allclose(np.sum([each.y for each in shares.series], axis=0), 100)
    assert b"4 rows ahead" in render(Page("Report", found))


def test_it_says_when_the_network_is_of_no_use():
    rows = [500, 0] + np.random.default_rng(0).normal(size=(300, 2)).cumsum(axis=0) * [1, 0.01]
    assert "does not earn its keep" in sections(trained().checkpoint, windows(rows))[0].blocks[1].text


def test_regression_is_drawn_over_the_truth(tmp_path):
    x = np.random.default_rng(0).uniform(0, 1, (300, 2)).astype(np.float32)
    y = 100 * x[:, :1] * x[:, 1:]
    model = fftrain.fit(x, y, rule="mfan", epochs=8, device="cpu", report=tmp_path / "report.html")
    (section,) = sections(model.checkpoint, Samples(x[:, None, None], y))
    _, scatter = section.blocks
    np.testing.assert_allclose(scatter.series[0].y, model.scores(x)[:, 0], atol=1e-3)
    np.testing.assert_array_equal(scatter.series[0].x, y[:, 0])
    page = (tmp_path / "report.html").read_text()
    assert "(chosen)" in page
    assert "Error per layer" not in page


@pytest.mark.parametrize("labels", [("<b>", "two"), ()])
def test_tsne_keeps_groups_apart_and_skips_a_dead_layer(labels):
    y = np.arange(60) % 2
    activity = np.random.default_rng(0).normal(size=(60, 2, 2, 3)) + 10 * y[:, None, None, None]
    (section,) = tsne_sections([activity, np.zeros((60, 4))], y if labels else y[:, None].astype(float), labels)
    _, chart = section.blocks
    one, other = (np.c_[each.x, each.y] for each in chart.series)
    assert np.linalg.norm(one.mean(axis=0) - other.mean(axis=0)) > 4 * one.std(axis=0).max()
    assert b"<b>" not in render(Page("Report", [section]))
