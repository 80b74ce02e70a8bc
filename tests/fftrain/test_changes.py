"""A forecaster's fixed answer, the one of `predict`, against repeating the last value."""

import numpy as np
import pytest

import ffexport
import ffruntime
import fftrain
from c_host import Builder
from ffruntime.cli import main as ffrun
from ffruntime.commands.eval import command as evaluate
from fftrain.cli import main

SHAPE = {"forecast": "level", "window": 12, "horizon": 4, "epochs": 8}


def write(path, values):
    np.savetxt(path, np.column_stack([values, np.cos(values)]), "%.5f", ",", header="level,other", comments="")
    return path


def wave(rows, level=0):
    return level + np.sin(np.arange(rows) / 4) + np.random.default_rng(rows).normal(0, 0.02, rows)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fftrain.fit(write(tmp_path_factory.mktemp("wave") / "log.csv", wave(900)), **SHAPE)


@pytest.mark.parametrize(("level", "most"), [(0, 0.5), (30, 2)])
def test_it_follows_a_series_to_a_level_that_training_did_not_see(cli, trained, tmp_path, level, most):
    bundle, values = ffexport.export(trained, "rpi", tmp_path / "bundle").folder, wave(200, level)
    found = cli.json(evaluate, bundle, write(tmp_path / "later.csv", values))
    windows = np.lib.stride_tricks.sliding_window_view(values[11:], 5)
    assert found["persistence_rmse"] == pytest.approx(np.sqrt(np.mean((windows[:, 1:] - windows[:, :1]) ** 2)), 1e-3)
    assert found["rmse"] < most * found["persistence_rmse"]
    assert "repeating the last value" in (bundle / "report.html").read_text()
    assert "repeating the last value" in cli(evaluate, bundle, tmp_path / "later.csv").stdout


def test_every_engine_adds_the_last_value(trained, tmp_path):
    done, values = ffexport.export(trained, "rpi", tmp_path / "bundle"), wave(12, 0.2)
    x = np.column_stack([values, np.cos(values)]).astype(np.float32)
    answers = [ffruntime.load(done.folder, engine=engine).predict(x).scores for engine in done.checked]
    with Builder(tmp_path).build(done.network) as host:
        answers.append(host.predict(x).scores)
    assert np.abs(np.array(answers) - trained.scores(x[None])).max() < 0.03


def test_on_a_random_walk_it_is_no_worse_than_the_last_value(cli, tmp_path):
    walk = write(tmp_path / "walk.csv", np.random.default_rng(0).normal(size=900).cumsum())
    arguments = walk, "--forecast", "level", "--epochs", 3, "-o", tmp_path / "model.pt"
    assert "repeating the last value" in cli(main, *arguments).stdout
    summary = fftrain.load(tmp_path / "model.pt").summary
    assert summary.validation_errors["one-pass"] <= 1.0001 * summary.persistence_errors["validation"]


def test_the_baseline_stands_beside_a_test_error_too(cli, tmp_path):
    write(tmp_path / "train.csv", wave(900))
    write(tmp_path / "test.csv", later := np.random.default_rng(0).normal(0, 0.1, 200).cumsum())
    arguments = tmp_path, "--forecast", "level", "--window", 12, "--horizon", 4, "--epochs", 3, "-o", tmp_path / "m.pt"
    assert "does no better than repeating" in cli(main, *arguments).stdout
    windows = np.lib.stride_tricks.sliding_window_view(later[11:], 5)
    expected = np.sqrt(np.mean((windows[:, 1:] - windows[:, :1]) ** 2))
    assert fftrain.load(tmp_path / "m.pt").summary.persistence_errors["test"] == pytest.approx(expected, 1e-3)


def test_it_goes_on_learning_in_training_and_on_the_device(trained, tmp_path, cli):
    log = write(tmp_path / "log.csv", wave(900))
    again = fftrain.fit(log, model=trained, epochs=2).summary
    assert again.validation_errors["one-pass"] < 0.5 * again.persistence_errors["validation"]
    values = np.sin(np.arange(600) / 2.5)
    windows = np.lib.stride_tricks.sliding_window_view(np.column_stack([values, np.cos(values)]), 16, 0).swapaxes(1, 2)
    model = ffruntime.load(ffexport.export(trained, "rpi", tmp_path / "bundle").folder)

    def error():
        return np.std([model.predict(window[:12]).scores - window[12:, 0] for window in windows[:50]])

    np.savez(tmp_path / "new.npz", x=windows[:, :12], y=windows[:, 12:, 0])
    shown = cli(ffrun, "finetune", tmp_path / "bundle", tmp_path / "new.npz", "--dry-run").stdout
    baseline = np.sqrt(np.mean(np.square(windows[:, 12:, 0] - windows[:, 11:12, 0])))
    assert any("last value" in line and f"{baseline:.3g}" in line for line in shown.splitlines())
    before = error()
    assert model.finetune(windows[:, :12], windows[:, 12:, 0]).kept and error() < 0.7 * before
