"""Limits on flash, RAM and MACs, against what the trained network then takes."""

import numpy as np
import pytest

import fftrain
from ffboards import load_board
from ffexport.writers.c import footprint
from fftrain.checkpoint import read_checkpoint
from fftrain.cli import main
from fftrain.rules.registry import build_rule
from fftrain.training.budget import needs_of


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("option", "limit", "size"),
    [("--max-flash", "96KB", 96 * 1024), ("--max-ram", "4KB", 4096), ("--max-macs", "0.5M", 500_000)],
)
def test_a_budget_picks_a_network_that_nearly_fills_it(cli, option, limit, size):
    macs = cli.json(main, "digits", "--epochs", 1, option, limit)["macs"]
    sizes = footprint(read_checkpoint("model.pt").int8(), load_board("pico"))
    assert (
        size / 2 < {"--max-flash": sizes.flash_bytes, "--max-ram": sizes.ram_bytes, "--max-macs": macs}[option] <= size
    )


@pytest.mark.parametrize(
    "options",
    [
        *({"predict": "kind", "rule": rule} for rule in ("energy", "group", "hinton", "mfan", "backprop")),
        {"forecast": "a", "horizon": 10, "model": "d32,d16"},
    ],
)
def test_a_budgets_sizes_bound_those_of_the_c_library(options):
    rows = np.c_[np.random.default_rng(0).normal(size=(1500, 3)), np.arange(1500) // 100 % 3]
    np.savetxt("rows.csv", rows, "%f,%f,%f,k%d", header="a,b,c,kind", comments="")
    checkpoint = fftrain.fit("rows.csv", **{"window": 32, "epochs": 1, "model": "24k5p,24k5p,36", **options}).checkpoint
    network = checkpoint.int8()
    sizes = footprint(network, load_board("pico"))
    needs = needs_of(build_rule(checkpoint.summary.settings, network.preprocessing, network.task))
    assert sizes.flash_bytes <= needs.max_flash < 1.5 * sizes.flash_bytes
    assert sizes.ram_bytes <= needs.max_ram
