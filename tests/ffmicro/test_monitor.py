"""An anomaly model in C: its score, a new normal, marked faults, and the flash."""

import struct

import numpy as np
import pytest

import fftrain
from c_host import HERE, run
from ffboards import load_board
from ffexport.writers.c import emulate, footprint
from machines import hum

pytest_plugins = ["c_fixtures"]

OK, BAD_ARGUMENT, PENDING, REJECTED = 0, 1, 5, 7
WINDOW, MOVED = 512, {"pitch": 170, "level": 0.2}


def windows(count, seed, fault=None, **machine):
    """Two channels, one of them with an offset."""
    shakes = (hum(count * WINDOW / 4000, 2 * seed + axis, fault, **machine) + 9.8 * axis for axis in (0, 1))
    return np.column_stack(list(shakes)).reshape(count, WINDOW, 2)


@pytest.fixture(scope="module")
def trained():
    return fftrain.fit(windows(200, 0), task="anomaly")


@pytest.fixture(scope="module")
def ask(sanitized, trained):
    program = sanitized.program(trained.checkpoint.int8(), HERE / "monitor.c", board="pico")

    def ask(*steps):
        """For each step, a command and perhaps its samples: [samples, 3] of status, score and flag."""
        steps = [(step, np.zeros((1, WINDOW, 2))) if isinstance(step, str) else step for step in steps]
        requests = (struct.pack("ii", ord(c), len(x)) + each.astype("f4").tobytes() for c, x in steps for each in x)
        program.with_suffix(".bin").write_bytes(b"".join(requests))
        answers = np.array(run(program, program.with_suffix(".bin")).split(), float).reshape(-1, 3)
        return np.split(answers, np.cumsum([len(x) for _, x in steps])[:-1])

    return ask


def test_the_score_is_pythons(ask, trained):
    x = np.concatenate([windows(5, 1), windows(6, 2, "knocks")[1:]])
    (answers,) = ask(("p", x))
    np.testing.assert_allclose(answers[:, 1], trained.anomalies(x), rtol=2e-3)
    assert answers[:, 2].tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize("target", ["pico", "nano33ble"])
def test_the_footprint_bounds_what_emulation_measures(trained, target):
    pytest.importorskip("unicorn")
    from c_arm import whole_library
    from ffboards.emulate import Machine

    network, board = trained.checkpoint.int8(), load_board(target)
    stated, machine = footprint(network, board), Machine(whole_library(network, board), board)
    assert 0 < emulate(network, board).ram_bytes <= stated.ram_bytes
    assert (
        machine.section_bytes[".text"] + machine.section_bytes[".rodata"] <= stated.code_bytes + stated.constant_bytes
    )


def test_a_new_normal_is_learned_saved_and_forgotten(ask):
    healthy, faulty = windows(60, 4, **MOVED), windows(10, 5, "whine", **MOVED)
    before, heard, round_, after, faults, quiet, saved, _, forgotten, loaded, again = ask(
        *[("p", healthy), ("e", healthy[:1]), ("n", windows(45, 3, **MOVED)), ("p", healthy), ("p", faulty)],
        *[("e", healthy[:1]), "s", "i", ("p", healthy), "l", ("p", healthy)],
    )
    assert round_[:, 0].tolist() == [PENDING] * 44 + [OK] and saved[0, 0] == loaded[0, 0] == OK
    assert before[:, 2].all() and after[:, 2].mean() <= 0.05 and faults[:, 2].all()
    assert (heard[0, 1], quiet[0, 1]) == (1, 0)
    assert np.array_equal(forgotten, before) and np.array_equal(again, after)


def test_a_round_needs_enough_samples(ask):
    assert ask(("n", windows(5, 6)))[0][0, 0] == BAD_ARGUMENT


def test_a_stuck_sensor_makes_no_new_normal(ask):
    healthy = windows(5, 1)
    before, round_, after = ask(("p", healthy), ("n", np.ones((15, WINDOW, 2))), ("p", healthy))
    assert round_[:10, 0].tolist() == [PENDING] * 9 + [REJECTED] and np.array_equal(after, before)


def test_a_marked_fault_lowers_the_threshold(ask, trained):
    x = np.concatenate([windows(20, 7, level=level) for level in np.linspace(0.1, 0.13, 8)])
    scores = trained.anomalies(x)
    calm, mild = x[[scores.argmin()]], x[[np.where(scores < 1, scores, 0).argmax()]]
    refused, unmoved, marked, _, _, _, moved = ask(("f", calm), ("p", mild), ("f", mild), "s", "i", "l", ("p", mild))
    assert (refused[0, 0], marked[0, 0]) == (REJECTED, OK) and (unmoved[0, 2], moved[0, 2]) == (0, 1)
