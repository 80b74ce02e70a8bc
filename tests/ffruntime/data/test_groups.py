"""Near-duplicates are found, independent samples are left alone, and splits go by group."""

import logging

import numpy as np
import pytest

from ffruntime.data import Samples, hold_out
from ffruntime.data.groups import find_groups
from ffruntime.data.split import warn_of_leaks, with_groups


@pytest.fixture(autouse=True)
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ffedge"), "propagate", True)
    caplog.set_level(logging.INFO, "ffedge")


def filmed(scenes, frames):
    """Smooth random pictures, each with a pixel of shake, sensor noise and another exposure, in no order."""
    random = np.random.default_rng(0)
    pictures = random.uniform(40, 160, (scenes, 7, 6, 3)).repeat(6, axis=1).repeat(6, axis=2)
    scene = random.permutation(np.arange(scenes).repeat(frames))
    x = np.stack([np.roll(pictures[each], random.integers(-1, 2, 2), (0, 1)) for each in scene])
    return (x * random.uniform(0.5, 1.4, (len(x), 1, 1, 1)) + random.normal(0, 3, x.shape)).astype(np.uint8), scene


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@pytest.mark.parametrize(("scenes", "frames"), [(2, 300), (20, 20), (150, 6), (300, 1), (1, 1)])
def test_frames_of_a_scene_are_one_group(scenes, frames):
    x, scene = filmed(scenes, frames)
    assert same_partition(find_groups(Samples(x, None), "image"), scene)


def test_samples_that_are_merely_alike_stay_apart(digits):
    sizes = np.bincount(find_groups(digits.train, "image"))
    assert len(sizes) > 0.9 * len(digits.train) and sizes.max() < 10
    assert with_groups(digits.train, "image") is digits.train


def test_named_groups_are_joined_with_those_that_are_found():
    x, scene = filmed(10, 5)
    named = np.arange(50)
    named[np.argmax(scene == 1)] = named[np.argmax(scene == 0)]
    assert same_partition(find_groups(Samples(x, None, named), "image"), scene.clip(1))


@pytest.mark.parametrize("told", [False, True])
def test_overlapping_windows_are_one_group_or_one_a_stretch(told):
    random = np.random.default_rng(0)
    log = random.normal(size=(2000, 3)).astype(np.float32)
    starts = random.permutation(np.r_[0:480:8, 1000:1480:8, 1600:1900:40])
    x = np.stack([log[None, start : start + 40] for start in starts])
    samples = Samples(x, None, spans=starts[:, None] + [0, 40] if told else None)
    assert same_partition(find_groups(samples, "series"), np.where(starts < 1600, starts // 1000, starts))
    assert same_partition(find_groups(samples, "series", 5), np.where(starts < 1600, starts // 200, starts))


def test_validation_takes_whole_scenes_and_says_so(caplog):
    x, scene = filmed(40, 6)
    train, held = hold_out(with_groups(Samples(x, scene % 2), "image"), 0.2, 0)
    assert len(held) == 48 and not set(train.groups) & set(held.groups)
    assert f"240 samples into {len({*train.groups, *held.groups})} groups of up to 6" in caplog.text


def test_a_split_that_cuts_through_scenes_gets_a_warning(caplog):
    x, scene = filmed(40, 6)
    samples = Samples(x, None)
    warn_of_leaks(samples.take(scene < 30), samples.take(scene >= 30), "image", "test")
    assert not caplog.text
    warn_of_leaks(samples.take(slice(200)), samples.take(slice(200, None)), "image", "test")
    assert "40 of the 40 test samples" in caplog.text


def test_named_groups_survive_near_duplicates_that_link_them_all(caplog):
    random, row = np.random.default_rng(0), np.arange(30)
    x = (random.integers(0, 250, (2, 16, 16, 1))[row % 2] + random.integers(0, 3, (30, 16, 16, 1))).astype(np.uint8)
    train, held = hold_out(with_groups(Samples(x, row % 2, row // 10), "image"), 0.2, 0)
    assert (len(set(train.groups)), len(set(held.groups))) == (2, 1) and "link all the groups" in caplog.text


def test_parts_are_the_groups_where_the_names_are_those_of_their_exposures():
    x, scene = filmed(40, 6)
    train, held = hold_out(with_groups(Samples(x, scene % 2, np.arange(240) % 6), "image"), 0.2, 0)
    assert len(set(train.groups) | set(held.groups)) > 30
    assert not set(train.groups) & set(held.groups)


@pytest.mark.parametrize(("scenes", "frames"), [(3, 30), (40, 6), (200, 1)])
def test_a_shake_of_three_pixels_leaves_a_scene_one_group(scenes, frames):
    random = np.random.default_rng(0)
    pictures = random.uniform(40, 200, (scenes, 13, 13, 1)).repeat(3, axis=1).repeat(3, axis=2)
    scene = random.permutation(np.arange(scenes).repeat(frames))
    corners = random.integers(0, 7, (len(scene), 2))
    x = np.stack([pictures[each, a : a + 32, b : b + 32] for each, (a, b) in zip(scene, corners, strict=True)])
    x = (x + random.normal(0, 3, x.shape)).astype(np.uint8)
    assert same_partition(find_groups(Samples(x, None), "image", shaken=True), scene)


def test_named_groups_keep_apart_images_that_differ_only_in_where_a_thing_lies():
    x = np.zeros((8, 32, 32, 1), np.uint8)
    for row, (a, b) in enumerate([(9, 9), (9, 19), (19, 9), (19, 19)]):
        x[row, a : a + 4, b : b + 4] = x[row + 4, a : a + 1, b : b + 4] = 200
    unnamed, named = (find_groups(Samples(x, None, names), "image", shaken=True) for names in (None, np.arange(8)))
    assert len(set(unnamed[:4])) == 1 and len(set(named[:4])) == 4
