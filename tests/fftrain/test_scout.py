"""A scout as the first exit, and exits that are chosen for the target."""

from dataclasses import replace

import numpy as np
import pytest

import ffexport
import ffruntime
import fftrain
from c_host import Builder
from ffexport.cli import main as export_command
from ffruntime.errors import OptionError
from ffruntime.graph.exits import Plan, choose_modes
from fftrain.checkpoint import read_checkpoint
from fftrain.cli import main


@pytest.fixture(scope="module")
def plain():
    return fftrain.fit("digits", model="16,48,48p", epochs=3)


@pytest.fixture(scope="module")
def scouted(plain):
    return fftrain.fit("digits", model=plain, scout=True, epochs=6)


def test_it_answers_most_samples_and_leaves_the_layers_as_they_were(plain, scouted, digits):
    x, y, network = digits.test.x, digits.test.y, scouted.checkpoint.network
    first = network.modes["early-exit"].exits[0]
    assert first.terms == (network.layers[0].readouts["scout"],) and first.share > 0.5
    assert network.segments("early-exit")[0].macs < 0.3 * plain.summary.macs
    np.testing.assert_allclose(scouted.scores(x), plain.scores(x), atol=1e-4)
    errors = [np.mean(scouted.scores(x, mode).argmax(axis=1) != y) for mode in ("one-pass", "early-exit")]
    assert errors[1] < errors[0] + 0.01 < 0.06
    assert scouted.summary.parameters > plain.summary.parameters


def test_every_engine_and_c_stop_where_the_scout_is_sure(scouted, digits, tmp_path):
    x, done = digits.test.x[:100], ffexport.export(scouted, "rpi", tmp_path / "bundle")
    models = [ffruntime.load(done.folder, "early-exit", engine=name) for name in ("numpy", "litert", "onnxruntime")]
    with Builder(tmp_path).build(done.network) as chip:
        answers = [model.predict_batch(x) for model in models] + [[chip.predict(one, "early-exit") for one in x]]
    stops = np.array([[(each.index, each.layer) for each in some] for some in answers])
    assert 0.5 < np.mean(stops[0, :, 1] == 1) < 1 and (stops == stops[0]).all(axis=2).mean() > 0.97
    assert models[1].predict(np.full_like(x[0], 90)).unknown


def test_it_still_answers_after_the_device_has_adapted(scouted, digits, tmp_path):
    model = ffruntime.load(ffexport.export(scouted, "rpi", tmp_path / "bundle").folder, "early-exit")
    assert model.finetune(digits.train.x[:200] // 4).kept
    x, y = digits.test.x, digits.test.y
    results = model.predict_batch(x // 4)
    assert np.mean([each.layer == 1 for each in results]) > 0.3
    assert np.mean([each.index for each in results] != y) < 0.06


def test_a_greater_loss_buys_earlier_exits_in_an_export_of_its_own(scouted, tmp_path):
    usual, eager = (ffexport.export(scouted, "rpi", tmp_path / str(loss), exit_loss=loss) for loss in (None, 10))
    modes = [each.network.modes["early-exit"] for each in (usual, eager)]
    assert modes[0].exits[0].share < modes[1].exits[0].share and not modes[0].tradeoffs
    assert len({ffruntime.load(each.folder).state.model_id for each in (usual, eager)}) == 2


def test_a_chip_gets_the_exit_that_a_call_would_make_too_dear(checkpoint_of, tmp_path):
    checkpoint, y = read_checkpoint(checkpoint_of("energy")), np.arange(2000) % 10
    sure = 9 * np.eye(10)[y]
    outputs = {"layer1.scores": 0 * sure, "layer2.scores": sure * (y < 3)[:, None], "layer3.scores": sure}
    modes = choose_modes(checkpoint.network, {"early-exit": Plan("scores")}, outputs, y)
    network = replace(checkpoint.network, modes=checkpoint.network.modes | modes)
    for target, layers in ("rpi", [3]), ("nano33ble", [2, 3]):
        done = ffexport.export(fftrain.Trained(replace(checkpoint, network=network)), target, tmp_path / target)
        assert [stop.layer for stop in done.network.modes["early-exit"].exits] == layers


def test_what_can_have_none_is_refused(cli, checkpoint_of, scouted, tmp_path):
    output = "-o", tmp_path / "out"
    assert "rule energy" in cli.error(main, "digits", "--model", checkpoint_of("backprop"), "--scout", *output)
    assert "much quicker" in cli.error(main, "digits", "--model", checkpoint_of("energy"), "--scout", *output)
    with pytest.raises(OptionError, match="already"):
        fftrain.fit("digits", model=scouted, scout=True)
    for name, loss, message in ("backprop", 1, "no other early exits"), ("energy", -1, "cannot be -1"):
        assert message in cli.error(export_command, checkpoint_of(name), "--target=rpi", "--exit-loss", loss, *output)


def test_a_new_network_that_can_have_none_is_still_written(stripes, tmp_path, caplog):
    fftrain.fit(*stripes, model="4p,4", epochs=1, scout=True, output=tmp_path / "model.pt")
    assert "much quicker" in caplog.text and fftrain.load(tmp_path / "model.pt").labels == ("0", "1", "2")
