"""The crop and resize in C, against those in Python."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ffmicro
from block_networks import random_blocks
from c_host import HERE, SANITIZED, STRICT, run
from ffboards import load_board
from ffmicro.layout.sizes import CAMERA_CODE_BYTES
from ffruntime.inputs.preprocess import Preprocessing

FORMATS = "rgb565_big", "rgb565_little", "yuyv", "uyvy", "grey", "rgb888", "bgr888"
OK, BAD_ARGUMENT = 0, 1
PREDICT = "ff_model_predict"
TAKE = b"""#include "ff_model_resize.h"
int take(const uintptr_t *a) { /* the emulator passes only four arguments */
    return ff_model_take_frame((void *)a[0], a[1], (int32_t)a[2], (int32_t)a[3], (void *)a[4], (void *)a[5]);
}
"""


def frame_in(form, height, width, random):
    """A camera's bytes, and the channels that they stand for: red, green and blue; or Y, U and V; or grey."""
    values = random.integers(0, 256, (height, width, 3), np.uint8)
    values[: height // 3] = random.choice([0, 255], 3)
    if form.startswith("rgb565"):
        red, green, blue = (values >> np.array([3, 2, 3], np.uint8)).astype(np.uint16).transpose(2, 0, 1)
        words = (red << 11 | green << 5 | blue).astype(">u2" if form.endswith("big") else "<u2")
        return words.tobytes(), np.dstack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2])
    if form in ("yuyv", "uyvy"):
        values[:, 1::2, 1:] = values[:, ::2, 1:]
        pairs = np.dstack([values[:, :, 0], values[:, ::2, 1:].reshape(height, width)])
        return pairs[:, :, :: 1 if form == "yuyv" else -1].tobytes(), values
    stored = {"grey": values[:, :, :1], "rgb888": values, "bgr888": values[:, :, ::-1]}[form]
    return stored.tobytes(), stored if form == "grey" else values


def assert_as_in_python(got, preprocessing, form, channels):
    if form not in ("yuyv", "uyvy"):
        np.testing.assert_array_equal(got, preprocessing.sample(channels.astype(np.uint8)), f"{form} {channels.shape}")
        return
    scaled = replace(preprocessing, shape=(*preprocessing.shape[:2], 3)).sample(channels)
    if preprocessing.shape[2] == 1:
        np.testing.assert_array_equal(got, scaled[:, :, :1])
    else:  # Pillow rounds its colours down
        colours = Image.frombytes("YCbCr", scaled.shape[1::-1], scaled.tobytes()).convert("RGB")
        np.testing.assert_allclose(got, np.asarray(colours), atol=1)


def test_every_format_and_size_gives_the_pixels_that_python_does(tmp_path):
    library, random = Path(ffmicro.__file__).parent, np.random.default_rng(0)
    folders = [f"-I{library / name}" for name in ("", "kernels", "image")]
    run(*SANITIZED, *STRICT, *folders, library / "image/resize.c", HERE / "resize.c", "-o", tmp_path / "resize")
    sizes = [(240, 320, 96, 96), (120, 160, 160, 160), (700, 90, 7, 4), (24, 32, 24, 32), (21, 50, 6, 9), (9, 8, 1, 1)]
    sizes += (random.integers([5, 3, 1, 1], [150, 75, 40, 40], (40, 4)) * [1, 2, 1, 1]).tolist()
    cases, request = [], b""
    for height, width, *sides in sizes:
        for number, form in enumerate(FORMATS):
            channels, crop, taps = (int(random.choice(each)) for each in ([1, 3], [0, 1], [4, 16]))
            resize = "crop" if crop else "squash"
            preprocessing = Preprocessing("image", (*sides, channels), "uint8", resize, grey=True, most_taps=taps)
            stored, values = frame_in(form, height, width, random)
            numbers = [*sides, channels, crop, taps, height, width, number, len(stored) // height]
            request += np.array(numbers, np.int32).tobytes() + stored
            cases.append((preprocessing, form, values))
    reply = subprocess.run(tmp_path / "resize", input=request, capture_output=True, timeout=120)
    assert reply.returncode == 0, reply.stderr.decode()
    ends = np.cumsum([np.prod(preprocessing.shape) for preprocessing, *_ in cases])
    for got, case in zip(np.split(np.frombuffer(reply.stdout, np.uint8), ends[:-1]), cases, strict=True):
        assert_as_in_python(got.reshape(case[0].shape), *case)


@pytest.mark.parametrize("target", ["pico", "nano33ble"])
def test_an_export_resizes_on_its_chip_and_links_that_code_only_when_it_is_called(target):
    pytest.importorskip("unicorn")
    from c_arm import sources
    from ffboards.emulate import Machine, cross_compile

    network, board = random_blocks(0, kinds=("stem",))[0], load_board(target)
    files, size = sources(network, board), int(np.prod(network.preprocessing.shape))
    files["src/take.c"] = TAKE
    without, machine = (Machine(cross_compile(files, board, [PREDICT, *more]), board) for more in ([], ["take"]))
    assert not any("take_row" in name for name in without.addresses)
    assert 0 < machine.section_bytes[".text"] - without.section_bytes[".text"] <= CAMERA_CODE_BYTES

    def take(*arguments):
        return machine.call("take", machine.place(np.array(arguments, np.uint32).tobytes()))

    stored, values = frame_in("rgb565_big", 60, 80, np.random.default_rng(0))
    resizer, frame, given = map(machine.place, (bytes(2048), stored, bytes(size)))
    assert take(resizer, 0, 80, 60, frame, given) == OK
    got = np.frombuffer(machine.read(given, size), np.uint8).reshape(network.preprocessing.shape)
    assert_as_in_python(got, network.preprocessing, "rgb565_big", values)
    bad = [(0, 0, 80, 60, frame, given), (resizer, 7, 80, 60, frame, given), (resizer, 2, 79, 60, frame, given)]
    bad += [(resizer, 0, 80, 0, frame, given), (resizer, 0, 80, 60, 0, given), (resizer, 0, 80, 60, frame, 0)]
    assert {take(*arguments) for arguments in bad} == {BAD_ARGUMENT}
