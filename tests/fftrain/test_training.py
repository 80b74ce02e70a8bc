"""The fftrain command: defaults, saving, resuming and failing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fftrain
from fftrain.checkpoint import read_checkpoint
from fftrain.cli import main
from fftrain.training.augment import Augmentation, mirroring_keeps_labels
from fftrain.training.loop import Trainer

QUICK = ("--model", "8,12p,16", "--epochs", 3, "--device", "cpu")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path, stripes):
    np.savez("data.npz", x=stripes[0], y=stripes[1])
    return "data.npz"


def kill_in_epoch(patch, epoch):
    run_epoch = Trainer.run_epoch

    def killed(self, bar):
        if len(self.history) + 1 == epoch:
            raise KeyboardInterrupt
        return run_epoch(self, bar)

    patch.setattr(Trainer, "run_epoch", killed)


def test_digits_with_no_options(cli, tmp_path):
    figures = cli.json(main, "digits")
    assert figures["test_error"] <= 3
    assert not figures["settings"]["flip"]
    assert len(figures["history"]) == figures["settings"]["epochs"]
    assert [error < 5 for error in figures["layer_errors"]] == [True] * 3
    assert (figures["parameters"], figures["settings"]["rule"], figures["settings"]["chunk"]) == (47_838, "energy", 2)
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt"]
    assert torch.load("model.pt", weights_only=True)["format_version"] == 2


def test_the_test_split_changes_nothing(cli, stripes):
    x, y = stripes
    for name, labels in ("right", y[200:]), ("wrong", (y[200:] + 1) % 3):
        np.savez(f"{name}.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=labels)
        cli.json(main, f"{name}.npz", *QUICK, "-o", f"{name}.pt")
    right, wrong = read_checkpoint("right.pt"), read_checkpoint("wrong.pt")
    assert right.summary.test_errors["one-pass"] < 10 < 90 < wrong.summary.test_errors["one-pass"]
    assert (right.network.modes, right.ranges) == (wrong.network.modes, wrong.ranges)


@pytest.mark.parametrize("options", [(), ("--rule", "hinton"), ("--rule", "group", "--optimizer", "adamw")])
def test_a_resumed_run_is_the_same_run(cli, data, monkeypatch, tmp_path, options):
    cli.json(main, data, *QUICK, *options, "-o", "straight.pt")
    cli.json(main, data, *QUICK, "--seed", 1)
    earlier = (tmp_path / "model.pt").read_bytes()
    with monkeypatch.context() as patch:
        kill_in_epoch(patch, 3)
        assert cli(main, data, *QUICK, *options).exit_code == 1
    assert (tmp_path / "model.pt").read_bytes() == earlier
    result = cli(main, data, *QUICK, *options, "--resume")
    assert "epoch 3/3" in result.stderr
    assert "epoch 2/3" not in result.stderr
    assert (tmp_path / "model.pt").read_bytes() == (tmp_path / "straight.pt").read_bytes()
    assert not (tmp_path / "model.pt.resume").exists()


@pytest.mark.parametrize("rule", ["energy", "hinton"])
def test_the_training_error_counts_the_calibration_samples_and_the_rest(digits, monkeypatch, rule):
    monkeypatch.setattr("fftrain.training.finish.CALIBRATION_MACS", 0)
    x, y = digits.train.x, digits.train.y
    trained = fftrain.fit(x[:600], y[:600], validation=(x[600:], y[600:]), model="4p,4", rule=rule, epochs=1)
    for mode, error in trained.summary.train_errors.items():
        assert error == pytest.approx(100 * np.mean(trained.scores(x[:600], mode).argmax(axis=1) != y[:600]), abs=0.2)


def test_another_seed_gives_another_model(cli, data):
    assert cli.json(main, data, *QUICK)["history"] != cli.json(main, data, *QUICK, "--seed", 1)["history"]


def test_resume_refuses_what_has_changed(cli, data, stripes, monkeypatch, tmp_path):
    assert "nothing to resume" in cli.error(main, data, *QUICK, "--resume")
    with monkeypatch.context() as patch:
        kill_in_epoch(patch, 2)
        cli(main, data, *QUICK)
    saved = (tmp_path / "model.pt.resume").read_bytes()
    assert "lr was 0.03" in cli.error(main, data, *QUICK, "--lr", 0.01, "--resume")
    assert "seed was 0" in cli.error(main, data, *QUICK, "--seed", 5, "--resume")
    stripes[0][7, 3, 3, 0] ^= 1
    np.savez(data, x=stripes[0], y=stripes[1])
    assert "data has changed" in cli.error(main, data, *QUICK, "--resume")
    assert "Starting anew" in cli(main, data, *QUICK).stderr
    assert (tmp_path / "model.pt.resume.old").read_bytes() == saved


def test_a_run_that_diverges_keeps_its_last_good_epoch(cli, data, monkeypatch, tmp_path):
    run_epoch = Trainer.run_epoch

    def blow_up(self, bar):
        self.optimizer.peaks *= 1e9 if len(self.history) == 2 else 1
        return run_epoch(self, bar)

    monkeypatch.setattr(Trainer, "run_epoch", blow_up)
    result = cli(main, data, *QUICK)
    assert result.exit_code == 1
    assert "diverged in epoch 3. Try --lr 0.003" in result.stderr
    assert not (tmp_path / "model.pt").exists()
    kept = read_checkpoint("model.last-good.pt").summary
    assert len(kept.history) == 2
    assert kept.validation_errors["one-pass"] < 10


def test_a_wild_rate_stops_with_advice(cli, data):
    assert "Try --lr" in cli(main, data, *QUICK, "--lr", 1e4).stderr


def test_the_papers_recipe_turns_our_additions_off(cli, data):
    options = ("--rule", "hinton", "--recipe", "paper", "--rule-option", "threshold=2")
    settings = cli.json(main, data, *QUICK, *options)["settings"]
    assert (settings["optimizer"], settings["shift"], settings["flip"]) == ("adamw", [0, 0], False)
    assert settings["rule_options"].items() >= {"threshold": 2, "overlay": "pattern", "norm": "length"}.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--rule", "hebb"), "energy"),
        (("--rule-option", "theta=2"), "smoothing=0.1"),
        (("--rule", "hinton", "--rule-option", "overlay=dots"), "pattern"),
        (("--rule", "hinton", "--rule-option", "threshold=high"), "threshold"),
        (("--chunk", 3), "1 or 2"),
        (("--epochs", 0), "1 or more"),
        (("--report", "data.npz"), "report.html"),
        (("--report", "same.html", "-o", "same.html"), "would replace"),
        (("--device", "abacus"), "--device cpu"),
        (("-o", "."), "is a folder"),
        (("-o", "data.npz/model.pt"), "Cannot write"),
        (("-o", "data.npz"), "not a checkpoint"),
        (("--max-flash", "1KB"), "smallest network"),
        (("--model", "nano", "--max-macs", "10k"), "leave out --model"),
    ],
)
def test_a_bad_option_is_found_before_the_work(cli, data, options, message):
    assert message in cli.error(main, data, *options)


@pytest.mark.parametrize("rule", ["energy", "hinton", "backprop"])
def test_the_report_shows_learning_confusion_and_goodness(cli, stripes, tmp_path, rule):
    np.savez("named.npz", x=stripes[0], y=np.array(["<b>cat</b>", "$x_1$", "dog"])[stripes[1]])
    cli.json(main, "named.npz", *QUICK, "--rule", rule, "--report", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(part in page for part in ("Training loss", "layer 3", "Confusion matrix", "positive", "negative"))
    assert "&lt;b&gt;cat" in page
    assert "<b>cat" not in page


def test_two_processes_train_one_model(data, tmp_path):
    script = tmp_path / "both.py"
    script.write_text(
        "import os, torch, fftrain.training.run, fftrain.cli\n"
        "run = fftrain.training.run._run_epochs\n"
        "def and_save(trainer, *rest):\n"
        "    run(trainer, *rest)\n"
        "    torch.save([p.data for p in trainer.rule.parameters()], os.environ['RANK'] + '.weights')\n"
        "fftrain.training.run._run_epochs = and_save\n"
        "fftrain.cli.main()\n"
    )
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, *launch, "--local-addr=127.0.0.1", script, data, *map(str, QUICK), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["validation_error"] < 10
    first, second = torch.load("0.weights"), torch.load("1.weights")
    assert all(map(torch.equal, first, second))
    assert fftrain.load("model.pt").labels == ("0", "1", "2")


def test_mirroring_is_used_only_where_classes_look_alike_in_a_mirror(digits):
    random, y = np.random.default_rng(0), np.arange(400) % 2
    rows, columns = np.mgrid[:16, :16]
    phases = random.uniform(0, 7, (400, 1, 1))

    def waves(first, second):
        return (np.sin(np.where(y[:, None, None], first, second) + phases) * 100 + 128)[..., None].astype(np.uint8)

    assert mirroring_keeps_labels(waves(rows, columns), y)
    assert not mirroring_keeps_labels(waves(rows + columns, rows - columns), y)
    assert not mirroring_keeps_labels(digits.train.x, digits.train.y)


def test_augmentation_only_shifts_and_mirrors():
    x = torch.arange(35.0).view(1, 5, 7, 1).expand(300, 5, 7, 2)
    changed = Augmentation(flip=True, shift=(1, 2))(x)[..., 0]
    assert set(changed[:, 2, 3].tolist()) == {7 * row + column for row in (1, 2, 3) for column in range(1, 6)}
    assert set((changed[:, 2, 4] - changed[:, 2, 3]).tolist()) == {-1, 1}


@pytest.mark.parametrize("name", ["readings.csv", "readings.tab", "readings.log", "readings.DAT"])
def test_a_table_named_as_the_output_is_kept(cli, data, name):
    table = Path(name)
    table.write_text("a,label\n1,x\n")
    assert "not a checkpoint" in cli.error(main, data, "-o", name)
    assert table.read_text() == "a,label\n1,x\n"
