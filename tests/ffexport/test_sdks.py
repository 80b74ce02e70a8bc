"""Bundles against what boards and their SDKs need. The SDKs are stood in for by the few lines of theirs that matter."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from c_host import STRICT, Builder, run, unpack
from c_networks import random_network
from ffboards import load_board
from ffboards.latency import Work, estimate_ms
from ffexport.bundle.linux import runtime_files
from ffexport.writers.c import footprint, write_library
from ffmicro.layout.source import Source

KB = 1024
needs_arm = pytest.mark.skipif(not all(map(shutil.which, ("cmake", "arm-none-eabi-gcc"))), reason="no Arm toolchain")
CROSS = (
    "-DCMAKE_SYSTEM_NAME=Generic -DCMAKE_C_COMPILER=arm-none-eabi-gcc -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"
)
ZEPHYR = """
add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE -mcpu=cortex-m4 -mthumb)
add_custom_target(zephyr_generated_headers)
"""
ESP_IDF = """
function(idf_component_register)
    cmake_parse_arguments(given "" "" "SRC_DIRS;INCLUDE_DIRS" ${ARGN})
    list(TRANSFORM given_SRC_DIRS APPEND /*.c)
    file(GLOB sources ${given_SRC_DIRS})
    add_library(component STATIC ${sources})
    target_include_directories(component PUBLIC ${given_INCLUDE_DIRS})
endfunction()
set(COMPONENT_DIR ${CMAKE_SOURCE_DIR}/model)
add_executable(app model/examples/main.c)
target_link_libraries(app component m)
"""


def firmware(folder, sdk, *options):
    unpack(write_library(random_network(0)[0], load_board("nano33ble"), "model", "one"), folder / "model")
    project = f"cmake_minimum_required(VERSION 3.13)\nproject(firmware C)\n{sdk}\nadd_subdirectory(model)\n"
    (folder / "CMakeLists.txt").write_text(project)
    run("cmake", "-B", "build", *options, cwd=folder)
    return subprocess.run(["cmake", "--build", "build"], cwd=folder, capture_output=True, text=True)


@needs_arm
def test_under_zephyr_the_library_is_built_for_the_boards_core(tmp_path):
    assert firmware(tmp_path, ZEPHYR, *CROSS.split()).returncode == 0
    attributes = run("arm-none-eabi-readelf", "-A", tmp_path / "build/model/libff_model.a").decode()
    assert set(re.findall(r"Tag_CPU_arch: (\S+)", attributes)) == {"v7E-M"}


@needs_arm
def test_without_the_cores_flags_the_library_does_not_compile(tmp_path):
    built = firmware(tmp_path, "", *CROSS.split())
    assert built.returncode and "This model is for a Cortex-M" in built.stderr


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_the_folder_is_an_esp_idf_component(tmp_path):
    assert firmware(tmp_path, ESP_IDF).returncode == 0
    assert run(tmp_path / "build/app").endswith(b"matches Python\n")


@needs_arm
@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
@pytest.mark.parametrize("core", ["m0plus -mfloat-abi=soft", "m7 -mfloat-abi=hard"])
def test_the_whole_library_compiles_at_every_level(tmp_path, core, level):
    unpack(write_library(random_network(0)[0], load_board("nano33ble"), "model", "one"), tmp_path)
    options = f"arm-none-eabi-gcc {level} -mcpu=cortex-{core} -mthumb -c".split()
    run(*options, *STRICT, *tmp_path.glob("src/**/*.c"), cwd=tmp_path)


@pytest.mark.parametrize(
    ("state", "slots"),
    [
        (32 * KB, (32 * KB, 32 * KB, 32 * KB)),
        (32 * KB + 4, (256 * KB, 256 * KB, 512 * KB)),
        (256 * KB + 4, None),
    ],
)
def test_slots_lie_in_whole_sectors_of_the_stm32f746(state, slots):
    assert load_board("stm32f746").slots_for(state) == slots


def test_a_board_file_that_gives_its_own_sector_is_believed(tmp_path):
    (tmp_path / "own.toml").write_text('extends = "stm32f746"\nerase_kb = 256')
    assert load_board(str(tmp_path / "own.toml")).slots_for(100) == (256 * KB, 256 * KB, None)


def test_the_library_erases_the_sectors_that_its_slots_have_and_drops_a_level_that_has_none():
    network, board = random_network(0)[0], load_board("stm32f746")
    small = Source(network, board).learning.state_bytes["stats"]
    board = replace(board, sectors_bytes=(small, small, small, 64 * KB, 64 * KB))
    header = write_library(network, board, "model", "one")["src/ff_model.h"].decode()
    assert f"ERASE_BYTES {64 * KB}\n" in header and f"SLOTS_OFFSET {3 * small} " in header
    assert footprint(network, replace(board, sectors_bytes=board.sectors_bytes[:-1])).levels == ("stats",)


def test_the_esp32s3_writes_16_bytes_at_a_time_and_loads_what_was_written_4_at_a_time(tmp_path):
    (tmp_path / "old.toml").write_text('extends = "esp32s3"\nprogram_bytes = 4')
    board, builder = load_board("esp32s3"), Builder(tmp_path)
    assert (board.ram_bytes // KB, board.flash_bytes) == (333, 1024 * KB)
    cases = (random_network(seed) for seed in range(9))
    network, x = next(
        case for case in cases if all(n % 16 for n in Source(case[0], board).learning.state_bytes.values())
    )
    with builder.build(network, str(tmp_path / "old.toml")) as old, builder.build(network, "esp32s3") as new:
        assert new.defines["PROGRAM_BYTES"] == 16
        old.init("readout"), new.init("readout")
        old.learn_readout(x[:4], [0, 1, 0, 1], force=True)
        assert old.save() == "OK"
        new.flash(old.flash())
        assert (new.load(), new.save(), new.init("readout"), new.load()) == ("OK", "OK", None, "OK")
        assert new.predict(x[0]).scores.tolist() == old.predict(x[0]).scores.tolist()


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("nucleo-h743", ["BFHFNMIGN", "SCB_InvalidateDCache_by_Addr"]),
        ("stm32f746", ["SCB_InvalidateDCache_by_Addr", "must start 32 KB into it"]),
        ("nucleo-l4r5", ["DBANK", "ECCD"]),
        ("pico", ["flash_safe_execute"]),
        ("pico2", ["flash_safe_execute"]),
        ("esp32s3", ["encrypted", "1 MB partition"]),
        ("rpi", ["DynamicUser", "scp", "Picamera2"]),
        ("rpi-armv7", ["libopenblas0", "libsndfile1", "XNNPACK", "Trixie"]),
    ],
)
def test_the_readme_says_what_only_the_board_could_show(target, words):
    network, board = random_network(0)[0], load_board(target)
    files = write_library(network, board, "model", "one") if board.is_microcontroller else runtime_files(network, board)
    assert [word for word in words if word not in files["README.md"].decode()] == []


@pytest.mark.parametrize(
    ("python", "machine", "wheel"),
    [("3.11", "armv7l", True), ("3.11", "armv6l", False), ("3.9", "armv7l", False), ("3.13", "armv7l", False)],
)
def test_the_32_bit_pi_asks_for_its_engine_only_where_there_is_a_wheel(python, machine, wheel):
    system, lines = {"python_version": python, "platform_machine": machine}, load_board("rpi-armv7").requirements
    wanted = [line.name for line in map(Requirement, lines) if line.marker.evaluate(system)]
    assert wanted == ["tflite-runtime"] * wheel + ["numpy"]


def test_the_32_bit_estimate_allows_for_an_engine_without_xnnpack():
    board, work = load_board("rpi-armv7"), [Work(10**7)]
    assert (
        estimate_ms(board, "litert", work).middle > 1.5 * estimate_ms(replace(board, slowdown=1), "litert", work).middle
    )
