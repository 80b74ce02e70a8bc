import numpy as np
import pytest

import fftrain
from ffruntime.errors import OptionError
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.training.motion import rotations, turned, vectors_of


def sensor(*columns):
    return Preprocessing("series", (1, 16, len(columns)), "float32", columns=columns)


@pytest.mark.parametrize(
    ("columns", "vectors"),
    [
        (("ax", "ay", "az", "wx", "wy", "wz"), ((0, 1, 2), (3, 4, 5))),
        (("temperature", "accZ", "accY", "accX"), ((3, 2, 1),)),
        (("x", "y", "z"), ((0, 1, 2),)),
        (("X-axis (g)", "Y-axis (g)", "Z-axis (g)"), ((0, 1, 2),)),
        (("flux_x", "flux_y", "flux_z", "lux"), ((0, 1, 2),)),
        (("ax", "ay", "pressure"), ()),
        (("angle_x", "angle_y", "angle_z"), ()),
        (("qw", "qx", "qy", "qz"), ()),
    ],
)
def test_vectors_are_found_by_their_names(columns, vectors):
    assert vectors_of(sensor(*columns)) == vectors


def test_the_option_names_vectors_or_none():
    columns = sensor("ax", "ay", "az", "north", "east", "down")
    assert vectors_of(columns, ["North, east,down"]) == ((3, 4, 5),)
    assert vectors_of(columns, ["none"]) == ()
    for wrong in "north,east", "north,east,up", "ax,ax,ay":
        with pytest.raises(OptionError, match="The inputs are 'ax'"):
            vectors_of(columns, [wrong])


def test_a_quarter_turn_about_z_takes_x_to_y():
    assert np.allclose(rotations(np.array([[0, 0, np.pi / 2]]))[0] @ [1, 0, 0], [0, 1, 0])


def test_vectors_turn_as_one_and_other_columns_stay():
    x = np.random.default_rng(0).normal(size=(500, 1, 4, 7)).astype(np.float32)
    y = turned(x, ((0, 1, 2), (6, 5, 4)), 30, np.random.default_rng(1))

    def cosine(a, b):
        return (a * b).sum(axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)

    assert np.array_equal(x[..., 3], y[..., 3])
    assert np.allclose(cosine(x[..., :3], x[..., :3:-1]), cosine(y[..., :3], y[..., :3:-1]), atol=1e-4)
    assert 15 < np.degrees(np.arccos(cosine(x[..., :3], y[..., :3]).clip(max=1))).mean() < 30


def write_log(path, signals, rows=900):
    random, lines = np.random.default_rng(0), ["ax,ay,az,label"]
    for label, signal in signals.items():
        values = signal(np.arange(rows)) + random.normal(0, 0.02, (rows, 3))
        lines += [f"{x:.3f},{y:.3f},{z:.3f},{label}" for x, y, z in values]
    path.write_text("\n".join(lines) + "\n")
    return path


def shaking(axis):
    return lambda t: np.sin(t[:, None] / 2) * np.eye(3)[axis] + [0, 0, 1]


def test_a_model_bears_a_sensor_that_sits_askew(tmp_path):
    signals = {"shake": shaking(0), "lift": shaking(2), "still": lambda t: np.tile([0, 0, 1.0], (len(t), 1))}
    log = write_log(tmp_path / "log.csv", signals)
    turn = rotations(np.array([[0, np.radians(35), 0]]))[0]
    x = np.stack([signal(np.arange(16)) @ turn for signal in signals.values()])[:, None].astype(np.float32)
    right = []
    for vectors in (), "none":
        trained = fftrain.fit(log, predict="label", window=16, model="8,16", vectors=vectors, epochs=6)
        right.append(trained.scores(x)[range(3), [trained.labels.index(label) for label in signals]].min())
    assert right[0] > 0.6 > right[1]


def test_classes_that_differ_by_a_small_tilt_are_hardly_turned(tmp_path):
    signals = {f"tilt{n}": lambda t, n=n: np.tile([0.03 * n, 0, 1.0], (len(t), 1)) for n in range(4)}
    log = write_log(tmp_path / "log.csv", signals, 1200)
    summary = fftrain.fit(log, predict="label", window=16, model="8,16", epochs=2).summary
    assert summary.settings.vectors and summary.settings.turn <= 3
    assert summary.validation_errors["one-pass"] < 10
