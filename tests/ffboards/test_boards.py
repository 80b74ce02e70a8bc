from dataclasses import replace

import pytest

from ffboards import BoardError, board_names, latency, load_board
from ffboards.latency import Work, check_method, estimate_ms, estimate_ms_from_instructions

RESNET = [Work(12_501_632)]


def board_from(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    return load_board(str(path))


@pytest.mark.parametrize("name", sorted(set(board_names()) - {"host"}))
def test_every_board_has_sources_and_an_estimate_for_each_engine(name):
    board = load_board(name)
    assert board.name == name and board.description and board.sources
    assert bool(board.requirements) != board.is_microcontroller
    spans = [estimate_ms(board, engine, RESNET) for engine in board.engines]
    assert spans and all(0 < span.low < span.middle < span.high for span in spans)


def test_a_board_takes_its_family_s_facts():
    board = load_board("nano33ble")
    assert (board.core, board.dsp, board.fpu, board.zig_cpu) == ("Cortex-M4", True, True, "cortex_m4+vfp4d16sp")
    assert (board.ram_bytes, board.flash_bytes, board.erase_bytes) == (256 * 1024, 960 * 1024, 4096)
    assert board.free_ram_bytes == board.ram_bytes - board.reserved_ram_bytes
    assert load_board("rpi").free_flash_bytes is None


def test_the_32_bit_pi_asks_only_for_wheels_that_exist():
    board = load_board("rpi-armv7")
    assert board.formats == ("tflite",)
    assert {line.split(";")[0] for line in board.requirements} == {
        "tflite-runtime==2.14.0",
        "numpy>=1.23.2,<2",
        "numpy",
    }


def test_a_user_s_board_extends_a_target(tmp_path):
    board = board_from(tmp_path, 'extends = "pico"\nmhz = 250\nram_kb = 128')
    assert (board.name, board.ram_bytes, board.flash_bytes) == ("mine", 128 * 1024, 2 << 20)
    assert estimate_ms(board, "ffmicro", RESNET).middle == pytest.approx(
        estimate_ms(load_board("pico"), "ffmicro", RESNET).middle / 2
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mhz = ", "is not TOML"),
        ("", "lacks kind, core"),
        ('extends = "cortex-m4"', "lacks ram_kb, flash_kb, erase_kb, program_bytes"),
        ('extends = "../pico"', "does not exist"),
        ('extends = "pico"\nram = 3', "unknown key 'ram'"),
        ('extends = "pico"\nram_kb = "64"', "ram_kb cannot be '64'"),
        ('extends = "pico"\nmhz = -1', "mhz cannot be"),
        ('extends = "pico"\nmhz = nan', "mhz cannot be"),
        ('extends = "pico"\nformats = ["zip"]', "'tflite' or 'onnx' or 'c'"),
        ('extends = "pico"\nformats = ["onnx"]', "no engine"),
        ('extends = "pico"\nram_kb = 32\nreserved_ram_kb = 32', "Lower reserved_ram_kb"),
        ('extends = "pico"\nram_kb = 32', "32 KB of ram, and reserves 48 KB"),
        ('extends = "pico"\nerase_kb = 0', "erase_kb cannot be 0"),
        ('extends = "pico"\nprogram_bytes = 3', "not a whole number of program_bytes = 3"),
    ],
)
def test_a_bad_board_file_is_explained(tmp_path, text, message):
    with pytest.raises(BoardError, match=message) as caught:
        board_from(tmp_path, text)
    assert str(caught.value).count("\n") <= 1


def test_an_unknown_target_lists_the_known_ones(tmp_path):
    with pytest.raises(BoardError, match=r"no target 'rpi9'.*\n.*nano33ble.*rpi5"):
        load_board("rpi9")
    with pytest.raises(BoardError, match="Cannot read"):
        load_board(str(tmp_path / "absent.toml"))


@pytest.mark.parametrize(
    ("name", "engine", "work", "published_ms"),
    [
        ("nucleo-l4r5", "tflite-micro", RESNET, 704.2),
        ("nucleo-l4r5", "ffmicro", RESNET, 389.6),
        ("nucleo-l4r5", "ffmicro", [Work(264_192, dense=True)], 8.6),
        ("rpi5", "litert", [Work(568_740_352)], 14.44),
        ("rpi-zero2", "litert", [Work(568_740_352)], 286.75),
    ],
)
def test_ranges_hold_published_runs(name, engine, work, published_ms):
    span = estimate_ms(load_board(name), engine, work)
    assert span.low < published_ms < span.high


def test_an_unknown_core_gets_no_estimate():
    assert estimate_ms(load_board("host"), "litert", RESNET) is None
    assert estimate_ms(replace(load_board("pico"), core="RV32IMC"), "ffmicro", RESNET) is None


def test_an_instruction_takes_at_least_a_cycle_on_a_cortex_m4():
    assert estimate_ms_from_instructions(load_board("nano33ble"), 6.4e6).low == pytest.approx(100)


@pytest.mark.parametrize("kind", ["linux", "microcontroller"])
def test_held_out_runs_move_the_check_and_not_the_estimates(monkeypatch, kind):
    runs = [run for run in latency.published_runs() if run.kind == kind]
    before = [run.estimated_ms for run in runs], check_method(kind)
    monkeypatch.setattr(
        latency, "published_runs", lambda: [replace(r, ms=r.ms * 100) if r.held_out else r for r in runs]
    )
    latency._factors.cache_clear()
    after = [run.estimated_ms for run in runs], check_method(kind)
    latency._factors.cache_clear()
    assert after[0] == pytest.approx(before[0])
    assert before[1].in_range > before[1].runs / 2 and after[1].in_range == 0
