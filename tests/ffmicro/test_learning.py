"""Learning in C, and keeping it in flash through power cuts."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

import ffruntime
import fftrain
from block_networks import float_blocks
from c_host import GUARD, Refused, unpack
from c_networks import FORMS, random_network
from ffboards import load_board
from ffexport.bundle.linux import model_files
from ffexport.writers.c import footprint, write_library
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT, Exit, Mode
from ffruntime.graph.quantize import quantize
from ffruntime.graph.reference import execute

pytest_plugins = ["c_fixtures"]


@pytest.fixture(scope="module")
def digits():
    """A trainer, and 800 digits that it does not use."""
    data, order = load_digits(), np.random.default_rng(0).permutation(1797)
    x, y = (15 * data.images[order, :, :, None]).astype(np.uint8), data.target[order]

    def train(rule):
        return fftrain.fit(x[800:], y[800:], rule=rule, model="20,20p,20", epochs=8, batch_size=50).checkpoint.int8()

    return train, x[:800], y[:800]


@pytest.fixture(scope="module")
def reader(digits):
    return digits[0]("energy")


def scores(host, x):
    return np.array([host.predict(sample).scores for sample in x[:4]]).tobytes()


def blurred(x):
    return ((np.roll(x, 1, 2).astype(int) + x + np.roll(x, -1, 2)) // 3).astype(np.uint8)


@pytest.mark.parametrize("shift", [lambda x: x // 4 + 60, blurred], ids=["dim", "blurred"])
def test_stats_does_as_well_as_in_python(plain, digits, reader, tmp_path, shift):
    _, x, y = digits
    x, linux = shift(x), ffruntime.load(unpack(model_files(reader, load_board("host"), "one", "energy"), tmp_path))
    linux.finetune(x[:400], level="stats", force=True)
    wanted = 100 * np.mean([linux.predict(sample).index for sample in x[400:]] != y[400:])
    with plain.build(reader) as host:
        host.init("stats")
        assert host.error(x[400:], y[400:]) > wanted + 2
        assert host.learn_stats(np.concatenate([x[:400]] * host.defines["STATS_STAGES"])) == "OK"
        assert host.error(x[400:], y[400:]) < wanted + 1.5


def test_stats_keeps_the_model_if_the_samples_are_of_one_class_or_all_alike(plain, digits, reader):
    _, x, y = digits
    with plain.build(reader) as host:
        exported = scores(host, x)
        host.init("readout")
        assert host.learn_stats(x[:9]) == "BAD_ARGUMENT"
        for samples in np.concatenate([x[y == 1]] * 5), np.zeros_like(x), np.concatenate([x[:1]] * 200):
            assert (host.learn_stats(samples), scores(host, x)) == ("REJECTED", exported)
        host.learn_readout(x[:9], y[:9])
        learned = scores(host, x)
        assert (host.learn_stats(x), scores(host, x)) == ("NOT_FRESH", learned)


@pytest.mark.parametrize("shuffled", [False, True])
def test_stats_counts_scenes_and_not_frames(plain, digits, reader, shuffled):
    _, x, y = digits
    random, dim = np.random.default_rng(0), x // 4 + 60

    def filmed(scenes, frames):
        rows = np.arange(len(scenes)).repeat(frames)
        rows = random.permutation(rows) if shuffled else rows
        return scenes[rows] + random.integers(0, 3, scenes[rows].shape, np.uint8)

    with plain.build(reader) as host:
        for start in 0, 20, 40:
            host.init("stats")
            assert host.learn_stats(filmed(x[start : start + 20], 30)) == "REJECTED"
        assert host.learn_stats(filmed(dim[:3], 200)) == "REJECTED"
        before = host.error(dim[400:], y[400:])
        assert host.learn_stats(filmed(dim[:300], 4)) == "OK"
        assert host.error(dim[400:], y[400:]) < before - 3


def test_stats_counts_few_scenes_as_few_although_their_frames_differ(plain, digits, reader):
    random = np.random.default_rng(0)
    with plain.build(reader) as host:
        scenes = 3 * host.defines["STATS_STAGES"]
        for start in 0, scenes, 2 * scenes:
            frames = digits[1][start : start + scenes].repeat(40, axis=0)
            host.init("stats")
            assert host.learn_stats(np.uint8(random.normal(frames // 4 + 60, 10))) == "REJECTED"


@pytest.mark.parametrize("rule", ["energy", "group", "hinton", "mfan"])
def test_readouts_learn_mirrored_digits_in_one_pass(plain, digits, reader, rule):
    """A mirror makes a 2 of a 5, and only force teaches that."""
    train, x, y = digits
    mirrored = np.ascontiguousarray(x[:, :, ::-1])
    with plain.build(reader if rule == "energy" else train(rule)) as host:
        host.init("readout")
        before = host.error(mirrored[400:], y[400:])
        assert set(host.learn_readout(mirrored[:400], y[:400])) == {"OK"}
        assert host.error(mirrored[400:], y[400:]) < before - 3
        assert host.learn_readout(x[:1], y[:1], force=True) == ["NOT_FRESH"]
        host.unlearn()
        assert set(host.learn_readout(mirrored[:400], y[:400], force=True)) == {"OK"}
        assert host.error(mirrored[400:], y[400:]) < before / 2


def test_a_forced_run_of_one_label_is_cut_short(plain, digits, reader):
    _, x, y = digits
    with plain.build(reader) as host:
        host.init("readout")
        before = host.error(x, y)
        assert host.learn_readout(x[y == 3], y[y == 3], force=True)[3:6] == ["OK", "REJECTED", "REJECTED"]
        assert host.learn_readout(x[:2], [-1, 10]) == ["BAD_ARGUMENT"] * 2
        assert host.error(x, y) < before + 1


def test_a_regressor_learns_an_offset_and_refuses_glitches(sanitized):
    network, x = random_network(2, "regression")
    with sanitized.build(network) as host:
        host.init("readout")
        targets = np.array([host.predict(sample).scores for sample in x]) + 3 * network.parameters["target.gain"]
        assert host.learn_readout(x[:2], targets[:2] + np.array([[np.nan], [1e9]])) == ["BAD_INPUT", "REJECTED"]
        host.learn_readout(np.concatenate([x] * 5), np.concatenate([targets] * 5))
        gap = np.array([host.predict(sample).scores for sample in x]) - targets
        assert np.abs(gap / network.parameters["target.gain"]).mean() < 1.5


@pytest.mark.parametrize("seed", range(8))
def test_random_architectures_learn_and_save_under_the_sanitizers(sanitized, seed):
    network, x = random_network(20 + seed, FORMS[seed % 4])
    with sanitized.build(network, "pico") as host:
        exported = scores(host, x)
        host.init("readout")
        assert scores(host, x) == exported
        for samples, force in itertools.product((np.zeros_like(x), x), (False, True)):
            host.init("readout")
            assert host.learn_stats(samples) in ("OK", "REJECTED")
            host.learn_readout(samples, np.arange(len(x)) % 2, force)
        learned = scores(host, x)
        assert learned != exported
        assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
        assert scores(host, x) == learned


def fitted_blocks(seed, **options):
    """Random blocks, with readouts fitted to four classes of stripes by least squares; and more such samples."""
    network, random, y = float_blocks(seed, **options)[0], np.random.default_rng(seed), np.arange(600) % 4
    height, width, _ = shape = network.preprocessing.shape
    rows, columns = np.mgrid[:height, :width]
    waves = np.sin(np.stack([rows, columns, rows + columns, rows - columns])[y] + random.uniform(0, 7, (600, 1, 1)))
    x = (128 + 60 * waves[..., None] * [1, 0.8, 0.5] + random.uniform(-50, 50, (600, *shape))).astype(np.uint8)
    parameters = dict(network.parameters)
    for op in (layer.maker(layer.readouts["scores"]) for layer in network.layers):
        features = execute(network.graph(op.inputs), {INPUT: x[:200]})[op.inputs[0]].reshape(200, -1)
        fit = Ridge(alpha=4 * features.var(axis=0).mean()).fit(features, 6 * np.eye(4)[y[:200]])
        parameters |= {op.key("weight"): np.float32(fit.coef_), op.key("bias"): np.float32(fit.intercept_)}
    every = Exit(len(network.layers), tuple(layer.readouts["scores"] for layer in network.layers), 0.5)
    network = replace(network, parameters=parameters, modes={"one-pass": Mode("neutral", (every,), 0.0, 0.7)})
    ranges, statistics = calibrate(network, x[:200])
    return quantize(replace(network, statistics=statistics), ranges), x[200:], y[200:]


def with_frozen(network, frozen):
    return replace(network, layers=tuple(replace(layer, frozen=frozen(layer)) for layer in network.layers))


@pytest.mark.parametrize("seed", range(4))
def test_blocks_adapt_learn_and_save(plain, seed):
    """These readouts are surest on dim frames, and wrong."""
    network, x, y = fitted_blocks(seed, branch=seed % 2)
    dim, renamed = x // 3 + np.uint8([90, 60, 40]), (y + 1) % 4
    with plain.build(network) as host:
        host.init("readout")
        assert host.error(dim[:100], y[:100]) > 60
        assert host.learn_stats(np.resize(dim, (48 * host.defines["STATS_STAGES"], *x.shape[1:]))) == "OK"
        assert host.error(dim[:100], y[:100]) < 30
        assert set(host.learn_readout(dim[100:], renamed[100:], force=True)) == {"OK"}
        assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
        assert host.error(dim[:100], renamed[:100]) < 40  # it was wrong on nearly all
        assert host.memory()[-GUARD:] == b"\xa5" * GUARD


def test_what_a_block_has_frozen_stays_as_exported(sanitized):
    network, x, _ = fitted_blocks(4)
    first = network.layers[0]
    network = with_frozen(network, lambda layer: tuple(op.output for op in layer.learners if layer == first))
    with sanitized.build(network) as host:
        host.init("readout")
        exported = host.predict(x[0], trace=True).activations
        assert host.learn_stats((2.0 * x - 128).clip(0, 255).astype(np.uint8)) == "OK"
        adapted, end = host.predict(x[0], trace=True).activations, network.extents[first.ops[0].output].size
        assert np.array_equal(adapted[:end], exported[:end]) and not np.array_equal(adapted, exported)


def test_with_every_convolution_frozen_only_the_readouts_learn(sanitized):
    network, x, y = fitted_blocks(0)
    with sanitized.build(with_frozen(network, lambda layer: tuple(op.output for op in layer.convolutions))) as host:
        host.init("readout")
        exported = scores(host, x)
        assert host.learn_stats(x) == "UNSUPPORTED"
        host.learn_readout(x, y)
        assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
        assert scores(host, x) != exported


@pytest.mark.parametrize("level", ["teach", "stats", "readout"])
def test_the_arena_of_each_level_is_exact(plain, digits, reader, level):
    _, x, y = digits
    with plain.build(reader) as host:
        host.init(level)
        assert host.teach(x[:2], "new") == ["OK"] * 2
        assert (host.learn_stats(x[:100]) == "UNSUPPORTED") == (level == "teach")
        assert set(host.learn_readout(x[:9], y[:9])) == {"OK" if level == "readout" else "UNSUPPORTED"}
        assert (host.save(), host.load()) == ("OK", "OK")
        memory = host.memory()
        assert memory[:GUARD] == memory[-GUARD:] == b"\xa5" * GUARD
        assert memory[-GUARD - 4 : -GUARD] != b"\xa5" * 4
        with pytest.raises(Refused, match="BAD_ARENA"):
            host.init(level, missing=1)


@pytest.mark.parametrize("target", ["pico", "nano33ble", "nucleo-l4r5", "stm32f746", "nucleo-h743"])
def test_a_power_cut_leaves_the_old_state_or_the_new(plain, digits, reader, target):
    _, x, y = digits
    with plain.build(reader, target) as host:

        def restart():
            host.init("readout")
            return host.load(), scores(host, x)

        for generation in range(3):  # into empty flash, into the empty slot, then over the older state
            image, old, outcomes = host.flash(), restart(), []
            for moment in itertools.count():
                host.flash(image)
                restart()
                host.learn_readout(x[3 * generation :][:3], y[3 * generation :][:3], force=True)
                new = "OK", scores(host, x)
                status = host.save(moment // 2, eighths=3 * (moment % 2))
                outcomes.append(restart())
                if status == "OK":
                    break
                assert status == "FLASH_ERROR"
            assert set(outcomes) == {old, new} and old != new
            assert outcomes[-1] == new and len(outcomes) > 20


def test_foreign_damaged_and_oversized_states_are_ignored(plain, digits, reader):
    _, x, y = digits
    with plain.build(reader, model_id="one") as first, plain.build(reader, model_id="two") as second:
        exported = scores(first, x)
        assert first.save() == "UNSUPPORTED"
        first.init("stats")
        assert first.load() == "NO_STATE"
        assert first.learn_stats(x // 4 + 60) == "OK"
        older = scores(first, x)
        first.save()
        first.init("readout")
        assert (first.load(), scores(first, x)) == ("OK", older)
        first.learn_readout(x[:9], y[:9])
        first.save()
        image = bytearray(first.flash())

        second.init("readout")
        second.flash(image)
        assert (second.load(), scores(second, x)) == ("OTHER_MODEL", exported)
        assert (second.save(), second.load()) == ("OK", "OK")
        first.init("stats")
        assert (first.load(), scores(first, x)) == ("BAD_ARENA", exported)
        image[len(image) // 2 + 99] ^= 1
        first.flash(image)
        assert (first.load(), scores(first, x)) == ("OK", older)


def test_predict_answers_as_exported_until_a_round_has_passed(plain, digits, reader):
    _, x, _ = digits
    with plain.build(reader) as host:
        exported, dim = scores(host, x), x[:200] // 4 + 60
        host.init("stats")
        for sample in dim[:-1]:
            assert (host.learn_stats_from(sample, len(dim)), scores(host, x)) == ("PENDING", exported)
        assert host.learn_stats_from(dim[-1], len(dim)) == "OK"
        assert scores(host, x) != exported


@pytest.mark.parametrize(
    ("learning", "hasty"), [("stats", True), ("stats", False), ("labels", False), ("force", False)]
)
def test_after_learning_only_stats_keeps_an_early_exit_and_only_one_that_agrees(plain, digits, reader, learning, hasty):
    _, x, y = digits
    mode, dim = reader.modes["one-pass"], x // 4 + 60
    first = Exit(1, ("layer1.scores",), 1.0) if hasty else Exit(2, ("layer2.scores",), 2.0, threshold=0.9)
    eager = replace(mode, exits=(first, Exit(3, ("layer3.scores",), 1.0)))
    modes = {"one-pass": replace(mode, exits=eager.exits[1:]), "early-exit": eager}
    with plain.build(replace(reader, modes=modes, detector=())) as host:

        def layers():
            return {host.predict(sample, "early-exit").layer for sample in dim[:100]}

        host.init("readout")
        host.learn_readout(x[:2], y[:2])  # too few to be in force
        assert first.layer in {host.predict(sample, "early-exit").layer for sample in x[:20]}
        host.unlearn()
        assert host.learn_stats(dim) == "OK"
        if learning != "stats":
            host.learn_readout(dim, y, force=learning == "force")
        assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
        assert layers() == ({2, 3} if learning == "stats" and not hasty else {3})


def test_levels_are_left_out_one_by_one_as_flash_shrinks(plain, digits, reader, tmp_path):
    board, path = load_board("nano33ble"), tmp_path / "board.toml"
    least_ram = replace(board, ram_bytes=board.reserved_ram_bytes + footprint(reader, board).ram_bytes)
    for levels in ("teach", "stats"), ("teach",), ():
        flash = board.reserved_flash_bytes + footprint(reader, board).flash_bytes - 1
        path.write_text(f'extends = "nano33ble"\nflash_bytes = {flash}')
        board = load_board(str(path))
        header = write_library(reader, board, "model", "one")["src/ff_model.h"]
        assert footprint(reader, board).levels == levels
        assert b"FFM_READOUT is left out" in header and b"learn_readout" not in header
        assert (b"learn_stats" in header) == ("stats" in levels)
        assert (b"_teach" in header) == (b"_save" in header) == bool(levels)
        with plain.build(reader, str(path)) as host:
            assert host.error(*digits[1:]) < 10
    assert footprint(reader, board).flash_bytes == footprint(reader, least_ram).flash_bytes
