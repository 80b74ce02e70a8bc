"""Networks from files of format version 1, where a layer was one convolution and names said what things were.

Nothing is renamed and no number changes, so that engine files, generations and a chip's state still fit.
"""

from collections.abc import Collection
from typing import Any

from ffruntime.graph.network import INPUT, TARGET
from ffruntime.graph.stored import Index

Plain = dict[str, Any]

STATISTICS = (".mean", ".variance", ".by_class", ".covariance", ".signature", ".scatter")


def migrated(record: Plain) -> Plain:
    """A manifest, or a checkpoint's record, with layers as they are written now."""
    layers = [_layer(layer, number, bool(record["task"]["labels"])) for number, layer in enumerate(record["layers"], 1)]
    return record | {"layers": layers}


def index_of(names: Collection[str]) -> Index:
    return Index(
        tuple(name.removesuffix(".scale") for name in names if name.endswith(".scale")),
        tuple(name for name in names if name.endswith(STATISTICS) or name.startswith(("class.", "stream."))),
        tuple(name for name in names if name.startswith("domain.")),
    )


def _layer(layer: Plain, number: int, classifies: bool) -> Plain:
    ops, loss = [_conv(op) if op["kind"] == "conv" else op for op in layer["ops"]], layer["loss"]
    kinds = {op["output"]: op["kind"] for op in ops}
    readouts = {role: name for role in ("scores", "goodness") if (name := f"layer{number}.{role}") in kinds}
    encodes_numbers = loss is not None and loss["kind"] == "cosine" and not classifies
    return {
        "input": f"layer{number - 1}.activity" if number > 1 else INPUT,
        "output": f"layer{number}.activity",
        "ops": ops,
        "readouts": readouts,
        "loss": loss,
        "frozen": [name for name, kind in kinds.items() if kind == "linear" and name == readouts.get("goodness")],
        "target_encoder": _target_encoder(ops, number) if encodes_numbers else [],
    }


def _conv(op: Plain) -> Plain:
    return {key: value for key, value in op.items() if key != "relu"} | {
        "padding": op["padding"] * 2,
        "activation": "relu" if op["relu"] else "none",
        "keeps_sums": op["inputs"][0].endswith(".normed"),
    }


def _target_encoder(ops: list[Plain], number: int) -> list[Plain]:
    output, normed = f"layer{number}.encoding", f"layer{number}.normed_encoding"
    if number == 1:
        return [{"kind": "conv", "output": output, "inputs": [TARGET], "activation": "none", "flatten": True}]
    conv = next(op for op in ops if op["kind"] == "conv")
    return [
        {"kind": "normalize", "output": normed, "inputs": [f"layer{number - 1}.encoding"], "relu": True},
        conv | {"output": output, "inputs": [normed], "keeps_sums": False},
    ]
