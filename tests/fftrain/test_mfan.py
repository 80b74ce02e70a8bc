"""The mfan rule."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ffexport
import ffruntime
import fftrain
from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT, MODES, ONE_PASS
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import parse_spec
from fftrain.rules.mfan import Mfan
from fftrain.training.step import chunks, learn_locally

CLASSES, NUMBERS = Task(labels=("a", "b")), Task(targets=("u", "v"))


def make(task, model="d12,d9,d6", shape=(1, 1, 5), **options):
    torch.manual_seed(0)
    rule = Mfan(parse_spec(model), Preprocessing("array", shape, "float32"), task, Mfan.Options(**options))
    for decoder in rule.readouts.values():
        torch.nn.init.normal_(decoder.linear.weight)
    return rule


def test_the_loss_has_the_papers_three_terms():
    rule = make(CLASSES, alpha1=0.6, alpha2=0.9, contrast=1)
    x, y = torch.randn(7, 5, 1, 1), torch.arange(7) % 2
    (activity, encodings), loss = rule.advance(1, rule.begin(x, y)[0], y)
    own, positive, negative, cos = activity, encodings[y], encodings[1 - y], F.cosine_similarity
    cosines = -cos(own, positive) + 0.6 * cos(own, negative) + 0.9 * cos(positive, negative)
    torch.testing.assert_close(loss, cosines.mean() + F.cross_entropy(rule.readouts["1"](activity), y))


def test_a_wrong_number_is_near_the_right_one_on_either_side():
    y = torch.randn(200, 2)
    positive, negative = make(NUMBERS).begin(torch.randn(200, 5, 1, 1), y)[0][1][:, :, 0, 0].chunk(2)
    offsets = negative - y
    assert torch.equal(positive, y)
    assert 0.029 < offsets.abs().min() < offsets.abs().max() < 0.101
    assert 0.4 < (offsets > 0).float().mean() < 0.6


def first_layers_gradient(rule):
    torch.manual_seed(1)
    learn_locally(rule, torch.randn(8, 5, 1, 1), torch.randn(8, 2), chunks(3, 1, 0), torch.float32)
    return rule.bodies[0].conv.weight.grad


def test_a_layer_learns_nothing_from_later_ones():
    changed = make(NUMBERS)
    for module in changed.bodies[1], changed.encoders[1], changed.readouts["2"]:
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter)
    assert torch.equal(first_layers_gradient(changed), first_layers_gradient(make(NUMBERS)))


def test_only_a_joint_decoder_trains_the_encoder():
    assert first_layers_gradient(make(NUMBERS, contrast=0)).any()
    assert not first_layers_gradient(make(NUMBERS, contrast=0, decoder="detached")).any()


@pytest.mark.parametrize("task", [CLASSES, NUMBERS])
@pytest.mark.parametrize("options", [{}, {"decoder": "detached", "decoder_pace": 7, "output_pace": 3}])
def test_the_graph_computes_what_pytorch_does(task, options):
    rule = make(task, "4p,6,d5", (7, 6, 3), **options)
    x = torch.randn(4, 7, 6, 3)
    expected = rule(rule.prepare(x))
    tensors = execute(rule.network().graph(expected), {INPUT: x.numpy()})
    assert len(expected) == (6 if task.classifies else 3)
    for name, values in expected.items():
        np.testing.assert_allclose(tensors[name], values.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({"selector": "best"}, [2]),
        ({"selector": "best", "top": 2}, [2, 4]),
        ({"selector": "deeper"}, [3]),
        ({"selector": "deeper", "top": 2}, [3, 4]),
    ],
)
def test_the_selector(options, layers):
    assert sorted(make(NUMBERS, **options).plans()[ONE_PASS].select({1: 0.9, 2: 0.1, 3: 0.5, 4: 0.2})) == layers


@pytest.mark.parametrize("options", [{"top": 0}, {"decoder_pace": 0}, {"nearest": 0.5}, {"top": 2}])
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        make(NUMBERS, **options)


@pytest.mark.parametrize("mode", MODES)
def test_it_classifies_digits_as_int8(bundle_of, digits, mode):
    results = ffruntime.load(bundle_of("mfan"), mode=mode).predict_batch(digits.test.x)
    assert np.mean([result.index for result in results] != digits.test.y) < 0.08


@pytest.mark.parametrize("rule", ["mfan", "energy"])
def test_several_numbers_of_a_table_come_back_in_their_units(tmp_path, rule):
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, 800))
    table = np.column_stack([a, 50 * b, 1000 + 100 * a * b, 300 * np.sin(a)])
    np.savetxt(tmp_path / "t.csv", table[:700], delimiter=",", header="a,b,product,wave", comments="")
    trained = fftrain.fit(tmp_path / "t.csv", predict=("product", "wave"), rule=rule, epochs=20, device="cpu")
    model = ffruntime.load(ffexport.export(trained, "rpi", tmp_path / "bundle").folder)
    errors = np.array([model.predict(row[:2]).value for row in table[700:]]) - table[700:, 2:]
    assert (errors.std(axis=0) < 0.15 * table[:, 2:].std(axis=0)).all()
    assert (np.abs(errors.mean(axis=0)) < 10).all()
