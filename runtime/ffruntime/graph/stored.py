"""A network's numbers as files hold them: one flat set of named arrays, and an index that sorts them again."""

from dataclasses import dataclass, replace

from ffruntime.graph.network import Network
from ffruntime.graph.tensors import Arrays, Quantization, Tensors, quantization_arrays


@dataclass(frozen=True)
class Index:
    """Whatever it does not list is a parameter."""

    quantized: tuple[str, ...]  # tensors, each with the arrays NAME.scale and NAME.zero_point
    statistics: tuple[str, ...]
    learned: tuple[str, ...]

    @classmethod
    def of(cls, network: Network) -> "Index":
        return cls(*(tuple(sorted(part)) for part in (network.quantization, network.statistics, network.learned)))


def stored_arrays(network: Network) -> Tensors:
    arrays = {
        **network.parameters,
        **quantization_arrays(network.quantization),
        **network.statistics,
        **network.learned,
    }
    return dict(sorted(arrays.items()))


def with_arrays(network: Network, arrays: Arrays, index: Index) -> Network:
    rest = dict(arrays)
    quantization = {
        name: Quantization(rest.pop(f"{name}.scale").item(), rest.pop(f"{name}.zero_point").item())
        for name in index.quantized
    }
    statistics, learned = ({name: rest.pop(name) for name in names} for names in (index.statistics, index.learned))
    return replace(network, parameters=rest, quantization=quantization, statistics=statistics, learned=learned)
