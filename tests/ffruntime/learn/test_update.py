"""What an update learns, and what it refuses to."""

import logging
import re
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import ffexport
import ffruntime
import fftrain
from ffexport.bundle import selfcheck
from ffruntime.bundle.files import Bundle, layer_stem
from ffruntime.cli import main as ffrun
from ffruntime.engines import ENGINES, open_session
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT, SCORES
from ffruntime.graph.quantize import dequantize
from ffruntime.graph.reference import execute
from ffruntime.graph.stored import stored_arrays
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.checks.class_fit import ClassFit
from ffruntime.learn.checks.evaluation import Evaluation
from ffruntime.learn.checks.guards import against_unlabelled
from ffruntime.learn.checks.novelty import Novelty
from ffruntime.learn.context import LearningContext
from ffruntime.learn.levels.descent import LayerTrainer
from ffruntime.learn.levels.losses import Targets
from ffruntime.learn.levels.stats import Evidence, match_statistics
from ffruntime.learn.memory import training_bytes

LOCAL_RULES = ["energy", "group", "hinton", "hinton-dense", "mfan"]


def dimmed(x):
    return x // 3 + 60


def lowered(x):
    return np.roll(x, 2, axis=1)


def error(model, x, y):
    return 100 * np.mean([result.index for result in model.predict_batch(x)] != y)


@pytest.fixture
def taught(digits):
    return digits.train.x[::8], digits.train.y[::8]


@pytest.fixture
def model(own_bundle):
    return ffruntime.load(own_bundle())


@pytest.mark.parametrize("rule", LOCAL_RULES)
def test_statistics_undo_a_change_of_sensor_without_labels(rule, own_bundle, digits, taught):
    model, (x, y) = ffruntime.load(own_bundle(rule)), (digits.test.x, digits.test.y)
    clean = error(model, x, y)
    update = model.finetune(dimmed(taught[0]))
    assert (update.kept, update.generation, update.levels) == (True, 1, ("stats",))
    for mode in model.bundle.manifest.modes:
        assert error(ffruntime.load(model.state.export, mode), dimmed(x), y) < clean + 4


@pytest.mark.parametrize("engine", ["litert", "onnxruntime"])
def test_a_change_of_light_is_undone_in_the_first_layer_and_in_its_padding(engine, own_bundle, digits, taught):
    model, x = ffruntime.load(own_bundle(), engine=engine), digits.test.x
    usual, padding = model.predict_batch(x), model.bundle.network.quantization[INPUT].zero_point + 128
    update = model.finetune(taught[0] // 4)
    assert (update.levels, update.layers) == (("stats",), (1,))
    assert model.bundle.network.quantization[INPUT].zero_point + 128 == pytest.approx(padding / 4, abs=2)
    assert error(model, x // 4, [result.index for result in usual]) < 2


def test_an_update_that_is_surer_but_less_like_the_classes_is_declined(model):
    network, groups = model.bundle.network, np.arange(100)

    def judged(sureness, likeness, classes=10):
        logits = sureness * np.eye(10, dtype=np.float32)[groups % classes]
        outputs = dict.fromkeys(network.modes["one-pass"].exits[-1].terms, logits)
        return Evaluation(network, outputs, None, groups), ClassFit(np.full(100, likeness), np.ones(100), 1.0)

    def objects(before, after):
        return bool(against_unlabelled(before[0], after[0], before[1], after[1]))

    assert not objects(judged(1, 0.3), judged(2, 0.4))
    assert objects(judged(1, 0.3), judged(2, 0.2))
    assert objects(judged(1, 0.3), judged(2, 0.4, classes=2))
    assert not objects(judged(1, 0.3, classes=2), judged(2, 0.2))  # a model that is lost may fit its few classes well


def test_statistics_undo_a_mixing_of_colours(stripes, tmp_path):
    x, y = stripes
    trained = fftrain.fit(x, y, model="8p,8", epochs=3, device="cpu")
    model = ffruntime.load(ffexport.export(trained, "rpi", tmp_path / "bundle").folder)
    faded = (x @ (0.2 + 0.4 * np.eye(3))).round().astype(np.uint8)

    def activity(network, frames):
        return execute(dequantize(network).layer_graph(1), {INPUT: frames})["layer1.activity"].ravel()

    export = model.bundle.network
    context = LearningContext("numpy", model.bundle, None)
    cache, likeness = ActivationCache.begin(context, context.on_disk([faded])), []
    for balance in 0, 1:
        network = match_statistics(
            export, cache, [1], Evidence(export.statistics["class.share"], np.arange(len(x)), 1, balance)
        )
        likeness.append(np.corrcoef(activity(export, x), activity(network, faded))[0, 1])
    assert likeness[0] < 0.97 and likeness[1] > 0.995


@pytest.mark.parametrize("rule", LOCAL_RULES)
@pytest.mark.parametrize("level", ["readout", "layers"])
def test_labels_teach_what_statistics_cannot(rule, level, own_bundle, digits, taught):
    model, x, y = ffruntime.load(own_bundle(rule)), lowered(digits.test.x), digits.test.y
    before, old = error(model, x, y), model.bundle.network.parameters
    update = model.finetune(lowered(taught[0]), taught[1], level=level)
    after, new = error(model, x, y), model.bundle.network.parameters
    assert update.kept and update.levels == (level,)
    assert after < 0.5 * before
    assert -15 < update.error_after - after < 25  # held-out groups are harder than samples at random
    bodies = [name for name in old if old[name].dtype == np.int8 and name.endswith("weight")]
    assert all(np.array_equal(old[name], new[name]) for name in bodies) == (level == "readout")


@pytest.mark.parametrize(("engine", "precision"), [("onnxruntime", "int8"), ("numpy", "int8"), ("litert", "float")])
def test_every_engine_learns_and_every_file_carries_the_result(engine, precision, own_bundle, digits, taught):
    model = ffruntime.load(own_bundle("energy", precision), engine=engine)
    x, y = dimmed(lowered(digits.test.x))[:150], digits.test.y[:150]
    assert model.finetune(dimmed(lowered(taught[0][:80])), taught[1][:80], level=("stats", "layers")).kept
    assert error(model, x, y) < 30
    assert set(selfcheck.check(model.bundle, x[:8])) == set(ENGINES)
    stock = open_session("litert", Bundle.open(model.bundle.folder), "model")
    np.testing.assert_allclose(stock({INPUT: x[:1]})[SCORES][0], model.predict(x[0]).scores, atol=0.1)
    tensors = {INPUT: x[:1]}
    for number in 1, 2, 3:
        tensors |= open_session("litert", model.bundle, layer_stem(number))(tensors)
    stop = model.bundle.manifest.modes["one-pass"].exits[-1]
    assert sum(tensors[term] for term in stop.terms).argmax() == model.predict(x[0]).index


def test_ranges_confidence_and_exits_suit_the_new_data(model, digits, taught):
    model.finetune(dimmed(lowered(taught[0])), taught[1])
    network, x, y = model.bundle.network, dimmed(lowered(digits.test.x)), digits.test.y
    for name, (_, high) in calibrate(dequantize(network), x).ranges.items():
        held = network.quantization[name].range[1]
        assert 0.7 * high < held < 3.5 * high
    confidence = np.mean([result.confidence for result in model.predict_batch(x)])
    assert abs(100 * confidence - (100 - error(model, x, y))) < 8
    assert error(ffruntime.load(model.state.export, "early-exit"), x, y) < error(model, x, y) + 2


def test_labels_can_follow_an_update_without_them_and_corrections_alone_are_damped(model, digits, taught):
    x, y = dimmed(lowered(taught[0])), taught[1]
    wrong = [result.index for result in model.predict_batch(x)] != y
    assert "damped to 25%" in model.finetune(x[wrong], y[wrong], dry_run=True).reason
    assert model.finetune(x, force=True).kept
    wrong = [result.index for result in model.predict_batch(x)] != y
    assert "add samples that it got right" in model.finetune(x[wrong], y[wrong]).reason
    assert model.finetune(x, y).kept
    assert error(model, dimmed(lowered(digits.test.x)), digits.test.y) < 20


def test_a_class_that_is_absent_is_not_unlearned(model, digits, taught):
    x, y = taught
    assert model.finetune(dimmed(x[y < 5]), y[y < 5]).kept
    absent = digits.test.y >= 5
    assert error(model, dimmed(digits.test.x[absent]), digits.test.y[absent]) < 15


def test_small_updates_add_up_and_the_export_returns_with_its_conditions(model, digits):
    x, y, rows = digits.test.x, digits.test.y, np.random.default_rng(0).permutation(len(digits.train))
    clean = error(model, x, y)
    for part in rows[:120].reshape(10, 12):
        model.finetune(dimmed(digits.train.x[part]))
    assert error(model, dimmed(x), y) < clean + 3
    assert error(model, x, y) > clean + 3
    assert model.finetune(digits.train.x[rows[:30]]).levels == ("export",)
    assert error(model, x, y) == clean


@pytest.mark.parametrize("rule", ["energy", "mfan"])
def test_a_regressor_learns_a_drift_but_not_shuffled_targets(rule, tmp_path):
    random = np.random.default_rng(0)
    x = random.standard_normal((900, 4)).astype(np.float32)
    y = 100 + 10 * (x[:, 0] - x[:, 1] + 0.3 * x[:, 2] ** 2)
    trained = fftrain.fit(x[:600], y[:600], rule=rule, model="d32,d16", epochs=15, device="cpu")
    model = ffruntime.load(ffexport.export(trained, "rpi", tmp_path / "bundle").folder)
    drifted = y + 8 + 4 * x[:, 3]

    def rmse():
        return np.sqrt(np.mean(([result.value for result in model.predict_batch(x[750:])] - drifted[750:]) ** 2))

    before = rmse()
    assert not model.finetune(x[600:750], random.permutation(y[600:750])).kept
    assert "Without targets" in model.finetune(x[600:750] + 3).reason
    assert model.finetune(x[600:750], drifted[600:750]).kept
    assert rmse() < 0.5 * before


@pytest.mark.parametrize("rule", LOCAL_RULES)
def test_bad_data_never_wrecks_a_model(rule, own_bundle, digits):
    model, x, y, random = ffruntime.load(own_bundle(rule)), digits.train.x, digits.train.y, np.random.default_rng(0)
    before, shape = error(model, digits.test.x, digits.test.y), x[:60].shape
    cases = [
        (x[:5], y[:5], "too few"),
        (x[:5].repeat(20, axis=0), None, "too few"),
        (x[y == 1], y[y == 1], "Every label is '1'"),
        (x[y == 1], None, "training data|few classes"),
        (x[::5], random.permutation(y[::5]), "Check the labels"),
        (dimmed(x[::16]), random.permutation(y[::16]), "Check the labels"),
        (x[:200], (y[:200] + 1) % 10, "Check the labels"),
        (np.zeros(shape, np.uint8), y[:60], "60 are blank"),
        (random.integers(0, 5, shape, np.uint8), None, "sensor"),
        (random.integers(0, 256, shape, np.uint8), y[:60], "sensor|Check the labels"),
        (x[0] // 2 + random.integers(0, 5, shape, np.uint8), None, "sensor"),
    ]
    for frames, labels, reason in cases:
        update = model.finetune(frames, labels)
        assert not update.kept and re.search(reason, update.reason), update.reason
    with pytest.raises(ffruntime.DataError, match="NaN"):
        model.finetune(np.full(shape, np.nan), y[:60])
    assert model.generation == 0
    assert error(model, digits.test.x, digits.test.y) == before


def filmed(x, y, scenes, frames=20):
    """So many scenes a class, each with sensor noise, in no order; their labels; and which scene each frame shows."""
    random, rows = (
        np.random.default_rng(0),
        np.concatenate([np.flatnonzero(y == label)[::9][:scenes] for label in range(10)]),
    )
    rows = random.permutation(rows.repeat(frames))
    return x[rows].clip(0, 250) + random.integers(0, 6, x[rows].shape, np.uint8), y[rows], rows


@pytest.mark.parametrize("labelled", [False, True])
def test_frames_of_a_scene_count_once_and_are_held_out_together(model, digits, labelled):
    x, y, _ = filmed(lowered(digits.train.x), digits.train.y, 2)
    test = lowered(digits.test.x), digits.test.y
    before, update = error(model, *test), model.finetune(x, y if labelled else None)
    assert error(model, *test) <= before
    if labelled:
        assert update.error_after > error(model, *test) - 15
    x, y, _ = filmed(dimmed(digits.train.x), digits.train.y, 10, frames=4)
    model = ffruntime.load(model.state.export, state=model.state.export / "other")
    assert re.search(r"samples in \d\d+ groups", model.finetune(x, y if labelled else None).reason)
    assert error(model, dimmed(digits.test.x), digits.test.y) < 10


def test_a_caller_can_name_the_groups(model, taught):
    x, y = dimmed(taught[0]), taught[1]
    assert "too few scenes" in model.finetune(x, groups=np.arange(len(x)) % 3).reason
    assert model.finetune(x, y, groups=["one wearer"] * len(x), dry_run=True).levels
    with pytest.raises(ffruntime.DataError, match="`groups` has the shape"):
        model.finetune(x, groups=[1, 2])


def test_statistics_move_only_as_far_as_the_change_exceeds_sampling_noise(model, digits):
    export, context = model.bundle.network, LearningContext("numpy", model.bundle, None)
    x = digits.train.x[np.random.default_rng(0).permutation(len(digits.train))[:12]].repeat(10, axis=0)
    cache, errors = ActivationCache.begin(context, context.on_disk([x])), []
    for groups in np.arange(120) // 10, np.arange(120):
        network = match_statistics(export, cache, [1, 2, 3], Evidence(export.statistics["class.share"], groups, 1, 0))
        scores = (execute(each.graph(["layer3.scores"]), {INPUT: x})["layer3.scores"] for each in (export, network))
        errors.append(np.abs(np.subtract(*scores)).mean())
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize("labelled", [False, True])
def test_unrelated_data_is_declined(model, labelled):
    random, y = np.random.default_rng(0), np.arange(400) % 10
    slopes = random.normal(size=(400, 4)) + 0.55 * random.normal(size=(10, 4))[y]  # a little can be learned
    down, across = np.mgrid[-1:1:8j, -1:1:8j]
    x = 128 + 40 * np.tensordot(slopes, [down, across, down * across, down**2 - across**2], 1)
    update = model.finetune(x.clip(0, 255).astype(np.uint8), y if labelled else None)
    assert not update.kept and "meant for this model" in update.reason


def test_a_model_that_makes_no_mistake_is_not_told_to_find_more_samples(model, taught):
    x, y = dimmed(taught[0]), taught[1]
    assert model.finetune(x, y).kept
    sure = [r.index == label and r.confidence > 0.9 for r, label in zip(model.predict_batch(x), y, strict=True)]
    update = model.finetune(x[sure], y[sure])
    assert not update.kept and "already gets all" in update.reason


@pytest.mark.parametrize(("layers", "changed"), [(3, (3,)), ("2-3", (2, 3)), (np.array([2, 3]), (2, 3))])
def test_python_takes_layers_as_the_command_does(model, taught, layers, changed):
    assert model.finetune(lowered(taught[0][:60]), taught[1][:60], level="layers", layers=layers).layers == changed
    for bad in 0, 2.5, "last":
        with pytest.raises(ffruntime.OptionError, match="layer"):
            model.finetune(*taught, layers=bad)


def test_labels_under_another_name_stop_learning_but_not_predicting(cli, own_bundle, taught, tmp_path):
    bundle, data = own_bundle(), tmp_path / "data.npz"
    np.savez(data, x=dimmed(taught[0]), labels=taught[1], rate=8)
    assert "has 'labels' with one entry" in cli.error(ffrun, "finetune", bundle, data)
    assert cli(ffrun, "predict", bundle, data).exit_code == 0
    np.savez(data, x=dimmed(taught[0]), names=np.arange(10), rate=8)
    assert cli.json(ffrun, "finetune", bundle, data)["kept"]


def test_a_hundred_small_updates_do_no_harm(own_bundle, digits):
    model, random = ffruntime.load(own_bundle("hinton-dense")), np.random.default_rng(0)
    x = np.concatenate(
        [
            digits.train.x,
            digits.train.x + (digits.train.x < 200) * random.integers(0, 50, digits.train.x.shape, np.uint8),
        ]
    )
    y, before = np.tile(digits.train.y, 2), error(model, digits.test.x, digits.test.y)
    mistakes = np.flatnonzero([result.index for result in model.predict_batch(x)] != y)
    assert len(mistakes) >= 8
    for turn in range(100):
        rows = random.choice(mistakes, 8, False) if turn % 3 == 0 else random.choice(len(digits.train), 12, False)
        model.finetune(x[rows], None if turn % 3 == 1 else y[rows])
    assert error(model, digits.test.x, digits.test.y) <= before + 2


def test_force_keeps_what_the_guards_would_not(model, digits, taught):
    assert model.finetune(taught[0], (taught[1] + 1) % 10, level="readout", force=True).kept
    assert error(model, digits.test.x, (digits.test.y + 1) % 10) < 20


def test_no_sample_stays_in_the_bundle(model, taught):
    x = dimmed(taught[0])
    assert model.finetune(x, taught[1]).kept
    stored = b"".join(path.read_bytes() for path in model.state.root.rglob("*") if path.is_file())
    assert not any(form.tobytes() in stored for sample in x for form in (sample, sample ^ 128, sample.astype("f")))
    shapes = {name: array.shape for name, array in stored_arrays(model.state.open(0).network).items()}
    added = {name for name, array in stored_arrays(model.bundle.network).items() if shapes.get(name) != array.shape}
    assert added == {"domain.offset", "domain.counts"}


def test_the_command_takes_folders_and_arrays(cli, own_bundle, taught, tmp_path):
    bundle, x, y = own_bundle(), dimmed(taught[0]), taught[1]
    (tmp_path / "flat").mkdir()
    for index, frame in enumerate(x[:60]):
        Image.fromarray(frame[:, :, 0]).save(tmp_path / f"flat/{index}.png")
    np.savez(tmp_path / "data.npz", x=lowered(x), y=y)

    dry = cli.json(ffrun, "finetune", bundle, tmp_path / "flat", "--dry-run")
    assert (dry["kept"], dry["generation"], dry["levels"]) == (False, 0, ["stats"])
    assert not (bundle / "state").exists()
    assert re.search(r"Kept: stats, on \d+ unlabelled", cli(ffrun, "finetune", bundle, tmp_path / "flat").stdout)
    update = cli.json(ffrun, "finetune", bundle, tmp_path / "data.npz", "--level", "layers", "--layers", "3")
    assert (update["kept"], update["generation"], update["parent"], update["layers"]) == (True, 2, 1, [3])
    assert cli.json(ffrun, "eval", bundle, tmp_path / "data.npz")["error"] < update["error_before"] / 2


def test_bad_requests_name_the_fix(cli, own_bundle, bundle_of, taught, tmp_path):
    bundle, data = own_bundle(), tmp_path / "data.npz"
    np.savez(data, x=taught[0], y=np.where(taught[1] == 3, "cat", taught[1].astype(str)))
    np.savez(tmp_path / "x.npz", x=taught[0])
    assert "'cat'. It knows '0', '1', '2'" in cli.error(ffrun, "finetune", bundle, data)
    assert "no labels" in cli.error(ffrun, "finetune", bundle, tmp_path / "x.npz", "--level", "readout")
    assert "layers 1 to 3" in cli.error(ffrun, "finetune", bundle, data, "--layers", "2-4")
    assert "4,5 or 3-5" in cli.error(ffrun, "finetune", bundle, data, "--layers", "last")
    assert "Raise it" in cli.error(ffrun, "finetune", bundle, data, "--memory", "1KB")
    assert "end to end" in cli.error(ffrun, "finetune", bundle_of("backprop"), data, "--dry-run")


def test_a_memory_cap_shrinks_the_batch_then_leaves_levels_out(model, digits, taught, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ffedge"), "propagate", True)
    needs, x = training_bytes(model.bundle.network, batch=1), lowered(taught[0][:60])
    update = model.finetune(x, taught[1][:60], level="layers", layers=[3], memory=needs["layers"][2], dry_run=True)
    assert update.error_after < 0.6 * update.error_before
    assert model.finetune(x, taught[1][:60], memory=max(needs["readout"])).levels[-1] == "readout"
    assert "Leaving out" in caplog.text


@pytest.mark.parametrize("batch", [1, 8])
def test_the_stated_memory_is_what_a_step_takes(model, digits, batch):
    network, tensors = model.bundle.network, {INPUT: digits.train.x[:batch]}
    targets = Targets.of(network, digits.train.y)[np.arange(batch)]
    for number, stated in enumerate(training_bytes(network, batch)["layers"], 1):
        graph = network.layer_graph(number)
        tracemalloc.start()
        trainer = LayerTrainer(network, number)
        for _ in range(2):
            trainer.step({name: network.real(name, tensors[name]) for name in graph.inputs}, targets, 0.01)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert stated / 4 < peak < stated + 32_000  # Python's own objects
        tensors = execute(graph, tensors)


def test_predicting_loads_no_learning_code_and_learning_no_torch(model, taught, tmp_path):
    np.save(tmp_path / "x.npy", dimmed(taught[0]))
    code = (
        "import sys, numpy, ffruntime; model = ffruntime.load(sys.argv[1]); x = numpy.load(sys.argv[2]);"
        "model.predict(x[0]);"
        "assert not {'ffruntime.learn', 'ffruntime.bundle.store', 'ffruntime.data'} & set(sys.modules);"
        "assert model.finetune(x).kept; assert not {'torch', 'onnx', 'click', 'fftrain'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, model.state.export, tmp_path / "x.npy"], check=True)


@pytest.mark.parametrize("scenes", [8, 40])
def test_a_decline_on_few_groups_asks_for_more_scenes(model, scenes):
    x = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 1), np.uint8)
    update = model.finetune(x, groups=np.arange(80) % scenes)
    assert not update.kept and ("collect more scenes" in update.reason) == (scenes == 8)


def test_shaken_clips_count_as_their_scenes(tmp_path):
    random, scene = np.random.default_rng(0), np.arange(3).repeat(30)
    pictures = random.integers(0, 256, (3, 13, 13, 1), np.uint8).repeat(3, axis=1).repeat(3, axis=2)
    corners = random.integers(0, 7, (90, 2))
    x = np.stack([pictures[each, a : a + 32, b : b + 32] for each, (a, b) in zip(scene, corners, strict=True)])
    trained = fftrain.fit(x, np.arange(90) % 3, model="8p", epochs=1, device="cpu")
    ffexport.export(trained, "rpi", tmp_path / "bundle")
    assert "check an update on: 3." in ffruntime.load(tmp_path / "bundle").finetune(x, scene).reason


def test_new_conditions_become_known_and_nonsense_does_not(model, digits, taught):
    def unknown(x):
        return np.mean([result.unknown for result in model.predict_batch(x)])

    assert unknown(dimmed(digits.test.x)) > 0.5
    assert model.finetune(dimmed(taught[0])).kept
    assert unknown(dimmed(digits.test.x)) < 0.05
    assert unknown(np.full((3, 8, 8, 1), [[[[0]]], [[[60]]], [[[255]]]], np.uint8)) == 1
    assert unknown(np.random.default_rng(0).integers(0, 256, (50, 8, 8, 1), np.uint8)) > 0.9


def test_folders_can_name_unlabelled_clips(cli, own_bundle, taught, tmp_path):
    bundle = own_bundle()
    for index, frame in enumerate(dimmed(taught[0][:60])):
        (tmp_path / f"clips/{index % 20}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame[:, :, 0]).save(tmp_path / f"clips/{index % 20}/{index}.png")
    assert "--no-labels" in cli.error(ffrun, "finetune", bundle, tmp_path / "clips")
    reason = cli.json(ffrun, "finetune", bundle, tmp_path / "clips", "--no-labels", "--force")["reason"]
    assert int(re.search(r"unlabelled samples in (\d+) groups", reason)[1]) <= 20


def test_no_kept_update_shows_more_mistakes(model, digits):
    x, y, kept = dimmed(lowered(digits.train.x)), digits.train.y, 0
    for rows in np.random.default_rng(0).permutation(len(y))[:240].reshape(12, 20):
        update = model.finetune(x[rows], y[rows], level="stats", dry_run=True)
        kept += bool(update.levels)
        assert not update.levels or update.error_after <= update.error_before
    assert kept


def test_a_model_that_answers_well_but_calls_the_samples_unknown_learns_only_that(model, digits, taught):
    network = model.bundle.network
    strict = replace(
        network, parameters={**network.parameters, "anomaly.weights": 20 * network.parameters["anomaly.weights"]}
    )
    for name, content in list(model.bundle.rewritten(strict)):
        (model.bundle.folder / name).write_bytes(content)
    model = ffruntime.load(model.bundle.folder)
    before = model.predict_batch(digits.test.x)
    assert model.finetune(taught[0]).levels == ("detector",)
    after = model.predict_batch(digits.test.x)
    assert np.mean([result.unknown for result in before]) > 0.3 > 0.05 > np.mean([result.unknown for result in after])
    assert [result.index for result in after] == [result.index for result in before]


def test_a_few_plain_samples_are_not_taken_for_more_of_the_last_conditions():
    warm = np.array([0.85, 0])
    assert not Novelty(np.array([0.1, 0.25]), 12, 1.0).is_like(warm, 8)
    assert Novelty(np.array([0.7, 0.25]), 12, 1.0).is_like(warm, 8)
