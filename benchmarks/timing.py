"""What the speed benchmarks share: interleaved timing, so that a busy or throttled machine slows all alike."""

import platform
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any


def interleaved(jobs: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The median seconds of each job. The jobs take turns, after one turn to warm up."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: median(seconds[1:]) for name, seconds in times.items()}


def per_sample(jobs: Mapping[str, tuple[Callable[[Any], Any], Sequence[Any]]], rounds: int = 41) -> dict[str, float]:
    """Microseconds per call, for jobs that each call a function on every one of their samples."""

    def loop(call: Callable[[Any], Any], samples: Sequence[Any]) -> Callable[[], None]:
        def run() -> None:
            for sample in samples:
                call(sample)

        return run

    seconds = interleaved({name: loop(*job) for name, job in jobs.items()}, rounds)
    return {name: 1e6 * seconds[name] / len(samples) for name, (_, samples) in jobs.items()}


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
