"""ffrun stream, and the state that it keeps."""

import json
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import ffexport
import ffruntime
import fftrain
from ffruntime.cli import main
from ffruntime.forecast import forecaster as forecaster_module
from streams import HORIZON, WINDOW, series, trained, write

ROWS = series(200, 1)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return ffexport.export(trained(), "rpi", tmp_path_factory.mktemp("forecaster") / "bundle").folder


@pytest.fixture
def stream(cli, bundle, tmp_path):
    """The JSON lines and stderr of a run."""

    def run(source, *options, state="state", model=bundle, **keywords):
        result = cli(main, "stream", model, source, "--state", tmp_path / state, "--json", *options, **keywords)
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return run


def forecasts(lines):
    return [line["forecast"] for line in lines]


def test_a_file_a_pipe_and_python_agree(stream, cli, bundle, tmp_path):
    path = write(tmp_path / "log.csv", ROWS)
    lines, errors = stream(path)
    assert [line["line"] for line in lines] == list(range(2, 202))
    assert forecasts(lines)[: WINDOW - 1] == [None] * (WINDOW - 1)
    np.testing.assert_allclose(lines[150]["forecast"], ROWS[151 : 151 + HORIZON, 0], atol=1.5)
    assert "persistence" in errors
    assert stream("-", state="piped", input=path.read_text())[0] == lines
    with ffruntime.Forecaster(bundle, tmp_path / "python") as forecaster:
        last = [forecaster.step(row) for row in ROWS.round(4)][-1]
    assert last.values.tolist() == lines[-1]["forecast"]
    text = cli(main, "stream", bundle, path, "--state", tmp_path / "text").stdout.splitlines()
    assert text[0] == "2\tnull"
    np.testing.assert_allclose(np.array(text[-1].split("\t")[1].split(), float), last.values, rtol=1e-6)


@pytest.mark.parametrize("update", ["kalman", "paper"])
@pytest.mark.parametrize("kept", [0, 60, 120], ids=["grown", "trimmed", "rotated"])
def test_a_restart_continues_and_learns_no_row_twice(stream, tmp_path, update, kept):
    rows = ROWS.copy()
    rows[118:, 0] += 1000  # the stop comes while this may yet be a spike
    whole = stream(write(tmp_path / "a.csv", rows), "--update", update, state="whole")[0]
    first = stream(write(tmp_path / "b.csv", rows[:120]), "--update", update)[0]
    second, errors = stream(write(tmp_path / "c.csv", rows[kept:]), "--update", update)
    assert forecasts(first + second) == forecasts(whole)
    assert (f"first {120 - kept} rows" in errors) == (kept < 120)
    assert stream(tmp_path / "c.csv", "--update", update)[0] == []
    assert sorted(path.name for path in (tmp_path / "state").iterdir()) == ["stream.lock", "stream.npz"]


def test_earlier_files_are_remembered(stream, tmp_path):
    paths = [write(tmp_path / f"{seed}.csv", series(50, seed)) for seed in range(3)]
    assert [len(stream(path)[0]) for path in paths * 2] == [50, 50, 50, 0, 0, 0]


def timed(path, start=0, stop=None, step=1):
    return write(path, np.column_stack([np.arange(200), ROWS])[start:stop:step], "t,level,lead")


@pytest.mark.parametrize("update", ["kalman", "paper"])
@pytest.mark.parametrize("cut", [1, 6, 12, 21])
def test_an_unfinished_last_line_is_answered_and_learned_once_it_is_whole(stream, bundle, tmp_path, update, cut):
    path, options = tmp_path / "log.csv", ("--time", "t", "--update", update)
    whole = stream(timed(path), *options, state="whole")[0]
    path.write_text(timed(path, stop=100).read_text()[:-cut])
    first = stream(path, *options)[0]
    assert len(first) == 100 and first[-1]["forecast"]
    assert cut > 1 or first == whole[:100]
    with ffruntime.Forecaster(bundle, tmp_path / "python", update) as forecaster:
        list(forecaster.follow(path, "t"))
        assert [forecast.values.tolist() for _, forecast in forecaster.follow(timed(path), "t")] == forecasts(
            whole[99:]
        )
    assert stream(path, *options)[0] == whole[99:]


def test_a_last_line_that_stays_unfinished_is_no_gap(stream, tmp_path):
    path = timed(tmp_path / "a.csv", stop=100)
    path.write_text(path.read_text().rstrip())
    stream(path, "--time", "t")
    assert all(forecasts(stream(timed(tmp_path / "b.csv", start=100), "--time", "t")[0]))


def test_a_log_with_its_newest_row_first_is_refused(cli, bundle, tmp_path):
    path, options = timed(tmp_path / "log.csv", start=199, step=-1), ("--time", "t", "--state", tmp_path)
    assert "newest row first" in cli.error(main, "stream", bundle, path, *options)
    assert not (tmp_path / "stream.npz").exists()
    piped = cli(main, "stream", bundle, "-", *options, input=path.read_text())
    assert piped.exit_code == 1 and "newest row first" in piped.stderr


def test_the_rollback_that_status_suggests_works(stream, cli, bundle, tmp_path):
    stream(write(tmp_path / "log.csv", ROWS[:20]), state="my state")
    suggested = cli(main, "status", bundle, "--state", tmp_path / "my state").stdout.split("`")[1]
    assert cli(main, *shlex.split(suggested)[1:]).exit_code == 0
    assert not (tmp_path / "my state/stream.npz").exists()


def test_new_rows_that_look_like_old_ones_are_learned(stream, tmp_path):
    for day in range(2):
        rows = np.column_stack([np.full((60, 2), [500, 0]), 60 * day + np.arange(60)])
        assert len(stream(write(tmp_path / "log.csv", rows, "level,lead,t"), "--time", "t")[0]) == 60


def test_bad_lines_are_reported_and_survived(stream, tmp_path):
    text = write(tmp_path / "log.csv", ROWS).read_text().splitlines()
    faults = {51: ",0.5", 61: "nan,0.5", 71: "49", 81: "501.2,0.3502.1,0.4", 91: "1e12,0.5", 101: '"50\xff'}
    for line, fault in faults.items():
        text[line - 1] = fault
    lines, errors = stream("-", input="\n".join(text).encode("latin-1"))
    assert [line["line"] for line in lines if line["problem"]] == list(faults)
    assert [int(warning.split()[2][:-1]) for warning in errors.splitlines()[:-1]] == list(faults)
    np.testing.assert_allclose([ahead[0] for ahead in forecasts(lines)[WINDOW:-1]], ROWS[WINDOW + 1 :, 0], atol=3)


def test_a_gap_between_two_runs_restarts_the_window(stream, tmp_path):
    for day in 1, 2:
        rows = [f"2024-03-0{day} 10:{minute:02},{level},{lead}" for minute, (level, lead) in enumerate(ROWS[:40])]
        lines, errors = stream("-", "--time", "when", input="\n".join(["when,level,lead", *rows]))
        assert forecasts(lines).count(None) == WINDOW - 1
    assert "line 2: time jumped" in errors


def test_a_pipe_is_answered_at_once_and_sigterm_saves(stream, bundle, tmp_path):
    header, *rows = write(tmp_path / "log.csv", ROWS[:60]).read_text().splitlines(keepends=True)
    command = [sys.executable, "-m", "ffruntime", "stream", bundle, "-", "--state", tmp_path / "state", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.write(header)
        first = []
        for row in rows[:40]:
            process.stdin.write(row)
            first.append(json.loads(process.stdout.readline()))
        process.terminate()
        assert process.wait(30) == 0
    second = stream("-", input="".join([header, *rows[40:]]))[0]
    assert forecasts(first + second) == forecasts(stream(tmp_path / "log.csv", state="whole")[0])


def test_a_signal_waits_for_the_row_in_hand(bundle, tmp_path):
    path, seen = write(tmp_path / "log.csv", ROWS), []
    with pytest.raises(SystemExit), ffruntime.Forecaster(bundle, tmp_path) as forecaster:
        for line, _ in forecaster.follow(path):
            if line == 50:
                signal.raise_signal(signal.SIGTERM)
            seen.append(line)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with ffruntime.Forecaster(bundle, tmp_path) as forecaster:
        assert seen + [line for line, _ in forecaster.follow(path)] == list(range(2, 202))


def test_it_saves_at_intervals_and_outlasts_a_full_disk(bundle, tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(forecaster_module, "monotonic", lambda: now[0])
    with ffruntime.Forecaster(bundle, tmp_path, save_every=10) as forecaster:
        for now[0], saved in (9, False), (11, True):
            forecaster.step(ROWS[0])
            assert (tmp_path / "stream.npz").exists() == saved
        before, now[0] = (tmp_path / "stream.npz").read_bytes(), 30
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", lambda descriptor: (_ for _ in ()).throw(OSError(28, "No space left")))
            forecaster.step(ROWS[1])
        assert (tmp_path / "stream.npz").read_bytes() == before
    assert (tmp_path / "stream.npz").read_bytes() != before


def test_two_streams_cannot_share_a_folder(cli, bundle, tmp_path):
    with ffruntime.Forecaster(bundle, tmp_path):
        assert "Another stream" in cli.error(main, "stream", bundle, "-", "--state", tmp_path)


@pytest.mark.parametrize("reason", ["another export", "damaged"])
def test_foreign_or_damaged_state_is_set_aside(stream, bundle, tmp_path, reason):
    path, saved = write(tmp_path / "log.csv", ROWS), tmp_path / "state/stream.npz"
    if reason == "damaged":
        stream(path)
        saved.write_bytes(saved.read_bytes()[:5000] + b"\xff" * 8 + saved.read_bytes()[5008:])
    else:
        stream(path, model=ffexport.export(trained(), "rpi", tmp_path / "other", precision="float").folder)
    content = saved.read_bytes()
    lines, errors = stream(path)
    assert reason in errors
    assert lines == stream(path, state="fresh")[0]
    assert [kept.read_bytes() for kept in saved.parent.glob("*.set-aside")] == [content]


def test_mistakes_are_named_and_lose_nothing(stream, cli, bundle, bundle_of, tmp_path):
    path, state = write(tmp_path / "log.csv", ROWS), ("--state", tmp_path / "state")
    stream(path)
    assert "--update kalman" in cli.error(main, "stream", bundle, path, *state, "--update", "paper")
    assert "--hop" in cli.error(main, "stream", bundle, path, *state, "--hop", "1s")
    assert "'when'" in cli.error(main, "stream", bundle, path, *state, "--time", "when")
    assert "Cannot read" in cli.error(main, "stream", bundle, tmp_path / "absent.csv", *state)
    assert "ffrun predict" in cli.error(main, "stream", bundle_of("mfan"), path)
    assert stream(path)[0] == []


def export(data, folder, **options):
    return ffexport.export(fftrain.fit(data, device="cpu", **options), "rpi", folder / "bundle").folder


def test_a_table_gets_a_prediction_per_row(stream, tmp_path):
    sizes = np.random.default_rng(0).uniform(-1, 1, 300)
    rows = [f"{x:.3f},{'ab'[n % 2]},{'high' if x > 0.5 - n % 2 else 'low'}" for n, x in enumerate(sizes)]
    (tmp_path / "t.csv").write_text("\n".join(["size,kind,verdict", *rows]))
    model = export(tmp_path / "t.csv", tmp_path, predict="verdict", epochs=10)
    lines, errors = stream("-", model=model, input="kind,size\na,0\nb,0\nc,0\na,\na,0.9\n")
    assert [line["label"] for line in lines] == ["low", "high", None, None, "high"]
    assert "line 4: 'kind' is 'c'" in errors
    assert "line 5: 'size' is empty" in errors


def test_each_target_gets_its_own_rmse(cli, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, 100)
    path = write(tmp_path / "t.csv", np.column_stack([x, x, 1000 * x]), "x,small,large")
    model = export(path, tmp_path, predict=("small", "large"), epochs=1)
    result = cli.json(main, "eval", model, path)
    small, large = (result["rmse_by_target"][name] for name in ("small", "large"))
    assert large > 50 * small and np.hypot(small, large) / np.sqrt(2) == pytest.approx(result["rmse"])
    assert f"{small:.5g}" in cli(main, "eval", model, path).stdout


def test_a_column_of_dates_cannot_be_forecast(tmp_path):
    (tmp_path / "t.csv").write_text("when,level\n" + "".join(f"2024-03-01 10:{n:02},{n}\n" for n in range(60)))
    with pytest.raises(ffruntime.DataError, match="use a column of numbers"):
        fftrain.fit(tmp_path / "t.csv", forecast="when")


def test_a_sensor_window_gets_a_prediction_per_row(stream, tmp_path):
    values = np.random.default_rng(0).normal(size=1200) * np.repeat([0.05, 3], 600)
    rows = [f"{value:.3f},{'still' if n < 600 else 'shaken'}" for n, value in enumerate(values)]
    (tmp_path / "t.csv").write_text("\n".join(["x,state", *rows]))
    model = export(tmp_path / "t.csv", tmp_path, predict="state", window=16, model="8,8", epochs=6)
    rows[570] = ",still"
    labels = [line["label"] for line in stream("-", model=model, input="\n".join(["x,state", *rows[550:650]]))[0]]
    assert labels[:50] == [None] * 15 + ["still"] * 35
    assert set(labels[70:]) == {"shaken"}


def test_a_sound_gets_a_line_per_window(stream, tmp_path):
    random, seconds = np.random.default_rng(0), np.arange(4000) / 8000

    def tone(pitch):
        return 0.3 * np.sin(2 * np.pi * pitch * random.uniform(0.95, 1.05) * seconds) + random.normal(0, 0.01, 4000)

    for name, pitch in ("low", 300), ("high", 2000):
        (tmp_path / "tones" / name).mkdir(parents=True)
        for take in range(20):
            soundfile.write(tmp_path / "tones" / name / f"take{take}.wav", tone(pitch), 8000)
    model = export(tmp_path / "tones", tmp_path, model="8p,8", epochs=10)
    sound = np.concatenate([tone(300), tone(300), tone(2000), tone(2000)])
    soundfile.write(tmp_path / "long.wav", sound, 8000)
    options = "--hop", "250ms", "--smoothing", "1"
    lines = stream(tmp_path / "long.wav", *options, model=model)[0]
    assert [(line["time"], line["label"]) for line in (lines[0], lines[5])] == [(0, "low"), (1.25, "high")]
    piped = stream("-", *options, "--rate", "8000", model=model, input=(sound * 32767).astype("<i2").tobytes())[0]
    assert [line["label"] for line in piped] == [line["label"] for line in lines]


def test_the_example(cli, tmp_path):
    example = runpy.run_path(Path(__file__).parents[3] / "examples/forecaster.py")["main"]
    lines = cli(example, "--days", 15, "--folder", tmp_path).stdout.splitlines()
    assert lines[:2] == [
        "Reading 200: 'temperature' is missing.",
        "Reading 400: 'temperature' is an error code (-127).",
    ]
    ours, _, persistence = (float(line.split()[-1]) for line in lines[-3:])
    assert ours < 0.5 * persistence
