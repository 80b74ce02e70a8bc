"""Hold a bundle's answers under another Python against this machine's. `.ci/arm` and `.ci/old-engines` use it.

board-check.py export FOLDER TARGET...          make five models (one is pretrained), and export them for each target
board-check.py run FOLDER/TARGET ENGINES PYTHON...   predict on each engine (a,b), finetune, then stream
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

HOST = [sys.executable]
# Old engines round differently, which may flip a close call but hardly moves the probabilities.
LEAST_AGREEMENT, LARGEST_MEAN_GAP = 0.95, 0.01
MOST_MEGABYTES = 90  # for the pretrained model, beyond an idle Python, which takes 10 on a board and 40 in QEMU


def export(folder: Path, targets: list[str]) -> None:
    from sklearn.datasets import load_digits, load_sample_images

    import ffexport
    import fftrain

    digits = load_digits()
    x, y = (digits.images * 15).astype(np.uint8), digits.target
    np.savez(folder / "test.npz", x=x[:100], y=y[:100])
    Image.fromarray(x[0]).resize((40, 30)).save(folder / "digit.png")
    washed_out = x // 3 + 120
    np.savez(folder / "shifted.npz", x=washed_out[100:180], y=y[100:180])
    np.savez(folder / "shifted-test.npz", x=washed_out[:100], y=y[:100])
    wave = np.sin(np.arange(600) / 5) + np.random.default_rng(0).normal(0, 0.05, 600)
    for name, values in ("series.csv", wave[:500]), ("stream.csv", wave[500:]):
        np.savetxt(folder / name, values, "%.4f", header="value", comments="")

    models = {
        "conv": fftrain.fit(x[300:], y[300:], model="6p,10,d24", epochs=12),
        "dense": fftrain.fit(x[300:], y[300:], model="d64,d48", rule="hinton", epochs=20),
        "forecast": fftrain.fit(folder / "series.csv", forecast="value", window=16, horizon=4, epochs=2),
    }
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
    from block_networks import float_blocks

    # This seed gives every operation of a body, with groups, a depth multiplier and hard-swish.
    network, ranges, samples = float_blocks(33, kinds=("stem", "inverted", "basic", "excited", "excited"))
    np.savez(folder / "blocks.npz", x=samples)
    models["blocks"] = fftrain.Trained(replace(models["conv"].checkpoint, network=network, ranges=ranges, state={}))

    # Three parts of each of two photos are the classes.
    random, scenes = np.random.default_rng(0), load_sample_images().images
    y = np.arange(48) % 6
    corners = zip(y, random.integers(0, 300, len(y)), y % 3 * 200 + random.integers(0, 80, len(y)), strict=True)
    x = np.stack([scenes[label // 3][top : top + 120, left : left + 160] for label, top, left in corners])
    np.savez(folder / "photos.npz", x=x[:12])
    models["photos"] = fftrain.fit(x, y, augment=False)
    for target in targets:
        for name, model in models.items():
            ffexport.export(model, target, folder / target / name)


def check_classifiers(bundles: Path, engine: str, board: list[str], state: str, learns: bool) -> None:
    data, where = bundles.parent, f"{bundles.name}, {engine}"

    def both(model: str, *arguments: object) -> tuple[list[dict], list[dict]]:
        return ffrun(HOST, bundles / model, *arguments), ffrun(board, bundles / model, *arguments, "--engine", engine)

    def same_labels(step: str, model: str, *arguments: object, least_classes: int = 6) -> None:
        ours, theirs = (np.array([line["scores"] for line in lines]) for lines in both(model, "predict", *arguments))
        labels = ours.argmax(axis=1)
        same, gap = labels == theirs.argmax(axis=1), np.abs(ours - theirs).mean()
        passed = same.mean() >= LEAST_AGREEMENT and gap < LARGEST_MEAN_GAP and len(set(labels)) >= least_classes
        report(f"{where}, {step}", passed, f"{same.sum()} of {len(same)} labels as here, scores {gap:.1g} apart")

    for model, mode in ("conv", "one-pass"), ("conv", "early-exit"), ("dense", "multi-pass"):
        same_labels(f"{model} {mode}", model, data / "test.npz", data / "digit.png", "--mode", mode)
    same_labels("blocks", "blocks", data / "blocks.npz", least_classes=3)
    same_labels("photos", "photos", data / "photos.npz")
    if engine == "litert":
        predict = bundles / "photos", "predict", data / "digit.png", "--engine", engine
        megabytes = peak_megabytes([*board, *predict]) - peak_megabytes([*board, "-c", ""])
        report(f"{where}, photos' memory", 0 <= megabytes < MOST_MEGABYTES, f"{megabytes:.0f} MB more than idle")
    if not learns:
        return

    conv, learned = bundles / "conv", ("--state", state)
    (before,) = ffrun(HOST, conv, "eval", data / "shifted-test.npz")
    (update,) = ffrun(board, conv, "finetune", data / "shifted.npz", "--level", "layers", "--engine", engine, *learned)
    (after,) = ffrun(board, conv, "eval", data / "shifted-test.npz", "--engine", engine, *learned)
    report(
        f"{where}, finetune",
        update["kept"] and after["error"] < before["error"] / 2,
        f"error {before['error']:.0f}% to {after['error']:.0f}%",
    )
    same_labels("predict after finetune", "conv", data / "shifted-test.npz", *learned)


def check_forecaster(bundles: Path, board: list[str], state: str) -> None:
    """A forecaster runs in numpy, whatever the engine."""
    streams = (
        ffrun(python, bundles / "forecast", "stream", bundles.parent / "stream.csv", "--state", f"{state}/{name}")
        for name, python in (("here", HOST), ("there", board))
    )
    ours, theirs = (np.array([line["forecast"] for line in lines if line["forecast"]]) for lines in streams)
    gap = np.abs(ours - theirs).max()
    report(f"{bundles.name}, stream", gap < 0.01, f"{len(ours)} forecasts within {gap:.1g} of those here")


def peak_megabytes(command: list) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return float("inf") if process.returncode else usage.ru_maxrss / 1024


def report(step: str, passed: bool, figures: str) -> None:
    if not passed:
        sys.exit(f"FAILED {step}: {figures}")
    print(f"ok {step}: {figures}", flush=True)


def ffrun(python: list[str], bundle: Path, *arguments: object) -> list[dict]:
    command = [*python, str(bundle), *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"FAILED with status {done.returncode}: {' '.join(command)}\n{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()]


if __name__ == "__main__":
    action, path, *rest = sys.argv[1:]
    if action == "export":
        export(Path(path), rest)
    else:
        with TemporaryDirectory() as scratch:
            for index, engine in enumerate(rest[0].split(",")):
                learns = not (index and rest[1].startswith("qemu"))  # emulated, an update takes a minute
                check_classifiers(Path(path), engine, rest[1:], f"{scratch}/{engine}", learns)
            check_forecaster(Path(path), rest[1:], scratch)
