import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.base import limits
from ffruntime.data import ReadOptions, hold_out, load_dataset, load_samples, read_inputs
from ffruntime.data.wav import read_blocks, resample, slide
from ffruntime.errors import DataError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import LogMel

PICTURE = Preprocessing("image", (8, 8, 3), "uint8")
SOUND = Preprocessing("sound", (1, 48, 32), "float32", sound=LogMel.covering(0.5, 8000))
RAMP = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


def save_pictures(folder, names, size=(8, 8)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (200, 100, 0)).save(folder / name)


def only(path, preprocessing):
    ((_, sample),) = read_inputs(path, preprocessing)
    return sample


def word(rate, seconds=0.3, pitch=700):
    time = np.arange(round(rate * seconds)) / rate
    return np.sin(2 * np.pi * pitch * time) * np.sin(np.pi * time / seconds) ** 2 / 2


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "16-bit", "turned"])
def test_every_kind_of_image_file_gives_the_same_pixels(tmp_path, mode):
    exif = Image.Exif()
    if mode == "turned":
        image, exif[0x0112] = Image.fromarray(np.rot90(RAMP)), 6
    else:
        image = (
            Image.fromarray(RAMP.astype(np.uint16) * 257) if mode == "16-bit" else Image.fromarray(RAMP).convert(mode)
        )
    image.save(tmp_path / "a.PNG", exif=exif)
    np.testing.assert_array_equal(only(tmp_path / "a.PNG", PICTURE), np.dstack([RAMP] * 3))


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_an_uncompressed_tiff_is_turned_upright(tmp_path, orientation):
    exif, wide = Image.Exif(), Preprocessing("image", (6, 8, 1), "uint8")
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RAMP[:6], {3: 2, 6: 1, 8: -1}[orientation])).save(tmp_path / "a.tif", exif=exif)
    np.testing.assert_array_equal(only(tmp_path / "a.tif", wide)[:, :, 0], RAMP[:6])
    with Image.open(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(wide.sample(image)[:, :, 0], RAMP[:6])


def test_black_ink_on_nothing_is_black_on_white(tmp_path):
    Image.fromarray(np.dstack([RAMP * 0, RAMP])).save(tmp_path / "ink.png")
    np.testing.assert_array_equal(only(tmp_path / "ink.png", PICTURE)[:, :, 0], 255 - RAMP)


def test_a_big_jpeg_reads_like_the_frame_that_it_shows(tmp_path):
    Image.fromarray(RAMP).convert("RGB").resize((1600, 1200)).save(tmp_path / "photo.jpg")
    frame = np.asarray(Image.open(tmp_path / "photo.jpg"))
    np.testing.assert_allclose(only(tmp_path / "photo.jpg", PICTURE), PICTURE.sample(frame).astype(int), atol=2)


def test_a_folder_as_users_have_it(tmp_path, caplog):
    save_pictures(tmp_path, ["class 10/a.JPG", "class 10/b.bmp", "class 2/c.png", "loose.png"], (300, 200))
    save_pictures(tmp_path, ["class 2/d.webp", ".thumbnails/e.png", "__MACOSX/f.png"], (90, 160))
    for stray in ".DS_Store", "class 2/._c.png", "class 2/notes.txt", "class 2/torn.jpg":
        (tmp_path / stray).write_bytes(b"\xff\xd8")
    dataset = load_dataset(tmp_path)
    assert dataset.task.labels == ("class 2", "class 10") and dataset.train.y.tolist() == [0, 0, 1, 1]
    assert dataset.train.x.shape == (4, 64, 64, 3) and dataset.test is None
    assert "torn.jpg" in caplog.text and "loose.png" in caplog.text
    assert load_dataset(tmp_path, ReadOptions(input_size=(24, 32))).preprocessing.shape == (24, 32, 3)


def test_splits_groups_and_flat_folders(tmp_path):
    bursts = [f"Train/{pet}/{burst}/{shot}.png" for pet in ("cat", "dog") for burst in "ab" for shot in range(3)]
    save_pictures(tmp_path, [*bursts, "test/dog/1.png"])
    dataset = load_dataset(tmp_path)
    train, validation = hold_out(dataset.train, 0.1, 0)
    assert validation.y.tolist() == [0, 0, 0, 1, 1, 1] and not set(train.groups) & set(validation.groups)
    assert dataset.test.y.tolist() == load_samples(tmp_path, PICTURE, dataset.task).y.tolist() == [1]
    assert load_samples(tmp_path / "test/dog", PICTURE, dataset.task).y is None
    with pytest.raises(DataError, match=r"'dog'\. It knows 'cat', 'emu'"):
        load_samples(tmp_path, PICTURE, Task(("cat", "emu")))


def test_trains_can_be_a_class(tmp_path):
    save_pictures(tmp_path, ["train/1.png", "bus/1.png"])
    assert load_dataset(tmp_path).task.labels == ("bus", "train")


def test_a_bad_file_in_a_folder_costs_only_itself(tmp_path):
    save_pictures(tmp_path, ["1.png", "3.png"])
    (tmp_path / "2.png").write_text("text")
    names = []
    with pytest.raises(DataError, match=r"2\.png"):
        for name, _ in read_inputs(tmp_path, PICTURE):
            names.append(name[-5:])
    assert names == ["1.png", "3.png"]


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 10000 10000 255 ")
    with pytest.raises(DataError, match=f"{limits.IMAGE_PIXELS:,}"):
        only(tmp_path / "huge.pgm", PICTURE)


@settings(derandomize=True, max_examples=120, deadline=None)
@given(st.sampled_from(["png", "jpg", "tif", "wav"]), st.integers(0, 200), st.binary(max_size=2), st.booleans())
def test_damaged_files_read_or_raise_a_data_error(tmp_path_factory, suffix, place, noise, truncate):
    path = tmp_path_factory.mktemp("damaged") / f"file.{suffix}"
    preprocessing = SOUND if suffix == "wav" else PICTURE
    soundfile.write(path, word(8000), 8000) if suffix == "wav" else Image.fromarray(RAMP).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:place] + noise + (b"" if truncate else content[place + len(noise) :]))
    try:
        assert only(path, preprocessing).shape == preprocessing.shape
    except DataError as error:
        assert path.name in str(error)


@pytest.mark.parametrize(
    ("rate", "subtype", "channels"),
    [(44100, "PCM_24", 2), (48000, "FLOAT", 6), (16000, "PCM_32", 1), (6000, "PCM_16", 1)],
)
def test_wav_at_any_rate_depth_and_channel_count(tmp_path, rate, subtype, channels):
    soundfile.write(tmp_path / "word.WAV", np.stack([word(rate)] * channels, 1), rate, subtype)
    np.testing.assert_allclose(only(tmp_path / "word.WAV", SOUND), SOUND.sample(word(8000)), atol=0.02)


@pytest.mark.parametrize(("suffix", "kind"), [("mp3", "MP3"), ("opus", "OGG"), ("aif", "AIFF"), ("sph", "NIST")])
def test_a_folder_of_any_sound_format(tmp_path, suffix, kind):
    for pitch in 500, 2000:
        (tmp_path / str(pitch)).mkdir()
        subtype = "OPUS" if suffix == "opus" else None
        soundfile.write(tmp_path / f"{pitch}/a.{suffix}", word(16000, pitch=pitch), 16000, subtype, format=kind)
    bands = load_dataset(tmp_path).train.x[:, 0, 14].argmax(axis=1)
    assert bands.tolist() == [5, 16]


def test_an_mp3_is_the_same_in_blocks_as_whole(tmp_path):
    soundfile.write(tmp_path / "a.mp3", word(16000, 2) + np.random.default_rng(0).normal(0, 0.01, 32000), 16000)
    blocks = np.concatenate(list(read_blocks(tmp_path / "a.mp3", 16000)))
    np.testing.assert_allclose(blocks, soundfile.read(tmp_path / "a.mp3")[0], atol=1e-5)


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_a_wav_whose_recorder_never_wrote_its_length(tmp_path, subtype):
    soundfile.write(tmp_path / "whole.wav", word(8000), 8000, subtype)
    content = bytearray((tmp_path / "whole.wav").read_bytes())
    start = content.index(b"data") + 8
    content[4:8], content[start - 4 : start] = (start - 8).to_bytes(4, "little"), bytes(4)
    (tmp_path / "cut.wav").write_bytes(content)
    np.testing.assert_array_equal(only(tmp_path / "cut.wav", SOUND), only(tmp_path / "whole.wav", SOUND))
    (tmp_path / "empty.wav").write_bytes(content[:start])
    with pytest.raises(DataError, match="holds no sound"):
        only(tmp_path / "empty.wav", SOUND)


def test_resampling_removes_what_would_alias(tmp_path):
    soundfile.write(tmp_path / "high.wav", word(44100, pitch=5000), 44100, "FLOAT")
    assert np.abs(np.concatenate(list(read_blocks(tmp_path / "high.wav", 8000)))).max() < 1e-3


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.sampled_from([4000, 11025, 44100, 47999]), st.lists(st.integers(0, 1000), max_size=6))
def test_resampling_is_exact_wherever_blocks_are_cut(rate, cuts):
    blocks = np.split(word(rate).astype(np.float32), sorted(cuts))
    np.testing.assert_allclose(np.concatenate(list(resample(blocks, rate, 8000)))[:2400], word(8000), atol=1e-3)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 60), st.integers(1, 12), st.integers(1, 20), st.integers(1, 25))
def test_sliding_windows_reach_the_end(total, length, hop, block):
    sound = np.arange(total, dtype=np.float32)
    windows = list(slide(np.split(sound, range(block, total, block)), length, hop))
    last = max(total - length, 0)
    assert [start for start, _ in windows] == sorted({*range(0, last, hop), last})
    assert all(window.tolist() == sound[start : start + length].tolist() for start, window in windows)


def test_a_long_clip_loses_only_silence(tmp_path):
    soundfile.write(tmp_path / "padded.wav", np.pad(word(8000), (5000, 1000)), 8000)
    np.testing.assert_allclose(only(tmp_path / "padded.wav", SOUND), SOUND.sample(word(8000)), atol=0.02)
    soundfile.write(tmp_path / "two.wav", np.concatenate([word(8000), np.zeros(2000), word(8000) / 4]), 8000)
    with pytest.raises(DataError, match="ffrun stream"):
        only(tmp_path / "two.wav", SOUND)


def test_a_long_recording_among_words_becomes_a_group_of_clips(tmp_path, caplog):
    (tmp_path / "yes").mkdir()
    (tmp_path / "hum").mkdir()
    for index in range(5):
        soundfile.write(tmp_path / f"yes/{index}.wav", word(44100), 44100)
    soundfile.write(tmp_path / "hum/long.wav", np.sin(np.arange(16000 * 3)) / 9, 16000)
    dataset = load_dataset(tmp_path)
    assert dataset.preprocessing.sound.rate == 16000 and dataset.preprocessing.sound.seconds == pytest.approx(0.3, 0.01)
    assert np.bincount(dataset.train.y).tolist() == [9, 5] and len(set(dataset.train.groups)) == 6
    assert "long.wav" in caplog.text
    with pytest.raises(DataError, match="takes images"):
        load_samples(tmp_path, PICTURE, dataset.task)
