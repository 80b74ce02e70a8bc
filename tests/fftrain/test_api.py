"""Training and exporting from Python, on users' own data, networks and rules."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ffexport
import ffruntime
import fftrain
from ffruntime.errors import OptionError
from fftrain.models.sequential import spec_of
from fftrain.rules.registry import RULES


def test_arrays_to_a_prediction_without_files_of_ones_own(stripes, tmp_path):
    x, y = stripes
    trained = fftrain.fit(x[:180], np.array(["red", "green", "blue"])[y[:180]], model="8p,d16", epochs=4)
    model = ffruntime.load(ffexport.export(trained, "host", tmp_path / "bundle").folder)
    assert [result.label for result in model.predict_batch(x[180:186])] == ["red", "green", "blue"] * 2
    assert [layer.shape for layer in trained.activations(x[:5])] == [(5, 7, 5, 8), (5, 16)]
    trained.save(tmp_path / "model.pt")
    np.testing.assert_array_equal(fftrain.load(tmp_path / "model.pt").scores(x[:5]), trained.scores(x[:5]))


def test_a_torch_dataset_and_a_sequential(stripes):
    images = torch.from_numpy(stripes[0]).permute(0, 3, 1, 2) / 255
    network = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(280, 3))
    trained = fftrain.fit(torch.utils.data.TensorDataset(images, torch.from_numpy(stripes[1])), model=network, epochs=4)
    assert trained.summary.settings.model == "8p"
    assert np.mean(trained.scores(images).argmax(axis=1) == stripes[1]) > 0.95


def test_a_model_of_normalised_images_refuses_raw_frames(stripes, tmp_path):
    x, y = stripes
    pairs = torch.utils.data.TensorDataset(torch.from_numpy(x) / 64 - 2, torch.from_numpy(y))
    trained = fftrain.fit(torch.utils.data.DataLoader(pairs), validation=pairs, epochs=2, max_macs="1M")
    model = ffruntime.load(ffexport.export(trained, "host", tmp_path / "bundle").folder)
    assert model.predict(x[1] / 64 - 2).index == 1
    with pytest.raises(ffruntime.DataError, match="not on pixels"):
        model.predict(x[1])
    with pytest.raises(ffruntime.DataError, match="not on pixels"):
        trained.scores(x)


def test_training_leaves_the_callers_random_numbers_alone(stripes):
    before = torch.get_rng_state()
    fftrain.fit(*stripes, epochs=1, device="cpu")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("modules", "spec"),
    [
        (
            [nn.Conv2d(1, 8, 5), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4)],
            "8k5m0,d32",
        ),
        ([nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1), nn.BatchNorm2d(8)), nn.AdaptiveAvgPool2d(1), nn.Linear(8, 2)], "8s"),
        ([nn.Conv1d(6, 16, 7, padding="same"), nn.ReLU(), nn.MaxPool1d(2), nn.Linear(4, 9), nn.ReLU()], "16k7p,d9"),
    ],
)
def test_a_sequential_becomes_a_spec(modules, spec):
    assert spec_of(nn.Sequential(*modules)) == spec


@pytest.mark.parametrize(
    "module", [nn.GELU(), nn.LSTM(4, 4), nn.MaxPool2d(3), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, (1, 3))]
)
def test_an_unsupported_module_is_named(module):
    with pytest.raises(OptionError, match=rf"Module 1\.0, {type(module).__name__}\("):
        spec_of(nn.Sequential(nn.Conv2d(3, 8, 3), nn.Sequential(module), nn.Linear(8, 2)))


def test_an_unknown_option_is_named(stripes):
    with pytest.raises(OptionError, match=r"no option 'epoch'.*epochs"):
        fftrain.fit(*stripes, epoch=3)
    with pytest.raises(OptionError, match="whole number"):
        fftrain.fit(*stripes, epochs=2.5)


def test_a_custom_rule_trains_and_exports_without_its_code(stripes, tmp_path):
    @fftrain.register("margin")
    class Margin(fftrain.Rule):
        def loss(self, scores, target):
            return F.multi_margin_loss(scores, target)

    try:
        fftrain.fit(*stripes, rule="margin", model="8p,8", epochs=4, output=tmp_path / "model.pt")
    finally:
        del RULES["margin"]
    model = ffruntime.load(ffexport.export(tmp_path / "model.pt", "rpi", tmp_path / "bundle").folder, mode="early-exit")
    assert np.mean([result.index for result in model.predict_batch(stripes[0])] == stripes[1]) > 0.95


def clusters(sizes, features=24, spread=1.0):
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(len(sizes), features)), np.repeat(np.arange(len(sizes)), sizes)
    fresh = np.repeat(np.arange(len(sizes)), 20)
    return [((centres[k] + spread * random.normal(size=(len(k), features))).astype(np.float32), k) for k in (y, fresh)]


@pytest.mark.parametrize("sizes", [[60, 60], [1500, 20, 20], [30] * 100], ids=["two", "unbalanced", "hundred"])
def test_few_uneven_and_many_classes_train_well(sizes):
    train, (x, y) = clusters(sizes, spread=0.6 if len(sizes) > 3 else 1.0)
    right = fftrain.fit(*train, epochs=10).scores(x).argmax(axis=1) == y
    assert right.mean() > 0.9
    assert right[y == len(sizes) - 1].mean() > 0.7


def test_gravity_does_not_swamp_vibration(tmp_path):
    random, y = np.random.default_rng(0), np.arange(300) % 2
    x = random.normal(0, 0.002, (300, 40, 3)) + np.array([0, 0, 9.81])
    x[:, :, 2] += 0.01 * np.sin(np.arange(40) * (0.5 + y[:, None]) + random.uniform(0, 7, (300, 1)))
    trained = fftrain.fit(x[:200], y[:200], epochs=6)
    model = ffruntime.load(ffexport.export(trained, "host", tmp_path / "bundle").folder)
    assert [result.index for result in model.predict_batch(x[200:])] == y[200:].tolist()


@pytest.mark.parametrize("module", ["fftrain.cli", "ffexport.cli", "ffexport.profile.cli", "ffruntime.cli"])
def test_help_does_not_wait_for_torch(module):
    code = f"import sys, {module} as m; m.main(['--help'], standalone_mode=False); assert 'torch' not in sys.modules"
    assert "Usage:" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_training_from_nothing_does_not_wait_for_the_importer():
    code = "import sys, fftrain.api; assert not {'onnx', 'onnxruntime', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
