"""The rules: what their gradients reach, what they compute, and how large the presets are."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fftrain
from ffruntime.errors import OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import PRESETS, parse_spec
from fftrain.rules.registry import RULES, parse_options
from fftrain.training.optimizer import orthogonalize, schedule
from fftrain.training.step import add_heads, chunks, learn_locally


def build(name, model="8,8p,8,8,d12", shape=(10, 8, 3), classes=4, **options):
    torch.manual_seed(0)
    data = Preprocessing("image", shape, "uint8"), Task(tuple(map(str, range(classes))))
    rule = RULES[name](parse_spec(model), *data, parse_options(name, options))
    for parameter in rule.parameters():  # readouts start at zero, which would hide a path
        parameter.data += 0.1 * torch.randn_like(parameter)
    return rule


def batch():
    return torch.randn(12, 3, 10, 8), torch.arange(12) % 4


def layers_reached(rule, loss_of, chunk, step):
    """The layers that get a gradient from a real training step in which only one layer's loss counts."""
    advance = rule.advance

    def only_one(number, signal, target):
        passed, loss = advance(number, signal, target)
        return passed, None if loss is None else loss * (number == loss_of)

    rule.advance = only_one
    rule.zero_grad()
    learn_locally(rule, *batch(), chunks(len(rule.bodies), chunk, step), torch.float32)
    del rule.advance
    parts = [(n, body) for n, body in enumerate(rule.bodies, 1)] + [(int(n), part) for n, part in rule.readouts.items()]
    return {n for n, part in parts if any(p.grad is not None and p.grad.any() for p in part.parameters())}


@pytest.mark.parametrize("name", ["energy", "group", "hinton", "mfan"])
@pytest.mark.parametrize("layer", [1, 2, 3, 4, 5])
def test_a_loss_reaches_its_own_layer_and_in_pairs_the_one_before(name, layer):
    rule = build(name)
    assert [layers_reached(rule, layer, 1, step) for step in (0, 1)] == [{layer}, {layer}]
    paired = sorted((layers_reached(rule, layer, 2, step) for step in (0, 1)), key=len)
    assert paired == [{layer}, {max(layer - 1, 1), layer}]


@pytest.mark.parametrize("layer", [1, 2, 3, 4])
def test_a_loss_reaches_every_convolution_of_its_block_and_no_other(layer):
    rule = build("energy", "3x2,8x3s,8x2,8x1")
    assert layers_reached(rule, layer, 1, 0) == {layer}
    assert all(conv.weight.grad.any() for conv in rule.bodies[layer - 1].convolutions)
    assert layers_reached(build("backprop", "3x2,8x3s,8x2,8x1"), 4, 4, 0) == {1, 2, 3, 4}


@pytest.mark.parametrize(("chunk", "runs"), [(1, [{1}, {2}, {3}, {4}]), (2, [{1, 2}, {3, 4}])])
def test_a_heads_loss_reaches_its_own_chunk_and_no_other(chunk, runs):
    for run in runs:
        rule = build("energy")
        add_heads(rule, chunk)
        assert len(rule.training_heads) == len(runs)
        nn.init.normal_(rule.training_heads[str(max(run))][-1].linear.weight)  # the other heads pass nothing back
        assert layers_reached(rule, None, chunk, 0) == run


def test_heads_change_what_is_learned_and_never_reach_the_checkpoint(digits):
    plain, helped = (
        fftrain.fit(digits.train.x, digits.train.y, model="8,8p,16", epochs=2, rule_options={"heads": heads})
        for heads in ("auto", "yes")
    )
    assert (plain.summary.settings.heads, helped.summary.settings.heads) == (False, True)
    assert helped.summary.parameters == plain.summary.parameters
    assert helped.checkpoint.state.keys() == plain.checkpoint.state.keys()
    assert not torch.equal(*(each.module.bodies[0].conv.weight for each in (plain, helped)))


def test_backprop_reaches_every_layer():
    assert layers_reached(build("backprop"), 5, 5, 0) == {1, 2, 3, 4, 5}


def test_pairs_shift_on_alternate_steps():
    assert [list(run) for run in chunks(5, 2, 0)] == [[1, 2], [3, 4], [5]]
    assert [list(run) for run in chunks(5, 2, 1)] == [[1], [2, 3], [4, 5]]


def test_a_layers_tensors_are_freed_before_the_next_layer_runs():
    rule, outputs, alive = build("energy"), [], []
    for body in rule.bodies:
        body.register_forward_pre_hook(lambda *_: alive.append(sum(output() is not None for output in outputs)))
        body.conv.register_forward_hook(lambda _, __, output: outputs.append(weakref.ref(output.untyped_storage())))
    learn_locally(rule, *batch(), chunks(5, 1, 0), torch.float32)
    assert alive == [0] * 5
    outputs.clear()
    learn_locally(rule, *batch(), chunks(5, 5, 0), torch.float32)
    assert alive[5:] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("preset", "published", "ours"),
    [
        ("tiny", 164_706, "tiny"),
        ("small", 239_266, "small"),
        ("medium", 484_506, "medium"),
        ("optimal", 754_386, "large"),
        ("deep", 4_131_346, "deep"),
    ],
)
def test_presets_have_the_papers_sizes(preset, published, ours):
    assert build("group", f"paper-{preset}", (32, 32, 3), 10).parameter_count == published - 10_240
    assert 0.85 * published < build("energy", ours, (32, 32, 3), 10).parameter_count <= published


def test_the_threshold_loss_is_the_papers():
    rule = build("hinton", threshold=2, sharpness=1)
    positive, negative = torch.tensor(3.0), torch.tensor(0.5)
    expected = torch.log1p((2 - positive).exp()) + torch.log1p((negative - 2).exp())
    assert rule.loss(torch.stack([positive, negative]), None) == pytest.approx(float(expected))


def test_negatives_are_never_the_true_label():
    x, y = batch()
    (_, labels), _ = build("hinton", negatives=3).begin(x, y)
    assert labels[:, 0].argmax(dim=1).tolist() == y.tolist()
    assert labels.sum(dim=1).eq(1).all()


@pytest.mark.parametrize("overlay", ["pixels", "pattern"])
def test_sharing_the_first_layer_equals_laying_each_label_on(overlay):
    first, (x, _) = build("hinton", "8p,8", overlay=overlay, norm="length").bodies[0], batch()
    shared = first(x, torch.eye(4)[None]).unflatten(0, (12, 4))
    kept = x if overlay == "pattern" else x * first.mask.permute(2, 0, 1)
    for label, image in enumerate(first.images.permute(0, 3, 1, 2)):
        torch.testing.assert_close(shared[:, label], first.conv(kept + image).relu())


def test_each_class_owns_a_group_of_channels():
    activity = torch.arange(8.0).view(1, 8, 1, 1).expand(1, 8, 3, 2)
    assert build("group").readouts["1"](activity).tolist() == [[0.5, 6.5, 20.5, 42.5]]


def test_an_odd_side_gives_overlapping_cells():
    readout, activity = build("energy", "5", (7, 6, 3)).readouts["1"], torch.rand(2, 5, 7, 6)
    cells = F.avg_pool2d(activity.square(), (4, 3), (3, 3)).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(readout(activity), readout.linear(cells))


@pytest.mark.parametrize("name", ["energy", "group"])
def test_a_readouts_gradient_is_right(name):
    readout, activity = build(name, "8", (5, 4, 3)).readouts["1"], torch.rand(3, 8, 5, 4, requires_grad=True)
    weights, nudge = torch.randn(3, 4), 0.01 * torch.randn(3, 8, 5, 4)
    (readout(activity) * weights).sum().backward()
    change = ((readout(activity + nudge) - readout(activity - nudge)) * weights).sum().detach() / 2
    assert float((activity.grad * nudge).sum()) == pytest.approx(float(change), rel=1e-2)


def test_muon_evens_out_singular_values():
    values = torch.linalg.svdvals(orthogonalize(torch.randn(40, 12) * torch.logspace(0, 1, 12)))
    assert values.min() > 0.6
    assert values.max() < 1.25


def test_the_rate_warms_up_then_falls_to_zero():
    assert [schedule(at) for at in (0.025, 0.05, 0.525, 1)] == pytest.approx([0.5, 1, 0.5, 0])


@pytest.mark.parametrize("model", [*PRESETS.values(), "16s,48k5p,8k1,d128"])
def test_a_spec_reads_back_as_written(model):
    assert ",".join(map(str, parse_spec(model))) == model


@pytest.mark.parametrize(
    ("model", "message"),
    [("nanno", "nano, tiny"), ("16,,8", "Cannot read ''"), ("0", "Cannot read"), ("d8,16", "dense layers last"),
     ("99999", "limit"), ("8," * 300 + "8", "limit"), ("8p,8p,8k4m0", "smaller than its kernel")],
)  # fmt: skip
def test_a_bad_spec_names_the_cause(model, message):
    with pytest.raises(OptionError, match=message):
        build("energy", model)
