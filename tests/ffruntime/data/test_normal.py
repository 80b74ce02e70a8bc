"""Reading data for `--task anomaly`, as users have it."""

import numpy as np
import pytest
import soundfile

from ffruntime.data import ReadOptions, dataset_from, load_dataset, load_samples, read_inputs
from ffruntime.errors import DataError, OptionError
from machines import RATE, hum, room, write_cloth, write_log

NAMES = ["temperature", "pressure", "valve"]


def read(source, **options):
    return load_dataset(source, ReadOptions(task="anomaly", **options))


def labels_in(source, dataset):
    return load_samples(source, dataset.preprocessing, dataset.task).y.tolist()


def test_data_of_one_class_is_told_of_the_task(tmp_path):
    log = write_log(tmp_path / "log.csv", room(1, 0), NAMES, 600, state=["ok"] * 144)
    flat, nested = write_cloth(tmp_path / "flat", 3, 0), write_cloth(tmp_path / "set/good", 3, 0).parent
    for source, options in (flat, {}), (nested, {}), (log, {}), (log, {"predict": "state"}):
        with pytest.raises((DataError, OptionError), match="--task anomaly"):
            load_dataset(source, ReadOptions(**options))


def test_a_model_without_labels_is_evaluated_by_the_usual_words(tmp_path):
    dataset = read(write_cloth(tmp_path / "flat", 3, 0))
    assert dataset.task.labels == ("normal",) and dataset.train.y is None
    write_cloth(tmp_path / "test/OK", 2, 1), write_cloth(tmp_path / "test/torn", 1, 2)
    assert labels_in(tmp_path / "test", dataset) == [0, 0, 1]
    assert labels_in(write_cloth(tmp_path / "faults", 2, 3), dataset) == [1, 1]


def test_several_classes_need_the_normal_one_named(tmp_path):
    write_cloth(tmp_path / "blue", 2, 0), write_cloth(tmp_path / "red", 1, 1)
    with pytest.raises(DataError, match="--normal blue"):
        read(tmp_path)
    with pytest.raises(OptionError, match="one of 'blue', 'red'"):
        read(tmp_path, normal="green")
    assert read(tmp_path, normal="Red").train.y.tolist() == [1, 1, 0]
    assert read(tmp_path, group="blue").train.y is None


def test_names_are_labels_only_if_one_says_normal(tmp_path):
    for name in "day_1", "day_2", "night_1", "night_2":
        soundfile.write(tmp_path / f"{name}.wav", hum(1, 0), RATE)
    assert read(tmp_path).train.y is None
    assert set(read(tmp_path, normal="night").train.y) == {0, 1}
    for path in tmp_path.glob("day*"):
        path.rename(tmp_path / path.name.replace("day", "healthy"))
    with pytest.raises(DataError, match="--normal healthy"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("column", "cells", "options"),
    [("anomaly", (0.0, 1.0), {"normal": 0}), ("state", ("run", "jam"), {"normal": "run"})],
)
def test_a_column_of_labels_is_found_and_is_no_input(tmp_path, column, cells, options):
    marks = {column: [cells[row >= 200] for row in range(288)], "changepoint": [int(row == 200) for row in range(288)]}
    dataset = read(log := write_log(tmp_path / "log.csv", room(2, 0), NAMES, 600, **marks), **options)
    assert dataset.preprocessing.columns == tuple(NAMES) and dataset.preprocessing.shape == (1, 12, 3)
    assert labels_in(log, dataset) == [0] * 189 + [1] * 77


def test_a_zero_with_a_decimal_comma_is_normal(tmp_path):
    marks = ["0.0"] * 200 + ["1.0"] * 88
    log = write_log(tmp_path / "log.csv", room(2, 0), NAMES, 600, anomaly=marks)
    log.write_text(log.read_text().replace(",", ";").replace(".", ","))
    assert labels_in(log, read(log, normal=0)) == [0] * 189 + [1] * 77


def test_a_column_of_labels_is_not_taken_for_folders(tmp_path):
    with pytest.raises(DataError, match=r"--normal jam\.$"):
        read(write_log(tmp_path / "log.csv", room(1, 0), NAMES, 600, label=["run"] * 100 + ["jam"] * 44))


def test_labels_may_first_appear_in_the_test_file(tmp_path):
    dataset = read(write_log(tmp_path / "log.csv", room(1, 0), NAMES, 600))
    test = write_log(tmp_path / "later.csv", room(1, 1), NAMES, 600, fault=[0] * 100 + [1] * 44)
    assert labels_in(test, dataset) == [0] * 89 + [1] * 33
    assert len(list(read_inputs(test, dataset.preprocessing))) == 12


def test_rows_without_a_clock_are_a_log_only_if_they_follow_each_other(tmp_path):
    signal, cases = np.column_stack([hum(3, 0), hum(3, 1)]), np.random.default_rng(0).normal(size=(12_000, 2))
    for values, shape in (signal, (1, 256, 2)), (cases, (1, 1, 2)):
        np.savetxt(tmp_path / "data.csv", values, "%.4f", ",", header="a,b", comments="")
        assert read(tmp_path / "data.csv").preprocessing.shape == shape
    assert read(tmp_path / "data.csv", window=20).preprocessing.shape == (1, 20, 2)


def test_all_of_a_sound_counts_and_so_does_its_loudness(tmp_path):
    soundfile.write(tmp_path / "pump.wav", np.concatenate([hum(6, 0), hum(6, 1, level=0.001)]), RATE, "FLOAT")
    dataset = read(tmp_path / "pump.wav")
    levels = 120 * dataset.train.x[:].mean(axis=(1, 2, 3))
    assert len(levels) == 45 and levels[0] - levels[-1] == pytest.approx(40, abs=1)
    names = [name for name, _ in read_inputs(tmp_path / "pump.wav", dataset.preprocessing)]
    assert len(names) == 12 and names[1].endswith("pump.wav[1.00s:2.00s]")


def test_an_arrays_long_rows_are_windows_unless_its_columns_differ():
    windows, columns = hum(4.1, 0).reshape(40, 410), np.random.default_rng(0).normal(np.arange(400), 9, (40, 400))
    kinds = [dataset_from(x, None, ReadOptions(task="anomaly")).preprocessing.kind for x in (windows, columns)]
    assert kinds == ["series", "table"]


def test_a_model_of_arrays_does_not_ask_for_the_csv_that_it_refuses(tmp_path):
    dataset = dataset_from(hum(4.1, 0).reshape(40, 410), None, ReadOptions(task="anomaly"))
    with pytest.raises(DataError, match=r"takes a \.npy or \.npz"):
        list(read_inputs(write_log(tmp_path / "log.csv", room(1, 0), NAMES, 600), dataset.preprocessing))


def test_normal_is_only_for_anomalies():
    with pytest.raises(OptionError, match="Add --task anomaly"):
        dataset_from(np.zeros((4, 2)), [0, 0, 1, 1], ReadOptions(normal="0"))
