"""The baseline: the energy network with one readout, trained end to end."""

from ffruntime.graph.exits import Plan
from ffruntime.graph.network import ONE_PASS
from fftrain.models.blocks import Shape
from fftrain.models.readouts import Readout
from fftrain.rules.energy import Energy
from fftrain.rules.registry import register


@register("backprop")
class Backprop(Energy):
    local = False

    def readout(self, number: int, shape: Shape) -> Readout | None:
        return super().readout(number, shape) if number == len(self.bodies) else None

    def device_loss(self, on: str) -> None:
        return None

    def plans(self) -> dict[str, Plan]:
        return {ONE_PASS: Plan("scores")}
