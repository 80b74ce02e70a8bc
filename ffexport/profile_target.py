"""A network's cost on one board."""

from ffboards import Board
from ffboards.latency import estimate_ms
from ffexport.profile_counts import layer_shapes, mode_work, one_pass_ops, work_of
from ffexport.profile_record import Latency, LayerCost, Target
from ffruntime.graph.network import ONE_PASS, Network

PROCESS_BYTES = 36 << 20


def profile_target(network: Network, board: Board) -> Target:
    engines = board.engines
    (graph,) = network.segments(ONE_PASS)
    layers = tuple(
        LayerCost(
            shape.weight_bytes,
            shape.activation_bytes,
            {},
            Latency.estimated(estimate_ms(board, engines[0], work_of(one_pass_ops(network, graph, n), graph))),
        )
        for n, shape in enumerate(layer_shapes(network), 1)
    )
    modes = {
        mode: {e: Latency(*span) for e in engines if (span := estimate_ms(board, e, mode_work(network, mode, board)))}
        for mode in network.modes
    }
    flash = sum(layer.flash_bytes for layer in layers)
    ram = max(layer.ram_bytes for layer in layers) + (0 if board.is_microcontroller else PROCESS_BYTES + 2 * flash)
    latency = modes[ONE_PASS].get(engines[0])
    span = (latency.low_ms, latency.high_ms) if latency else None
    energy = (
        (span[0] * min(board.milliwatts) / 1000, span[1] * max(board.milliwatts) / 1000)
        if span and board.milliwatts
        else None
    )
    fits = flash <= (board.free_flash_bytes or flash) and ram <= (board.free_ram_bytes or ram)
    return Target(
        flash,
        ram,
        None,
        fits,
        latency.ms if latency else None,
        span,
        energy,
        None,
        "estimated",
        dict.fromkeys(("flash_bytes", "ram_bytes", "latency_ms"), "estimated"),
        engines[0],
        modes,
        {},
        layers,
        board,
    )
