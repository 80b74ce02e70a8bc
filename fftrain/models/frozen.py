"""A network that is data, as a PyTorch module."""

from collections.abc import Collection
from dataclasses import replace

from torch import Tensor, nn

from ffruntime.graph.exits import Plan, usual_plans
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.quantize import dequantize
from fftrain.models.torch_ops import rounded, run_in_torch, weights_of


class Frozen(nn.Module):
    """It answers as a `Rule` does, and does not learn. An int8 one computes in float, and rounds each tensor."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._network, self._index = network, {op.output: index for index, op in enumerate(network.ops)}
        parameters = dequantize(network).parameters
        self.weights = nn.ModuleList(
            nn.ParameterDict(
                {
                    role: nn.Parameter(tensor.clone(), requires_grad=False)
                    for role, tensor in weights_of(op, parameters).items()
                }
            )
            for op in network.ops
        )

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def network(self) -> Network:
        return self._network

    def plans(self) -> dict[str, Plan]:
        """Readouts that were fitted apart make different mistakes, so even a small gain from one more is real."""
        plans = usual_plans(self._network.task, "scores")
        return {name: replace(plan, term_price=0.0) for name, plan in plans.items()}

    def is_dense(self, number: int) -> bool:
        return self._network.extents[self._network.layers[number - 1].output].shape[:2] == (1, 1)

    def prepare(self, samples: Tensor) -> Tensor:
        """Raw samples, [batch, height, width, channels], as the layers take them."""
        x, pixels = samples.float(), self._network.quantization.get(INPUT)
        return ((x - (pixels.zero_point + 128)) * pixels.scale if pixels else x).permute(0, 3, 1, 2)

    def tensors(self, x: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        """Any of the graph's tensors, channels last. The others are freed as soon as they have been read."""
        ops, held = self._network.graph(names).ops, {INPUT: x.permute(0, 2, 3, 1)}
        last_readers = {name: op for op in ops for name in op.inputs}
        for op in ops:
            weights = self.weights[self._index[op.output]]
            result = run_in_torch(op, [held[name] for name in op.inputs], weights)  # type: ignore[arg-type]
            held[op.output] = rounded(result, self._network.quantization.get(op.output))
            held = {name: value for name, value in held.items() if name in names or last_readers[name] is not op}
        return {name: held[name] for name in names}

    def activities(self, x: Tensor) -> dict[int, Tensor]:
        outputs = self.tensors(x, [layer.output for layer in self._network.layers])
        return {number: output.permute(0, 3, 1, 2) for number, output in enumerate(outputs.values(), 1)}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Every readout's tensor, [batch, outputs], by its name in the graph."""
        return self.tensors(x, [name for layer in self._network.layers for name in layer.readouts.values()])
