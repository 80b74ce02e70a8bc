import json

import numpy as np
import pytest

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.data import ReadOptions, hold_out, load_dataset, load_samples, read_inputs
from ffruntime.errors import DataError

LEVELS = {"tap": 10, "wave": 20}


def motion(label, count):
    """A gesture's readings lie around its level, so that a wrong label shows."""
    return (LEVELS[label] + np.random.default_rng(count).normal(0, 0.3, (count, 2))).round(3)


def rows(label, count=40, more=""):
    return [f"{10 * i},{x},{y}{more}" for i, (x, y) in enumerate(motion(label, count))]


def write(path, lines, header="timestamp,ax,ay"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *lines]) + "\n")


def read(source, **options):
    """The data set, once training and a model that exists have both read it rightly."""
    dataset = load_dataset(source, ReadOptions(**options))
    assert dataset.task.labels == ("tap", "wave") and dataset.preprocessing.columns == ("ax", "ay")
    again = load_samples(source, dataset.preprocessing, dataset.task, "train")
    np.testing.assert_array_equal(again.x[:], dataset.train.x[:])
    for samples in filter(None, [dataset.train, dataset.test, again]):
        assert np.abs(samples.x[:] - 10 * (1 + samples.y[:, None, None, None])).max() < 2
    return dataset


@pytest.mark.parametrize("pattern", ["{label}/{i}.csv", "training/{label}.{i}f.csv", "{label}_{i}.txt"])
def test_a_file_per_sample(tmp_path, pattern):
    for label in LEVELS:
        for i in range(5):
            write(tmp_path / pattern.format(label=label, i=i), rows(label))
    (tmp_path / "README.txt").write_text("Ten gestures.")
    dataset = read(tmp_path)
    assert dataset.train.x.shape == (10, 1, 40, 2) and dataset.train.groups is None
    answers = dict(read_inputs(tmp_path, dataset.preprocessing))
    np.testing.assert_array_equal(answers[str(tmp_path / pattern.format(label="wave", i=4))], dataset.train.x[9])
    assert len(answers) == 10


def test_a_file_per_class_in_which_blank_lines_part_gestures_of_any_length(tmp_path, caplog):
    for label in LEVELS:
        write(tmp_path / f"{label}.csv", [row for n in (36, 40, 38, 3, 30) for row in (*rows(label, n), "")])
    dataset = read(tmp_path)
    assert dataset.train.x.shape == (8, 1, 40, 2) and "Left out 2 recording(s)" in caplog.text
    held_still = np.pad(motion("tap", 36), [(2, 2), (0, 0)], "edge")
    np.testing.assert_allclose(dataset.train.x[0, 0], held_still, atol=1e-5)
    write(tmp_path / "one.txt", rows("tap", 36))
    ((_, sample),) = read_inputs(tmp_path / "one.txt", dataset.preprocessing)
    np.testing.assert_array_equal(sample, dataset.train.x[0])


@pytest.mark.parametrize("pattern", ["{label}/wearer{i}/1.csv", "subject{i}/{label}.csv", "{label}_user{i}_1.csv"])
def test_long_recordings_are_cut_and_their_wearers_are_the_groups(tmp_path, pattern):
    for label in LEVELS:
        for i in range(4):
            write(tmp_path / pattern.format(label=label, i=i), rows(label, 600))
    dataset = read(tmp_path)
    train, validation = hold_out(dataset.train, 0.2, 0)
    assert dataset.preprocessing.shape == (1, 128, 2) and read(tmp_path, window=50).preprocessing.shape[1] == 50
    assert (len(set(train.groups)), len(set(validation.groups)), set(validation.y)) == (3, 1, {0, 1})
    assert len(list(read_inputs(tmp_path / pattern.format(label="tap", i=0), dataset.preprocessing))) == 5


def test_a_long_recording_among_gestures_becomes_windows(tmp_path):
    write(tmp_path / "tap/all.csv", rows("tap", 200))
    for i in range(6):
        write(tmp_path / f"wave/{i}.csv", rows("wave"))
    assert np.bincount(read(tmp_path).train.y).tolist() == [33, 6]


def test_a_column_that_repeats_the_label_is_no_input(tmp_path):
    for number, label in enumerate(LEVELS):
        for i in range(3):
            write(tmp_path / f"{label}/{i}.csv", rows(label, more=f",{number}"), "timestamp,ax,ay,kind")
    assert "kind" not in read(tmp_path).preprocessing.columns


def test_edge_impulses_json_and_csv_hold_the_same(tmp_path):
    for label in LEVELS:
        for i, split in enumerate(["training"] * 3 + ["testing"]):
            write(tmp_path / f"csv/{split}/{label}.{i}.csv", rows(label))
            sensors = [{"name": name, "units": "m/s2"} for name in ("ax", "ay")]
            payload = {"interval_ms": 10, "sensors": sensors, "values": motion(label, 40).tolist()}
            (tmp_path / "json" / split).mkdir(parents=True, exist_ok=True)
            (tmp_path / f"json/{split}/{label}.{i}.json").write_text(json.dumps({"payload": payload}))
    datasets = read(tmp_path / "json"), read(tmp_path / "csv")
    for dataset in datasets:
        assert dataset.preprocessing.rate == 100 and len(dataset.test) == 2
        for name in "json/testing/tap.3.json", "csv/testing/tap.3.csv":
            ((_, sample),) = read_inputs(tmp_path / name, dataset.preprocessing)
            np.testing.assert_array_equal(sample, datasets[0].test.x[0])
    (tmp_path / "json/testing/tap.3.json").write_text("{}")
    with pytest.raises(DataError, match=r"tap\.3\.json: it lacks a payload"):
        load_dataset(tmp_path / "json")


def test_recordings_whose_labels_are_in_a_list(tmp_path):
    names = [(f"{10 * number}.csv", label) for number, label in enumerate([*LEVELS] * 3)]
    for name, label in names:
        write(tmp_path / name, rows(label))
    write(tmp_path / "labels.csv", map(",".join, names), "file,gesture")
    dataset = read(tmp_path, predict="gesture")
    assert (
        len(dataset.train) == len(read(tmp_path).train) == len(list(read_inputs(tmp_path, dataset.preprocessing))) == 6
    )


def test_several_logs_with_a_label_column(tmp_path):
    paths = [tmp_path / f"logs/subject{i}/{day}.csv" for i in range(3) for day in ("monday", "friday")]
    for path, label in zip(paths, [*LEVELS] * 3, strict=True):
        write(path, rows(label, 100, f",{label}"), "timestamp,ax,ay,label")
    for source in tmp_path / "logs", paths:
        dataset = read(source, predict="label", window=20)
        assert len(set(dataset.train.groups)) == 3
    write(tmp_path / "new/wave/1.csv", rows("wave"))
    assert set(load_samples(tmp_path / "new", dataset.preprocessing, dataset.task).y) == {1}
    assert load_samples(tmp_path / "new/wave", dataset.preprocessing, dataset.task).y is None


def test_tables_that_are_named_for_their_splits(tmp_path):
    for name, count in ("train", 30), ("valid", 10), ("test", 5):
        lines = [f"{x},{y},{label}" for label in LEVELS for x, y in motion(label, count)]
        write(tmp_path / f"data_{name}.csv", lines, "ax,ay,label")
    dataset = read(tmp_path, predict="label")
    assert [len(dataset.train), len(dataset.validation), len(dataset.test)] == [60, 20, 10]
    assert len(load_samples(tmp_path / "data_test.csv", dataset.preprocessing, dataset.task, "train")) == 10
