"""Motion on new wearers, and a table that drifts, beside the usual peers.

    python benchmarks/motion.py DATA

DATA holds `watch/{train,test}` and `occupancy/`. MiniROCKET is the one of the `sktime` package.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sktime.transformations.panel.rocket import MiniRocketMultivariate

import ffexport
import ffruntime
import fftrain
from ffboards import load_board
from ffmicro.layout.sizes import footprint
from ffruntime.data import ReadOptions, load_dataset, load_samples
from fftrain.training.motion import rotations
from timing import interleaved, print_markdown

DEGREES = 30


def askew(x):
    """Each window with its sensor turned by DEGREES about an axis of its own."""
    axes = np.random.default_rng(0).normal(size=(len(x), 3))
    turn = rotations(np.radians(DEGREES) * axes / np.linalg.norm(axes, axis=1, keepdims=True))[:, None]
    return np.concatenate([x[..., :3] @ turn, x[..., 3:] @ turn], axis=3).astype(np.float32)


def series(x):
    return x[:, 0].swapaxes(1, 2).astype(np.float64)


def statistics(x):
    """Of each channel in time and in frequency, and the channels' correlations."""
    centred = x[:, 0] - x[:, 0].mean(axis=1, keepdims=True)
    unit = centred / (centred.std(axis=1, keepdims=True) + 1e-9)
    parts = [np.percentile(x[:, 0], (0, 25, 50, 75, 100), axis=1).swapaxes(0, 1), centred.std(axis=1)]
    parts += [np.abs(np.fft.rfft(centred, axis=1))[:, 1:9], unit.swapaxes(1, 2) @ unit]
    return np.hstack([part.reshape(len(x), -1) for part in parts])


def ours(data, folder, **options):
    trained = fftrain.fit(data, **options)
    ffexport.export(trained, "rpi", folder / "bundle", force=True)
    return trained, ffruntime.load(folder / "bundle")


def scored(model, x, y):
    results = model.predict_prepared(x)
    return 100 * np.mean([r.index for r in results] != y), 100 * np.mean([r.unknown for r in results])


def watch(data, folder, seeds):
    dataset = load_dataset(data)
    x, y = np.asarray(dataset.test.x), dataset.test.y
    train, rows, jobs = np.asarray(dataset.train.x), [], {}
    rocket = MiniRocketMultivariate(random_state=0).fit(series(train))
    kernels = FunctionTransformer(lambda x: np.asarray(rocket.transform(series(x))))
    peers = {
        "MiniROCKET": make_pipeline(kernels, StandardScaler(), RidgeClassifierCV(np.logspace(-1, 5, 7))),
        "Random forest on statistics": make_pipeline(
            FunctionTransformer(statistics), RandomForestClassifier(random_state=0)
        ),
    }
    for name, peer in peers.items():
        peer.fit(train, dataset.train.y)
        rows.append([name, *(f"{100 * np.mean(peer.predict(some) != y):.1f}" for some in (x, askew(x))), ""])
        jobs[name] = lambda peer=peer: peer.predict(x[:1])
    torch.set_num_threads(1)  # numba, under MiniROCKET, changes it
    for name, options in ("ffedge, int8", {}), ("ffedge, --vector none", {"vectors": "none"}):
        models = [ours(data, folder, seed=seed, **options)[1] for seed in range(seeds)]
        (error, unknown), (turned, turned_unknown) = np.mean(
            [[scored(m, s, y) for s in (x, askew(x))] for m in models], 0
        )
        rows.append([name, f"{error:.1f}", f"{turned:.1f}", f"{unknown:.1f} / {turned_unknown:.1f}"])
        jobs[name] = lambda model=models[-1]: model.predict(x[0])
    rows = [[*row, f"{1e3 * seconds:.3g}"] for row, seconds in zip(rows, interleaved(jobs, 21).values(), strict=True)]
    print_markdown(["`watch`", "Error", f"Turned by {DEGREES} degrees", "Unknown", "ms a window"], rows)


def occupancy(data, folder):
    trained, model = ours(data / "datatraining.txt", folder, predict="Occupancy", max_flash="48KB")
    train = load_dataset(data / "datatraining.txt", ReadOptions(predict="Occupancy")).train
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(train.x[:, 0, 0], train.y)
    tests = [load_samples(data / f"{name}.txt", model.preprocessing, model.task) for name in ("datatest", "datatest2")]
    rows = [
        ["ffedge, int8", *("{:.2f} ({:.1f}% unknown)".format(*scored(model, test.x, test.y)) for test in tests)],
        ["Logistic regression", *(f"{100 * np.mean(peer.predict(test.x[:, 0, 0]) != test.y):.2f}" for test in tests)],
    ]
    print_markdown(["`occupancy`", "datatest", "datatest2"], rows)
    constants = footprint(trained.checkpoint.int8(), load_board("pico")).constant_bytes
    print(f"{trained.summary.settings.model}: {constants:,} bytes of constants in C.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("ffedge").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        occupancy(arguments.data / "occupancy", Path(folder))
        watch(arguments.data / "watch", Path(folder), arguments.seeds)


if __name__ == "__main__":
    main()
