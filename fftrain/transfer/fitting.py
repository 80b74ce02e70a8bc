"""From a pretrained network to a checkpoint. Its weights stay as they are, and each layer gets a readout."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np
import torch
from tqdm import tqdm

from ffruntime.data import Dataset, Samples
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.class_statistics import ClassStatistics, LinearMap
from ffruntime.graph.exits import Plan, answer_in_mode, choose_modes
from ffruntime.graph.metrics import confusion_of, error_of
from ffruntime.graph.network import MULTI_PASS, ONE_PASS, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.tensors import Tensors
from fftrain.checkpoint import Checkpoint
from fftrain.models.blocks import Standardize
from fftrain.models.equalize import equalized
from fftrain.models.frozen import Frozen
from fftrain.models.importing import import_network
from fftrain.models.pretrained import pretrained_network
from fftrain.models.torch_ops import apply_in_torch
from fftrain.settings import Request, Settings
from fftrain.training.budget import largest_fitting
from fftrain.training.defaults import spread
from fftrain.training.finish import MOST_SEEN, calibration_rows, measured, with_int8_check
from fftrain.training.scoring import prepared_batches
from fftrain.transfer import own_classifier, readouts
from fftrain.transfer.correction import corrected_biases
from fftrain.transfer.start import Foreign, Pretrained

HONOURED = ("seed", "augment", "max_flash", "max_ram", "max_macs")
SAMPLES_PER_SUM = 256  # a sum of outer products is quick only over many samples at once

Classifier = tuple[Operation, ...]  # from the last layer's output to its scores

log = logging.getLogger("ffedge")


def refuse_training_options(request: Request, resume: bool) -> None:
    given = [field.name for field in fields(request) if getattr(request, field.name) != getattr(Request(), field.name)]
    for name in (name for name in given + ["resume"] * resume if name not in HONOURED):
        option = "rule-option" if name == "rule_options" else name.replace("_", "-")
        raise OptionError(
            "A pretrained network keeps its weights, and its readouts are fitted in one pass, "
            f"so --{option} does not apply. Leave it out."
        )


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
    fit = _Fit(_equalized(network, classifier if is_own else (), some), classifier, is_own, device)
    fit.keep_within(replace(request, model=settings.model))
    name = "the checkpoint" if isinstance(start, Checkpoint) else start.name
    log.info(
        f"Fitting readouts to the {len(network.layers)} layers of {name} on {device}: {len(dataset.train):,} "
        f"samples of {'x'.join(map(str, dataset.preprocessing.shape))}, and {len(validation):,} to validate on."
    )
    advice = own_classifier.input_advice(start, dataset.preprocessing.dtype == "uint8")
    reorders = not isinstance(start, Checkpoint) or start.network.task != dataset.task
    network, outputs, is_own = fit.run(dataset.train, validation, reorders, advice)
    y = np.asarray(validation.y)
    module = Frozen(network).to(device)
    plans = _with_own_last(module.plans()) if is_own else module.plans()
    network = replace(network, modes=choose_modes(network, plans, outputs, y))
    gain, offset = (network.parameters.get(f"target.{role}", usual) for role, usual in (("gain", 1), ("offset", 0)))
    errors = tuple(error_of(outputs[layer.readouts["scores"]] * gain + offset, y) for layer in network.layers)
    splits = dataset.train, validation, dataset.test
    checkpoint = measured(module, network, splits, settings, errors)
    checkpoint = replace(checkpoint, for_int8=corrected_biases(network, checkpoint.ranges, some))
    refitted = fit.readouts_for(checkpoint.int8(), dataset.train)
    summary = replace(checkpoint.summary, own_classifier=is_own)
    checkpoint = replace(checkpoint, summary=summary, for_int8={**checkpoint.for_int8, **refitted})
    return with_int8_check(checkpoint, validation, outputs)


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
        old, classifier = pretrained_network(start.name, dataset.preprocessing, dataset.task, start.weights), ()
        layers, parameters, quantization = old.layers, dict(old.parameters), dict(old.quantization)
        settings = Settings.of_pretrained(start.name, seed, (), ())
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
    if not dataset.task.classifies:
        targets = Standardize(dataset.task.outputs)
        targets.fit(np.asarray(dataset.train.y))
        parameters |= {"target.gain": targets.deviation.numpy(), "target.offset": targets.offset.numpy()}
    return Network(dataset.preprocessing, dataset.task, layers, {}, parameters, quantization), classifier, settings


def _with_own_last(plans: dict[str, Plan]) -> dict[str, Plan]:
    """One-pass, and the last exit of early exit, are then the network as it came."""
    return {
        name: plan if name == MULTI_PASS else replace(plan, select=lambda losses: [max(losses)])
        for name, plan in plans.items()
    }


class _Fit:
    """One pass over the training samples gives sums, and one over the validation samples chooses among their fits."""

    def __init__(self, backbone: Network, classifier: Classifier, is_own: bool, device: torch.device) -> None:
        self.backbone, self.task, self.classifier, self.own = backbone, backbone.task, classifier, None
        self.pooled, self.features = readouts.with_features(backbone, flattened=len(classifier) == 1)
        if classifier and is_own:
            found = LinearMap(*(classifier[-1].array(backbone.parameters, role) for role in ("weight", "bias")))
            self.own = own_classifier.for_task(found, backbone)
        self.device, self.chosen = device, list[readouts.Choice]()

    def keep_within(self, budget: Request) -> None:
        """Leave out the energies if they might take too much room, and refuse a network that does even so."""
        try:
            self._check(budget)
        except OptionError:
            self.features = [names[:1] for names in self.features]
            self._check(budget)

    def _check(self, budget: Request) -> None:
        """Blank readouts on the most features take all the room that fitted ones can, and need no work."""
        sizes = {names[-1]: self.pooled.extents[names[-1]].size for names in self.features}
        zeros = {name: np.zeros((self.task.outputs, size), np.float32) for name, size in sizes.items()}
        blanks = {name: LinearMap(weight, weight[:, 0]) for name, weight in zeros.items()}
        network = readouts.with_readouts(self.pooled, blanks)
        module = Frozen(self._with_own(network, self.backbone, self.own) if self.own else network)
        largest_fitting(str(budget.model), budget, lambda _: module)  # type: ignore[arg-type, return-value]

    def run(self, train: Samples, validation: Samples, reorders: bool, advice: str) -> tuple[Network, Tensors, bool]:
        """The network with readouts, their scores on the validation samples, and whether the last is its own.

        Only if it `reorders` may the network's own outputs be given to other classes.
        """
        features = [name for names in self.features for name in names]
        own = self.classifier[-1].output if self.own else None
        whole = self._with_own(self.pooled, self.pooled, self.own) if self.own else self.pooled
        module = Frozen(whole).to(self.device)
        statistics, order = self._sums(module, train, features, own)
        parts = list(self._passes(module, validation, [*features, own] if own else features))
        seen = {name: np.concatenate([tensors[name] for tensors, _ in parts]) for name in parts[0][0]}
        y = np.concatenate([y for _, y in parts])
        self.chosen = [
            min(
                choice
                for name in names
                for choice in readouts.choices(statistics[name], self.task, name, seen[name], y)
            )
            for names in self.features
        ]
        fits = {choice.features: choice.readout(statistics[choice.features], self.task) for choice in self.chosen}
        network = readouts.with_readouts(self.pooled, fits)
        terms = [layer.readouts["scores"] for layer in network.layers]
        outputs = {term: fit(seen[name]) for term, (name, fit) in zip(terms, fits.items(), strict=True)}
        kept = None
        if self.own:
            scores = self.classifier[-1].output
            modes = choose_modes(network, {ONE_PASS: module.plans()[ONE_PASS]}, outputs, np.asarray(validation.y))
            fitted = self._standardised(answer_in_mode(replace(network, modes=modes), ONE_PASS, outputs))
            order = order if reorders else np.arange(len(order))
            kept = own_classifier.confirmed_order(network, seen[scores], fitted, y, order, advice)
        if self.own and kept is not None:
            network = self._with_own(network, self.backbone, LinearMap(self.own.weight[kept], self.own.bias[kept]))
            outputs[scores] = seen[scores][:, kept]
            self.chosen.pop()
        return replace(network, parameters=readouts.parameters_in_use(network)), outputs, kept is not None

    def readouts_for(self, int8: Network, train: Samples) -> Tensors:
        """The parameters of the readouts that `run` chose, fitted to what the int8 network makes of the samples."""
        features, parameters = [choice.features for choice in self.chosen], Tensors()
        statistics, _ = self._sums(Frozen(int8).to(self.device), train, features, None)
        for layer, choice in zip(int8.layers, self.chosen, strict=False):
            op = layer.maker(layer.readouts["scores"])
            readout = choice.readout(statistics[choice.features], self.task)
            parameters[op.key("weight")], parameters[op.key("bias")] = readout
        return parameters

    def _with_own(self, network: Network, start: Network, own: LinearMap) -> Network:
        """The last layer as `start` has it, and then the network's own classifier."""
        return readouts.with_readout(network, len(network.layers), (*start.layers[-1].ops, *self.classifier), own)

    def _sums(
        self, module: Frozen, train: Samples, features: Sequence[str], own: str | None
    ) -> tuple[dict[str, ClassStatistics], np.ndarray]:
        """The statistics of the features, and the order of the network's `own` outputs that suits the labels."""
        statistics: dict[str, ClassStatistics] = {}
        ordering = own is not None and self.task.classifies
        confusion = np.zeros((self.task.outputs,) * 2 if ordering else 0)
        with tqdm(total=len(train), unit="sample", leave=False, disable=None) as bar:
            for tensors, y in self._passes(module, train, [*features, own] if own else features):
                for name in features:
                    more = readouts.statistics_of(tensors[name], y, self.task)
                    statistics[name] = statistics[name] + more if name in statistics else more
                if own and ordering:
                    confusion += confusion_of(tensors[own], y)
                bar.update(len(y))
        return statistics, own_classifier.likeliest_order(confusion) if ordering else np.arange(self.task.outputs)

    def _passes(self, module: Frozen, samples: Samples, names: Sequence[str]) -> Iterator[tuple[Tensors, np.ndarray]]:
        """For some samples at a time: these tensors, [samples, values], and `y`."""
        for start in range(0, len(samples), SAMPLES_PER_SUM):
            rows = slice(start, start + SAMPLES_PER_SUM)
            parts = [module.tensors(batch, names) for batch in prepared_batches(module, samples.x[rows])]
            tensors = {name: torch.cat([part[name] for part in parts]).flatten(1).cpu().numpy() for name in names}
            if not all(np.isfinite(values).all() for values in tensors.values()):
                raise DataError("The network gives NaN or infinity on this data. Check its weights, and --deviation.")
            yield tensors, self._standardised(np.asarray(samples.y)[rows])

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        parameters = self.backbone.parameters
        return y if self.task.classifies else (y - parameters["target.offset"]) / parameters["target.gain"]
