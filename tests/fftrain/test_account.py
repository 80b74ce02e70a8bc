import logging

import numpy as np
import pytest
from PIL import Image

import fftrain
from data_notes import notes_reach_caplog  # noqa: F401
from ffruntime.errors import OptionError


def test_training_says_what_it_understood_of_recordings(tmp_path, caplog):
    random = np.random.default_rng(0)
    for label, count in ("tap", 8), ("wave", 12):
        for i in range(count):
            path = tmp_path / f"{label}/wearer{i % 4}/{i}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("time_ms,index,ax\n" + "".join(f"{20 * t},{t},{random.normal():.3f}\n" for t in range(16)))
    with caplog.at_level(logging.INFO, "ffedge"):
        fftrain.fit(tmp_path, model="8", epochs=1)
    *lines, left_out, remark = next(text for text in caplog.messages if text.startswith("Layout")).split("\n")
    assert remark.startswith("No class is background")
    assert left_out.startswith("Left out  the column 'index'") and lines == [
        "Layout    a folder per class",
        "Classes   'tap' 8, 'wave' 12",
        "Samples   15 to train on, 5 held out to validate on",
        "Groups    4, from subfolders",
        "Inputs    16 row(s) of 'ax'",
        "Time      'time_ms', at 50 Hz",
    ]


def test_a_validation_folder_is_the_validation_data(tmp_path, caplog):
    random = np.random.default_rng(0)
    for split, count in ("train", 10), ("valid", 3):
        for i in range(2 * count):
            (tmp_path / split / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 255, (8, 8), np.uint8)).save(tmp_path / f"{split}/{'ab'[i % 2]}/{i}.png")
    with caplog.at_level(logging.INFO, "ffedge"):
        trained = fftrain.fit(tmp_path, model="8", epochs=1)
    assert "20 to train on, 6 to validate on\n" in caplog.text and not trained.summary.test_errors


def test_an_unknown_option_is_answered_with_all_the_known_ones():
    with pytest.raises(OptionError, match=r"'std'.* deviation, .* epochs, .* input_size"):
        fftrain.fit("digits", std=2)


def test_several_logs_and_a_checkpoint_that_goes_on_from_recordings(tmp_path):
    random = np.random.default_rng(0)
    paths = [tmp_path / f"{label}.{i}.csv" for label in ("tap", "wave") for i in range(4)]
    for path in paths:
        path.write_text("ax\n" + "".join(f"{value:.3f}\n" for value in random.normal(size=16)))
    first = fftrain.fit(paths, model="8", epochs=1)
    network = fftrain.fit(tmp_path, model=first, epochs=1).checkpoint.network
    assert network.task.labels == ("tap", "wave") and network.preprocessing.shape == (1, 16, 1)
