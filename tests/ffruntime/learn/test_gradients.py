"""Each rule's numpy gradient, held against autograd on the same layer written in PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fftrain
from ffruntime.graph.network import INPUT, LABEL
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.reference import execute
from ffruntime.graph.tape import Tape
from ffruntime.learn.levels.descent import LayerTrainer
from ffruntime.learn.levels.losses import Targets
from fftrain.models.spec import tensor_name
from torch_ops import in_torch

CASES = {
    "energy": {"model": "6p,8s,8k2,d9"},
    "energy-values": {"model": "6p,d9"},
    "group": {"model": "6p,9,6k2", "rule": "group"},
    "hinton": {"model": "6p,8,d9", "rule": "hinton"},
    "hinton-pixels": {"model": "d12,d9", "rule": "hinton", "rule_options": {"overlay": "pixels"}},
    "mfan": {"model": "6p,8,d9", "rule": "mfan"},
    "mfan-detached": {"model": "d12,d9", "rule": "mfan", "rule_options": {"decoder": "detached"}},
    "mfan-values": {"model": "4p,6,d9", "rule": "mfan", "rule_options": {"nearest": 0.5, "farthest": 0.5}},
}


def loss_in_torch(trained, number, tensors, arrays, y, targets):
    network, rule = trained.checkpoint.network, trained.module
    loss = network.layers[number - 1].loss

    def of_scores(scores):
        if not network.task.classifies:
            return F.mse_loss(scores, rule.prepare_target(torch.from_numpy(y)))
        return F.cross_entropy(scores + torch.from_numpy(targets.prior), torch.from_numpy(y), label_smoothing=0.1)

    if loss.kind == "threshold":
        return rule.loss(tensors[loss.on], None)
    if loss.kind != "cosine":
        return of_scores(tensors[loss.on])
    own = tensors[loss.on].flatten(1)
    with torch.no_grad():
        if network.task.classifies:
            rows = rule.class_directions()[number]
            positive, negative = rows[y], rows[(own @ rows.T).scatter(1, torch.from_numpy(y)[:, None], -1e9).argmax(1)]
        else:
            values = torch.from_numpy(targets.values)
            encodings = torch.cat([values, values + 0.5])[:, :, None, None]
            for encoder in rule.encoders[:number]:
                encodings = encoder(encodings)
            positive, negative = encodings.permute(0, 2, 3, 1).flatten(1).chunk(2)
    cosines = loss.options["alpha1"] * F.cosine_similarity(own, negative) - F.cosine_similarity(own, positive)
    decoded = {loss.on: tensors[loss.on] if loss.options["joint"] else tensors[loss.on].detach()}
    for op in network.graph([tensor_name(number, "scores")], given=[loss.on]).ops:
        decoded[op.output] = in_torch(op, decoded, arrays)
    return loss.options["contrast"] * cosines.mean() + of_scores(decoded[tensor_name(number, "scores")])


class AlwaysUp:
    """Stands in for the generator that moves a regressor's negatives."""

    def uniform(self, low, high, shape):
        return np.full(shape, low)

    def choice(self, options, shape):
        return np.ones(shape)


@pytest.mark.parametrize("case", CASES)
def test_each_layers_gradient_is_that_of_autograd(case, stripes):
    x, y = stripes
    x[:, 6:, :6] = 40  # a flat patch, where a pool's candidates tie
    y = np.stack([x[:, :4].mean(axis=(1, 2, 3)), y], axis=1).astype(np.float32) if "values" in case else y
    trained = fftrain.fit(x, y, epochs=1, device="cpu", **CASES[case])
    network, rows = trained.checkpoint.network, np.arange(6)
    targets, feeds = Targets.of(network, y[:5] if y.ndim == 1 else y), {INPUT: x[rows]}
    targets = replace(Targets.of(network, y)[rows], prior=targets.prior)
    if network.takes_labels:
        labels = np.stack([y[rows], (y[rows] + 1) % 3], axis=1).ravel()
        feeds = {INPUT: x[rows].repeat(2, axis=0), LABEL: np.eye(3, dtype=np.float32)[labels]}
    for number, layer in enumerate(network.layers, 1):
        real = {name: network.real(name, values) for name, values in feeds.items()}
        trainer = LayerTrainer(network, number)
        trainer.random = AlwaysUp()
        found = trainer.gradients(real, targets)

        arrays = {name: torch.tensor(a, requires_grad=a.dtype.kind == "f") for name, a in network.parameters.items()}
        tensors = {name: torch.from_numpy(values) for name, values in real.items()}
        for op in layer.ops:
            tensors[op.output] = in_torch(op, tensors, arrays)
        loss_in_torch(trained, number, tensors, arrays, y[rows], targets).backward()

        assert layer.convolutions[0].key("weight") in found
        assert set(found) == {n for n, a in arrays.items() if a.grad is not None and n.endswith(("weight", "bias"))}
        for name, gradient in found.items():
            expected = arrays[name].grad.numpy()
            assert np.abs(expected).max() > 0
            np.testing.assert_allclose(gradient, expected, atol=2e-4 * np.abs(expected).max(), err_msg=name)
        activity = tensor_name(number, "activity")
        feeds = {activity: execute(network.layer_graph(number), feeds)[activity]}


def test_a_thinned_step_computes_the_places_that_it_picks(stripes):
    x = stripes[0][:3].astype(np.float32)
    op = Conv("y", ("x",), padding=(1, 1, 1, 1), pool=(2, 2))
    arrays = {
        "y.weight": np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32),
        "y.bias": np.zeros(4, "f"),
    }
    places = slice(1, None, 2), slice(0, None, 3)
    whole, thinned = Tape([op], arrays, {"x": x}), Tape([op], arrays, {"x": x}, places={"y": places})
    seed = np.zeros_like(whole.tensors["y"])
    seed[:, places[0], places[1]] = 1

    np.testing.assert_allclose(thinned.tensors["y"], whole.tensors["y"][:, places[0], places[1]], atol=1e-3)
    found = thinned.backward({"y": np.ones_like(thinned.tensors["y"])})
    np.testing.assert_allclose(found["y.weight"], whole.backward({"y": seed})["y.weight"], rtol=1e-5)
