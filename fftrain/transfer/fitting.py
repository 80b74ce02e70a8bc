"""From a pretrained network to a checkpoint. Its weights stay as they are, and each layer gets a readout."""

import logging
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ffruntime.data import Dataset, Samples
from ffruntime.errors import OptionError
from ffruntime.graph.detector import detector_depth
from ffruntime.graph.exits import Plan, answer_in_mode, choose_modes
from ffruntime.graph.metrics import confusion_of
from ffruntime.graph.network import MULTI_PASS, ONE_PASS, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.join import Join
from ffruntime.graph.tensors import Tensors
from fftrain.checkpoint import Checkpoint
from fftrain.models.equalize import equalized
from fftrain.models.frozen import Frozen
from fftrain.models.importing import import_network
from fftrain.models.pretrained import PRETRAINED_PRESETS, pretrained_network
from fftrain.models.torch_ops import apply_in_torch
from fftrain.settings import Request, Settings
from fftrain.training.budget import excess
from fftrain.training.defaults import spread, spread_rows
from fftrain.training.familiar import grouped, with_class_statistics
from fftrain.training.finish import MOST_SEEN, calibration_rows, measured, with_int8_loss
from fftrain.training.scoring import outputs_of
from fftrain.transfer import own_classifier, readouts
from fftrain.transfer.choosing import Choice, choose_readouts, choose_views
from fftrain.transfer.correction import corrected_biases
from fftrain.transfer.features import Features, Folds
from fftrain.transfer.linear import LinearMap
from fftrain.transfer.start import Foreign, Pretrained
from fftrain.transfer.views import View, in_any_view, plain

Classifier = tuple[Operation, ...]  # from the last layer's output to its scores

log = logging.getLogger("ffedge")


def refuse_training_options(request: Request, resume: bool) -> None:
    for option in request.training_options(resume):
        raise OptionError(
            "A pretrained network keeps its weights, and its readouts are fitted without gradients, "
            f"so {option} does not apply. Leave it out."
        )


@threadpool_limits.wrap(1, "blas")  # numpy's idle threads would spin on the cores that PyTorch needs next
def fit_pretrained(
    start: Foreign | Pretrained | Checkpoint,
    dataset: Dataset,
    validation: Samples,
    request: Request,
    device: torch.device,
) -> Checkpoint:
    if dataset.task.horizon:
        raise OptionError("A pretrained network cannot forecast. Leave out --model, or use --predict.")
    network, classifier, settings = _backbone(start, dataset, request.seed)
    is_own = start.summary.own_classifier if isinstance(start, Checkpoint) else True
    seen = spread(dataset.train, MOST_SEEN)
    some = seen.x[calibration_rows(network, seen)]
    fit = _Fit(_equalized(network, classifier if is_own else (), some), classifier, is_own, request, device)
    fit.keep_within(settings.model)
    # A network that has a classifier for this task may have learned from the training samples.
    folds = Folds.of(dataset, validation, crosses=fit.own is None and fit.widest <= readouts.WIDEST)
    first = "the first " if isinstance(start, Pretrained) and start.layers else ""
    log.info(
        f"Fitting readouts to {first}{len(network.layers)} layers of {getattr(start, 'name', 'the checkpoint')} "
        f"on {device}. The validation error is that of {len(folds.y):,} samples, "
        "each answered by readouts that never saw it."
    )
    advice = own_classifier.input_advice(start, dataset.preprocessing.dtype == "uint8")
    reorders = not isinstance(start, Checkpoint) or start.network.task.labels != dataset.task.labels
    network, outputs, errors = fit.run(folds, seen if reorders else None, advice)
    module, is_own = Frozen(network).to(device), len(fit.chosen) < len(network.layers)
    plans = _with_own_last(module.plans()) if is_own else module.plans()
    if settings.model in PRETRAINED_PRESETS:
        plans = _with_every_layer(plans, len(network.layers))
    network = replace(network, modes=choose_modes(network, plans, outputs, folds.y))
    settings = replace(settings, views=tuple(view.__name__ for view in fit.views[1:]))
    checkpoint = measured(module, network, (dataset.train, validation, dataset.test), settings, errors)
    checkpoint = replace(checkpoint, for_int8=corrected_biases(network, checkpoint.ranges, some))
    refitted, as_int8 = fit.again(checkpoint.int8(), folds)
    checkpoint = replace(
        checkpoint,
        summary=replace(checkpoint.summary, own_classifier=is_own),
        for_int8={**checkpoint.for_int8, **refitted},
        held_out=outputs,
    )
    before, after = (answer_in_mode(network, ONE_PASS, each) for each in (outputs, as_int8))
    checkpoint = with_int8_loss(checkpoint, before, after, folds.y)
    if not dataset.task.classifies:
        return checkpoint
    (known,) = grouped(dataset.whole or dataset.train)
    if len(fit.views) == 1:
        return with_class_statistics(checkpoint, [known])
    copies = known.take(spread_rows(known, MOST_SEEN))
    x = in_any_view(copies.x[:], fit.views, np.random.default_rng(request.seed))
    return with_class_statistics(checkpoint, [known, replace(copies, x=x)])


def _equalized(backbone: Network, classifier: Classifier, x: np.ndarray) -> Network:
    """The classifier's weights follow the factors of what it reads."""
    *earlier, last = backbone.layers
    whole = replace(backbone, layers=(*earlier, replace(last, ops=last.ops + classifier)))
    whole = equalized(whole, x, apply_in_torch)
    *earlier, changed = whole.layers
    return replace(whole, layers=(*earlier, replace(changed, ops=changed.ops[: len(last.ops)])))


def _backbone(
    start: Foreign | Pretrained | Checkpoint, dataset: Dataset, seed: int
) -> tuple[Network, Classifier, Settings]:
    """A network without readouts, for the data's task."""
    if isinstance(start, Foreign):
        some = spread(dataset.train, MOST_SEEN).x
        found = import_network(start.source, dataset.preprocessing, start.mean, start.deviation, some)
        layers, parameters, quantization = tuple(found.layers), dict(found.parameters), found.quantization
        classifier = tuple(found.classifier)
        settings = Settings.of_pretrained(start.name, seed, start.mean, start.deviation)
    elif isinstance(start, Pretrained):
        whole = pretrained_network(start.name, dataset.preprocessing, dataset.task, start.weights)
        old, classifier = readouts.first_layers(whole, start.layers), ()
        layers, parameters, quantization = old.layers, dict(old.parameters), dict(old.quantization)
        settings = replace(
            Settings.of_pretrained(start.name, seed, (), ()), notice=PRETRAINED_PRESETS[start.name].notice
        )
    else:
        old, last = start.network, start.network.layers[-1]
        layers, parameters, quantization = readouts.without_readouts(old), dict(old.parameters), dict(old.quantization)
        classifier = old.graph([last.readouts["scores"]], given=[last.output]).ops
        if not old.task.classifies:  # back in the targets' units
            weight, bias, gain = classifier[-1].key("weight"), classifier[-1].key("bias"), parameters["target.gain"]
            parameters[weight] = parameters[weight] * gain[:, None]
            parameters[bias] = parameters[bias] * gain + parameters["target.offset"]
        parameters = {name: array for name, array in parameters.items() if not name.startswith("target.")}
        settings = replace(start.summary.settings, seed=seed)
    network = Network(dataset.preprocessing, dataset.task, layers, {}, parameters, quantization)
    return readouts.for_targets(network, dataset.train), classifier, settings


def _with_own_last(plans: dict[str, Plan]) -> dict[str, Plan]:
    """One-pass, and the last exit of early exit, are then the network as it came."""
    return {
        name: plan if name == MULTI_PASS else replace(plan, select=lambda losses: [max(losses)])
        for name, plan in plans.items()
    }


def _with_every_layer(plans: dict[str, Plan], layers: int) -> dict[str, Plan]:
    """Picking the best of a hundred runs of layers would fit the luck of a few photos.

    No exit comes before the late layers, since it is they that tell an unknown photo.
    """
    return {name: replace(plan, select=list, earliest=detector_depth(layers)) for name, plan in plans.items()}


class _Fit:
    """Chooses and fits the readouts in float, and then fits the same ones to the int8 network."""

    def __init__(
        self, backbone: Network, classifier: Classifier, is_own: bool, request: Request, device: torch.device
    ) -> None:
        self.backbone, self.task, self.classifier, self.own = backbone, backbone.task, classifier, None
        self.pooled, self.features = readouts.with_features(backbone, flattened=len(classifier) == 1)
        if classifier and is_own:
            found = LinearMap(*(classifier[-1].array(backbone.parameters, role) for role in ("weight", "bias")))
            self.own = own_classifier.for_task(found, backbone)
        self.request, self.device, self.chosen = request, device, list[Choice]()
        self.views: tuple[View, ...] = (plain,)

    @property
    def widest(self) -> int:
        return max(self.pooled.extents[name].size for names in self.features for name in names)

    def keep_within(self, name: str) -> None:
        """Leave out the larger features if they might take too much room, and refuse a network that does even so."""
        for most in 3, 2, 1:
            self.features = [names[:most] for names in self.features]
            network = readouts.with_blank_readouts(self.pooled, [names[-1] for names in self.features])
            network = self._with_own(network, self.backbone, self.own) if self.own else network
            if not (need := excess(Frozen(network), self.request)):
                return
        raise OptionError(f"The model, {name}, {need}. Raise the limit, or leave out --model.")

    def run(self, folds: Folds, train: Samples | None, advice: str) -> tuple[Network, Tensors, tuple[float, ...]]:
        """The network with readouts, their scores on the judged samples, and each layer's error there.

        Only with some `train` samples, which show it, may the network's own outputs be given to other classes.
        """
        own = [self.classifier[-1].output] if self.own else []
        module = Frozen(self._with_own(self.pooled, self.pooled, self.own) if self.own else self.pooled).to(self.device)
        seen = Features(module, [*(name for names in self.features for name in names), *own], folds, self.request.seed)
        if self.request.augment and self.task.classifies and self.pooled.preprocessing.kind == "image" and not own:
            joined = {op.output for op in self.pooled.ops if isinstance(op, Join)}  # slow, and no other kind of judge
            self.views = choose_views(seen, [[name for name in names if name not in joined] for names in self.features])
        self.chosen, scores = choose_readouts(seen, self.features, self.views)
        network = readouts.with_readouts(self.pooled, {choice.features: choice.readout(seen) for choice in self.chosen})
        outputs = {layer.readouts["scores"]: each for layer, each in zip(network.layers, scores, strict=True)}
        if self.own:
            modes = choose_modes(network, {ONE_PASS: module.plans()[ONE_PASS]}, outputs, folds.y)
            fitted = seen.standardised(answer_in_mode(replace(network, modes=modes), ONE_PASS, outputs))
            order = np.arange(self.task.outputs)
            if train and self.task.classifies:
                answers = outputs_of(module, train.x)[own[0]]
                order = own_classifier.likeliest_order(confusion_of(answers, np.asarray(train.y)))
            kept = own_classifier.confirmed_order(network, seen.judged()[own[0]], fitted, seen.y, order, advice)
            if kept is not None:
                network = self._with_own(network, self.backbone, LinearMap(self.own.weight[kept], self.own.bias[kept]))
                outputs.popitem()
                outputs[own[0]] = seen.judged()[own[0]][:, kept]
                self.chosen.pop()
        network = replace(network, parameters=readouts.parameters_in_use(network))
        return network, outputs, tuple(map(seen.error_of, outputs.values()))

    def again(self, int8: Network, folds: Folds) -> tuple[Tensors, Tensors]:
        """The parameters of the readouts that `run` chose, fitted to the int8 network, and their scores when judged."""
        terms, features = [layer.readouts["scores"] for layer in int8.layers], [each.features for each in self.chosen]
        own = terms[len(features) :]
        seen = Features(Frozen(int8).to(self.device), [*features, *own], folds, self.request.seed)
        parameters, outputs = Tensors(), {term: seen.judged()[term] for term in own}
        for layer, term, choice in zip(int8.layers, terms, self.chosen, strict=False):
            op = layer.maker(term)
            parameters[op.key("weight")], parameters[op.key("bias")] = choice.readout(seen)
            outputs[term] = choice.out_of_fold(seen)
        return parameters, outputs

    def _with_own(self, network: Network, start: Network, own: LinearMap) -> Network:
        """The last layer as `start` has it, and then the network's own classifier."""
        return readouts.with_readout(network, len(network.layers), (*start.layers[-1].ops, *self.classifier), own)
