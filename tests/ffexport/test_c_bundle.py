"""The C bundle as a firmware engineer meets it: its files, its builds, its names, and what does not fit."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import ffexport
from block_networks import Blocks
from c_host import STRICT, run, unpack
from c_networks import expected, random_network
from ffboards import load_board
from ffexport.writers.c import footprint, write_library
from ffmicro.layout.syntax import prefix_for
from ffruntime.errors import FFError
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT, Exit, Layer, Loss, Mode
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.quantize import dequantize, quantize
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import LogMel

BOARD = load_board("nano33ble")
AWKWARD = ('say "hi"', "*/ int x; /*", "café 猫", "back\\", "??/", "two\nlines", "%s%n", "{{ 1 }}", "\x017")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def library(folder, network, name="model", board=BOARD):
    return unpack(write_library(network, board, name, "one"), folder)


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=needs("clang"))])
def test_the_example_builds_without_warnings_and_agrees_with_python(tmp_path, compiler):
    library(tmp_path, random_network(0, "hinton")[0])
    run(compiler, *STRICT, "-O2", "-Isrc", "examples/main.c", *tmp_path.glob("src/**/*.c"), "-lm", cwd=tmp_path)
    assert run(tmp_path / "a.out").endswith(b"matches Python\n")


@pytest.mark.parametrize("form", ["energy", "regression"])
def test_the_readmes_examples_compile(tmp_path, form):
    readme = (library(tmp_path, random_network(2, form)[0]) / "README.md").read_text()
    include, _, body = "".join(re.findall("```c\n(.*?)```", readme, re.DOTALL)).partition("\n")
    yours = "extern ffm_flash flash; int next_sample(float *), next_labelled(float *, int32_t *), next_measured();"
    (tmp_path / "main.c").write_text(f"{include}\n{yours}\nvoid example(void) {{\n{body}}}\n")
    run("gcc", *STRICT, "-Isrc", "-c", "main.c", cwd=tmp_path)
    assert b"ff_model_learn_readout" in run("nm", tmp_path / "main.o")


@needs("cmake")
def test_cmake_builds_the_example(tmp_path):
    library(tmp_path, random_network(2, "regression")[0])
    run("cmake", "-B", "build", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/example").endswith(b"matches Python\n")


def test_two_models_and_an_arduino_sketch_link_into_one_cpp_program(tmp_path):
    library(tmp_path / "a", random_network(0)[0], "time")
    library(tmp_path / "b", random_network(2, "group")[0], "2nd model")
    sources = list(tmp_path.glob("*/src/**/*.c"))
    for index, source in enumerate(sources):
        run(
            "gcc",
            "-ffreestanding",
            "-nostdinc",
            "-isystem",
            run("gcc", "-print-file-name=include").decode().strip(),
            "-c",
            source,
            "-o",
            f"{index}.o",
            cwd=tmp_path,
        )
    (tmp_path / "main.cpp").write_text("""
        #include <iostream>
        struct { void begin(int) {} template <class T> void print(T x) { std::cout << x; }
                 template <class T> void println(T x) { std::cout << x << "\\n"; } } Serial;
        static unsigned long micros() { return 0; }
        static void delay(int) {}
        #include "a/examples/predict/predict.ino"
        #include "ff_2nd_model_vector.h"
        int main() {
            static uint32_t other_arena[FF_2ND_MODEL_ARENA_BYTES / 4];
            ffm_model other;
            ffm_result result;
            setup();
            ff_2nd_model_init(&other, FFM_INFERENCE, other_arena, sizeof other_arena);
            if (ff_2nd_model_predict(&model, ff_2nd_model_vector_input, FFM_ONE_PASS, &result) == FFM_OK) return 1;
            if (ff_2nd_model_predict(&other, ff_2nd_model_vector_input, FFM_ONE_PASS, &result) != FFM_OK) return 2;
            loop();
            return !ff_2nd_model_vector_matches(&result);
        }""")
    objects = sorted(tmp_path.glob("*.o"))
    run("g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-Ia/src", "-Ib/src", "main.cpp", *objects, cwd=tmp_path)
    assert b"matches Python" in run(tmp_path / "a.out")
    outside = set(re.findall(r" U (?!ff_|_)(\w+)", run("nm", *objects).decode()))
    assert outside <= {"expf", "logf", "sqrtf", "memcpy", "memset"}


def test_the_library_has_no_variables_of_its_own(tmp_path):
    library(tmp_path, random_network(0, "hinton")[0])
    run("gcc", "-fno-pic", "-c", *tmp_path.glob("src/**/*.c"), cwd=tmp_path)
    assert not re.findall(r" [bBdDC] \S+", run("nm", *tmp_path.glob("*.o")).decode())


def test_labels_and_column_names_stay_text(tmp_path):
    sample = Preprocessing("table", (1, 1, len(AWKWARD)), "float32", columns=AWKWARD)
    library(tmp_path, random_network(0, preprocessing=sample, task=Task(AWKWARD))[0], '*/ "é" \n')
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "src/ff_e.c"
        int main(void) {
            const char *listed[] = FF_E_LABELS, *columns[] = FF_E_CHANNEL_NAMES;
            for (int i = 0; i < FF_E_OUTPUTS; i++) printf("%s|%s|%s|", labels[i], listed[i], columns[i]);
        }\n""")
    run("gcc", *STRICT, "main.c", *tmp_path.glob("src/ffmicro/*.c"), "-lm", cwd=tmp_path)
    assert run(tmp_path / "a.out").decode() == "".join(f"{text}|" * 3 for text in AWKWARD)


def test_tensors_may_have_any_names(tmp_path):
    network, x = random_network(0)
    sketch, source = Blocks(np.random.default_rng(0), x.shape[1:], network.task.outputs), INPUT
    for name in *AWKWARD, "a.b", "a/b", "network", "{output}":
        source = sketch.convolve(name, source, 4)
    scores = sketch.linear("labels", sketch.add(Mean, "", source))
    layer = Layer(INPUT, source, tuple(sketch.ops), {"scores": scores}, Loss("cross-entropy", scores))
    modes = {"one-pass": Mode("neutral", (Exit(1, (scores,), 1.0),), 0.0)}
    network = replace(dequantize(network), layers=(layer,), modes=modes, parameters=sketch.arrays)
    ranges, statistics = calibrate(network, x)
    library(tmp_path, quantize(replace(network, statistics=statistics), ranges))
    run("gcc", *STRICT, "-Isrc", "examples/main.c", *tmp_path.glob("src/**/*.c"), "-lm", cwd=tmp_path)
    assert run(tmp_path / "a.out").endswith(b"matches Python\n")


@pytest.mark.parametrize("name", ["energy", "group", "hinton", "mfan"])
def test_the_bundles_tflite_file_gives_the_same_answers_on_tflite_micro(checkpoint_of, digits, tmp_path, name):
    runtime = pytest.importorskip("tflite_micro").runtime
    done = ffexport.export(checkpoint_of(name), "nano33ble", tmp_path / "bundle")
    micro, scores = runtime.Interpreter.from_file(str(done.folder / "model.tflite"), arena_size=1 << 18), []
    for sample in digits.train.x[:30]:
        micro.set_input(sample[None], 0)
        micro.invoke()
        scores.append(micro.get_output(0)[0] - expected(done.network, sample, "one-pass").scores)
    assert np.abs(scores).mean() < 0.005
    assert (done.folder / "src/ff_bundle.h").is_file()


def test_any_name_gives_its_own_identifier():
    names = ["Door Bell", "", "2", "猫", "犬", "x" * 300, "x" * 301, "\udc80"]
    prefixes = [prefix_for(name) for name in names]
    assert prefixes[:3] == ["ff_door_bell", "ff_model", "ff_2"]
    assert len(set(prefixes)) == len(names)
    assert all(re.fullmatch("ff_[a-z0-9_]{1,41}", prefix) for prefix in prefixes)


def test_the_readme_recipe_turns_the_sound_vector_into_its_features():
    sound = LogMel(8000, 4000, 800, 400, bands=12)
    network, _ = random_network(0, preprocessing=Preprocessing("sound", (12, 9, 1), "float32", sound=sound))
    files = write_library(network, BOARD, "model", "one")
    pcm, features = (
        np.array(
            re.search(rf"vector_{name}\[\] = {{(.*?),\n}}", files["src/ff_model_vector.h"].decode(), re.DOTALL)[1]
            .replace("f", "")
            .split(","),
            float,
        )
        for name in ("pcm", "input")
    )
    names = {"pcm": pcm}
    exec(re.search("```python\n(.*?)```", files["README.md"].decode(), re.DOTALL)[1], names)
    np.testing.assert_allclose(names["features"].ravel(), features, atol=1e-4)


@pytest.mark.parametrize(("memory", "word"), [("flash", "flash"), ("ram", "RAM")])
def test_a_model_fits_to_the_byte_and_is_refused_beyond(memory, word):
    network, _ = random_network(0)
    inference = replace(BOARD, reserved_ram_bytes=BOARD.ram_bytes - footprint(network, BOARD).ram_bytes)
    start = inference if memory == "ram" else BOARD
    needed = getattr(footprint(network, inference), f"{memory}_bytes")
    board = replace(start, **{f"{memory}_bytes": needed + getattr(start, f"reserved_{memory}_bytes")})
    assert write_library(network, board, "model", "one")
    board = replace(board, **{f"{memory}_bytes": getattr(board, f"{memory}_bytes") - 1})
    assert not footprint(network, board).fits
    with pytest.raises(
        FFError, match=rf"needs [\d.]+ KB of {word}.*nano33ble has .* for the application.\nThe largest layer.*pico2"
    ):
        write_library(network, board, "model", "one")


def test_a_float_model_is_sized_as_int8_but_not_written():
    network, _ = random_network(0)
    assert footprint(dequantize(network), BOARD) == footprint(network, BOARD)
    with pytest.raises(FFError, match="computes in int8"):
        write_library(dequantize(network), BOARD, "model", "one")
