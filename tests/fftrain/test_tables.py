import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fftrain
from ffruntime.data import ReadOptions, load_dataset
from ffruntime.errors import OptionError
from fftrain.training.run import split_off_validation


def write(path, x, y, times=None):
    rows = [f"{a:.4f},{b:.4f},{'on' if label else 'off'}" for (a, b), label in zip(x, y, strict=True)]
    rows = rows if times is None else [f"{1_700_000_000 + 60 * t},{row}" for t, row in zip(times, rows, strict=True)]
    path.write_text("\n".join(["timestamp," * (times is not None) + "light,humidity,lamp", *rows]) + "\n")
    return path


def drifting(rows=1200):
    """The label shows in the first column. The second only drifts, and so tells the time."""
    t, random = np.arange(rows), np.random.default_rng(0)
    light = np.sin(t / 15) + 0.1 * random.normal(size=rows)
    return np.stack([light, (t / 1200) ** 2], axis=1), np.sin(t / 15) + 0.3 * np.sin(t / 70) > 0


@pytest.mark.parametrize("order", ["no clock", "oldest first", "newest first", "shuffled"])
def test_validation_takes_the_latest_rows(tmp_path, order):
    x, y = drifting()
    rows = {"newest first": np.arange(1200)[::-1], "shuffled": np.random.default_rng(0).permutation(1200)}
    rows = rows.get(order, np.arange(1200))
    table = write(tmp_path / "log.csv", x[rows], y[rows], None if order == "no clock" else rows)
    dataset, held = split_off_validation(load_dataset(table, ReadOptions(predict="lamp")), 0)
    for label in 0, 1:
        assert dataset.train.x[dataset.train.y == label, 0, 0, 1].max() < held.x[held.y == label, 0, 0, 1].min()


def test_separate_cases_are_split_at_random(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    assert load_dataset(write(tmp_path / "t.csv", x, x[:, 0] > 0), ReadOptions(predict="lamp")).train.spans is None


def test_on_a_drifting_log_the_model_is_logistic_regression_on_all_rows(tmp_path):
    x, y = drifting()
    trained = fftrain.fit(write(tmp_path / "log.csv", x, y), predict="lamp", epochs=8)
    assert trained.summary.settings.epochs_on_all and trained.checkpoint.network.modes["one-pass"].exits[0].layer == 1
    assert [layer.shape for layer in trained.activations(x[:3])] == [(3, 2), (3, 128), (3, 64)]
    later = drifting(2400)[0][1200:]
    peer = LogisticRegression(C=2).fit((x - x.mean(0)) / x.std(0), y).predict((later - x.mean(0)) / x.std(0))
    assert np.mean(trained.scores(later[:, None, None].astype(np.float32)).argmax(axis=1) == peer) > 0.98


def test_the_layers_answer_where_no_line_parts_the_classes(tmp_path):
    t = np.arange(1500)
    x = np.stack([np.sin(t / 7), np.sin(t / 11)], axis=1)
    summary = fftrain.fit(write(tmp_path / "log.csv", x, x.prod(axis=1) > 0), predict="lamp", epochs=8).summary
    assert summary.layer_errors[0] > 25 and summary.validation_errors["one-pass"] < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [({"model": "d8,in"}, "can only come first"), ({"model": "in,d8", "rule": "group"}, "a SPEC without in")],
)
def test_in_is_refused_where_it_cannot_be(options, message):
    with pytest.raises(OptionError, match=message):
        fftrain.fit(np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2, **options)


def test_training_ends_by_learning_from_the_groups_that_it_held_out(tmp_path):
    """Each person has a mark of their own that alone tells the label, so only those that were learned can be right."""
    random = np.random.default_rng(0)
    people, y = random.integers(4, size=800), random.integers(2, size=800)
    x = np.eye(8)[2 * people + y] + random.normal(0, 0.1, (800, 8))
    rows = [
        ",".join([f"p{who}", *(f"{v:.3f}" for v in row), "ab"[c]]) for who, row, c in zip(people, x, y, strict=True)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["who,a,b,c,d,e,f,g,h,label", *rows]) + "\n")
    trained = fftrain.fit(tmp_path / "t.csv", predict="label", group="who", model="d16,d16", epochs=10)
    assert trained.summary.validation_errors["one-pass"] > 20
    assert np.mean(trained.scores(x[:, None, None].astype(np.float32)).argmax(axis=1) != y) < 0.02
