"""What stays unknown, and what stays nobody's, after the device has learned."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import ffexport
import ffruntime
import fftrain
from sounds import GLIDES, RATE, folder_of, spoken


def test_static_stays_unknown_after_adapting_to_noise(tmp_path):
    random, (temple, flower) = np.random.default_rng(0), load_sample_images().images
    photos = temple[140::3, ::3], flower[::4, ::4]
    x = random.permutation(
        np.vstack([extract_patches_2d(p, (32, 32), max_patches=200, random_state=0) for p in photos])
    )

    def noisy(frames):
        return random.normal(frames, 20).clip(0, 255).astype(np.uint8)

    def unknown(frames):
        return np.mean([result.unknown for result in model.predict_batch(noisy(frames))])

    checkpoint = Path(__file__).parents[3] / "models/cifar10-nano.pt"
    model = ffruntime.load(ffexport.export(checkpoint, "rpi", tmp_path / "bundle").folder)
    assert model.finetune(noisy(x[:200]), force=True, groups=np.arange(200)).kept
    assert unknown(x[200:]) < 0.1 and unknown(np.full((50, 32, 32, 3), x.mean())) > 0.9


@pytest.mark.parametrize("hertz", [1000, 3500])
def test_a_taught_word_does_not_take_silence(words, tmp_path, hertz):
    model, time = ffruntime.load(words, state=tmp_path), np.arange(RATE // 4) / RATE
    takes = [np.float32(0.3 * np.sin(2 * np.pi * (hertz + 20 * take) * time)) for take in range(5)]
    reason = model.finetune(takes, ["beep"] * 5, add_classes=True).reason
    for level in 0, 1e-4:
        assert model.predict(np.float32(np.random.default_rng(1).normal(0, level, RATE // 2))).index < len(GLIDES)
    assert (model.predict(takes[2]).label == "beep") != ("from silence" in reason)


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """A keyword model with no class for silence."""
    folder = tmp_path_factory.mktemp("words")
    data = folder_of(folder / "data", dict.fromkeys(GLIDES, spoken))
    trained = fftrain.fit(data, model="16k5p,16k5p,24k5p,24k5", epochs=30, device="cpu")
    return ffexport.export(trained, "rpi", folder / "bundle").folder


def test_a_taught_word_gives_an_event(words, tmp_path):
    def warble(hertz):
        time = np.arange(RATE // 4) / RATE
        return np.float32(0.3 * np.sin(2 * np.pi * hertz * time + 40 * np.sin(2 * np.pi * 16 * time)))

    model = ffruntime.load(words, state=tmp_path)
    model.finetune([warble(1200 + 20 * take) for take in range(5)], ["warble"] * 5, add_classes=True)
    events = ffruntime.EventStream(model).feed(np.tile(np.pad(warble(1230), RATE), 2))
    assert [event.label for event in events].count("warble") == 2
