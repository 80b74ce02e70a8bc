"""Large JPEGs, which are read on several cores."""

import threading
import warnings

import numpy as np
from PIL import Image

from ffruntime.data import images, load_dataset


def test_large_jpegs_give_the_same_samples_in_the_same_order_and_a_damaged_one_is_named(tmp_path, monkeypatch, caplog):
    random = np.random.default_rng(0)
    for number in range(30):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 256, (100, 120, 3), np.uint8)).save(folder / f"{number:02}.jpg")
    damaged = tmp_path / "b/07.jpg"
    damaged.write_bytes(damaged.read_bytes()[:2000])
    one_by_one, filters, threads, decode = load_dataset(tmp_path).train, list(warnings.filters), set(), images._decode
    caplog.clear()
    monkeypatch.setattr(images, "LARGE_JPEG_BYTES", 1000)
    monkeypatch.setattr(images, "_decode", lambda *given: threads.add(threading.current_thread()) or decode(*given))
    together = load_dataset(tmp_path).train
    assert threads and threading.main_thread() not in threads
    np.testing.assert_array_equal(together.x, one_by_one.x)
    assert [file.parent.name for file in together.files] == ["ab"[label] for label in together.y]
    assert len(together) == 29 and damaged not in together.files and "07.jpg" in caplog.text
    assert warnings.filters == filters
