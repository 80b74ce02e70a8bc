"""Going on from a checkpoint of a SPEC network."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import fftrain
from ffruntime.errors import DataError, OptionError
from fftrain.cli import main

STILL = {"epochs": 1, "lr": 1e-9}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kernels(trained):
    return torch.cat([conv.weight.flatten() for body in trained.module.bodies for conv in body.convolutions])


@pytest.mark.parametrize("name", ["energy", "backprop", "group", "hinton", "mfan"])
def test_one_more_epoch_keeps_what_was_learned(checkpoint_of, name):
    earlier, later = fftrain.load(checkpoint_of(name)), fftrain.fit("digits", model=checkpoint_of(name), epochs=1)
    old, new = earlier.summary, later.summary
    assert (new.settings.rule, new.settings.model) == (name, old.settings.model)
    assert new.history[0].loss < 0.5 * (old.history[0].loss + old.history[-1].loss)
    assert new.test_errors["one-pass"] <= old.test_errors["one-pass"] + 1.5
    assert 0 < (kernels(later) - kernels(earlier)).norm() < 0.2 * kernels(earlier).norm()


def test_a_checkpoint_of_version_1_goes_on():
    path = zipfile.ZipFile(Path(__file__).parents[1] / "formats" / "1.zip").extract("model.pt")
    earlier, later = fftrain.load(path), fftrain.fit("digits", model=path, **STILL)
    torch.testing.assert_close(kernels(later), kernels(earlier))
    assert later.summary.test_errors["one-pass"] == pytest.approx(earlier.summary.test_errors["one-pass"], abs=1)


@pytest.mark.parametrize("rule", ["energy", "hinton", "mfan"])
def test_other_classes_keep_the_bodies_and_the_preprocessing(stripes, rule):
    x, y = stripes
    earlier = fftrain.fit(x, y, model="8p,8", rule=rule, epochs=3, resize="squash")
    larger, names = x.repeat(2, axis=1) // 2, np.where(y == 0, "top", "lower")
    still = fftrain.fit(larger, names, model=earlier, **STILL)
    assert still.labels == ("lower", "top")
    assert still.checkpoint.network.preprocessing == earlier.checkpoint.network.preprocessing
    assert still.checkpoint.network.quantization == earlier.checkpoint.network.quantization
    torch.testing.assert_close(kernels(still), kernels(earlier))
    assert fftrain.fit(larger, names, model=earlier, epochs=6).summary.validation_errors["one-pass"] < 10


def test_as_many_other_classes_get_new_readouts(stripes):
    x, y = stripes
    earlier = fftrain.fit(x, y, model="8p,8", epochs=2)
    later = fftrain.fit(x, np.array(["a", "b", "c"])[y], model=earlier, **STILL)
    assert later.module.readouts["2"].linear.weight.norm() < 1e-3 * earlier.module.readouts["2"].linear.weight.norm()


def test_grey_data_is_read_in_the_checkpoints_colours(stripes):
    x, y = stripes
    later = fftrain.fit(x.max(axis=3), y, model=fftrain.fit(x, y, model="8p,8", epochs=2), epochs=5, lr=0.03)
    assert later.checkpoint.network.preprocessing.shape == (14, 11, 3)
    assert later.summary.validation_errors["one-pass"] < 10


def test_a_backprop_network_gains_exits_under_a_local_rule(checkpoint_of):
    later = fftrain.fit("digits", model=checkpoint_of("backprop"), rule="energy", **STILL)
    torch.testing.assert_close(kernels(later), kernels(fftrain.load(checkpoint_of("backprop"))))
    assert "early-exit" in later.checkpoint.network.modes


@pytest.mark.parametrize(
    "options", [{"predict": "kind", "window": 8}, {"predict": "c"}, {"forecast": "a", "horizon": 3}]
)
def test_a_table_is_read_by_the_checkpoints_columns(options):
    rows = np.c_[np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) // 100 % 2]
    np.savetxt("rows.csv", rows, "%f,%f,%f,k%d", header="a,b,c,kind", comments="")
    np.savetxt("more.csv", np.c_[rows[:, ::-1], rows[:, 0]], "k%d,%f,%f,%f,%f", header="kind,c,b,a,new", comments="")
    earlier = fftrain.fit("rows.csv", model="d8,d8", epochs=1, **options)
    later = fftrain.fit("more.csv", model=earlier, **STILL)
    old, new = earlier.checkpoint.network, later.checkpoint.network
    assert (new.preprocessing, new.task) == (old.preprocessing, old.task)
    assert later.summary.validation_errors == pytest.approx(earlier.summary.validation_errors, rel=1e-3)


def test_sound_keeps_its_front_end():
    for folder, rate, seconds in ("old", 8000, 0.5), ("new", 16000, 0.3):
        for index in range(24):
            path = Path(folder, str(index % 2), f"{index}.wav")
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, np.sin(np.arange(rate * seconds) / rate * (2000 + 9000 * (index % 2) + index)), rate)
    earlier = fftrain.fit("old", model="4s,4s", epochs=1)
    later = fftrain.fit("new", model=earlier, epochs=1)
    assert later.checkpoint.network.preprocessing == earlier.checkpoint.network.preprocessing


def test_the_output_may_be_the_checkpoint_itself(cli, checkpoint_of):
    content = checkpoint_of("energy").read_bytes()
    Path("model.pt").write_bytes(content)
    assert cli(main, "digits", "--model", "model.pt", "--lr", 1e5, "--epochs", 1).exit_code == 1
    assert Path("model.pt").read_bytes() == content
    assert "kept as model.previous.pt" in cli(main, "digits", "--model", "model.pt", "--epochs", 1).stderr
    assert Path("model.previous.pt").read_bytes() == content
    assert len(fftrain.load("model.pt").summary.history) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("energy", {"rule": "hinton"}, "Leave out --rule"),
        ("energy", {"input_size": 16}, "--input-size cannot change"),
        ("energy", {"mean": 0.5}, "imported network"),
        ("energy", {"pretrained": True}, "torch.nn.Module"),
        ("energy", {"max_macs": 1000}, "more than --max-macs"),
        ("hinton", {"rule_options": {"norm": "length"}}, "Train anew, with --model 16p,32,d64"),
    ],
)
def test_what_the_checkpoint_rules_out_is_refused(checkpoint_of, name, options, message):
    with pytest.raises(OptionError, match=message):
        fftrain.fit("digits", model=checkpoint_of(name), **options)


def test_data_of_another_kind_is_refused(checkpoint_of):
    with pytest.raises(DataError, match="takes image input, and this is table data"):
        fftrain.fit(np.random.default_rng(0).normal(size=(40, 5)), np.arange(40) % 2, model=checkpoint_of("energy"))


def test_a_file_that_is_no_model_is_named(cli):
    Path("net.tflite").write_bytes(b"\0\0\0\0TFL3" + bytes(20))
    assert "is a TFLite file" in cli.error(main, "digits", "--model", "net.tflite")
    assert "There is no gone.pt" in cli.error(main, "digits", "--model", "gone.pt")
    assert "There is no nets/gone" in cli.error(main, "digits", "--model", "nets/gone")
