"""The user's photos in the training report, and nowhere else."""

import base64
import html
import io
import re

import numpy as np
import pytest
from PIL import Image

import ffexport
import fftrain
from browser import in_browser
from made_up_weights import write_weights

DARK, LIGHT = "dark & <b>dim", "light"
STRAY = '<img src=x> "stray".png'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Dark and light frames. One light frame of the test split lies among the dark ones."""
    folder, random, frames = tmp_path_factory.mktemp("report"), np.random.default_rng(0), {}
    for split, count in ("train", 40), ("test", 6):
        for label, level in (DARK, 0), (LIGHT, 150):
            (folder / "photos" / split / label).mkdir(parents=True)
            for number in range(count):
                frames[f"{split}/{label}/private{number}.png"] = level + random.integers(0, 100, (12, 16, 3), np.uint8)
    frames[f"test/{DARK}/{STRAY}"] = 150 + random.integers(0, 100, (12, 16, 3), np.uint8)
    for name, frame in frames.items():
        Image.fromarray(frame).save(folder / "photos" / name)
    fftrain.fit(folder / "photos", model="8p,8", epochs=12, output=folder / "model.pt", report=folder / "report.html")
    return folder, frames, (folder / "report.html").read_text()


def pictures(part):
    found = re.findall(r'<img src="data:image/png;base64,(.*?)" alt="(.*?)">', part)
    return {html.unescape(name): np.asarray(Image.open(io.BytesIO(base64.b64decode(url)))) for url, name in found}


def test_the_report_shows_each_class_and_the_surest_mistakes_by_their_files(run):
    folder, frames, page = run
    classes, mistakes = page.split("The surest mistakes")
    shown = pictures(classes)
    assert sorted(name.partition("/")[0] for name in shown) == [DARK] * 8 + [LIGHT] * 8
    assert all(np.array_equal(pixels, frames[f"train/{name}"]) for name, pixels in shown.items())
    ((name, pixels),) = pictures(mistakes).items()
    assert name == f"{DARK}/{STRAY}" and np.array_equal(pixels, frames[f"test/{name}"])
    assert f"{DARK}, taken for {LIGHT}" in html.unescape(mistakes) and "Test: 1 of 1" in mistakes
    assert "Test samples, one-pass" in classes and "holds some of your images" in classes
    assert folder.name not in page


def test_the_report_gives_the_size_as_the_option_takes_it_and_the_margin_of_an_error(run):
    _, _, page = run
    assert "--input-size 12x16" in page
    assert re.search(r"Test: 1 of 13 are wrong\..* from 1\.4% to 33\.3%", page)


def test_a_pretrained_model_shows_wrong_labels_anywhere_in_its_training_data(tmp_path):
    random, frames, strays = np.random.default_rng(0), {}, [f"dark/{number}.png" for number in (3, 12, 21)]
    for label in "dark", "light":
        (tmp_path / "photos" / label).mkdir(parents=True)
        for name in (f"{label}/{number}.png" for number in range(30)):
            frames[name] = 150 * (label == "light" or name in strays) + random.integers(0, 100, (32, 32, 3), np.uint8)
            Image.fromarray(frames[name]).save(tmp_path / "photos" / name)
    options = {"model": "mobilenet", "weights": write_weights(tmp_path), "input_size": 32, "augment": False}
    trained = fftrain.fit(tmp_path / "photos", report=tmp_path / "report.html", **options)
    mistakes = (tmp_path / "report.html").read_text().split("The surest mistakes")[1]
    shown = pictures(mistakes)
    assert all(np.array_equal(shown[name], frames[name]) for name in strays)
    assert len(shown) == round(trained.summary.validation_errors["one-pass"] * len(frames) / 100)


def test_names_stay_text_and_the_page_fits_a_phone(run, tmp_path):
    *_, page = run
    seen = in_browser(page.encode(), 360, tmp_path)
    assert seen["overflow"] == 0 and STRAY in seen["text"] and DARK in seen["text"]
    assert seen["foreign"] == 17  # the pictures, and no element from a name


@pytest.mark.parametrize("target", ["rpi4", "nano33ble"])
def test_neither_the_checkpoint_nor_a_bundle_holds_a_photo_or_a_file_name(run, target):
    folder, frames, _ = run
    bundle = ffexport.export(folder / "model.pt", target, folder / target, data=folder / "photos").folder
    files = [folder / "model.pt", *(path for path in bundle.rglob("*") if path.is_file() and path.suffix != ".py")]
    content = b"".join(path.read_bytes() for path in files)
    as_c = re.sub(rb"\s", b"", content)
    assert not re.search(rb"private\d|stray&|stray\"|<img", content)
    for row in (frame[0, :6].ravel() for frame in frames.values()):
        assert row.tobytes() not in content and (row ^ 128).tobytes() not in content
        assert ",".join(map(str, row.tolist())).encode() not in as_c
