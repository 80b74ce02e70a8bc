import json

import numpy as np
import pytest
from PIL import Image

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.data import ReadOptions, load_dataset, load_samples
from ffruntime.errors import DataError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing

GREY = Preprocessing("image", (8, 8, 1), "uint8")
PETS = Task(("cat", "dog"))


def save(folder, pattern, count=4, labels=PETS.labels):
    """Each picture is as bright as its class's number, so that a wrong label shows."""
    names = []
    for shade, label in enumerate(labels):
        for i in range(count):
            names.append(pattern.format(label=label, i=i, n=shade * count + i, who=("ann", "bo", "cy")[i % 3]))
            (folder / names[-1]).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), shade).save(folder / names[-1])
    return names


def sizes(folder, labels=PETS.labels, **options):
    """Of the three splits, once training and a model that exists have both read them rightly."""
    dataset = load_dataset(folder, ReadOptions(**options))
    assert dataset.task.labels == labels
    again = [load_samples(folder, GREY, dataset.task, split) for split in ("train", "test")]
    assert list(map(len, again)) == [len(dataset.train), len(dataset.test or dataset.validation or dataset.train)]
    splits = dataset.train, dataset.validation, dataset.test
    for samples in filter(None, [*splits, *again]):
        assert samples.y.tolist() == samples.x[:, 0, 0, 0].tolist()
    return [len(samples or ()) for samples in splits]


@pytest.mark.parametrize(
    "names",
    [
        ("train/{label}", "valid/{label}", "test/{label}"),
        ("Training Data/{label}", "Validation Data/{label}", "Testing Data/{label}"),
        ("seg_train/seg_train/{label}", "seg_val/seg_val/{label}", "seg_test/seg_test/{label}"),
        ("pets/trainSet/{label}", "pets/dev/{label}", "pets/test1/{label}"),
        ("train/images/{label}", "val/images/{label}", "eval/images/{label}"),
        ("{label}/train", "{label}/val", "{label}/test"),
    ],
)
def test_split_folders(tmp_path, names):
    for name, count in zip(names, (4, 2, 1), strict=True):
        save(tmp_path, name + "/{i}.png", count)
    assert sizes(tmp_path) == [8, 4, 2]


@pytest.mark.parametrize("labels", [("test_tube", "train"), ("bullet_train", "freight_train"), ("invalid", "valid")])
def test_classes_that_only_sound_like_splits(tmp_path, labels):
    save(tmp_path, "{label}/{i}.png", labels=labels)
    assert sizes(tmp_path, labels) == [8, 0, 0]


def test_what_lies_beside_the_splits_or_cannot_be_tested_is_named(tmp_path, caplog):
    save(tmp_path, "train/{label}/{i}.png")
    save(tmp_path, "val/{label}/{i}.png", 1, ("cat", "dog", "emu"))
    save(tmp_path, "test/test/{n}.png")
    save(tmp_path, "extra/{n}.png")
    assert sizes(tmp_path) == [8, 2, 0]
    assert all(words in caplog.text for words in ("'extra/0.png'", "'val/emu/0.png'", "test split, which have no"))


def test_a_lone_split_among_classes_is_not_taken_silently(tmp_path, caplog):
    save(tmp_path, "mine/{label}/{i}.png")
    save(tmp_path, "test/{label}/{i}.png")
    assert load_dataset(tmp_path).task.labels == ("mine", "test") and "Took 'test' as a class" in caplog.text


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("{label}.{i}.png", ("cat", "dog")),
        ("training/{label}.3r7u{i}.ingestion-5c4b-75x9x.png", ("class_1", "class_2")),
        ("images/{label}_{n:03}.png", ("cat", "great_dane")),
        ("{label}{i}.png", ("cat", "dog")),
        ("{label} ({i}).png", ("cat", "person")),
        ("{n:04}_{label}.png", ("cat", "dog")),
        ("{label}_2024-01-0{i}_12-00-00.png", ("swipe_left", "swipe_right")),
        ("{label}_{n}x{who}.png", ("cat", "dog")),
        ("{label}_{n}.png", ("0", "1")),
        ("subject{i}_{label}_1.png", ("cat", "dog")),
    ],
)
def test_labels_in_names(tmp_path, pattern, labels):
    save(tmp_path, pattern, labels=labels)
    assert sizes(tmp_path, labels) == [8, 0, 0]


@pytest.mark.parametrize(
    "pattern", ["{n}.png", "IMG_{n}.png", "170000000{i}.{n}.png", "{n}f2a.png", "frame_{n}.png", "not_{label}_{i}.png"]
)
def test_names_that_hold_no_label_of_the_model_leave_files_unlabelled(tmp_path, pattern):
    save(tmp_path, pattern)
    assert load_samples(tmp_path, GREY, Task(("cat", "dog", *"01234567"))).y is None
    if "label" not in pattern:
        with pytest.raises(DataError, match="have no labels"):
            load_dataset(tmp_path)


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{who}/{i}.png",
        "{label}/{who}_nohash_{i}.png",
        "{label}/{label}_{who}_{i}.png",
        "{label}_{who}_{i}.png",
        "{label}/{who}_jpg.rf.{n:x}.png",
    ],
)
def test_groups_by_subfolder_or_name(tmp_path, pattern):
    save(tmp_path, pattern, 6)
    groups = load_dataset(tmp_path).train.groups
    assert sizes(tmp_path) == [12, 0, 0] and np.bincount(groups).tolist() == [4, 4, 4]


def test_named_training_files_beside_more_test_files_without_labels(tmp_path):
    save(tmp_path, "train/{label}.{i}.png")
    save(tmp_path, "test1/{n}.png", 9)
    dataset = load_dataset(tmp_path)
    assert dataset.test is None and dataset.train.y.tolist() == load_samples(tmp_path, GREY, PETS, "train").y.tolist()


def test_splits_in_names(tmp_path):
    save(tmp_path, "{label}_train_{i}.png")
    save(tmp_path, "{label}_test_{i}.png", 1)
    assert sizes(tmp_path) == [8, 0, 2]


def test_numbered_folders_around_the_classes_are_not_taken_silently(tmp_path, caplog):
    save(tmp_path, "day{i}/{label}/1.png")
    assert load_dataset(tmp_path).task.outputs == 4 and "If their subfolders are the classes" in caplog.text


def test_a_name_with_two_possible_labels_is_not_taken_silently(tmp_path, caplog):
    save(tmp_path, "{label}_{who}_{i}.png", 6)
    load_dataset(tmp_path)
    assert "Took 'cat', 'dog' in the file names as classes, and 'ann', 'bo', 'cy' as groups" in caplog.text


def test_a_group_on_both_sides_of_the_users_split_is_named(tmp_path, caplog):
    save(tmp_path, "train/{label}/{who}/{i}.png")
    save(tmp_path, "test/{label}/{who}/{i}.png", 1)
    assert sizes(tmp_path) == [8, 0, 2] and "shares 'ann'" in caplog.text


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("labels.csv", "filename,label", "{n}.png,{label}"),
        ("labels.csv", "id;breed", "{n};{label}"),
        ("labels.txt", "", "images/{n}.png {label}"),
        ("images/_classes.csv", "filename, cat, dog", "{n}.png, {cat}, {dog}"),
        ("metadata.jsonl", "", '{{"file_name": "images/{n}.png", "label": "{label}"}}'),
        ("meta/all.csv", "path,fold,target,category", "C:\\pets\\{n}.png,{n},{dog},{label}"),
    ],
)
def test_labels_in_a_list(tmp_path, name, header, row):
    save(tmp_path, "images/{n}.png")
    rows = [row.format(n=n, label=PETS.labels[n // 4], cat=1 - n // 4, dog=n // 4) for n in range(8)]
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("\n".join([header, *reversed(rows)]))
    assert sizes(tmp_path) == [8, 0, 0]


def test_a_list_with_splits_groups_and_several_things_to_learn(tmp_path):
    save(tmp_path, "{n}.png")
    rows = [f"{n}.png,{PETS.labels[n // 4]},{n / 3:.2f},{'train' if n % 4 else 'test'},{n % 4}" for n in range(8)]
    (tmp_path / "all.csv").write_text("\n".join(["file,pet,mass,split,subject", *rows]))
    with pytest.raises(DataError, match=r"'pet', 'mass'.*--predict"):
        load_dataset(tmp_path)
    assert sizes(tmp_path, predict="pet") == [6, 0, 2]
    weighed = load_dataset(tmp_path, ReadOptions(predict="mass"))
    assert weighed.train.groups.tolist() == [0, 1, 2, 0, 1, 2]
    np.testing.assert_allclose(load_samples(tmp_path, GREY, weighed.task).y, [[0], [1.33]])


def test_each_split_has_its_list_and_the_same_names(tmp_path):
    for split, count in ("train", 4), ("test", 2):
        save(tmp_path, split + "/{n}.png", count)
        rows = (f"{n}.png,{PETS.labels[n // count]}" for n in range(2 * count))
        (tmp_path / f"{split}.csv").write_text("\n".join(["image,label", *rows]))
    assert sizes(tmp_path) == [8, 0, 4]


def test_a_file_with_two_labels_is_an_error(tmp_path):
    save(tmp_path, "{n}.png")
    (tmp_path / "labels.csv").write_text("file,label\n0.png,cat\n4.png,dog\n0.png,dog\n")
    with pytest.raises(DataError, match="one label"):
        load_dataset(tmp_path)


def test_listed_test_and_validation_files(tmp_path):
    save(tmp_path, "{label}/{i}.png")
    (tmp_path / "testing_list.txt").write_text("cat/0.png\ndog/0.png\ndog/1.png\n")
    (tmp_path / "validation_list.txt").write_text("cat/3.png\n")
    assert sizes(tmp_path) == [4, 1, 3]


def test_a_list_that_numbers_the_class_folders_leaves_them_their_names(tmp_path):
    names = save(tmp_path, "{label}/{i}.png")
    (tmp_path / "train.txt").write_text("".join(f"{name} {n // 4}\n" for n, name in enumerate(names) if n % 4))
    (tmp_path / "val.txt").write_text("cat/0.png 0\ndog/0.png 1\n")
    assert sizes(tmp_path) == [6, 2, 0]


def test_edge_impulses_list_outranks_the_names(tmp_path):
    files = [
        {"path": name, "category": "training" if n % 4 else "testing", "label": {"type": "label", "label": label}}
        for n, name in enumerate(save(tmp_path, "{who}.{n}.png"))
        for label in [PETS.labels[n // 4]]
    ]
    (tmp_path / "info.labels").write_text(json.dumps({"version": 1, "files": files}))
    assert sizes(tmp_path) == [6, 0, 2]
    files[0]["boundingBoxes"] = [{"label": "cat"}]
    (tmp_path / "info.labels").write_text(json.dumps({"version": 1, "files": files}))
    with pytest.raises(DataError, match="marks objects"):
        load_dataset(tmp_path)
