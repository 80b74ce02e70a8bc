"""Arrays on disk: their content, the memory that they take, and a disk that fails."""

import errno
import tracemalloc

import numpy as np
import pytest

from ffruntime.base import limits
from ffruntime.data import ReadOptions, load_dataset
from ffruntime.data.disk_array import DiskArray, allocate, stack_rows
from ffruntime.errors import DataError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 1 << 16)
    return tmp_path / "ffedge"


def test_rows_read_back_by_index_and_through_the_map(tmp_path):
    rows = np.arange(60, dtype=np.int16).reshape(10, 2, 3)
    array = DiskArray([rows[:4], rows[4:7]], tmp_path)
    assert np.array_equal(array[np.array([5, 0, 5])], rows[[5, 0, 5]])
    array.append_zeros((2, 2, 3), rows.dtype)
    array.append(rows[9:])
    array.mapped()[7:9] += rows[7:9]
    assert len(array) == 10 and np.array_equal(array[np.arange(10)], rows)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("count", "width"), [(0, 3), (5, 0), (100, 3), (20_000, 3), (30, 9000)])
def test_rows_are_stacked_whatever_their_number(cache, count, width):
    wanted = np.arange(count * width, dtype=np.float32).reshape(count, width)
    stacked = stack_rows(iter(wanted.tolist()), width)
    assert stacked.dtype == np.float32 and stacked.flags.writeable and np.array_equal(stacked, wanted)
    assert cache.exists() == (wanted.nbytes > limits.IN_MEMORY_BYTES)


def test_stacking_holds_one_block_in_memory():
    tracemalloc.start()
    stacked = stack_rows(iter([[1.0] * 1000] * 4000), 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stacked.nbytes / 8 and stacked.all()


def test_a_log_on_disk_gives_the_same_windows(tmp_path, monkeypatch):
    path, options = tmp_path / "log.csv", ReadOptions(forecast="a", window=4)
    np.savetxt(path, np.random.default_rng(0).normal(size=(12_000, 2)), "%.3f", ",", header="a,b", comments="")
    on_disk = load_dataset(path, options).train
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 1 << 30)
    in_memory = load_dataset(path, options).train
    assert np.array_equal(on_disk.x[:], in_memory.x) and np.array_equal(on_disk.y, in_memory.y)


@pytest.mark.parametrize("make", [lambda: allocate((300, 300), "f4"), lambda: stack_rows(iter([[0] * 300] * 300), 300)])
def test_a_full_disk_is_named_with_the_fix(monkeypatch, make):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DiskArray, "append", full)
    monkeypatch.setattr(DiskArray, "append_zeros", full)
    with pytest.raises(DataError, match=r"No space left on device.*XDG_CACHE_HOME"):
        make()
