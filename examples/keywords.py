"""A keyword spotter meets a new voice, learns it from five takes of each word, then listens to a recording.

usage: python examples/keywords.py [--small]

The voices are synthesised here, so that it runs anywhere. Real ones go in the same folders, a folder per word.
"""

import sys
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile

import ffexport
import ffruntime
import fftrain
from ffruntime.listen import listen

SMALL = "--small" in sys.argv
RATE = 8000
VOWELS = {"a": (730, 1090), "e": (530, 1840), "i": (270, 2290), "o": (570, 840), "u": (300, 870)}  # formants, Hz
WORDS = {"hi": "ai", "yeah": "ie", "wow": "au", "hey": "ei", "boy": "oi"}  # each glides between two vowels
TRAINING_VOICES, NEW_VOICE = [(100, 0.95), (115, 1.0), (130, 1.05)], (240, 1.35)  # pitch, and scale of the formants
random = np.random.default_rng(0)


def say(word: str, voice: tuple[float, float]) -> np.ndarray:
    pitch, scale = voice * random.uniform(0.96, 1.04, 2)
    count = int(random.uniform(0.3, 0.4) * RATE)
    formants = scale * np.linspace(*(VOWELS[vowel] for vowel in WORDS[word]), count)  # [time, 2]
    harmonics = np.arange(pitch, RATE / 2, pitch)[:, None]
    loudness = (1 / (1 + ((harmonics[..., None] - formants) / 90) ** 2)).sum(axis=2)
    sound = (loudness * np.sin(2 * np.pi * harmonics * np.arange(count) / RATE)).sum(axis=0) * np.hanning(count)
    return 0.1 * sound + random.normal(0, 3e-4, count)


def record(takes: int, voice: tuple[float, float]) -> tuple[list[np.ndarray], list[str]]:
    words = list(WORDS) * takes
    return [say(word, voice) for word in words], words


def report(model: ffruntime.Model, clips: list[np.ndarray], words: list[str]) -> None:
    wrong = sum(result.label != word for result, word in zip(model.predict_batch(clips), words, strict=True))
    print(f"Generation {model.generation}: {wrong} of {len(words)} words wrong.")


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    for speaker, voice in enumerate(TRAINING_VOICES):
        for take, (clip, word) in enumerate(zip(*record(8 if SMALL else 30, voice), strict=True)):
            (folder / "words" / word).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / "words" / word / f"{speaker}-{take}.wav", clip, RATE)
    ffexport.export(fftrain.fit(folder / "words", model="12p,16p,24", epochs=12), "rpi", folder / "bundle")

    # From here on, all runs on the device, without PyTorch.
    model, trial = ffruntime.load(folder / "bundle"), record(10, NEW_VOICE)
    report(model, *trial)
    print(" ", model.finetune(*record(5, NEW_VOICE)).reason)
    report(model, *trial)

    spoken = ["hey", "wow", "hi"]
    sound = np.concatenate([np.pad(say(word, NEW_VOICE), RATE // 2) for word in spoken])
    soundfile.write(folder / "recording.wav", sound, RATE)
    # Silence has no label, so each run of labelled windows is one word, and the middle one hears it whole.
    runs = [
        list(run) for loud, run in groupby(listen(model, folder / "recording.wav"), lambda w: bool(w.label)) if loud
    ]
    print("Said:", *spoken)
    print("Heard:", *(run[len(run) // 2 + 1].label for run in runs))
