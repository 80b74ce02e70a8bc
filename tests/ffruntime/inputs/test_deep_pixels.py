import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.base.records import from_plain, to_plain
from ffruntime.data import ReadOptions, dataset_from, load_dataset, read_inputs
from ffruntime.errors import DataError, OptionError
from ffruntime.inputs.preprocess import Preprocessing

FRAME = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
LABELS = np.arange(40) % 2


def colour():
    return Preprocessing("image", (6, 8, 3), "uint8")


def at_depth(bits):
    return (FRAME / 255 * (2**bits - 1)).round().astype(np.uint16)


def thermal():
    """Hundredths of a kelvin. A person is 0.6 degrees warmer than the room."""
    frames = np.random.default_rng(0).normal(29330, 5, (40, 24, 32))
    frames[1::2, 6:18, 10:18] += 60
    return frames.astype(np.uint16)


def contrast(dataset):
    x, y = dataset.train.x[:, 8:16, 12:16], dataset.train.y
    return x[y == 1].mean() - x[y == 0].mean()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_training_finds_the_range_and_the_device_uses_it(tmp_path, suffix):
    frames = thermal() if suffix == "png" else (thermal() / 100 - 273.15).astype(np.float32)
    for index, frame in enumerate(frames):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.fromarray(frame).save(tmp_path / f"{index % 2}/{index}.{suffix}")
    dataset = load_dataset(tmp_path)
    stored = from_plain(Preprocessing, to_plain(dataset.preprocessing))
    assert contrast(dataset) > 120
    np.testing.assert_array_equal(stored.sample(frames[0]), dataset.train.x[0])
    np.testing.assert_array_equal(stored.sample(dataset.train.x[0]), dataset.train.x[0])


def test_dead_pixels_and_a_blank_frame_leave_the_range_alone():
    frames = thermal()
    frames[:, 0, 0], frames[:, 0, 1], frames[0] = 0, 65535, 0
    assert contrast(dataset_from(frames, LABELS)) > 80


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_eight_bit_pixels_in_a_wider_type_have_no_range(scale):
    frames = np.random.default_rng(0).uniform(0, 90, (40, 24, 32))
    for x in frames * scale, (frames // 9).astype(np.uint16):
        assert dataset_from(x, LABELS).preprocessing.pixel_range is None


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_an_eight_bit_model_must_be_told_the_depth(bits):
    with pytest.raises(DataError, match="--depth"):
        colour().sample(at_depth(bits))
    np.testing.assert_array_equal(colour().at_depth(bits).sample(at_depth(bits)), FRAME)
    dataset = dataset_from(np.stack([at_depth(bits)] * 2), [0, 1], ReadOptions(depth=bits))
    np.testing.assert_array_equal(dataset.train.x[0], FRAME)


def test_a_depth_cannot_replace_the_range_that_training_found():
    with pytest.raises(OptionError, match="Leave out the depth"):
        dataset_from(thermal(), LABELS).preprocessing.at_depth(16)


def test_a_colour_png_of_sixteen_bits_keeps_its_low_bytes(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in at_depth(10))
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0)) + chunk(b"IDAT", zlib.compress(rows))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IEND", b""))
    ((_, sample),) = read_inputs(tmp_path / "a.png", colour().at_depth(10))
    np.testing.assert_array_equal(sample, FRAME)


def test_frames_that_do_not_suit_the_model_warn_once(caplog):
    model = colour().at_depth(10)
    model.sample(FRAME[::-1] / 1)
    replace(model, grey=True).sample(FRAME[:, :, 0])
    assert not caplog.records
    for _ in range(3):
        model.sample(np.zeros((720, 640), np.uint8))
        model.sample(at_depth(14))
    assert [("YUV420" in text, "0 to 1023" in text) for text in caplog.messages] == [(True, False), (False, True)]
