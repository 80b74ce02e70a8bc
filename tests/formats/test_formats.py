"""Files of every released format open whole, and give the answers that they gave when they were written.

formats/N.zip is never made anew. It holds a checkpoint, its bundle with a learned generation, a forecaster with
a stream's state, and those answers.
"""

import json
import shutil
from pathlib import Path

import pytest

import ffexport
import ffruntime
import fftrain
from ffruntime.engines import ENGINES


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def old(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.fixture
def answers(old):
    return json.loads((old / "answers.json").read_text())


def test_a_checkpoint_loads_and_exports_as_the_same_model(old, answers, digits):
    assert fftrain.load(old / "model.pt").scores(digits.test.x[:1])[0] == pytest.approx(answers["exported"], abs=0.03)
    model = ffruntime.load(ffexport.export(old / "model.pt", "rpi", old / "again").folder)
    assert model.predict(digits.test.x[0]).scores == pytest.approx(answers["exported"], abs=0.01)
    assert ffruntime.load(old / "again", state=old / "classifier/state").generation == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bundle_runs_what_it_has_learned_and_learns_on(old, answers, digits, engine):
    model = ffruntime.load(old / "classifier", engine=engine)
    assert model.predict(digits.test.x[0] // 3 + 40).scores == pytest.approx(answers["learned"], abs=0.01)
    assert model.finetune(digits.train.x[:100] // 8, force=True).generation == 2


def test_a_stream_continues(old, answers):
    with ffruntime.Forecaster(old / "forecaster") as forecaster:
        assert forecaster.step(answers["row"]).values == pytest.approx(answers["forecast"], abs=1e-6)
