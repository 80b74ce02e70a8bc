"""Forecasts that learn from a stream: the filters, the updates, and bad rows."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import fftrain
from ffruntime.errors import DataError, OptionError
from ffruntime.forecast import kalman
from ffruntime.forecast.gradient import Gradient
from ffruntime.forecast.guards import Clock
from ffruntime.forecast.layers import Layers
from ffruntime.forecast.mixture import REHEARSED, Mixture
from ffruntime.forecast.online import Online
from streams import HORIZON, WINDOW, series, trained


def run(rows, update="kalman", times=None, **options):
    online = Online(trained(**options).checkpoint.int8(), update)
    return [online.step(row, None if times is None else times[index]) for index, row in enumerate(rows)]


def rmse(forecasts, rows, start):
    values = np.array([forecast.values for forecast in forecasts[start:-HORIZON]])
    return np.sqrt(np.mean((values - sliding_window_view(rows[start + 1 :, 0], HORIZON)) ** 2))


def test_each_step_of_the_horizon_is_a_textbook_kalman_filter():
    random, drift = np.random.default_rng(0), 1e-3
    x, y = random.normal(size=(40, 5)), random.normal(size=(40, 3))  # y[t, h] arrives at t + h + 1
    filters = kalman.Filters(np.zeros((3, 1, 5)), np.array([drift]))
    for now in range(40):
        filters.learn(np.array([y[now - 1 - step, step] for step in range(min(now, 3))]))
        filters.forecast(x[now][None])
    for step in range(3):
        weights, covariance = np.zeros(5), kalman.PRIOR * np.eye(5)
        for features, target in zip(x[: 39 - step], y[:, step], strict=False):
            covariance += drift * np.eye(5)
            noise = 1 + kalman.LEVERAGE * features @ features
            gain = covariance @ features / (features @ covariance @ features + noise)
            weights += gain * (target - weights @ features)
            covariance -= np.outer(gain, features @ covariance)
        np.testing.assert_allclose(filters.weights[step, 0], weights)


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "paper"}, {"rule": "energy"}, {"rule": "backprop"}, {"model": "24,d8"}], ids=str
)
def test_a_layers_filter_starts_as_its_decoder(options):
    model = trained(**options)
    network = model.checkpoint.network
    layers = Layers(replace(network, statistics={k: v for k, v in network.statistics.items() if k not in REHEARSED}))
    window, mixture = series(WINDOW), Mixture(layers)
    candidates = np.zeros((HORIZON, len(mixture.names)))
    mixture.forecast(window * layers.gain + layers.offset, candidates)
    outputs = model.module(model.module.prepare(torch.tensor(window)[None, None]))
    for number in layers.decoders:
        expected = outputs[f"layer{number}.scores"][0] * model.module.targets.deviation + model.module.targets.offset
        found = (candidates[:, mixture.names.index(f"layer {number}")] - layers.offset[0]) / layers.gain[0]
        mean = -layers.offset[0] / layers.gain[0] if network.task.from_last else 0
        np.testing.assert_allclose(found - mean, expected.detach(), atol=2e-3)


def test_forecasts_start_with_a_full_window_and_are_in_the_columns_units():
    rows = series(300, 1)
    forecasts = run(rows)
    assert [forecast.values is None for forecast in forecasts[: WINDOW + 1]] == [True] * (WINDOW - 1) + [False] * 2
    assert rmse(forecasts, rows, WINDOW - 1) < 0.6
    assert not any(forecast.problem for forecast in forecasts)


def test_it_reports_its_own_error():
    rows, online = series(200, 1), Online(trained().checkpoint.network)
    values = [online.step(row).values for row in rows]
    misses = [
        values[now][step] - rows[now + step + 1, 0]
        for now in range(WINDOW - 1, 200)
        for step in range(min(HORIZON, 199 - now))
    ]
    assert online.rmse()["forecast"] == pytest.approx(np.sqrt(np.mean(np.square(misses))))


@pytest.mark.parametrize(("update", "bound"), [("kalman", 0.15), ("paper", 0.7)])
def test_it_learns_a_new_signal(update, bound):
    rows = series(700, 1, period=2.0)
    frozen = trained().scores(sliding_window_view(rows, (WINDOW, 2))[500 - WINDOW + 1 : -HORIZON])
    without = np.sqrt(np.mean((frozen - sliding_window_view(rows[501:, 0], HORIZON)) ** 2))
    assert rmse(run(rows, update), rows, 500) < bound * without


@pytest.mark.parametrize("update", ["kalman", "paper"])
@pytest.mark.parametrize("value", [505.0, 1e9, np.nan])
def test_a_future_value_changes_no_earlier_forecast(update, value):
    rows = series(90, 1)
    changed = rows.copy()
    changed[60, 0] = value
    before, after = (np.array([f.values for f in run(each, update)[WINDOW:]]) for each in (rows, changed))
    assert np.array_equal(before[: 60 - WINDOW], after[: 60 - WINDOW])
    assert not np.array_equal(before[60 - WINDOW], after[60 - WINDOW])


@pytest.mark.parametrize("model", ["d10,d6", "4p,6,d5"])
def test_the_papers_gradients_are_pytorchs(model, monkeypatch):
    fitted = trained(recipe="paper", model=model)
    rule, update = fitted.module, Gradient(Layers(fitted.checkpoint.network))
    x, y, offsets = torch.randn(5, 1, WINDOW, 2), torch.randn(5, HORIZON), torch.randn(5, HORIZON)
    monkeypatch.setattr(
        "ffruntime.forecast.gradient.with_negatives", lambda y, *_: np.concatenate([y, y + offsets.numpy()])
    )
    found = update.gradients(x.numpy().astype(float), y.numpy().astype(float))
    signal = x.permute(0, 3, 1, 2), torch.cat([y, y + offsets])[:, :, None, None]
    for number in rule.shapes:
        signal, loss = rule.advance(number, tuple(part.detach() for part in signal), y)
        loss.backward()
        for role, conv in ("activity", rule.bodies[number - 1].conv), ("encoding", rule.encoders[number - 1].conv):
            expected = conv.weight.grad.permute(0, 2, 3, 1)
            np.testing.assert_allclose(found[f"layer{number}.{role}.weight"], expected, atol=1e-5)
        expected = rule.readouts[str(number)].linear.weight.grad
        np.testing.assert_allclose(found[f"layer{number}.scores.weight"], expected, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, 1e30, -9999.0, 0.0])
@pytest.mark.parametrize(("column", "length"), [(0, 1), (0, 3), (1, 2)])
def test_a_bad_value_is_reported_and_does_no_harm(value, column, length):
    rows = series(200, 1)
    faulty = rows.copy()
    faulty[100 : 100 + length, column] = value or 50 * column
    forecasts = run(faulty)
    assert [index for index, forecast in enumerate(forecasts) if forecast.problem] == list(range(100, 100 + length))
    assert ["'level'", "'lead'"][column] in forecasts[100].problem
    assert rmse(forecasts, rows, 100) < 1.3 * rmse(run(rows), rows, 100)


@pytest.mark.parametrize("update", ["kalman", "paper"])
@pytest.mark.parametrize("burst", [[np.nan] * 30, [-9999] * 30, [1e9, -1e9] * 5, [1e30, 1e20, -1e25] * 10])
def test_it_recovers_from_a_long_fault(burst, update):
    rows = series(300, 1)
    faulty = rows.copy()
    faulty[100 : 100 + len(burst), 0] = burst
    assert rmse(run(faulty, update), rows, 160) < {"kalman": 0.7, "paper": 1.5}[update]


def test_a_dead_input_does_not_stop_the_forecasts():
    rows = series(300, 1)
    rows[50:, 1] = np.nan
    assert rmse(run(rows), rows, 200) < 1


def test_a_recurring_error_code_does_no_harm_even_in_the_first_row():
    rows = series(200, 1)
    faulty = rows.copy()
    faulty[::10, 0] = -999
    assert rmse(run(faulty), rows, WINDOW) < 0.7


@pytest.mark.parametrize(("shift", "rows_to_settle"), [(30, 100), (500, 5), (-1e6, 5)])
def test_a_lasting_change_of_level_is_learned(shift, rows_to_settle):
    rows = series(400, 1)
    rows[100:, 0] += shift
    assert rmse(run(rows), rows, 100 + rows_to_settle) < 1


def test_a_lasting_change_of_scale_is_learned():
    rows = series(900, 1)
    rows[100:, 0] *= 1000
    assert rmse(run(rows), rows, 600) < 1000


def test_a_signal_that_drifts_far_away_is_followed():
    rows = series(1500, 1)
    rows[:, 0] += 2 * np.arange(1500)
    assert rmse(run(rows), rows, 500) < 1


def test_a_long_flat_stretch_leaves_the_filters_sound():
    online, rows = Online(trained().checkpoint.int8()), series(200, 1)
    for _ in range(20_000):
        forecast = online.step([503, 0.5])
    np.testing.assert_allclose(forecast.values, 503, atol=0.01)
    assert np.linalg.eigvalsh(online.arrays["covariance"]).min() > 0
    assert online.arrays["covariance"].max() <= kalman.MOST_VARIANCE
    assert rmse([online.step(row) for row in rows], rows, 50) < 1


@pytest.mark.parametrize("jump", [60, 86_400, -600])
def test_a_jump_in_time_restarts_the_window_and_keeps_the_weights(jump):
    rows, times = series(400, 1, period=2.0), 60.0 * np.arange(400)
    times[300:] += jump
    forecasts = run(rows, times=times)
    assert "restarts" in forecasts[300].problem
    assert [index for index in range(WINDOW, 400) if forecasts[index].values is None] == list(range(300, 299 + WINDOW))
    assert rmse(forecasts[:340], rows[:340], 299 + WINDOW) < 0.3 * rmse(run(rows[300:340]), rows[300:340], WINDOW - 1)


def test_a_time_is_seconds_or_a_datetime():
    times = [datetime(2024, 3, 1) + timedelta(minutes=minute) for minute in (0, 1, 2, 3, 4, 14)]
    assert "jumped by 600 s" in run(series(6), times=times)[-1].problem
    with pytest.raises(DataError, match="seconds, a datetime"):
        run(series(1), times=["noon"])


def test_jitter_and_coarse_clocks_are_no_gaps():
    jittered = np.arange(2000) + np.random.default_rng(0).uniform(-0.2, 0.2, 2000)
    for times in jittered, np.arange(2000) // 10:
        clock = Clock()
        assert not any(clock.check(time) for time in times.tolist())


def test_rows_may_be_mappings_and_must_be_numbers():
    online = Online(trained().checkpoint.network)
    assert online.step({"Lead": None, "level": 500, "other": "x"}).problem == "'lead' is missing"
    for row in 500, ["a", "b"], {"level": 500}:
        with pytest.raises(DataError, match="lead"):
            online.step(row)


def test_what_cannot_stream_is_refused(checkpoint_of):
    with pytest.raises(OptionError, match="--forecast"):
        Online(fftrain.load(checkpoint_of("mfan")).checkpoint.network)
    with pytest.raises(OptionError, match="--rule mfan"):
        Online(trained(rule="energy").checkpoint.network, "paper")


@pytest.mark.parametrize("garbage", [1e9, -3e7, 1.5e30])
def test_garbage_that_recurs_is_no_peak(garbage):
    rows = series(400, 1)
    faulty = rows.copy()
    faulty[100::25, 0] = garbage
    assert rmse(run(faulty), rows, 100) < 1.3 * rmse(run(rows), rows, 100)
