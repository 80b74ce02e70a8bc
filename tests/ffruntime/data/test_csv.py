import csv
import io
import os
import tracemalloc
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.data import ReadOptions, hold_out, load_dataset, load_samples, read_inputs
from ffruntime.data.rows import read_rows
from ffruntime.errors import DataError, FFError

CLEAN = "length,mass,kind\n1.5,1200.25,cat\n-2.25,30,dog\n0.5,4.125,cat\n"
VALUES = [[1.5, 1200.25], [-2.25, 30], [0.5, 4.125]]
KIND = ReadOptions(predict=("kind",))
VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "sep=,\nMass\nSurvey of 2024, north,,\n\n" + CLEAN,
    "comments": "# " + CLEAN + "# end\n",
    "case and spaces": CLEAN.replace("length,mass,kind", " Length,MASS ,Kind").replace(",", ", "),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"').replace("-", "\u2212"),
    "repeated header": CLEAN.replace("dog\n", "dog\nlength,mass,kind\n"),
    "dates and numbers of rows": (
        ",day,length,mass,kind\n0,30.01.2024,1.5,1200.25,cat\n1,31.01.2024,-2.25,30,dog\n2,01.02.2024,0.5,4.125,cat"
    ),
}


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return tmp_path / "data.csv"

    return write


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_the_clean_file(write, variant):
    model = load_dataset(write(CLEAN), KIND)
    path = write(VARIANTS[variant])
    dataset = load_dataset(path, KIND)
    assert dataset.task.labels == ("cat", "dog")
    for samples in dataset.train, load_samples(path, model.preprocessing, model.task):
        assert samples.x[:, 0, 0].tolist() == VALUES and samples.y.tolist() == [0, 1, 0]
    assert [sample[0, 0].tolist() for _, sample in read_inputs(path, model.preprocessing)] == VALUES
    assert [row.values.tolist() for row in read_rows(path, ["length", "mass"])] == VALUES


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6, width=32), st.text('ab ,;"\n\t', max_size=6)), min_size=1, max_size=6),
    st.sampled_from([",.", ",,", ";.", ";,", "\t.", "\t,"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_reads_back(tmp_path_factory, rows, marks, quoting):
    path = tmp_path_factory.mktemp("written") / "log.csv"
    rows = [(0.5, ""), *rows]
    with path.open("w", newline="") as file:
        cells = [(repr(value).replace(".", marks[1]), note, 1) for value, note in rows]
        csv.writer(file, delimiter=marks[0], quoting=quoting).writerows([("level", "note", "unit"), *cells])
    assert [row.values[0] for row in read_rows(path, ["level"])] == [value for value, _ in rows]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, len(CLEAN)), st.text('019.,;-e"\n\0\t:/%x', max_size=8), st.integers(0, 30), st.booleans())
def test_damaged_tables_load_or_raise_our_error(tmp_path_factory, place, noise, lost, forecast):
    path = tmp_path_factory.mktemp("damaged") / "data.csv"
    path.write_text(CLEAN[:place] + noise + CLEAN[place + lost :])
    try:
        samples = load_dataset(path, ReadOptions(forecast="mass", window=1, horizon=1) if forecast else KIND).train
        assert np.isfinite(samples.x).all() and np.isfinite(samples.y).all()
    except FFError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ('mass,kind\n"1,200",cat\n30,dog\n', "utf-8", "line 2: 'mass' is '1,200', which could be 1.2 or 1200"),
        ("mass;kind\n1.200;cat\n30;dog\n", "utf-8", "could be 1.2 or 1200"),
        ("mass,kind\n1,5,cat\n2,5,dog\n", "utf-8", "cells of its header"),
        ("mass,kind,mass\n1,cat,2\n", "utf-8", "2 columns called 'mass'"),
        ("mass,sort\n1,cat\n", "utf-8", "no column 'kind'. Its columns are 'mass', 'sort'"),
        ("1,2,cat\n", "utf-8", "no header"),
        ("mass,kind\n1 kg,cat\n2 kg,dog\n3 kg,dog\n", "utf-8", "Move the unit"),
        ("mass,kind\n", "utf-8", "no rows"),
        ("", "utf-8", "empty"),
        (CLEAN, "utf-16", "CSV UTF-8"),
        (CLEAN.replace("dog", "émeu"), "cp1252", "CSV UTF-8"),
    ],
)
def test_messages_name_the_cause(write, text, encoding, cause):
    with pytest.raises(DataError, match=cause):
        load_dataset(write(text, encoding), KIND)


def test_bad_rows_and_totals_are_reported_and_left_out(write, caplog):
    text = CLEAN.replace("kind\n", "kind\ncm,g,name\n") + "7,,dog\n8,9,\nTotal,1234,\n"
    dataset = load_dataset(write(text + CLEAN), KIND)
    assert dataset.train.x[:, 0, 0].tolist() == VALUES * 2 and dataset.task.labels == ("cat", "dog")
    assert "3 row(s)" in caplog.text and "total" in caplog.text


def test_prediction_takes_columns_in_any_order_and_goes_past_a_bad_row(write):
    model = load_dataset(write(CLEAN), KIND)
    path = write("MASS,extra,Length\n2,a,1\n,b,3\n6,c,5\n")
    given = {}
    with pytest.raises(DataError, match="line 3: 'MASS' is empty"):
        for name, sample in read_inputs(path, model.preprocessing):
            given[name[-3:]] = sample.ravel().tolist()
    assert given == {"[0]": [1, 2], "[2]": [5, 6]}
    assert load_samples(path, model.preprocessing, model.task).y is None


@pytest.mark.parametrize(
    ("name", "values", "task", "outputs"),
    [
        ("y", [0, 1] * 20, None, ("0", "1")),
        ("y", [0, 1] * 20, "numbers", ()),
        ("y", np.arange(40) / 4, None, ()),
        ("y", np.arange(40) * 7, None, ()),
        ("label", np.arange(40) * 7, None, tuple(str(n * 7) for n in range(40))),
        ("y", [*range(100)] * 3, None, tuple(map(str, range(100)))),
        ("y", ["Walk", "walk ", "2"] * 9, None, ("2", "Walk")),
    ],
)
def test_classes_or_numbers(write, name, values, task, outputs):
    dataset = load_dataset(write(table(f"a,{name}", enumerate(values))), ReadOptions(predict=(name,), task=task))
    assert dataset.task.labels == outputs and len(dataset.train) == len(values)
    if not outputs:
        np.testing.assert_array_equal(dataset.train.y[:, 0], values)


def test_text_inputs_and_several_targets(write):
    rows = [(row, ["west", "east"][row % 2], row * 2, row / 2, -row) for row in range(9)]
    dataset = load_dataset(write(table("id,site,a,p,q", rows)), ReadOptions(predict=("Q", "p")))
    assert dataset.task.targets == ("q", "p") and dataset.train.y[3].tolist() == [-3, 1.5]
    assert (
        dataset.train.x[3].tolist() == dataset.preprocessing.sample({"site": "east", "a": 6}).tolist() == [[[6, 1, 0]]]
    )


@pytest.mark.parametrize("order", [1, -1])
def test_forecast_windows(write, order):
    rows = [(datetime(2024, 1, 1) + timedelta(seconds=2 * row), -row, row) for row in range(200)]
    path = write(table("when,other,load", rows[::order]))
    dataset = load_dataset(path, ReadOptions(forecast="LOAD", window=3, horizon=2))
    assert dataset.preprocessing.columns == ("load", "other") and dataset.preprocessing.rate == 0.5
    assert dataset.train.x[1].tolist() == [[[1, -1], [2, -2], [3, -3]]] and dataset.train.y[1].tolist() == [4, 5]
    train, validation = hold_out(dataset.train, 0.1, 0)
    assert train.y.max() + 1 == validation.x[:, 0, :, 0].min() and validation.y.max() == 199
    assert [sample[0, :, 0].tolist() for _, sample in read_inputs(path, dataset.preprocessing)] == [[197, 198, 199]]
    np.testing.assert_array_equal(load_samples(path, dataset.preprocessing, dataset.task).y, dataset.train.y)


def test_short_dropouts_are_bridged_and_long_ones_left_out(write, caplog):
    levels = [1, 2, "", 4, *["nan"] * 5, 10, 11, "end"]
    dataset = load_dataset(write(table("t,v", enumerate(levels))), ReadOptions(forecast="v", window=1, horizon=1))
    assert dataset.train.y.ravel().tolist() == [2, 2, 4, 4, 4, 4, 11] and "line 4" in caplog.text


def test_a_sensor_log_shares_no_row_between_its_splits(write):
    rows = [(row * 10 + 9000 * (row >= 450), row, ["idle", "walk", ""][row // 100 % 3]) for row in range(900)]
    path = write(table("time_ms,ax,label", rows))
    dataset = load_dataset(path, ReadOptions(predict=("label",), window=16))
    assert dataset.preprocessing.columns == ("ax",) and dataset.preprocessing.rate == 100
    windows = dataset.train.x[:, 0, :, 0]
    assert (windows // 100 % 3 == dataset.train.y[:, None]).all()
    assert not ((windows[:, 0] < 450) & (windows[:, -1] >= 450)).any()
    train, validation = hold_out(dataset.train, 0.2, 0)
    assert not set(train.x.ravel()) & set(validation.x.ravel()) and set(validation.y) == {0, 1}
    starts = [sample[0, 0, 0] for _, sample in read_inputs(path, dataset.preprocessing)]
    assert starts == [*range(0, 434, 16), 434, *range(450, 884, 16), 884]


def test_a_stream_reports_bad_rows_and_goes_on():
    lines = [
        "t,a,b",
        "0,1,2",
        "1,,2",
        "2,NaN,2",
        "3,1",
        '4,"1,2',
        "5,1,26,1,2",
        "7,1.2.3,2",
        "x,1,2",
        "9,1e99,2",
        "10,3,4",
    ]
    rows = list(read_rows(io.StringIO("\n".join(lines)), ["B", "a"], "t"))
    assert [row.line for row in rows] == list(range(2, 12))
    assert [bool(row.problem) for row in rows] == [False, *[True] * 8, False]
    assert rows[1].values[0] == 2 and np.isnan(rows[1].values[1]) and rows[3].values is None
    assert rows[-1].values.tolist() == [4, 3] and rows[-1].time == 10


@pytest.mark.parametrize("header", [b"value\n", b""])
def test_a_pipe_gives_each_row_as_it_arrives(header):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # Reading ahead would end the stream, rather than hang the test.
    with os.fdopen(reading) as source, os.fdopen(writing, "wb", 0) as sink:
        rows = read_rows(source, ["value"])
        for sent, value in (header + b"1.5\n", 1.5), (b"\xff\xfe\n", np.nan), (b"2\r\n", 2):
            sink.write(sent)
            np.testing.assert_array_equal(next(rows).values, [value])


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%d %b %Y %H:%M", "ms"],
)
def test_times_in_every_spelling(write, form):
    moments = [datetime(2024, 3, day, 15, 30, tzinfo=timezone.utc) for day in (11, 12, 13)]
    cells = [int(moment.timestamp() * 1000) if form == "ms" else moment.strftime(form) for moment in moments]
    rows = read_rows(write(table("when,v", [(cell, 1) for cell in cells])), ["v"], "when")
    assert [row.time for row in rows] == pytest.approx([moment.timestamp() for moment in moments], abs=1e-3)


def test_an_ambiguous_date_is_not_guessed(write):
    with pytest.raises(DataError, match="day or the month first"):
        list(read_rows(write("when,v\n01/02/2024,1\n"), ["v"], "when"))


def test_a_stream_runs_in_constant_memory(write):
    peaks = []
    for count in 2500, 25_000:
        path = write("t,v\n" + "1,2\n" * count)
        tracemalloc.start()
        assert sum(row.values[0] for row in read_rows(path, ["v"], "t")) == 2 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_names_and_labels_that_only_look_like_times_and_totals(write):
    rows = [(["poor", "average"][row % 2], row / 10, row * 3) for row in range(8)]
    path = write(table("grade,Time (s),t_out", rows))
    dataset = load_dataset(path, ReadOptions(predict=("grade",)))
    assert dataset.preprocessing.columns == ("t_out",) and len(list(read_inputs(path, dataset.preprocessing))) == 8
