"""The forecaster in C, against the one in Python."""

import numpy as np
import pytest

import fftrain
from c_host import GUARD
from ffboards import load_board
from ffexport.writers.c import footprint
from ffruntime.forecast.online import Online

pytest_plugins = ["c_fixtures"]

WINDOW, HORIZON = 16, 4
TIME = np.arange(2000)
# The period changes after training, so only a forecaster that learns can keep up.
WAVE = 100 + 5 * np.sin(np.cumsum(np.where(TIME < 900, 0.3, 0.7))) + np.random.default_rng(0).normal(0, 0.1, len(TIME))
SERIES = np.column_stack([WAVE, np.cos(0.05 * TIME)])
ROWS = SERIES[600:]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("series") / "series.csv"
    np.savetxt(path, SERIES[:600], delimiter=",", header="value,other", comments="")
    return fftrain.fit(path, forecast="value", window=WINDOW, horizon=HORIZON, epochs=5).checkpoint.int8()


@pytest.fixture(scope="module")
def running(sanitized, network):
    with sanitized.build(network) as host:
        yield host


@pytest.fixture
def host(running):
    running.init("stream")
    return running


def rmse(forecasts, rows, start=WINDOW):
    future = np.lib.stride_tricks.sliding_window_view(rows[1:, 0], HORIZON)
    return np.sqrt(np.square(forecasts[start : len(future)] - future[start:]).mean())


def test_it_learns_as_well_as_python_does(host, network):
    online, forecasts = Online(network), host.forecast(ROWS)
    python = np.array([np.full(HORIZON, np.nan) if (f := online.step(row).values) is None else f for row in ROWS])
    assert np.array_equal(np.isnan(forecasts), np.isnan(python))
    assert rmse(forecasts[:40], ROWS[:40], start=WINDOW + HORIZON) < 0.2  # it starts where training left off
    assert rmse(forecasts, ROWS) < 1.15 * rmse(python, ROWS)
    assert rmse(forecasts, ROWS, start=800) < 0.2


@pytest.mark.parametrize("glitch", [np.nan, np.inf, 1e6, -3e38])
def test_glitches_do_no_lasting_harm(host, glitch):
    rows = ROWS.copy()
    rows[[850, 851, 900], 0] = rows[870, 1] = glitch
    assert rmse(host.forecast(rows), ROWS, start=800) < 0.2


def test_a_new_level_is_followed_and_a_gap_restarts_the_window(host):
    rows = ROWS + [1000, 0] * (np.arange(len(ROWS)) >= 800)[:, None]
    assert rmse(host.forecast(rows), rows, start=830) < 0.25
    for gap in [None], np.full((HORIZON + 1, 2), np.nan):
        host.forecast(gap)
        assert np.isnan(host.forecast(rows[-WINDOW:])[:, 0]).tolist() == [True] * (WINDOW - 1) + [False]


def test_single_precision_survives_a_long_flat_stretch(host):
    host.forecast(np.tile(ROWS[0], (20_000, 1)))
    assert rmse(host.forecast(ROWS), ROWS, start=800) < 0.3  # persistence errs by 5


def test_what_it_has_learned_outlasts_a_restart(host):
    unlearned = rmse(host.forecast(ROWS[1000:1040]), ROWS[1000:1040])
    host.init("stream")
    host.forecast(ROWS[:1000])
    assert (host.save(), host.init("stream"), host.load()) == ("OK", None, "OK")
    assert rmse(host.forecast(ROWS[1000:1040]), ROWS[1000:1040]) < 0.2 < unlearned


def test_the_arena_is_exact_and_small(plain, network):
    with plain.build(network) as host:
        host.init("stream")
        host.forecast(ROWS[:50])
        memory = host.memory()
    assert memory[:GUARD] == memory[-GUARD:] == b"\xa5" * GUARD
    assert np.frombuffer(memory[-GUARD - 4 : -GUARD], np.float32)[0] > 0  # the last variance of the last filter
    assert footprint(network, load_board("nano33ble")).learning_ram_bytes["stream"] < 48 << 10
