"""The quick resize against its definition."""

import numpy as np
import pytest

from ffruntime.data import dataset_from
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.resize import MOST_TAPS, QUICK_TAPS

RANDOM = np.random.default_rng(0)


def by_definition(frame, height, width, most):
    """With 16 taps, this is what models of format version 1 were trained on."""

    def taps(old, new):
        count = most if old > most * new else old // new if old % new == 0 else max(-(-old // new), 8)
        return ((2 * np.arange(new * count) + 1) * old // (2 * new * count)).reshape(new, count)

    rows, columns = taps(frame.shape[0], height), taps(frame.shape[1], width)
    count = rows.shape[1] * columns.shape[1]
    return (frame[rows].sum(axis=1)[:, columns].sum(axis=2) + count // 2) // count


def squashing(shape, most=MOST_TAPS):
    return Preprocessing("image", shape, "uint8", "squash", most_taps=most)


@pytest.mark.parametrize("most", [MOST_TAPS, QUICK_TAPS])
def test_any_size_gives_the_mean_of_the_taps(most):
    sizes = [(480, 640, 160, 160), (480, 480, 64, 192), (700, 9, 7, 40), (31, 33, 1, 1), (9, 64, 9, 2)]
    for *old, height, width in [*sizes, *(RANDOM.integers(5, [200, 200, 40, 40], (60, 4)).tolist())]:
        for channels, low in (3, 0), (1, 0), (3, 255):
            frame = RANDOM.integers(low, 256, (*old, channels), np.uint8)
            got = squashing((height, width, channels), most).sample(frame)
            np.testing.assert_array_equal(got, by_definition(frame, height, width, most), str((*old, height, width)))


@pytest.mark.parametrize("shape", [(20, 16, 3), (24, 32, 1), (48, 64, 3), (48, 64, 1)])
def test_a_frame_gives_the_same_however_it_lies_in_memory(shape):
    padded = RANDOM.integers(0, 256, (48, 64, 4), np.uint8)
    frame, preprocessing = padded[:, :, :3].copy(), Preprocessing("image", shape, "uint8")
    wanted, blue_first = preprocessing.sample(frame), frame[:, :, ::-1].copy()
    forms = [
        padded,
        padded[:, :, :3],
        np.roll(padded, 1, axis=2)[:, :, 1:],
        blue_first[:, :, ::-1],
        frame.transpose(2, 0, 1).copy(),
        np.asfortranarray(frame),
        frame[::-1].copy()[::-1],
        frame[:, ::-1].copy()[:, ::-1],
        frame.repeat(2, axis=1)[:, ::2],
    ]
    for number, form in enumerate(forms):
        np.testing.assert_array_equal(preprocessing.sample(form), wanted, str(number))
    for form in blue_first, padded[:, :, [2, 1, 0, 3]].copy():
        np.testing.assert_array_equal(preprocessing.sample(form, "bgr"), wanted)


def test_new_models_take_few_taps_which_still_average_away_the_finest_patterns():
    frames = RANDOM.integers(0, 256, (4, 120, 160, 3), np.uint8)
    preprocessing = dataset_from(frames, [0, 1, 0, 1]).preprocessing
    assert preprocessing.most_taps == QUICK_TAPS
    noise = RANDOM.normal(128, 20, (480, 640, 3)).round().astype(np.uint8)
    assert preprocessing.sample(noise).std() < 20 / 3.8
