"""The state folder under power cuts, full disks, damage, and other processes."""

import errno
import itertools
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import ffexport
import ffruntime
from ffruntime.bundle.state import State
from ffruntime.bundle.store import KEPT_GENERATIONS, Update, claim_stream, commit, locked, roll_back
from ffruntime.cli import main as ffrun

DISK_CALLS = ("fsync", "rename", "replace", "mkdir", "unlink", "rmdir")


@pytest.fixture
def bundle(own_bundle):
    return own_bundle()


@pytest.fixture
def dim(digits):
    return digits.train.x[::20] // 3 + 60


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ffedge"), "propagate", True)
    return caplog


def add_generation(bundle, label):
    """A generation that calls everything `label`."""
    state = State(bundle)
    with locked(state):
        parent, live = state.live()
        bias = np.where(np.arange(10) == label, 1e3, 0).astype(np.float32)
        network = replace(
            live.network, parameters={**live.network.parameters, **{f"layer{n}.scores.bias": bias for n in (1, 2, 3)}}
        )
        return commit(state, live.rewritten(network), Update(True, parent, "", 0, True, parent=parent)).generation


def answers(bundle, digits, **options):
    """The generation that loads, and its label for a 0."""
    model = ffruntime.load(bundle, **options)
    return model.generation, model.predict(digits.train.x[0]).index


def interrupt(patch, at, action):
    """Call `action` in place of the disk operation number `at`."""
    count = itertools.count()

    def counted(real):
        return lambda *arguments, **options: action() if next(count) == at else real(*arguments, **options)

    for name in DISK_CALLS:
        patch(os, name, counted(getattr(os, name)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("earlier", [0, KEPT_GENERATIONS])
def test_a_kill_at_any_point_leaves_the_old_generation_or_the_new(
    earlier, bundle, digits, tmp_path, warnings, monkeypatch
):
    monkeypatch.setattr(os, "fsync", id)  # a kill loses nothing that is cached; the next test covers a power cut
    (bundle / "state").mkdir()
    for _ in range(earlier):
        add_generation(bundle, 3)
    saved, old, seen = shutil.copytree(bundle / "state", tmp_path / "saved"), answers(bundle, digits), set()
    for at in itertools.count():
        shutil.rmtree(bundle / "state")
        shutil.copytree(saved, bundle / "state", copy_function=os.link)
        if not (child := os.fork()):
            try:
                interrupt(setattr, at, lambda: os._exit(9))
                add_generation(bundle, 7)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        seen.add(answers(bundle, digits))
        if at % 8 == 0:
            assert (add_generation(bundle, 5), 5) == answers(bundle, digits)
            assert not list((bundle / "state").glob("*/.*"))
        if not killed:
            break
    assert at > 30
    assert seen == {old, (earlier + 1, 7)}
    assert not warnings.text


def test_everything_reaches_the_disk_before_it_goes_live(bundle, monkeypatch):
    synced, unsynced_at_switch, fsync, rename = set(), [], os.fsync, os.replace

    def replacing(source, target):
        folder = State(bundle).folder
        paths = [source, folder / "000001", *(folder / "000001").rglob("*")]
        unsynced_at_switch[:] = [path for path in paths if os.path.exists(path) and os.stat(path).st_ino not in synced]  # noqa: PTH110, PTH116
        rename(source, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.add(os.fstat(descriptor).st_ino), fsync(descriptor)))
    monkeypatch.setattr(os, "replace", replacing)
    add_generation(bundle, 3)
    assert len(synced) > 10 and not unsynced_at_switch


def test_a_full_disk_is_an_error_that_loses_nothing(bundle, digits):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    add_generation(bundle, 3)
    for at in range(2, 70, 3):
        old = answers(bundle, digits)
        with pytest.MonkeyPatch.context() as patch:
            interrupt(patch.setattr, at, fail)
            try:
                add_generation(bundle, at % 10)
            except ffruntime.FFError as error:
                assert "free" in str(error)
        now = answers(bundle, digits)
        assert now == old or (now[0] > old[0] and now[1] == at % 10)


@pytest.mark.parametrize("name", ["manifest.json", "weights.npz", "model.tflite", "layers/2.onnx"])
def test_a_damaged_generation_falls_back_loudly(name, cli, bundle, digits, warnings):
    for label in 3, 4:
        add_generation(bundle, label)
    path = State(bundle).folder_of(2) / name
    path.write_bytes(path.read_bytes()[:-9])
    assert answers(bundle, digits) == (1, 3)
    assert "generation 2" in warnings.text and "Falling back to generation 1" in warnings.text
    assert [(g["live"], g["damaged"]) for g in cli.json(ffrun, "status", bundle)["generations"]] == [
        (True, False),
        (False, True),
    ]
    assert "damaged" in cli(ffrun, "eval", bundle, "digits").stderr
    assert "are damaged" in cli(ffrun, "rollback", bundle, "--to", 2).stderr
    assert add_generation(bundle, 5) == 3
    assert State(bundle).stored() == [3, 1]


@pytest.mark.parametrize("content", [b"", b"[1", b'{"lineage": "x"}', None])
def test_a_damaged_pointer_takes_the_newest_generation_loudly(content, bundle, digits, warnings):
    add_generation(bundle, 3)
    path = State(bundle).folder / "live.json"
    path.unlink() if content is None else path.write_bytes(content)
    assert answers(bundle, digits) == (1, 3)
    assert "live.json is damaged" in warnings.text


def test_rollback_steps_down_to_the_export_and_pruning_spares_the_stream(cli, bundle, digits):
    stream = bundle / "state/stream.npz"
    stream.parent.mkdir()
    stream.write_bytes(b"forecaster")
    for label in range(1, 8):
        add_generation(bundle, label)
    status = cli.json(ffrun, "status", bundle)
    assert [generation["generation"] for generation in status["generations"]] == [3, 4, 5, 6, 7]
    assert str(State(bundle).folder_of(7) / "model.tflite") in status["files"] and status["stream"] == str(stream)
    assert cli.json(ffrun, "rollback", bundle) == {"generation": 6}
    assert answers(bundle, digits) == (6, 6)
    assert "There are: 7, 6, 5, 4, 3, 0" in cli.error(ffrun, "rollback", bundle, "--to", 1)
    assert [roll_back(State(bundle), to) for to in (7, 4, None, None)] == [7, 4, 3, 0]
    assert answers(bundle, digits) == (0, 0) and stream.exists()
    assert "--to 0" in cli.error(ffrun, "rollback", bundle)
    cli.json(ffrun, "rollback", bundle, "--to", 0)
    assert not stream.exists()
    assert add_generation(bundle, 9) == 8


def test_state_can_live_elsewhere_and_predicting_writes_nothing(cli, bundle, dim, tmp_path):
    before, state = contents(bundle), tmp_path / "elsewhere"
    np.save(tmp_path / "dim.npy", dim)
    assert cli.json(ffrun, "finetune", bundle, tmp_path / "dim.npy", "--state", state)["kept"]
    learned = contents(state)
    answers = [cli(ffrun, "predict", bundle, tmp_path / "dim.npy", *more).stdout for more in ([], ["--state", state])]
    assert answers[0] != answers[1]
    assert "1 (live)" in cli(ffrun, "status", bundle, "--state", state).stdout
    assert (contents(bundle), contents(state)) == (before, learned) and not (bundle / "state").exists()


def test_an_unwritable_state_folder_is_found_before_the_data_is_read(cli, bundle, tmp_path):
    (tmp_path / "file").touch()
    assert "--state" in cli.error(ffrun, "finetune", bundle, "absent.npz", "--state", tmp_path / "file/state")


@pytest.mark.parametrize("again", ["energy", "group"])
def test_exporting_again_needs_force_and_sets_the_state_aside(again, bundle, checkpoint_of, digits, warnings):
    add_generation(bundle, 3)
    with pytest.raises(ffruntime.OptionError, match="--force"):
        ffexport.export(checkpoint_of(again), "rpi", bundle)
    ffexport.export(checkpoint_of(again), "rpi", bundle, force=True)
    assert answers(bundle, digits) == (0, 0)
    assert "set aside" in warnings.text
    assert ffruntime.load(bundle, state=bundle / "state.1").generation == (again == "energy")


def test_state_of_another_export_is_set_aside_loudly(cli, bundle, bundle_of, warnings):
    add_generation(bundle, 3)
    assert ffruntime.load(bundle_of("group"), state=bundle / "state").generation == 0
    assert "set aside" in warnings.text
    status = cli.json(ffrun, "status", bundle_of("group"), "--state", bundle / "state")
    assert status["set_aside"] == [str(State(bundle).folder)]


def test_a_running_stream_is_not_rolled_back_under_its_feet(cli, bundle):
    with claim_stream(bundle / "state"):
        assert "Stop it" in cli.error(ffrun, "rollback", bundle, "--to", 0)


def test_two_updates_at_once_follow_one_another(bundle, dim):
    barrier = threading.Barrier(2)

    def update(frames):
        model = ffruntime.load(bundle)
        barrier.wait()
        return model.finetune(frames, force=True)

    with ThreadPoolExecutor(2) as pool:
        updates = list(pool.map(update, [dim[::2], dim[1::2]]))
    assert sorted((update.parent, update.generation) for update in updates) == [(0, 1), (1, 2)]


@pytest.mark.parametrize("engine", ["litert", "numpy"])
def test_a_running_predictor_keeps_its_generation_until_it_reloads(engine, bundle, digits):
    add_generation(bundle, 1)
    model, x = ffruntime.load(bundle, engine=engine, threads=2), digits.train.x[:8]
    for label in range(2, 9):
        add_generation(bundle, label)
    assert not model.bundle.folder.exists()
    assert {result.index for result in [model.predict(x[0]), *model.predict_batch(x)]} == {1}
    assert model.reload() and not model.reload()
    assert {result.index for result in [model.predict(x[0]), *model.predict_batch(x)]} == {8}


def test_a_state_folder_that_is_not_there_is_warned_of(cli, bundle, dim, tmp_path):
    data, state = tmp_path / "data.npz", ("--state", tmp_path / "learned")
    np.savez(data, x=dim[:4], y=np.arange(4))
    for command, *arguments in ["predict", data], ["eval", data], ["profile", "--runs", 1], ["status"]:
        result = cli(ffrun, command, bundle, *arguments, *state)
        assert result.exit_code == 0 and "no state folder" in result.stderr
    assert not cli(ffrun, "status", bundle).stderr
    assert not cli(ffrun, "finetune", bundle, data, *state).stderr
    assert not cli(ffrun, "status", bundle, *state).stderr
