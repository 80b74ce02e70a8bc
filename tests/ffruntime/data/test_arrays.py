import gzip
import hashlib
import io
import struct
import sys
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.base import limits
from ffruntime.data import (
    ReadOptions,
    Samples,
    dataset_from,
    hold_out,
    load_dataset,
    load_samples,
    read_inputs,
    samples_from,
)
from ffruntime.data.layouts import builtin
from ffruntime.errors import DataError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)
LABELS = np.arange(12) % 3
PREPROCESSING = Preprocessing("image", (6, 8, 3), "uint8", most_taps=4)
PETS = Task(labels=("cat", "dog", "emu"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ffedge"


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def cifar_batch(images, labels):
    return b"".join(
        bytes([label]) + image.transpose(2, 0, 1).tobytes() for image, label in zip(images, labels, strict=True)
    )


def test_digits():
    digits = load_dataset("digits")
    assert digits.train.x.shape == (1442, 8, 8, 1) and digits.train.x.max() == 255 and len(digits.test) == 355
    assert np.ptp(np.bincount(digits.test.y)) <= 2
    np.testing.assert_array_equal(load_samples("digits", digits.preprocessing, digits.task).x, digits.test.x)


def test_digits_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(DataError, match="pip install scikit-learn"):
        load_dataset("digits")


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx(tmp_path, suffix, pack):
    for split, rows in ("train", slice(9)), ("t10k", slice(9, 12)):
        (tmp_path / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(IMAGES[rows, :, :, 0])))
        (tmp_path / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS[rows])))
    dataset = load_dataset(tmp_path)
    assert dataset.preprocessing.kind == "image" and dataset.train.y.tolist() == LABELS[:9].tolist()
    np.testing.assert_array_equal(dataset.test.x, IMAGES[9:, :, :, :1])


def test_cifar_is_downloaded_once_and_checked(tmp_path, cache, monkeypatch):
    images = np.random.default_rng(1).integers(0, 256, (3, 32, 32, 3), np.uint8)
    files = {"data_batch_1.bin": cifar_batch(images[:2], [1, 0]), "test_batch.bin": cifar_batch(images[2:], [1])}
    source = tmp_path / "cifar.tar.gz"
    with tarfile.open(source, "w:gz") as archive:
        for name, content in (files | {"batches.meta.txt": b"ship\nfrog\n\n"}).items():
            member = tarfile.TarInfo(f"batches/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.chdir(tmp_path)

    monkeypatch.setitem(builtin.DOWNLOADS, "cifar10", {source.as_uri(): "0" * 32})
    with pytest.raises(DataError, match="checksum"):
        load_dataset("cifar10")
    assert not list(cache.iterdir())

    monkeypatch.setitem(builtin.DOWNLOADS, "cifar10", {source.as_uri(): hashlib.md5(source.read_bytes()).hexdigest()})
    load_dataset("cifar10")
    source.unlink()
    dataset = load_dataset("cifar10")
    assert dataset.task.labels == ("ship", "frog") and dataset.train.y.tolist() == [1, 0]
    np.testing.assert_array_equal(dataset.train.x, images[:2])

    monkeypatch.setitem(builtin.DOWNLOADS, "mnist", {source.as_uri(): ""})
    with pytest.raises(DataError, match="Cannot download mnist"):
        load_dataset("mnist")


@pytest.mark.parametrize("x", [IMAGES, IMAGES / 255, IMAGES.transpose(0, 3, 1, 2), np.asfortranarray(IMAGES * 1.0)])
@pytest.mark.parametrize("y", [LABELS, LABELS[:, None] * 1.0, np.eye(3)[LABELS], np.array([b"0", b"1", b"2"])[LABELS]])
def test_npz_in_every_layout(tmp_path, x, y):
    np.savez_compressed(tmp_path / "set.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    dataset = load_dataset(tmp_path / "set.npz")
    assert dataset.preprocessing == PREPROCESSING and dataset.task.labels == ("0", "1", "2")
    assert dataset.train.y.tolist() == LABELS.tolist() and dataset.train.y.dtype == np.int64
    np.testing.assert_array_equal(dataset.train.x, IMAGES)
    assert len(load_samples(tmp_path / "set.npz", PREPROCESSING, PETS)) == 2
    assert len(load_samples(tmp_path / "set.npz", PREPROCESSING, PETS, "train")) == 12


@pytest.mark.parametrize(
    ("shape", "kind", "sample"),
    [
        ((5,), "table", (1, 1, 5)),
        ((50, 3), "series", (1, 50, 3)),
        ((3, 50), "series", (1, 50, 3)),
        ((6, 8, 3), "array", (6, 8, 3)),
        ((2, 6, 8), "array", (6, 8, 2)),
    ],
)
def test_numbers_keep_their_values(shape, kind, sample):
    x = np.random.default_rng(0).normal(size=(12, *shape)).astype(np.float32)
    dataset = dataset_from(x, x.reshape(12, -1)[:, :2])
    assert (dataset.preprocessing.kind, dataset.preprocessing.shape) == (kind, sample)
    assert dataset.task.targets == ("y0", "y1") and dataset.train.y.shape == (12, 2)
    expected = np.moveaxis(x, 1, -1) if shape[0] < 4 else x
    np.testing.assert_array_equal(dataset.train.x.squeeze(), expected)


def test_a_dark_frame_keeps_the_scale_of_its_set():
    x = IMAGES.astype(float)
    x[0] = 1
    assert dataset_from(x, LABELS).train.x[0].max() == 1


def test_a_map_style_dataset_of_pictures():
    class Pets:
        classes = PETS.labels

        def __len__(self):
            return 12

        def __getitem__(self, index):
            return Image.fromarray(IMAGES[index]), LABELS[index]

    dataset = dataset_from(Pets())
    assert dataset.task == PETS and dataset.train.y.tolist() == LABELS.tolist()
    np.testing.assert_array_equal(dataset.train.x, IMAGES)
    assert dataset_from(Pets(), options=ReadOptions(input_size=5)).train.x.shape == (12, 5, 5, 3)


@pytest.mark.parametrize(
    ("known", "labels", "expected"),
    [
        (PETS.labels, ["emu", "Cat"], [2, 0]),
        (PETS.labels, [2, 0], [2, 0]),
        (PETS.labels, ["dog", 2], [1, 2]),
        (("1", "2", "3"), [3, 1], [2, 0]),
        (("10", "20"), [1, 0], [1, 0]),
        (("1", "2", "3"), [0, 1], None),
        (PETS.labels, ["yak", "cat"], None),
        (PETS.labels, [3, 0], None),
        (PETS.labels, [-1, 0], None),
    ],
)
def test_labels_match_by_name_and_then_by_index(known, labels, expected):
    if expected:
        assert samples_from(IMAGES[:2], labels, PREPROCESSING, Task(known)).y.tolist() == expected
    else:
        with pytest.raises(DataError, match=f"It knows '{known[0]}'"):
            samples_from(IMAGES[:2], labels, PREPROCESSING, Task(known))


def test_frames_in_memory_without_labels():
    samples = samples_from((frame[:, :, ::-1] for frame in IMAGES), None, PREPROCESSING, PETS, "bgr")
    assert samples.y is None
    np.testing.assert_array_equal(samples.x, IMAGES)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES}, "no labels"),
        ({"x": IMAGES, "y": LABELS[:5]}, "12 samples but 5 labels"),
        ({"x": IMAGES, "y": LABELS * 0}, "at least two"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "never unpickled"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "no samples"),
        ({"x": np.full((12, 2), np.nan), "y": LABELS}, "NaN"),
        ({"pictures": IMAGES, "names": LABELS}, "'pictures', 'names'"),
    ],
)
def test_unusable_npz(tmp_path, arrays, cause):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        load_dataset(tmp_path / "set.npz")


def test_a_header_that_claims_too_much_is_refused_at_once(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**9)})
    with pytest.raises(DataError, match="GB"):
        load_dataset(tmp_path / "set.npz")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(["npz", "idx"]), st.integers(0, 2**16), st.binary(max_size=3), st.booleans())
def test_damaged_archives_load_or_raise_a_data_error(tmp_path_factory, form, place, noise, truncate):
    source = tmp_path_factory.mktemp("damaged")
    if form == "npz":
        source = path = source / "set.npz"
        np.savez(path, x=IMAGES[:3, :, :, :1], y=LABELS[:3])
    else:
        path = source / "train-images-idx3-ubyte"
        path.write_bytes(idx(IMAGES[:3, :2, :2, 0]))
        (source / "train-labels-idx1-ubyte").write_bytes(idx(LABELS[:3]))
    content = path.read_bytes()
    place %= len(content)
    path.write_bytes(content[:place] + noise + (b"" if truncate else content[place + len(noise) :]))
    try:
        assert len(load_dataset(source).train) == 3
    except DataError as error:
        assert "\n" not in str(error)


def test_a_large_set_stays_on_disk(tmp_path, monkeypatch):
    x = np.random.default_rng(0).integers(0, 256, (6000, 3, 32, 32), np.uint8)
    np.savez(tmp_path / "set.npz", x=x, y=np.arange(6000) % 2)
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 1 << 20)
    tracemalloc.start()
    train, validation = hold_out(load_dataset(tmp_path / "set.npz").train, 0.1, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * 0.6
    assert train.x.shape == (5400, 32, 32, 3) and train.x[np.array([5, 1])].shape == (2, 32, 32, 3)
    assert train.x[:].sum() + validation.x[:].sum() == x.sum()


def test_arrays_for_prediction(tmp_path):
    np.save(tmp_path / "one.npy", IMAGES[0].transpose(2, 0, 1))
    np.savez(tmp_path / "many.npz", IMAGES[:2])
    ((name, sample),) = read_inputs(tmp_path / "one.npy", PREPROCESSING)
    many = dict(read_inputs(tmp_path / "many.npz", PREPROCESSING))
    assert name.endswith("one.npy") and list(many) == [f"{tmp_path}/many.npz[{index}]" for index in (0, 1)]
    np.testing.assert_array_equal([sample, *many.values()], IMAGES[[0, 0, 1]])


def test_hold_out_is_stratified_and_seeded():
    y = np.repeat([0, 1, 2, 3], [200, 20, 2, 1])
    samples = Samples(np.arange(len(y)), y)
    train, validation = hold_out(samples, 0.1, 0)
    assert np.bincount(validation.y, minlength=4).tolist() == [20, 2, 1, 0]
    assert sorted([*train.x, *validation.x]) == samples.x.tolist()
    assert hold_out(samples, 0.1, 0)[1].x.tolist() == validation.x.tolist() != hold_out(samples, 0.1, 1)[1].x.tolist()


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 9), st.integers(2, 5), st.booleans(), st.integers(0, 99))
def test_groups_stay_on_one_side(count, classes, shared, seed):
    y = np.arange(classes).repeat(count * 4)
    groups = np.arange(len(y)) // 4 % (count if shared else len(y))
    train, validation = hold_out(Samples(y, y, groups), 0.2, seed)
    assert not set(train.groups) & set(validation.groups)
    assert set(train.y) == set(validation.y) == set(y)


def test_a_class_that_is_one_group_is_split_only_as_a_last_resort(caplog):
    y = np.repeat([0, 1], 10)
    assert hold_out(Samples(y, y, np.arange(20).clip(max=10) // 5), 0.2, 0)[1].y.tolist() == [0] * 5
    assert not caplog.text
    assert hold_out(Samples(y, y, y), 0.2, 0)[1].y.tolist() == [0, 0, 1, 1] and "flatter" in caplog.text


@pytest.mark.parametrize("suffix", ["", "_train"])
def test_an_npz_names_its_groups(tmp_path, suffix):
    path, arrays = tmp_path / "set.npz", {f"x{suffix}": IMAGES, f"groups{suffix}": np.repeat(["a", "b", "c"], 4)}
    expected = [0] * 4 + [1] * 4 + [2] * 4
    np.savez(path, **arrays)
    assert load_samples(path, PREPROCESSING, PETS, "train").groups.tolist() == expected
    np.savez(path, **arrays, **{f"y{suffix}": LABELS})
    assert load_samples(path, PREPROCESSING, PETS, "train").groups.tolist() == expected
    assert load_dataset(path).train.groups.tolist() == expected
    np.savez(path, x=IMAGES, y=LABELS, groups=[1, 2])
    with pytest.raises(DataError, match="12 samples, but `groups` has the shape"):
        load_dataset(path)


@pytest.mark.parametrize("arrays", [{"x": IMAGES, "answers": LABELS}, {"x_test": IMAGES, "y_test": LABELS}])
def test_errors_name_a_file_that_came_in_a_tuple(tmp_path, arrays):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(DataError) as caught:
        load_samples((str(tmp_path / "set.npz"),), PREPROCESSING, PETS, "train")
    assert str(caught.value).startswith(f"{tmp_path / 'set.npz'} has ")
