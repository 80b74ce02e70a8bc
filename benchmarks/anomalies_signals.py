"""Made-up machines, for want of recordings of real ones: healthy, and with faults that leave the loudness as it was."""

from dataclasses import dataclass

import numpy as np
from scipy import signal

FAULTS = ("outer race", "inner race", "loose part", "misaligned", "whine", "shifted resonance")
LOADS = (0.0, 1 / 3, 2 / 3, 1.0)


@dataclass(frozen=True)
class Machine:
    """A motor whose shaft slows under load. `seed` chooses its speed, harmonics and resonances."""

    seed: int
    rate: int = 12_000

    def record(
        self, seconds: float, load: float, take: int, fault: str | None = None, severity: float = 1.0
    ) -> np.ndarray:
        """At a `severity` of 1, a fault makes up about a tenth of the power."""
        build, random = np.random.default_rng(self.seed), np.random.default_rng([self.seed, take, round(99 * load)])
        count, speed = round(seconds * self.rate), build.uniform(22, 50) * (1 - 0.04 * load)
        turns = np.cumsum(speed * (1 + 0.003 * _wander(random, count, seconds))) / self.rate
        orders = np.array([*range(1, 9), *build.integers(12, 45) * np.arange(1, 3)])
        sizes = (
            build.uniform(0.3, 1, len(orders)) / np.sqrt(orders) * (1 + load * build.uniform(-0.3, 0.5, len(orders)))
        )
        peaks = np.sort(build.uniform(0.04, 0.42, 3)) * self.rate
        hiss = [random.normal(size=count) for _ in range(len(peaks) + 1)]

        def tone(order: float) -> np.ndarray:
            return np.sin(2 * np.pi * (order * turns + 0.37 * order**2))

        def running(peaks: np.ndarray) -> np.ndarray:
            noise = 0.15 * hiss[-1] + sum(0.3 * self._rung(each, peak) for each, peak in zip(hiss, peaks, strict=False))
            return sum(map(np.multiply, sizes, map(tone, orders))) + (1 + 0.4 * load) * noise

        def knocks(per_turn: float, strength: np.ndarray | float = 1.0) -> np.ndarray:
            hits = np.diff(np.floor(per_turn * turns), prepend=0) * random.uniform(0.6, 1.4, count)
            return self._rung(hits * strength, peaks[-1])

        healthy = running(peaks)
        added = {
            None: lambda: 0,
            "outer race": lambda: 0.35 * knocks(3.58),
            "inner race": lambda: 0.35 * knocks(5.42, 1 + 0.8 * tone(1)),
            "loose part": lambda: 0.3 * knocks(0.5),
            "misaligned": lambda: 0.9 * tone(2) + 0.5 * tone(4),
            "whine": lambda: 0.3 * tone(0.23 * self.rate / speed),
            "shifted resonance": lambda: (running(peaks * [1, 1, 0.88**severity]) - healthy) / healthy.std() / severity,
        }
        sound = healthy + healthy.std() * severity * added[fault]()
        level = 0.1 * random.lognormal(0, 0.03) * (1 + 0.03 * _wander(random, count, seconds))
        return (sound * level * healthy.std() / sound.std()).astype(np.float32)

    def _rung(self, drive: np.ndarray, hertz: float) -> np.ndarray:
        ringing = signal.lfilter(*signal.iirpeak(hertz, 12, self.rate), drive)
        return ringing / ringing.std()


def _wander(random: np.random.Generator, count: int, seconds: float) -> np.ndarray:
    knots = random.normal(size=round(seconds) + 2)
    return np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots)
