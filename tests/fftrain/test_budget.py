"""Limits on flash, RAM and MACs, against what the trained network then takes."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import fftrain
from block_networks import float_blocks
from ffboards import load_board
from ffexport.writers.c import footprint
from ffmicro.layout.classes import with_blank_gaussians
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.detector import with_detector
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import MODES, Exit, Mode
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.checkpoint import read_checkpoint
from fftrain.cli import main
from fftrain.models.spec import parse_spec
from fftrain.rules.hinton import Hinton
from fftrain.rules.registry import build_rule
from fftrain.training.budget import Needs, needs_of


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


def test_a_budget_holds_for_a_model_that_is_always_on(cli):
    rows = np.c_[np.arange(600) / 50, np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) // 100 % 2]
    np.savetxt("rows.csv", rows, "%.2f,%f,%f,%f,k%d", header="seconds,a,b,c,kind", comments="")
    cli.json(main, "rows.csv", "--predict", "kind", "--window", 16, "--epochs", 1, "--max-flash", "96KB")
    sizes = footprint(read_checkpoint("model.pt").int8(), load_board("pico"))
    assert sizes.load and sizes.flash_bytes <= 96 * 1024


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


def sizes_by_choice_of_exits(network, plans):
    """For every set of layers that early exit could stop at. The other modes end where it does."""
    numbers = range(1, len(network.layers) + 1)
    for stops in (stops for count in numbers for stops in combinations(numbers, count)):
        modes = {}
        for name, plan in plans.items():
            terms = {n: term for n in numbers if (term := network.layers[n - 1].readouts.get(plan.output))}
            ends = [n for n in (stops if name == "early-exit" else stops[-1:]) if n in terms] or [max(terms)]
            exits = (Exit(end, tuple(terms[n] for n in terms if n <= end), 0.1 * len(modes) + 0.5) for end in ends)
            modes[name] = Mode(plan.labels, tuple(exits), 0.0)
        yield footprint(with_blank_gaussians(with_detector(replace(network, modes=modes))), load_board("pico"))


@pytest.mark.parametrize("seed", range(3))
def test_the_sizes_of_blocks_are_bounded_whichever_exits_are_chosen(seed):
    network, plans = float_blocks(seed, branch=seed == 2)[0], dict.fromkeys(MODES, Plan("scores"))
    needs = Needs(replace(network, modes={}, statistics={}), plans)
    sizes = list(sizes_by_choice_of_exits(network, plans))
    assert 0.85 * needs.max_flash < max(each.flash_bytes for each in sizes) <= needs.max_flash
    assert 0.75 * needs.max_ram < max(each.ram_bytes for each in sizes) <= needs.max_ram


def test_ram_is_bounded_where_two_wide_exits_hold_a_row_per_label_at_once():
    sample = Preprocessing("image", (12, 10, 3), "uint8")
    rule = Hinton(parse_spec("4,48,4,48,4"), sample, Task(tuple("abcdefgh")), Hinton.Options())
    network = rule.network()
    network = replace(network, statistics=calibrate(network, np.zeros((1, *sample.shape), np.uint8)).statistics)
    most = max(each.ram_bytes for each in sizes_by_choice_of_exits(network, rule.plans()))
    assert 0.6 * needs_of(rule).max_ram < most <= needs_of(rule).max_ram
