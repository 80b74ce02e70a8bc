"""Exporting over a bundle: the user's changes, kills, and bundles of version 1."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

import ffexport
import ffruntime
from c_host import unpack
from ffexport.bundle.staging import check_replaceable, staged
from ffruntime.bundle.install import LISTING, PENDING, finish_export

OLD = {
    "model.tflite": b"1",
    "src/a.c": b"1",
    "src/same.c": b"1",
    "gone/b.c": b"1",
    "examples/main.c": b"1",
    "CMakeLists.txt": b"1",
    "requirements.txt": b"1",
}
NEW = {name: b"2" for name in (*OLD, "src/more.c") if name != "gone/b.c"} | {"src/same.c": b"1"}


def export(folder, files):
    check_replaceable(folder, force=True)
    with staged(folder) as draft:
        unpack(files, draft)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != LISTING)
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {name.replace("replaced.2", "replaced.1"): held for name, held in found.items()}  # a kill may use one up


@pytest.fixture
def folder(tmp_path):
    export(tmp_path / "bundle", OLD)
    return tmp_path / "bundle"


def test_an_untouched_bundle_is_replaced_in_silence(folder, caplog):
    export(folder, NEW)
    assert files_in(folder) == NEW and not caplog.text and not (folder / "gone").exists()


@pytest.mark.parametrize("name", ["examples/main.c", "CMakeLists.txt", "requirements.txt", "src/same.c"])
def test_an_edited_file_stays_however_often_the_model_is_exported(folder, name):
    (folder / name).write_bytes(b"mine")
    for _ in range(3):
        export(folder, NEW)
        assert files_in(folder) == NEW | {name: b"mine", f"{name}.new": NEW[name]}
    (folder / name).unlink()
    export(folder, NEW)
    assert files_in(folder) == NEW


@pytest.mark.parametrize("name", ["model.tflite", "src/a.c", "gone/b.c", "src/more.c"])
def test_a_file_that_would_not_suit_the_new_model_is_set_aside(folder, name):
    (folder / name).write_bytes(b"mine")
    export(folder, NEW)
    assert files_in(folder) == NEW | {f"replaced.1/{name}": b"mine"}


def test_an_edited_example_stays_when_the_export_has_none(folder):
    (folder / "examples/main.c").write_bytes(b"mine")
    for _ in range(2):
        export(folder, {"a": b""})
        assert files_in(folder) == {"a": b"", "examples/main.c": b"mine"}


def test_nothing_outside_the_folder_is_touched(folder, tmp_path):
    outside = unpack({"a.c": b"1"}, tmp_path / "outside")
    shutil.rmtree(folder / "src")
    (folder / "src").symlink_to(outside)
    listing = json.loads((folder / LISTING).read_text())
    listing |= dict.fromkeys(("../outside/a.c", str(outside / "a.c")), listing["src/a.c"])
    (folder / LISTING).write_text(json.dumps(listing))
    export(folder, NEW)
    assert files_in(outside) == {"a.c": b"1"} and (folder / "replaced.1/src").is_symlink()
    assert all((folder / name).read_bytes() == NEW[name] for name in NEW)


@pytest.mark.parametrize("times_hold", [True, False])
def test_no_edit_to_a_version_1_bundle_is_lost(tmp_path, times_hold):
    folder = unpack(OLD | {"examples/main.c": b"mine", "src/a.c": b"mine too", "notes": b"own"}, tmp_path / "bundle")
    (folder / LISTING).write_text("\n".join(OLD))
    for name in *OLD, LISTING:
        os.utime(folder / name, (0, 9 if times_hold and name == "examples/main.c" else 5))
    export(folder, NEW)
    found = files_in(folder)
    assert found["examples/main.c" if times_hold else "replaced.1/examples/main.c"] == b"mine"
    assert (found["replaced.1/src/a.c"], found["src/a.c"], found["notes"]) == (b"mine too", b"2", b"own")
    assert found["requirements.txt"] == b"2" and "gone/b.c" not in found
    export(folder, NEW)
    assert files_in(folder) == found


def test_a_bundle_that_version_1_stranded_comes_back(folder):
    unpack({"state/id/live.json": b"learned"}, folder).rename(folder.with_name(".bundle.123.old"))
    export(folder, NEW)
    assert files_in(folder) == NEW | {"state.1/id/live.json": b"learned"}


def killed(moment, action):
    """Whether a child that does `action` died, with no chance to tidy up, before that many changes to the disk."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return bool(status)
    calls = count()
    try:
        for name in "rename", "replace", "unlink", "rmdir", "mkdir":
            real = getattr(os, name)
            setattr(os, name, lambda *a, real=real, **k: os._exit(9) if next(calls) == moment else real(*a, **k))
        os.fsync = lambda descriptor: None
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("first", [True, False])
def test_a_kill_at_any_moment_leaves_the_old_bundle_or_the_new(tmp_path, first):
    own, old, new = {"state/id/live.json": b"learned", "src/a.c": b"mine"}, {}, NEW
    if not first:
        old, new = OLD | own, NEW | {"state.1/id/live.json": b"learned", "replaced.1/src/a.c": b"mine"}
    outcomes = []
    for moment in count():
        folder = tmp_path / str(moment)
        if not first:
            export(folder, OLD)
            unpack(own, folder)
        if not killed(moment, lambda folder=folder: export(folder, NEW)):
            break
        sources = {content for name, content in files_in(folder).items() if name in ("src/a.c", "model.tflite")}
        assert b"2" not in sources or len(sources) == 1
        finish_export(folder)
        outcomes.append({name: held for name, held in files_in(folder).items() if not name.startswith(".")})
        export(folder, NEW)
        assert files_in(folder) == new
    assert old in outcomes and new in outcomes and all(outcome in (old, new) for outcome in outcomes)


def test_the_runtime_finishes_an_export_that_was_cut_short(checkpoint_of, own_bundle, digits, monkeypatch):
    folder = own_bundle()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        ffexport.export(checkpoint_of("energy"), "rpi", folder, precision="float")
    assert not (folder / "manifest.json").exists()
    assert ffruntime.load(folder).bundle.manifest.precision == "float" and not (folder / PENDING).exists()


def test_exporting_to_the_shells_folder_keeps_that_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    export(Path(), NEW)
    assert files_in(Path()) == NEW and Path().samefile(folder)


def test_files_are_as_new_as_their_arrival_so_that_a_build_sees_them(folder):
    unpack({"src/a.c": b"2", LISTING: b'{"src/a.c": "2"}'}, folder / PENDING)
    os.utime(folder / PENDING / "src/a.c", (0, 0))
    finish_export(folder)
    assert (folder / "src/a.c").read_bytes() == b"2" and (folder / "src/a.c").stat().st_mtime > 0


def test_a_library_that_loses_its_name_says_so(folder, caplog):
    export(folder, {"src/ff_old.h": b"1"})
    export(folder, {"src/ff_new.h": b"1"})
    assert "ff_old.h" in caplog.text
