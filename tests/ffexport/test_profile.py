import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import ffexport
import fftrain
from block_networks import random_blocks
from browser import in_browser
from ffboards import board_names, load_board
from ffexport import profiling
from ffexport.profile.cli import main
from ffexport.profile.counts import bytes_in_use
from ffexport.profile.estimate import profile_network
from ffexport.profile.target import LEARNER_BYTES
from ffexport.profile.terminal import print_summary
from ffexport.writers.c import footprint
from ffmicro.layout.work import work_of
from ffruntime.cli import main as ffrun
from ffruntime.learn.memory import training_bytes

FIXED_KEYS = {"flash_bytes", "ram_bytes", "training_ram_bytes", "fits", "latency_ms", "basis", "instructions"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "<b>$x$.pt"
    fftrain.fit("digits", model="16,32p,64", epochs=3, output=path)
    return path


@pytest.fixture(scope="module")
def bundle(model):
    return ffexport.export(model, "rpi", model.with_name("bundle")).folder


@pytest.fixture(scope="module")
def record(bundle):
    return json.loads(CliRunner().invoke(ffrun, ["profile", str(bundle), "--runs", "3", "--json"]).stdout)


def ffprofile(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def targets(*arguments):
    return json.loads(ffprofile(*arguments, "--json").stdout)["targets"]


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def test_every_board_is_profiled_by_default_and_all_is_an_estimate(model):
    found = targets(model)
    assert set(found) == set(board_names()) - {"host"}
    for target in found.values():
        low, high = target["latency_range_ms"]
        assert set(target) >= FIXED_KEYS and target["fits"] and low < target["latency_ms"] < high
        assert {target["basis"], *target["bases"].values()} == {"estimated"} and target["instructions"] is None
    times = [found[name]["latency_ms"] for name in ("rpi5", "rpi4", "rpi-zero2", "nucleo-h743", "nano33ble", "pico")]
    assert times == sorted(times)


def test_layers_are_counted_exactly(model):
    result = profiling.profile(model, "rpi")
    convolutions = [64 * 9 * 16, 64 * 9 * 16 * 32, 16 * 9 * 32 * 64]
    readouts = [4 * width * 10 for width in (16, 32, 64)]
    detector = [16 * 16 + 10 * 16, 0, 0]
    for layer, convolution, readout, extra in zip(result.layers, convolutions, readouts, detector, strict=True):
        assert layer.macs - extra in (convolution, convolution + readout)
    assert [layer.activation_bytes for layer in result.layers] == [64 * 16, 16 * 32, 16 * 64]
    assert result.targets["rpi"].layers[1].ram_bytes >= 64 * 16 + 64 * 32 + 16 * 32
    assert result.macs == result.modes["one-pass"].mean_macs == fftrain.load(model).summary.macs


def test_blocks_get_their_usual_names(model):
    network, _ = random_blocks(0, kinds=("stem", "inverted", "basic", "excited"))
    kernel = "{}x{}".format(*network.parameters["block2.deep.weight"].shape[1:3])
    assert [layer.description for layer in profile_network(network, [], "").layers] == [
        "conv 3x3, pool",
        f"inverted residual {kernel}",
        "residual 3x3",
        "separable 3x3, squeeze-excite",
    ]
    assert [layer.description for layer in profiling.profile(model, "rpi").layers][:2] == ["conv 3x3", "conv 3x3, pool"]


def test_a_shortcut_counts_while_its_branch_runs():
    network, _ = random_blocks(0, kinds=("stem", "inverted"))
    at_once = sum(network.extents[name].size for name in ("block1.out", "block2.wide", "block2.deep"))
    in_use = bytes_in_use(network.graph(["block2.out"]))
    assert in_use["block2.deep"] == at_once and in_use["block2.out"] == 3 * network.extents["block2.out"].size


def test_depthwise_convolutions_and_int8_operations_without_weights_are_paced_by_memory():
    network, _ = random_blocks(0)
    graph = network.graph([network.layers[-1].output])
    work = {op.output: own for op, own in zip(graph.ops, work_of(graph.ops, graph), strict=True)}
    assert {own.precision for own in work.values()} == {"int8"} and all(own.macs for own in work.values())
    assert [work[f"block2.{name}"].dense for name in ("wide", "deep", "thin", "out")] == [False, True, False, True]


def test_sizes_are_those_of_the_exports(model, bundle):
    found = targets(model, "--target", "rpi", "--target", "pico")
    sizes = footprint(fftrain.load(model).checkpoint.int8(), load_board("pico"))
    assert found["rpi"]["flash_bytes"] == (bundle / "model.tflite").stat().st_size
    assert (found["pico"]["flash_bytes"], found["pico"]["ram_bytes"]) == (sizes.flash_bytes, sizes.ram_bytes)
    assert json.loads((bundle / "report.json").read_text())["targets"] == {"rpi": found["rpi"]}


def test_learning_is_sized_for_each_level_and_layer(model):
    target = profiling.profile(model, "rpi").targets["rpi"]
    needs = training_bytes(fftrain.load(model).checkpoint.int8())
    for level in ("stats", "readout", "layers"):
        assert tuple(layer.learning_ram_bytes[level] for layer in target.layers) == needs[level]
        assert target.learning[level].ram_bytes == target.ram_bytes + LEARNER_BYTES + max(needs[level])
    assert target.training_ram_bytes == target.learning["layers"].ram_bytes


def test_a_regressor_that_cannot_learn_has_one_mode_and_no_levels(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savetxt(tmp_path / "table.csv", np.c_[x, x.sum(axis=1)], delimiter=",", header="a,b,c,sum", comments="")
    fftrain.fit(tmp_path / "table.csv", predict="sum", rule="backprop", model="d8", epochs=1, output=tmp_path / "m.pt")
    for target in targets(tmp_path / "m.pt", "-o", tmp_path / "m.html").values():
        assert (list(target["modes"]), target["learning"], target["training_ram_bytes"]) == (["one-pass"], {}, None)
    assert "Validation RMSE" in (tmp_path / "m.html").read_text()


def test_early_exit_is_charged_for_the_share_that_gets_to_each_layer(model):
    result = profiling.profile(model, "nano33ble")
    early, modes = result.modes["early-exit"], result.targets["nano33ble"].modes
    assert len(early.exits) > 1 and early.mean_macs < result.macs
    saving = modes["early-exit"]["ffmicro"].ms / modes["one-pass"]["ffmicro"].ms
    assert saving == pytest.approx(early.mean_macs / result.macs, abs=0.15)


def test_energy_is_given_only_where_power_is_published(model):
    found = targets(model, "--target", "nucleo-l4r5", "--target", "pico")
    low, high = found["nucleo-l4r5"]["latency_range_ms"]
    assert found["nucleo-l4r5"]["energy_range_mj"] == pytest.approx([low * 0.041, high * 0.078])
    assert found["pico"]["energy_range_mj"] is None


def test_a_user_s_board_that_is_too_small_is_said_not_to_fit(model, tmp_path):
    board = written(tmp_path, "tiny.toml", 'extends = "pico"\nram_kb = 3\nreserved_ram_kb = 1')
    assert targets(model, "--target", board)["tiny"]["fits"] is False
    assert "of 2 KB (over)" in ffprofile(model, "--target", board).stdout


@pytest.mark.parametrize(
    ("option", "key", "unit"),
    [("flash", "flash_bytes", "B"), ("ram", "ram_bytes", "B"), ("latency", "latency_range_ms", "ms")],
)
def test_a_budget_fails_just_below_the_figure(model, option, key, unit):
    figure = np.max(targets(model, "--target", "pico")["pico"][key])
    passed, failed = (
        ffprofile(model, "--target", "pico", f"--max-{option}", f"{limit}{unit}", "--json")
        for limit in (figure, figure - 1)
    )
    assert (passed.exit_code, failed.exit_code) == (0, 1)
    assert f"over --max-{option}" in failed.stderr and json.loads(failed.stdout)


def test_any_budget_fails_on_a_named_target_that_the_model_does_not_fit(model, tmp_path):
    board = written(tmp_path, "tight.toml", 'extends = "pico"\nflash_kb = 130')
    result = ffprofile(model, "--target", board, "--max-ram", "1MB", "--json")
    assert result.exit_code == 1 and "does not fit tight" in result.stderr
    assert not any(level["fits"] for level in json.loads(result.stdout)["targets"]["tight"]["learning"].values())


def test_the_summary_of_an_export_names_the_levels(model, capsys):
    network, board = fftrain.load(model).checkpoint.int8(), load_board("pico")
    flash = board.reserved_flash_bytes + footprint(network, board).flash_bytes - 1
    print_summary(profile_network(network, [replace(board, flash_bytes=flash)], ""))
    assert "learning: teach, stats. Left out, for want of flash or RAM: readout." in capsys.readouterr().out


def test_a_latency_budget_fails_where_there_is_no_latency(model):
    result = ffprofile(model, "--target", "host", "--max-latency", "1s")
    assert result.exit_code == 1 and "--measured" in result.stderr


def test_a_measurement_on_the_board_replaces_its_estimates(model, record, tmp_path):
    path = written(tmp_path, "pi.json", json.dumps(record | {"machine": "Raspberry Pi 4 Model B Rev 1.4"}))
    found = targets(model, "--measured", path)
    pi = found["rpi"]
    assert (pi["latency_ms"], pi["ram_bytes"]) == (record["modes"]["one-pass"]["median_ms"], record["peak_rss_bytes"])
    assert (pi["basis"], pi["bases"]["latency_ms"], pi["bases"]["flash_bytes"]) == ("measured", "measured", "estimated")
    assert (
        pi["training_ram_bytes"] - pi["ram_bytes"] == found["rpi5"]["training_ram_bytes"] - found["rpi5"]["ram_bytes"]
    )
    assert pi["modes"]["one-pass"]["onnxruntime"]["basis"] == found["rpi5"]["basis"] == "estimated"


def test_a_measurement_on_a_laptop_never_passes_for_the_board_s(model, record, tmp_path):
    path = written(tmp_path, "laptop.json", json.dumps(record | {"machine": "Linux x86_64"}))
    found = targets(model, "--target", "rpi", "--measured", path)
    assert {name: target["basis"] for name, target in found.items()} == {"rpi": "estimated", "host": "measured"}


def test_emulation_gives_instructions_and_leaves_latency_an_estimate(model):
    pytest.importorskip("unicorn")
    found = targets(model, "--target", "nano33ble", "--target", "esp32s3", "--emulate")
    chip = found["nano33ble"]
    assert (chip["basis"], chip["bases"]["latency_ms"], found["esp32s3"]["basis"]) == (
        "emulated",
        "estimated",
        "estimated",
    )
    assert sum(layer["instructions"] for layer in chip["layers"]) == pytest.approx(chip["instructions"], rel=0.02)
    assert chip["latency_range_ms"][0] == pytest.approx(chip["instructions"] / 64_000)


def test_bad_input_gets_a_short_error(model, record, tmp_path):
    other = written(tmp_path, "other.json", json.dumps(record | {"model_id": "0"}))
    twin = written(tmp_path, "rpi.toml", 'extends = "rpi5"')
    other_core = written(tmp_path, "m3.toml", 'extends = "pico"\ncore = "Cortex-M3"')
    for arguments, message in [
        ((model, "--target", other_core, "--emulate"), "changes `core`"),
        ((model, "--measured", written(tmp_path, "report.json", "{}")), "> measured.json"),
        ((tmp_path / "absent.pt",), "does not exist"),
        ((model, "--target", "rpi9"), "no target 'rpi9'"),
        ((model, "--target", "rpi", "--target", twin), "same name"),
        ((model, "--target", "rpi", "--emulate"), "Only Cortex-M"),
        ((model, "--target", "pico", "--precision", "float"), "int8 only"),
        ((model, "--measured", other), "another model"),
        ((model, "--measured", model), "not a record"),
        ((model, "--measured", tmp_path / "absent.json"), "No such file"),
        ((model, "-o", model), "ends in .html"),
    ]:
        result = ffprofile(*arguments)
        assert result.exit_code == 1 and message in result.stderr and result.stderr.count("\n") <= 2


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_shows_it_all_in_a_browser(model, tmp_path, width):
    ffprofile(model, "-o", tmp_path / "report.html")
    seen = in_browser((tmp_path / "report.html").read_bytes(), width, tmp_path)
    assert seen["overflow"] == 0 and seen["foreign"] == 0 and len(seen["chart_widths"]) == 4
    for text in (model.name, "nano33ble", "of 208 KB", "Early exit: error against cost", "held-out published runs"):
        assert text in seen["text"]


def test_help_imports_nothing_heavy():
    code = "import sys, ffexport.profile.cli; sys.exit(bool({'torch', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_report_headlines_the_test_error(checkpoint_of):
    from ffexport.profile.page import profile_page
    from ffexport.profiling import profile
    from fftrain.checkpoint import read_checkpoint

    path = checkpoint_of("energy")
    headline = profile_page(profile(path, ["rpi"])).sections[0].blocks[0].values
    assert headline["Test error"].text == f"{read_checkpoint(path).summary.test_errors['one-pass']:.2f}%"
    assert "Validation error" not in headline
