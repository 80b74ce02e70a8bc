"""Cells are read by the range that their column had in training."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.data import ReadOptions, load_dataset, load_samples, read_inputs
from ffruntime.forecast.rows import predict_rows

WARM = [f"{value:.1f}".replace(".", ",") for value in np.random.default_rng(0).uniform(15, 25, 60)]


@pytest.fixture
def write(tmp_path):
    def write(cells, name="T [°C]", targets="ab"):
        rows = [f"{cell};{targets[row * len(targets) // len(cells)]}" for row, cell in enumerate(cells)]
        (tmp_path / "data.csv").write_text("\n".join([f"{name};y", *rows, ""]), "utf-8")
        return tmp_path / "data.csv"

    return write


@pytest.fixture(params=["predict", "stream", "pipe"])
def read(request, write, caplog):
    """The last value of each sample that a model of the `trained` cells is given."""

    def read(trained, cells, name="T [°C]", **options):
        sample = load_dataset(write(trained), ReadOptions(predict="y", inputs="T [°C]", **options)).preprocessing
        path = write(cells, name)
        caplog.clear()
        if request.param == "predict":
            samples = [x for _, x in read_inputs(path, sample)]
        else:
            source = path if request.param == "stream" else io.StringIO(path.read_text("utf-8"))
            model = SimpleNamespace(preprocessing=sample, predict=sample.sample)
            samples = [x for _, x, _ in predict_rows(model, source) if x is not None]
        return [round(float(x.ravel()[-1]), 3) for x in samples]

    return read


@pytest.mark.parametrize(
    ("trained", "options", "cells", "values"),
    [
        (WARM, {"decimal": ","}, ["15.036", "1.036"], [15.036, 1.036]),
        (["1,100", "1,900"] * 9, {"decimal": "."}, ["1,200", "1.300"], [1200, 1300]),
        (["40,5", "70"] * 9, {}, ["51,0 %", "52%"], [51, 52]),
        (["0,4", "0,7"] * 9, {}, ["51 %"], [0.51]),
        (["40%", "250%"] * 9, {}, ["51%", "200%"], [0.51, 2]),
        (WARM, {}, ["24,4 °C", "20°C"], [24.4, 20]),
    ],
)
def test_the_reading_that_fits_is_taken(read, caplog, trained, options, cells, values):
    assert read(trained, cells, **options) == values
    assert not any(record.message.startswith("Took") for record in caplog.records)


def test_two_readings_that_fit_get_one_message(read, caplog):
    assert read(["0", "1,000"] * 9, ["2,500", "1,500"], decimal=".") == [2500, 1500]
    assert caplog.text.count("could be") == 1 and "2.5 or 2500" in caplog.text


def test_a_unit_may_stand_in_other_brackets(read):
    assert read(WARM, ["20,5"], name="t(°C)") == [20.5]


@pytest.mark.parametrize("code", ["-999", "85", "6553,5"])
def test_a_new_error_code_in_the_last_row_repeats_the_reading(read, code):
    assert read(WARM, ["20", "21", "22", code], window=4) == [22]


def test_a_new_level_may_pass_through_a_code(read):
    assert read(WARM, ["98,7", "99,9", "99"]) == [98.7, 99.9, 99]


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("cell", ["20400", "0,2"])
def test_another_unit_gets_one_warning(read, caplog, window, cell):
    assert set(read(["10", "25"] * 9, [cell] * 6, window=window)) == {float(cell.replace(",", "."))}
    (message,) = caplog.messages
    assert f"'T [°C]' is {cell.replace(',', '.')}, and in training it ran from 10 to 25" in message


def test_targets_have_ranges_and_a_model_without_a_schema_has_none(write, caplog):
    model = load_dataset(write(WARM, targets=WARM), ReadOptions(predict="y", decimal=","))
    samples = load_samples(write(["20", "21"], targets=["15.036", "16.500"]), model.preprocessing, model.task)
    np.testing.assert_allclose(samples.y.ravel(), [15.036, 16.5])
    old = replace(model.preprocessing, schema=None)
    assert [x.item() for _, x in read_inputs(write(["-999", "50%"]), old)] == [-999, 0.5] and not caplog.text
