"""What training settles about a CSV, and how other files are read by it."""

import io
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.base.records import from_plain, to_plain
from ffruntime.data import ReadOptions, hold_out, load_dataset, load_samples, read_inputs
from ffruntime.data.csv.dataset import table_dataset
from ffruntime.data.rows import read_rows
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import Preprocessing

NOISE = np.random.default_rng(0).normal(size=1000).round(3)
START = datetime(2024, 3, 10)
HOURLY = [(START + timedelta(hours=row), 1000 + row) for row in range(200)]
AHEAD = {"forecast": "v", "window": 8, "horizon": 2}


@pytest.fixture
def write(tmp_path):
    def write(header, rows, name="data.csv", mark=",", encoding="utf-8"):
        lines = [header, *(mark.join(map(str, row)) for row in rows)]
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding)
        return tmp_path / name

    return write


def load(path, **options):
    dataset = load_dataset(path, ReadOptions(**options))
    assert from_plain(Preprocessing, to_plain(dataset.preprocessing)) == dataset.preprocessing
    return dataset


def inputs(path, dataset):
    return [sample.ravel().tolist() for _, sample in read_inputs(path, dataset.preprocessing)]


@pytest.mark.parametrize(
    ("name", "cell", "window", "why"),
    [
        ("PassengerId", lambda row: row * 37 % 400, None, "an ID"),
        ("store_id", lambda row: row % 5, None, "an ID"),
        ("anything", lambda row: row + 1, None, "a counter"),
        ("created", lambda row: 1_700_000_000 + row * row, None, "a clock"),
        ("seconds_elapsed", lambda row: row / 100, None, "a clock"),
        ("pkt", lambda row: row % 256, 8, "a counter"),
        ("dose", lambda row: row % 15, None, None),
        ("uv_index", lambda row: row * 7 % 11, None, None),
        ("reaction_time", lambda row: abs(NOISE[-row]), None, None),
        ("Id", lambda row: NOISE[-row], 8, None),
    ],
)
def test_counters_clocks_and_ids_are_no_inputs(write, name, cell, window, why):
    path = write(f"{name},x,y", [(cell(row), NOISE[row], "ab"[row // 200]) for row in range(400)])
    dataset = load(path, predict="y", window=window)
    assert dataset.preprocessing.columns == (("x",) if why else (name, "x"))
    assert [reason for _, reason in dataset.account.left_out] == [why] * bool(why)
    assert load(path, predict="y", window=window, inputs=name).preprocessing.columns == (name,)


@pytest.mark.parametrize(("name", "options"), [("subjectID", {}), ("site", {"group": "site"})])
@pytest.mark.parametrize("person", [lambda row: row // 200, lambda row: row % 4], ids=["in turn", "at once"])
@pytest.mark.parametrize("window", [None, 8])
def test_a_person_is_a_group(write, name, options, person, window):
    rows = [(person(row), 10 * person(row) + NOISE[row], "ab"[row // 100 % 2]) for row in range(800)]
    dataset = load(write(f"{name},x,y", rows), predict="y", window=window, **options)
    assert dataset.preprocessing.columns == ("x",) and name in dataset.account.groups
    train, validation = (set(np.round(part.x / 10).ravel()) for part in hold_out(dataset.train, 0.25, 0))
    assert train and validation and not train & validation


def test_files_share_one_schema_and_are_groups(write):
    first = write("x,flag,z,y", [(NOISE[n], n % 9 // 8, -NOISE[n], "ab"[n // 20]) for n in range(40)], "1.csv")
    second = write("Y;Z;FLAG;X", [("ab"[n // 20], "2,5", 0, "1,5") for n in range(40)], "2.csv", ";")
    dataset = table_dataset([first, second], ReadOptions(predict="y", window=20))
    assert dataset.train.groups.tolist() == [0, 0, 1, 1] and dataset.train.x[3, 0, 0].tolist() == [1.5, 0, 2.5]
    assert "--ignore flag" in dataset.account.remarks[0]
    options = ReadOptions(predict="y", window=20, ignore="flag")
    assert table_dataset([first, second], options).preprocessing.columns == ("x", "z")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("12:00:00.000 -> x,z,y", "12:00:{n:02}.500 -> {x},{z},{y}"),
        ("x,z,y", "12:00:{n:02}.500 -> {x},{z},{y}"),
        ("time,x,z,y", "12:00:{n:02}.500 -> {x},{z},{y}"),
        ("y,x,z", "{y},{x},{z};"),
        ('"x","z","y"', '"{n}",{x},{z},"{y}"'),
        ('"x" "z" "y"', '"{n}" {x} {z} "{y}"'),
        ("Run 7 of y\n  x    z  y", " {x}   {z} {y}"),
    ],
)
def test_loggers_lines(write, header, line):
    path = write(header, [[line.format(n=n, x=NOISE[n], z=NOISE[-n], y="ab"[n % 2])] for n in range(30)])
    dataset, expected = load(path, predict="y"), [[NOISE[n], NOISE[-n]] for n in range(30)]
    assert dataset.task.labels == ("a", "b")
    np.testing.assert_allclose(dataset.train.x[:, 0, 0], expected, atol=1e-6)
    assert [row.values.tolist() for row in read_rows(io.StringIO(path.read_text()), ["x", "z"])] == expected


def test_columns_without_a_header_are_numbered(write):
    dataset = load(write("0.5,2.5,a", [(NOISE[n], 1.5, "ab"[n % 2]) for n in range(9)]), predict="column 3")
    assert len(dataset.train) == 10 and dataset.train.x[0].ravel().tolist() == [0.5, 2.5]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["a", "A", "b", "B"] * 10, ("A", "a", "B", "b")),
        (["AaBb", "AABB", "aabb"] * 10, ("AABB", "AaBb", "aabb")),
        (["a", "b"] * 30 + ["A", "b."], ("a", "b")),
        (["yes", "Yes", "no", "NO", "yes", "no"] * 5, ("no", "yes")),
    ],
)
def test_letter_case_counts_unless_it_is_a_slip(write, cells, names):
    dataset = load(write("g,y", zip(cells, cells, strict=True)), predict="y")
    assert dataset.task.labels == dataset.preprocessing.categories[0][1] == names
    assert dataset.train.x[:, 0, 0].argmax(axis=1).tolist() == dataset.train.y.tolist()
    assert len(set(dataset.train.y)) == len(names) and len(dataset.account.remarks) == 2


@pytest.mark.parametrize("failed", ["#DIV/0!", "ERR", -9999])
def test_a_failed_measurement_is_no_class_and_no_target(write, failed):
    dataset = load(write("a,y", [(NOISE[n], failed if n == 7 else n % 15 / 2) for n in range(100)]), predict="y")
    assert dataset.task.targets == ("y",) and len(dataset.train) == 99 and dataset.train.y.min() == 0


def test_the_device_reads_marks_as_training_did(write):
    path = write("a;y", [(f"1,{n}00", "ab"[n % 2]) for n in range(9)], mark=";")
    dataset = load(path, predict="y", decimal=".")
    assert inputs(path, dataset)[1] == [1100] == inputs(write("a\tb", [("1,100", 0)], mark="\t"), dataset)[0]
    assert inputs(write("a;b", [("1,500", 0), ("2,5", 0)], mark=";"), dataset) == [[1.5], [2.5]]
    piped = read_rows(io.StringIO("a;b\n1,100;0\n"), ["a"], schema=dataset.preprocessing.schema)
    assert next(piped).values.tolist() == [1100]


def test_thousands_among_hundreds_and_other_encodings_are_named(write):
    with pytest.raises(DataError, match=r"could be 1\.154 or 1154"):
        load(write("a\ty", [(950, "a"), ("1.154", "b")], mark="\t"), predict="y")
    with pytest.raises(DataError, match=r"'price' .* not UTF-8"):
        load(write("a,price,y", [(n % 3, f"€{n}.50", n % 2) for n in range(30)], encoding="cp1252"), predict="y")


@pytest.mark.parametrize(
    ("odd", "options", "codes"),
    [
        ([-127, 85], {}, [-127, 85]),
        ([6553.5, 6553.5], {}, [6553.5]),
        ([-200, -200], {}, [-200]),
        ([19.5, 19.5], {"missing": "19.50"}, []),
        ([0, 0], {}, None),
        ([2000, 2000], {}, None),
        ([-127, 85], {"missing": "none"}, None),
    ],
)
def test_error_codes_are_missing_values(write, odd, options, codes):
    values = (20 + NOISE[:300] + 0.0001).round(4)
    values[50::100], values[98::100] = odd
    path = write("v", values[:, None])
    dataset = load(path, **AHEAD, **options)
    assert [code for _, code in dataset.preprocessing.schema.codes] == (codes or [])
    assert all(f"{code:g}" in dataset.account.remarks[0] for code in codes or [])
    streamed = [row.values for row in read_rows(path, ["v"], schema=dataset.preprocessing.schema)]
    for read in dataset.train.x, dataset.train.y, inputs(path, dataset), streamed:
        assert np.isin(read, odd).any() == (codes is None)


def test_peaks_and_edge_pixels_are_no_codes(write):
    peaks = 10 + NOISE[:300] + 300 * (np.arange(300) % 50 == 20)
    pixels = np.where(np.arange(300) % 20, 0, np.resize([255, 255, 3, 9, 17, 20, 21, 30], 300))
    assert not load(write("v,pixel", zip(peaks, pixels, strict=True)), **AHEAD).preprocessing.schema.codes


@pytest.mark.parametrize("layout", ["stacked", "same times", "own times"])
def test_two_series_are_refused_until_one_is_chosen(write, layout):
    late = timedelta(seconds=7 * (layout == "own times"))
    rows = [(time, "in", v) for time, v in HOURLY] + [(time + late, "out", -v) for time, v in HOURLY]
    both = write("time,probe,v", rows if layout == "stacked" else sorted(rows))
    with pytest.raises(DataError, match="--where probe=in"):
        load(both, **AHEAD)
    dataset = load(both, **AHEAD, where="probe=out")
    assert dataset.train.x.max() == -1000 and inputs(both, dataset)[0][-1] == -1199
    assert len(load(both, **AHEAD, group="probe").train) == 2 * len(dataset.train)
    with pytest.raises(DataError, match="several series"):
        inputs(both, load(write("time,v", HOURLY, "one.csv"), **AHEAD))
    with pytest.raises(DataError, match="probe=attic"):
        load(both, **AHEAD, where="probe=attic")


def test_hours_beside_dates_and_changing_weather_are_one_series(write):
    rows = [(time.date(), time.hour, ["sun", "rain"][int(NOISE[n] > 0)], v) for n, (time, v) in enumerate(HOURLY)]
    assert len(load(write("date,hr,sky,v", rows), **AHEAD).train) == 191
    rows = [(time, "manual" if 50 < n < 150 else "auto", v) for n, (time, v) in enumerate(HOURLY)]
    assert len(load(write("time,mode,v", rows), **AHEAD).train) == 191


def test_series_that_only_two_columns_part(write):
    rows = [(time, store, item, v) for time, v in HOURLY[:50] for store in (1, 2) for item in (1, 2, 3)]
    path = write("time,store,item,v", rows)
    with pytest.raises(DataError, match="--where store=1 --where item=1"):
        load(path, **AHEAD)
    assert len(load(path, **AHEAD, where=("store=1", "item=1")).train) == 41


@pytest.mark.parametrize("time", [lambda row: row // 3, lambda row: row - 2 * (row > 500)], ids=["coarse", "set back"])
def test_a_noisy_column_parts_no_series(write, time):
    rows = [(time(row), round(20 * NOISE[row]), NOISE[-row]) for row in range(1000)]
    assert load(write("time,humidity,v", rows), **AHEAD).preprocessing.columns == ("v", "humidity")


def test_nights_that_every_sample_spans_are_no_gaps(write):
    path = write("time,v", [(96 * (row // 26) + row % 26, NOISE[row]) for row in range(520)])
    dataset = load(path, forecast="v", window=48, horizon=12)
    assert len(dataset.train) == 461 and len(inputs(path, dataset)) == 1


SPELLINGS = {
    "newest first": ("timestamp,v", HOURLY[::-1]),
    "shuffled": ("timestamp,v", [HOURLY[n * 37 % 200] for n in range(200)]),
    "resent": ("timestamp,v", [*HOURLY[:197], *HOURLY[196:]]),
    "a footer": ("timestamp,v", [*HOURLY, ["end of log"]]),
    "times of day": ("time,v", [(time.time(), v) for time, v in HOURLY[::-1]]),
    "two columns": ("Date,Time,v", [(f"{time:%m/%d/%Y}", f"{time:%H:%M}", v) for time, v in HOURLY[::-1]]),
    "words": ("when,v", [(f"{time:%a %b %d %I:%M:%S %p CET %Y}", v) for time, v in HOURLY[::-1]]),
    "compact": ("timestamp,v", [(f"{time:%Y%m%d%H%M}", v) for time, v in HOURLY[::-1]]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_time_puts_rows_in_order(write, spelling):
    model, path = load(write("timestamp,v", HOURLY, "clean.csv"), **AHEAD), write(*SPELLINGS[spelling])
    dataset = load(path, **AHEAD)
    assert inputs(path, model) == [list(range(1192, 1200))] and dataset.preprocessing.rate == model.preprocessing.rate
    np.testing.assert_array_equal(dataset.train.x, model.train.x)


def test_months_by_name(write):
    rows = [(f"{datetime(1980 + n // 12, n % 12 + 1, 1):%b %Y}", n) for n in range(50)]
    path = write("Month,v", rows[::-1])
    assert inputs(path, load(path, **AHEAD)) == [list(range(42, 50))]


def test_a_short_gap_is_bridged_and_a_long_one_ends_the_window(write, caplog):
    model = load(write("timestamp,v", HOURLY), **AHEAD)
    short = write("timestamp,v", HOURLY[:195] + HOURLY[197:])
    assert inputs(short, model) == [[1192, 1193, 1194, 1194, 1194, 1197, 1198, 1199]] and "line 197" in caplog.text
    long = write("timestamp,v", HOURLY[:185] + HOURLY[197:])
    with pytest.raises(DataError, match="line 187: jumps in time leave 3 rows"):
        inputs(long, model)
    assert load_samples(long, model.preprocessing, model.task).y.max() == 1184
    without_schema = replace(model, preprocessing=replace(model.preprocessing, schema=None))
    assert load_samples(long, without_schema.preprocessing, model.task).y.max() == 1199
    assert inputs(long, without_schema) == [[*range(1180, 1185), 1197, 1198, 1199]]


def test_weekends_and_coarse_clocks_lose_no_rows(write):
    days = [day for n in range(280) if (day := START + timedelta(days=n)).weekday() < 5]
    for times in days, [START + timedelta(seconds=n // 10) for n in range(200)]:
        dataset = load(write("time,v", zip(times, NOISE.round(), strict=False)), **AHEAD)
        assert dataset.train.y[:, 0].tolist() == NOISE.round()[8:199].tolist()


def test_another_rate_or_no_time_is_pointed_out(write, caplog):
    model = load(write("timestamp,v", HOURLY), **AHEAD)
    assert inputs(write("timestamp,v", HOURLY[::6]), model)[0][-2:] == [1192, 1198]
    assert inputs(write("v", [row[1:] for row in HOURLY]), model)[0][-1] == 1199
    assert "trained on one every 3.6e+03 s" in caplog.text and "no column 'timestamp'" in caplog.text


def test_training_settles_the_order_of_day_and_month(write):
    model = load(write("timestamp,v", [(f"{time:%m/%d/%Y %H:%M}", v) for time, v in HOURLY]), **AHEAD)
    rows = read_rows(io.StringIO("timestamp,v\n01/02/1970 00:00,1\n"), ["v"], schema=model.preprocessing.schema)
    assert next(rows).time == 86400
