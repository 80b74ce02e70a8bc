"""A keyword spotter meets a new voice, learns it from five takes of each word, then listens for them in noise.

usage: python examples/keywords.py [--small]

The voices are synthesised here, so that it runs anywhere. Real ones go in the same folders, a folder per word.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import ffexport
import ffruntime
import fftrain

SMALL = "--small" in sys.argv
RATE, CLIP = 8000, 4800  # samples in a second, and in a take
VOWELS = {"a": (730, 1090), "e": (530, 1840), "i": (270, 2290), "o": (570, 840), "u": (300, 870)}  # formants, Hz
WORDS = {"hi": "ai", "yeah": "ie", "wow": "au", "hey": "ei", "boy": "oi"}  # each glides between two vowels
TRAINING_VOICES, NEW_VOICE = [(100, 0.95), (115, 1.0), (130, 1.05)], (180, 1.2)  # pitch, and scale of the formants
random = np.random.default_rng(0)


def say(word: str, voice: tuple[float, float]) -> np.ndarray:
    pitch, scale = voice * random.uniform(0.96, 1.04, 2)
    count = int(random.uniform(0.3, 0.4) * RATE)
    formants = scale * np.linspace(*(VOWELS[vowel] for vowel in WORDS[word]), count)  # [time, 2]
    harmonics = np.arange(pitch, RATE / 2, pitch)[:, None]
    loudness = (1 / (1 + ((harmonics[..., None] - formants) / 90) ** 2)).sum(axis=2)
    sound = (loudness * np.sin(2 * np.pi * harmonics * np.arange(count) / RATE)).sum(axis=0) * np.hanning(count)
    return np.pad(0.1 * sound, (RATE // 10, CLIP - count - RATE // 10)) + random.normal(0, 3e-4, CLIP)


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
            (folder / "words" / word / f"voice{speaker}").mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / "words" / word / f"voice{speaker}" / f"{take}.wav", clip, RATE)
    ffexport.export(fftrain.fit(folder / "words", epochs=60), "rpi", folder / "bundle")

    # From here on, all runs on the device, without PyTorch.
    model, trial = ffruntime.load(folder / "bundle"), record(10, NEW_VOICE)
    report(model, *trial)
    print(" ", model.finetune(*record(5, NEW_VOICE)).reason)
    report(model, *trial)

    spoken = ["hey", "wow", "yeah"]
    sound = np.concatenate([np.pad(say(word, NEW_VOICE), RATE // 2) for word in spoken])
    sound += random.normal(0, 0.005, len(sound))  # a fan
    print("Said:", *spoken)
    stream = ffruntime.EventStream(model)
    blocks = np.array_split(sound, len(sound) // 256)  # as a microphone gives them
    events = [event for block in blocks for event in stream.feed(block)] + stream.finish()
    print("Heard:", *(event.label for event in events))
