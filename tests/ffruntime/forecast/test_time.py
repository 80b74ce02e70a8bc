"""A stream goes by the times that training knew, and by what it has learned of files and peaks."""

import io
import json
import os
from datetime import datetime, timedelta

import numpy as np
import pytest

import ffexport
import ffruntime
import fftrain
from ffruntime.cli import main
from ffruntime.forecast.online import Online
from streams import HORIZON, WINDOW, series, trained

HEADER = "timestamp,load"
LOADS = 1100 + 10 * (np.arange(240) % 24) + np.random.default_rng(0).normal(0, 1, 240)
ROWS = [f"{datetime(2024, 3, 10) + timedelta(hours=row)},{load:.1f}" for row, load in enumerate(LOADS)]


def write(path, rows, header=HEADER, end="\n"):
    path.write_text("\n".join([header, *rows]) + end)
    return path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hourly")
    options = {"forecast": "load", "window": 24, "horizon": 3, "missing": 1234, "epochs": 2, "device": "cpu"}
    return ffexport.export(fftrain.fit(write(folder / "load.csv", ROWS), **options), "rpi", folder / "bundle").folder


@pytest.fixture
def follow(bundle, tmp_path):
    def follow(source, state="state"):
        with ffruntime.Forecaster(bundle, tmp_path / state) as forecaster:
            return [forecast for _, forecast in forecaster.follow(source)]

    return follow


def values(forecasts):
    return [None if forecast.values is None else forecast.values.tolist() for forecast in forecasts]


@pytest.mark.parametrize("piped", [False, True])
def test_repeats_noise_and_midnight_change_no_forecast(follow, tmp_path, piped):
    rows = [row.split()[1] for row in ROWS]
    path = write(tmp_path / "log.csv", [*rows[:200], rows[199], "rebooting", *rows[200:]], "time,load")
    forecasts = follow(io.StringIO(path.read_text()) if piped else path)
    assert [row for row, forecast in enumerate(forecasts) if forecast.problem] == [200, 201]
    assert values(forecasts[:200] + forecasts[202:]) == values(follow(write(tmp_path / "a.csv", ROWS), "clean"))


def test_a_file_with_its_newest_row_first_is_read_from_its_end(follow, tmp_path):
    parts = [follow(write(tmp_path / "log.csv", ROWS[:count][::-1], end="")) for count in (100, 240)]
    assert values(parts[0] + parts[1]) == values(follow(write(tmp_path / "a.csv", ROWS), "clean"))


def test_a_short_gap_keeps_the_phase_and_a_long_one_restarts(follow, tmp_path):
    forecasts = follow(write(tmp_path / "a.csv", ROWS[:150] + ROWS[152:200] + ROWS[230:]))
    assert "rows are missing" in forecasts[150].problem and "restarts" in forecasts[198].problem
    np.testing.assert_allclose([ahead[0] for ahead in values(forecasts[150:198])], LOADS[153:201], atol=15)
    assert values(forecasts[198:]) == [None] * 10


def test_files_without_a_last_line_break_lose_no_row(follow, tmp_path):
    days = [write(tmp_path / f"{day}.csv", ROWS[24 * day : 24 * day + 24], end="") for day in range(10)]
    forecasts = [forecast for day in days for path in (day, day, days[0]) for forecast in follow(path)]
    assert values(forecasts) == values(follow(write(tmp_path / "whole.csv", ROWS), "whole"))


def test_a_new_file_is_not_taken_for_an_old_one(follow, tmp_path):
    flat = [row.split(",")[0] + ",1100" for row in ROWS]
    assert [len(follow(write(tmp_path / "a.csv", flat[start : start + 30]))) for start in (0, 30, 30)] == [30, 30, 0]
    night, next_night = (write(tmp_path / f"{rows}.csv", ["1100"] * rows, "load") for rows in (20, 25))
    assert [len(follow(path)) for path in (night, next_night, night)] == [20, 25, 0]
    assert len(follow(write(night, ["1100"] * 23, "load"))) == 3
    os.utime(night, (0, 0))
    assert len(follow(night)) == 23


def test_where_chooses_a_series_on_the_device(cli, bundle, tmp_path):
    rows = [line for row in ROWS for line in (f"{row},a", f"{row.split(',')[0]},5,b")]
    path, state = write(tmp_path / "two.csv", rows, HEADER + ",meter"), ("--state", tmp_path)
    assert "--where meter=a" in cli.error(main, "stream", bundle, path, *state)
    lines = cli(main, "stream", bundle, path, *state, "--where", "meter=a", "--json").stdout.splitlines()
    assert [json.loads(line)["line"] for line in lines] == list(range(2, 482, 2))
    one = cli.json(main, "predict", bundle, write(tmp_path / "one.csv", ROWS))
    assert cli.json(main, "predict", bundle, path, "--where", "meter=a")["value"] == one["value"]
    assert "no column 'metre'" in cli.error(main, "stream", bundle, path, *state, "--where", "metre=a")


def test_a_value_that_training_was_told_is_missing(bundle, tmp_path):
    with ffruntime.Forecaster(bundle, tmp_path) as forecaster:
        assert forecaster.step(1234).problem == "'load' is an error code (1234)"


@pytest.mark.parametrize("length", [1, 3, 8])
def test_peaks_that_recur_are_readings_and_every_row_counts(length):
    rows, online = series(300, 1), Online(trained().checkpoint.network)
    rows[(np.arange(300) + 20) % 50 < length, 0] += 400
    forecasts = [online.step(row) for row in rows]
    assert "spike" in forecasts[30].problem and not any(forecast.problem for forecast in forecasts[50:])
    misses = [
        forecasts[now].values[step] - rows[now + step + 1, 0]
        for now in range(WINDOW - 1, 300)
        for step in range(min(HORIZON, 299 - now))
    ]
    assert online.rmse()["forecast"] == pytest.approx(np.sqrt(np.mean(np.square(misses))))
