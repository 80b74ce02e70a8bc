"""Made-up words and machines, and small models of them."""

import numpy as np
import soundfile

RATE = 8000
GLIDES = {"up": (500, 1500), "down": (1500, 500), "high": (2200, 2800)}  # hertz


def word(name, random):
    count = int(random.uniform(0.2, 0.28) * RATE)
    hertz = np.linspace(*GLIDES[name], count) * random.uniform(0.95, 1.05)
    return 0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / RATE) * np.hanning(count) ** 0.5


def spoken(name, random):
    """In the middle of half a second."""
    sound = word(name, random)
    return np.pad(sound, ((RATE // 2 - len(sound)) // 2, (RATE // 2 - len(sound) + 1) // 2))


def machine(name, random, seconds=0.5):
    """A hum. All that tells a leak is a faint hiss."""
    time = np.arange(round(seconds * RATE)) / RATE + random.random()
    hum = sum(0.1 / k * np.sin(2 * np.pi * 120 * k * time) for k in range(1, 5))
    return hum + random.normal(0, {"sound": 0.002, "leak": 0.01}[name], len(time))


def folder_of(folder, makers, takes=20):
    """A class for each name, whose clips its function makes."""
    random = np.random.default_rng(0)
    for name, make in makers.items():
        (folder / name).mkdir(parents=True)
        for take in range(takes):
            soundfile.write(folder / name / f"{take}.wav", make(name, random), RATE)
    return folder


def pcm(waveform):
    return (np.clip(waveform, -1, 1) * 32767).astype("<i2").tobytes()
