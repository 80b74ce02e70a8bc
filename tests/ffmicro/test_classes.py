"""Class statistics in C: learning from labels without harm, teaching new classes, and what is known afterwards."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

import ffexport
import ffruntime
import fftrain
from c_host import GUARD, STRICT, run, unpack
from ffboards import load_board
from ffexport.bundle.linux import model_files
from ffexport.writers.c import footprint, write_library
from ffmicro.layout.sizes import HANDLE_BYTES
from ffmicro.layout.source import Source
from ffruntime.errors import OptionError

pytest_plugins = ["c_fixtures"]

KNOWN, NEW = 8, {"eight": 8, "neuf é": 9}


@pytest.fixture(scope="module")
def case():
    """A model of the digits up to 7. It has seen neither `pool` nor `test`, nor any of the `new` ones."""
    data, order = load_digits(), np.random.default_rng(0).permutation(1797)
    images, digits = (15 * data.images[order, :, :, None]).astype(np.uint8), data.target[order]
    x, y = images[digits < KNOWN], digits[digits < KNOWN]
    trained = fftrain.fit(x[800:], y[800:], model="20,20p,20", epochs=8, batch_size=50)
    new = {name: images[digits == digit] for name, digit in NEW.items()}
    network = trained.checkpoint.int8()
    return SimpleNamespace(
        trained=trained, network=network, pool=(x[:400], y[:400]), test=(x[400:800], y[400:800]), new=new
    )


@pytest.fixture(scope="module")
def running(plain, case):
    with plain.build(case.network) as host:
        yield host


@pytest.fixture
def host(running):
    running.flash(b"\xff" * len(running.flash()))
    running.init("readout")
    return running


def plain_light(x):
    return x


def moved(x):
    return np.roll(x, 1, 2)


def dim(x):
    return x // 4 + 60


def answers(host, x):
    return [(*answer.scores, answer.label) for answer in map(host.predict, x)]


def recall(host, case, name):
    return 100 * np.mean([host.predict(sample).label == name for sample in case.new[name][20:]])


def unknown(host, x):
    return 100 * np.mean([host.predict(sample).unknown for sample in x])


def filmed(x, y, scenes, shuffled):
    random = np.random.default_rng(scenes)
    rows = np.concatenate([np.flatnonzero(y == label)[:scenes] for label in range(KNOWN)]).repeat(30)
    rows = random.permutation(rows) if shuffled else rows
    return x[rows] + random.integers(0, 6, x[rows].shape, np.uint8), y[rows]


COLLECTIONS = {
    "one class": lambda x, y, _: (x[y == 3], y[y == 3]),
    "two classes": lambda x, y, _: (x[y < 2], y[y < 2]),
    "corrections": lambda x, y, wrong: (np.concatenate([x[wrong]] * 3), np.concatenate([y[wrong]] * 3)),
    "a scene a class": lambda x, y, _: filmed(x, y, 1, False),
    "two scenes a class": lambda x, y, _: filmed(x, y, 2, True),
    "shuffled labels": lambda x, y, _: (x, np.random.default_rng(0).permutation(y)),
    "every label moved on": lambda x, y, _: (x, (y + 1) % KNOWN),
    "two labels swapped": lambda x, y, _: (x, np.where(y < 2, 1 - y, y)),
    "three labels moved on": lambda x, y, _: (x, np.where(y < 3, (y + 1) % 3, y)),
    "a covered sensor": lambda x, y, _: (np.random.default_rng(0).integers(0, 5, x.shape, np.uint8), y),
}


@pytest.mark.parametrize("condition", [plain_light, moved])
@pytest.mark.parametrize("collection", COLLECTIONS)
def test_poor_samples_do_no_harm(host, case, collection, condition):
    (x, y), test = (condition(case.pool[0]), case.pool[1]), (condition(case.test[0]), case.test[1])
    before, wrong = host.error(*test), np.array([host.predict(sample).index for sample in x]) != y
    assert set(host.learn_readout(*COLLECTIONS[collection](x, y, wrong))) == {"OK"}
    assert host.error(*test) <= before + 1


def test_classes_may_come_mixed_or_one_after_another(host, case):
    (x, y), test = case.pool, (moved(case.test[0]), case.test[1])
    before, errors = host.error(*test), []
    for rows in np.arange(len(y)), np.argsort(y, kind="stable"):
        host.init("readout")
        assert host.learned_classes() == 0
        assert set(host.learn_readout(moved(x[rows]), y[rows])) == {"OK"}
        assert host.learned_classes() == KNOWN
        errors.append(host.error(*test))
    assert max(errors) < before / 2 and abs(errors[0] - errors[1]) < 2
    learned = answers(host, test[0][:9])
    assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
    assert answers(host, test[0][:9]) == learned


def test_a_long_clip_counts_as_one_sample(host, case):
    (x, y), test = case.pool, (moved(case.test[0]), case.test[1])
    host.learn_readout(moved(x), y)
    before = host.error(*test)
    host.learn_readout(moved(x[y == 1][:1]).repeat(500, axis=0), [2] * 500)
    assert host.error(*test) < before + 1


@pytest.mark.parametrize("level", ["stats", "readout"])
def test_after_an_update_the_new_conditions_are_known_and_nonsense_is_not(host, case, level):
    (x, y), shifted = case.pool, dim(case.test[0])
    nonsense = np.stack([np.full_like(x[0], value) for value in (0, 60, 90, 255)])
    assert unknown(host, shifted) > 50
    host.learn_stats(dim(np.concatenate([x, x]))) if level == "stats" else host.learn_readout(dim(x), y)
    assert (host.save(), host.init("readout"), host.load()) == ("OK", None, "OK")
    assert unknown(host, shifted) < 5 and unknown(host, nonsense) == 100


def test_glitches_among_the_samples_harm_neither_a_table_model_nor_what_it_knows(sanitized):
    random = np.random.default_rng(0)
    y = np.arange(900) % 3
    x = np.float32(random.normal(size=(900, 4)) + 3 * np.eye(3, 4)[y])
    with sanitized.build(fftrain.fit(x[:300], y[:300], epochs=10).checkpoint.int8()) as host:
        host.init("readout")
        drifted = x + np.float32([2, 0, 0, 6])
        before, samples = host.error(drifted[600:], y[600:]), drifted[300:600].copy()
        samples[[40, 80, 120], [0, 3, 1]] = -9999, 60, 1e25
        assert host.learn_readout(samples, y[300:600]).count("OK") >= 297
        assert host.error(drifted[600:], y[600:]) < before / 2
        assert unknown(host, drifted[600:]) < 5 and unknown(host, x[:9] + np.float32([0, 0, 0, 20])) == 100


def test_an_update_that_is_not_in_force_makes_nothing_known(host, case):
    covered = np.random.default_rng(0).integers(0, 5, case.pool[0].shape, np.uint8)
    assert host.learn_stats(covered) == "REJECTED"
    host.learn_readout(covered, case.pool[1])
    assert unknown(host, covered[:20]) == 100


def test_taught_classes_answer_as_in_python_in_any_order(host, case, tmp_path):
    x, names = np.concatenate([case.new[name][:20] for name in NEW]), np.repeat(list(NEW), 20)
    linux = ffruntime.load(unpack(model_files(case.network, load_board("host"), "one", "energy"), tmp_path))
    linux.finetune(x, names, groups=np.arange(len(x)), add_classes=True, force=True)
    samples = np.concatenate([case.test[0][:100], *(each[20:70] for each in case.new.values())])
    wanted, before, found = (
        [linux.labels[result.index] for result in linux.predict_batch(samples)],
        host.error(*case.test),
        [],
    )
    for rows in np.arange(len(x)), np.random.default_rng(0).permutation(len(x))[::-1]:
        host.init("teach")
        assert {host.teach(x[row : row + 1], names[row])[0] for row in rows} == {"OK"}
        found.append([host.predict(sample, "early-exit").label for sample in samples])
    assert found[0] == found[1] and np.mean(np.array(found[0]) == wanted) > 0.97
    assert min(recall(host, case, name) for name in NEW) > 70
    assert host.error(*case.test) < before + 3


def test_a_taught_class_has_a_score_and_is_known_but_nonsense_is_not(host, case):
    bars = np.random.default_rng(0).integers(0, 40, (40, 8, 8, 1), np.uint8) + np.uint8([0, 200] * 4)[:, None]
    assert unknown(host, bars) == 100
    host.teach(bars[:10], "bars")
    answer = host.predict(bars[10])
    assert (answer.label, answer.index, len(answer.scores)) == ("bars", KNOWN, KNOWN + host.defines["SPARE_CLASSES"])
    assert answer.confidence == answer.scores.max() == answer.scores[KNOWN]
    assert answer.scores.sum() == pytest.approx(1) and not answer.scores[KNOWN + 1 :].any()
    assert unknown(host, bars[10:]) < 10
    assert unknown(host, [np.full_like(bars[0], value) for value in (0, 100, 255)]) == 100


def test_classes_are_added_to_removed_saved_and_rolled_back(host, case):
    (first, second), x = NEW, np.concatenate([each[-3:] for each in case.new.values()])
    exported = answers(host, x)
    host.teach(case.new[first][:10], first)
    whole = answers(host, x)
    host.init("teach")
    host.teach(case.new[first][:4], first)
    assert (host.save(), host.roll_back(), host.init("readout"), host.load()) == ("OK", "NO_STATE", None, "OK")
    host.teach(case.new[first][4:10], first)
    assert answers(host, x) == whole != exported
    host.save()
    host.teach(case.new[second][:5], second)
    assert (host.remove_class(first), host.save(), host.taught()) == ("OK", "OK", ["", second, "", ""])
    assert (host.roll_back(), host.save(), host.init("readout"), host.load()) == ("OK", "OK", None, "OK")
    assert (answers(host, x), host.taught()) == (whole, [first, "", "", ""])
    assert (host.remove_class(first), answers(host, x)) == ("OK", exported)


def test_bad_names_and_a_full_room_change_nothing(sanitized, case):
    x = case.pool[0]
    with sanitized.build(case.network) as host:
        assert host.teach(x[:1], "new") == ["UNSUPPORTED"]
        host.init("teach")
        names = ["a", "b", "c", "d" * 31]
        assert [host.teach(x[row : row + 1], name)[0] for row, name in enumerate(names)] == ["OK"] * 4
        taught = answers(host, x[:9])
        assert host.teach(x[:1], "e") == ["FULL"]
        assert {host.teach(x[:1], name)[0] for name in ("", "3", "d" * 32)} == {"BAD_ARGUMENT"}
        assert {host.remove_class(name) for name in ("", "3", "e")} == {"BAD_ARGUMENT"}
        assert (answers(host, x[:9]), host.taught()) == (taught, names)


def test_taught_classes_outlast_adapting(host, case):
    name, (x, y) = "eight", case.pool
    host.teach(case.new[name][:20], name)
    taught = answers(host, x[:9])
    assert (host.learn_stats(x), answers(host, x[:9])) == ("REJECTED", taught)
    assert host.learn_stats(dim(np.concatenate([x, x]))) == "OK"
    host.learn_readout(dim(x), y)
    assert np.mean([host.predict(sample).label == name for sample in dim(case.new[name][20:])]) > 0.6
    host.unlearn()
    assert answers(host, x[:9]) == taught


@pytest.mark.parametrize("target", ["pico", "nucleo-h743"])
def test_a_power_cut_leaves_the_old_classes_or_the_new(plain, case, target):
    x = case.new["eight"]
    with plain.build(case.network, target) as host:

        def restart():
            host.init("teach")
            return host.load(), tuple(host.taught()), tuple(answers(host, x[:2]))

        for name in "abc":  # into empty flash, into the empty slot, then over the older state
            image, old, outcomes = host.flash(), restart(), []
            for moment in itertools.count():
                host.flash(image)
                restart()
                host.teach(x[2:5], name)
                new = "OK", tuple(host.taught()), tuple(answers(host, x[:2]))
                status = host.save(moment // 2, eighths=3 * (moment % 2))
                outcomes.append(restart())
                if status == "OK":
                    break
            assert set(outcomes) == {old, new} and outcomes[-1] == new and len(outcomes) > 20


@pytest.mark.parametrize("saves", [1, 2])
def test_a_firmware_with_more_room_loads_either_slot(plain, case, tmp_path, saves):
    (x, y), paths = case.pool, [tmp_path / f"{count}.toml" for count in (1, 9)]
    for path in paths:
        path.write_text(f'extends = "pico"\nspare_classes = {path.stem}')
    with plain.build(case.network, str(paths[0])) as small, plain.build(case.network, str(paths[1])) as large:
        assert large.defines["SLOT_BYTES"] > small.defines["SLOT_BYTES"]
        small.init("readout"), large.init("readout")
        small.learn_stats(dim(x))
        for count in range(saves):
            small.teach(case.new["eight"][count : count + 5], "eight")
            small.learn_readout(dim(x), y)
            small.save()
        large.flash(small.flash())
        assert large.load() == "OK"
        for sample in dim(x[:5]):
            assert large.predict(sample).scores[: KNOWN + 1].tolist() == small.predict(sample).scores.tolist()


def test_teaching_needs_little_room_and_the_export_sets_it(case, tmp_path):
    board = load_board("nano33ble")
    one, two = (footprint(case.network, replace(board, spare_classes=n)).learning_ram_bytes for n in (1, 2))
    assert 0 < two["teach"] - one["teach"] <= 2048 and two["teach"] < one["stats"]
    for count in 0, 7:
        done = ffexport.export(case.trained, "nano33ble", tmp_path / f"room{count}", spare_classes=count)
        header = (done.folder / f"src/ff_room{count}.h").read_text()
        assert (f"SPARE_CLASSES {count}\n" in header) == ("_teach(" in header) == bool(count)
        sizes = footprint(done.network, replace(board, spare_classes=count))
        assert done.profile.targets["nano33ble"].flash_bytes == sizes.flash_bytes
    for target, count in ("rpi", 2), ("pico", -1):
        with pytest.raises(OptionError, match="--spare-classes"):
            ffexport.export(case.trained, target, tmp_path / "refused", spare_classes=count)


def test_the_readmes_lesson_compiles(case, tmp_path):
    unpack(write_library(case.network, load_board("pico"), "model", "one"), tmp_path)
    lesson = (tmp_path / "README.md").read_text().split("## Teach")[1].split("```")[1].removeprefix("c")
    yours = "extern ffm_flash flash; extern ffm_model model; extern uint8_t input[]; int next_sample(uint8_t *);"
    (tmp_path / "main.c").write_text(f'#include "ff_model.h"\n{yours}\nvoid lesson(void) {{{lesson}}}\n')
    run("gcc", *STRICT, "-Isrc", "-c", "main.c", cwd=tmp_path)
    assert b"ff_model_teach" in run("nm", tmp_path / "main.o")


def test_the_default_room_leaves_the_slots_in_their_sectors(case):
    board = load_board("stm32f746")
    needed = Source(case.network, replace(board, spare_classes=2)).learning.state_bytes["readout"]
    board = replace(board, sectors_bytes=(needed, needed, needed, 65536, 65536))
    assert (Source(case.network, board).spare_classes, footprint(case.network, board).slots.offset) == (2, needed)


def test_a_released_checkpoints_slots_stay_where_class_statistics_would_not_fit(case):
    trained = fftrain.fit(case.pool[0], np.arange(400) % 20, model="8p,8", epochs=1)
    network, board = replace(trained.checkpoint.int8(), detector=()), load_board("stm32f746")
    learning = Source(network, board).learning
    released = learning.base_bytes["readout"]
    assert learning.labelled and learning.state_bytes["readout"] > released
    board = replace(board, sectors_bytes=(released, released, released, 65536, 65536))
    assert footprint(network, board).slots == (released, released, released)


def test_without_room_for_class_statistics_labels_are_learned_by_steps(plain, case, monkeypatch):
    monkeypatch.setattr("ffmicro.layout.learning.Labelled", lambda *_: None)
    x, y = moved(case.pool[0]), case.pool[1]
    with plain.build(replace(case.network, detector=())) as host:
        host.init("readout")
        before = np.mean([host.predict(sample).index for sample in x] != y)
        host.learn_readout(x, y)
        assert host.learned_classes() == 0
        assert np.mean([host.predict(sample).index for sample in x] != y) < before / 2


@pytest.mark.parametrize("target", ["pico", "nano33ble"])
def test_a_core_learns_classes_as_the_host_does_within_the_stated_stack_and_code(host, case, target):
    pytest.importorskip("unicorn")
    from c_arm import scores_at, whole_library
    from ffboards.emulate import Machine

    board, rows = load_board(target), np.flatnonzero(case.pool[1] < 2)[:12]
    x, y, new = case.pool[0][rows], case.pool[1][rows], case.new["eight"][:2]
    host.learn_readout(x, y), host.teach(new, "eight")
    assert host.learned_classes() == 2
    sizes, machine = footprint(case.network, board), Machine(whole_library(case.network, board), board)
    size = Source(case.network, board).arena_bytes["readout"]
    model, result, arena, name = map(machine.place, (bytes(64), bytes(64), bytes(size), b"eight\0"))
    machine.call("ff_model_init", model, 2, arena, size)
    calls = [("learn_readout", sample, int(label)) for sample, label in zip(x, y, strict=True)]
    calls += [*(("teach", sample, name) for sample in new), ("predict", x[0], 0, result)]
    depths = [
        machine.stack_bytes(f"ff_model_{call}", model, machine.place(bytes(sample)), *rest)
        for call, sample, *rest in calls
    ]
    np.testing.assert_allclose(scores_at(machine, result, case.network), host.predict(x[0]).scores[:KNOWN], atol=1e-3)
    assert max(depths) + HANDLE_BYTES + size + sizes.input_bytes <= sizes.learning_ram_bytes["readout"]
    assert sizes.code_bytes - 4096 < machine.section_bytes[".text"] + 400 <= sizes.code_bytes
    assert host.memory()[-GUARD:] == b"\xa5" * GUARD
