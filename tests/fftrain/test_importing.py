"""Imported networks give their source's results, in layers that are its blocks."""

import copy
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT, Layer, Network
from ffruntime.graph.quantize import int8_tensors
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.importing import declared_shape, import_network
from fftrain.models.importing.translation import TRANSLATIONS

PHOTO = 18, 14, 3
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Steps(nn.Module):
    """`function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def unit(before, after, kernel=3, stride=1, groups=1, bend=nn.ReLU):
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), bend())


def inverted(before, after, bend=nn.ReLU6):
    return nn.Sequential(
        unit(before, 12, 1, bend=bend), unit(12, 12, 3, 1, 12, bend), unit(12, after, 1, bend=nn.Identity)
    )


def head(width):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(width, 5))


def seeded(*parts):
    """With weights and batch statistics at which every activation function bends."""
    torch.manual_seed(0)
    module = nn.Sequential(*parts).eval()
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor.normal_(0, 2 / tensor[0].numel() ** 0.5 if tensor.ndim > 1 else 1)
    return module


def blocks():
    excite = Steps(
        lambda x, few, many: x * F.hardsigmoid(many(few(x.mean((2, 3), keepdim=True)).relu())),
        *(nn.Conv2d(6, 2, 1), nn.Conv2d(2, 6, 1)),
    )
    return seeded(
        *(unit(3, 6), nn.MaxPool2d(3, 2, 1)),
        *(unit(6, 6, groups=6, bend=nn.Hardswish), excite, unit(6, 4, 1)),
        inverted(4, 5),
        Steps(lambda x, branch: branch(x) + x, inverted(5, 5)),
        Steps(
            lambda x, branch, shortcut: (branch(x) + shortcut(x)).relu(),
            nn.Sequential(unit(5, 7, stride=2), unit(7, 7, bend=nn.Identity)),
            unit(5, 7, 1, 2, bend=nn.Identity),
        ),
        *(unit(7, 8), nn.MaxPool2d(2), head(8)),
    )


BLOCKS = [
    "conv pool",
    "conv activation mean conv conv activation gate conv",
    "conv conv conv",
    "conv conv conv add",
    "conv conv conv add",
    "conv",
]


def preprocessing(shape):
    return Preprocessing("image", shape, "uint8") if shape[2] == 3 else Preprocessing("array", shape, "float32")


def samples(shape):
    random = np.random.default_rng(1)
    if shape[2] == 3:
        return random.integers(0, 256, (4, *shape), np.uint8)
    return random.standard_normal((4, *shape), np.float32)


def as_torch(x, layout="chw", mean=0.0, deviation=1.0):
    real = (x / (255 if x.dtype == np.uint8 else 1) - mean) / deviation
    return torch.tensor(np.einsum(f"nhwc->n{layout}", real), dtype=torch.float32).contiguous()


def results(backbone, x):
    ops = (*(op for layer in backbone.layers for op in layer.ops), *backbone.classifier)
    layers, last = (Layer(INPUT, ops[-1].output, ops),), ops[-1].output
    network = Network(
        preprocessing(x.shape[1:]), Task(("a", "b")), layers, {}, backbone.parameters, backbone.quantization
    )
    return execute(network.graph([last]), {INPUT: x})[last]


def kinds(backbone):
    return [" ".join(op.kind for op in layer.ops) for layer in backbone.layers]


def assert_alike(ours, theirs):
    theirs = theirs.detach().numpy()
    assert np.ptp(theirs, axis=0).max() > 1e-3 * np.abs(theirs).max()  # the samples matter
    np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


@pytest.fixture
def saved(tmp_path):
    """Write a module with PyTorch's older exporter, which is quick."""

    def save(module, shape=PHOTO, layout="chw", batch=1, **options):
        sample = as_torch(samples(shape)[:batch], layout)
        options = {"dynamo": False, "opset_version": 17, "input_names": ["x"]} | options
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(module, (sample,), tmp_path / "net.onnx", **options)
        return tmp_path / "net.onnx"

    return save


@pytest.fixture
def imported(saved):
    """Import a module from a file, and compare the two."""

    def check(module, shape=PHOTO, layout="chw", size=None, **options):
        x = samples(size or shape)
        backbone = import_network(saved(module, shape, layout, **options), preprocessing(size or shape))
        assert_alike(results(backbone, x), module(as_torch(x, layout)))
        return backbone

    return check


@pytest.mark.parametrize(
    "options",
    [
        {"opset_version": 9},
        {"opset_version": 11, "do_constant_folding": False, "keep_initializers_as_inputs": True},
        {"opset_version": 13, "batch": 3},
        {"opset_version": 20, "dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}},
        {"size": (25, 31, 3)},
    ],
    ids=str,
)
def test_a_network_is_cut_into_its_blocks_however_it_was_exported(imported, options):
    backbone = imported(blocks(), **options)
    assert kinds(backbone) == BLOCKS
    assert [layer.input for layer in backbone.layers] == [INPUT, *(f"layer{n}.activity" for n in range(1, 6))]
    assert [op.kind for op in backbone.classifier] == ["mean", "linear"]
    assert backbone.classifier[-1].output == "layer6.classifier"
    assert backbone.layers[3].ops[-1].inputs[0] == backbone.layers[3].input
    assert backbone.parameters[backbone.layers[4].ops[-1].inputs[0] + ".weight"].shape == (7, 1, 1, 5)


def test_a_module_is_imported_quietly_and_left_as_it_was(capfd):
    module, x = blocks().train(), samples(PHOTO)
    before = copy.deepcopy(module.state_dict())
    backbone = import_network(module, preprocessing(PHOTO))
    assert module.training and all(torch.equal(before[name], now) for name, now in module.state_dict().items())
    assert capfd.readouterr() == ("", "")
    assert kinds(backbone) == BLOCKS and declared_shape(module) == (None, None, 3)
    assert_alike(results(backbone, x), module.eval()(as_torch(x)))


def test_a_module_gets_the_layout_that_it_takes_and_errors_name_its_parts():
    module = seeded(nn.Conv1d(4, 6, 3), nn.Sequential(nn.ReLU(), nn.Conv1d(6, 6, 3, dilation=2)))
    with pytest.raises(OptionError, match=r"Conv in the module '1\.1'.*dilated"):
        import_network(module, preprocessing((1, 20, 4)))
    with pytest.raises(OptionError, match="does not run on the data"):
        import_network(module, preprocessing((1, 20, 5)))


def test_the_newest_opset_with_its_weights_in_another_file(saved, tmp_path):
    module, x = blocks(), samples(PHOTO)
    model = onnx.version_converter.convert_version(onnx.load(saved(module)), onnx.defs.onnx_opset_version())
    model.ir_version, path = onnx.IR_VERSION, tmp_path / "new.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=256)
    assert_alike(results(import_network(path, preprocessing(PHOTO)), x), module(as_torch(x)))
    (tmp_path / "weights").write_bytes(b"short")
    with pytest.raises(OptionError, match="another file"):
        import_network(path, preprocessing(PHOTO))
    (tmp_path / "weights").unlink()
    with pytest.raises(OptionError, match="another file"):
        import_network(path, preprocessing(PHOTO))


@pytest.mark.parametrize(
    ("bend", "expected"),
    [
        (lambda x: x * F.relu6(x + 3) / 6, "hard_swish"),
        (lambda x: (x / 6) * (3 + x).clamp(0, 6), "hard_swish"),
        (lambda x: (x * 0.1666667 + 0.5).clamp(0, 1) * x, "hard_swish"),
        (lambda x: x.sigmoid() * x, "swish"),
        (lambda x: F.relu6(x + 3) / 6, "hard_sigmoid"),
        (lambda x: (0.2 * x + 0.5).clamp(0, 1), "hard_sigmoid"),
        (lambda x: torch.minimum(x.relu(), torch.tensor(6.0)), "relu6"),
        (lambda x: x.clamp(0, 2), "relu6"),
        (lambda x: x.clamp(min=0), "relu"),
    ],
)
def test_a_composed_activation_is_one_operation(imported, bend, expected):
    backbone = imported(seeded(unit(3, 6, bend=lambda: Steps(bend)), unit(6, 4), head(4)))
    first, *rest = backbone.layers[0].ops
    assert [first.activation, *(op.function for op in rest)] == (
        [expected] if "relu" in expected else ["none", expected]
    )
    assert kinds(backbone)[1:] == ["conv"]


@pytest.mark.skipif(not onnx.defs.has("Swish"), reason="needs opset 24")
def test_an_operation_of_a_new_opset(saved):
    module, x = seeded(unit(3, 4, bend=nn.Sigmoid), head(4)), samples(PHOTO)
    path = saved(module)
    model = onnx.version_converter.convert_version(onnx.load(path), onnx.defs.onnx_opset_version())
    next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type, module[0][2] = "Swish", nn.SiLU()
    onnx.save(model, path)
    assert_alike(results(import_network(path, preprocessing(PHOTO)), x), module(as_torch(x)))


def flat(features):
    return Steps(lambda x, linear: linear(x.reshape(x.size(0), -1)), nn.Linear(features, 5))


def squeezed(x):
    return F.adaptive_avg_pool2d(x, 1).squeeze(-1).squeeze(-1)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((nn.MaxPool2d(2), nn.Flatten(), nn.Linear(252, 9), nn.BatchNorm1d(9), nn.ReLU(), flat(9)), ["conv", "conv"]),
        ((nn.BatchNorm2d(4), flat(1008)), ["conv"]),
        ((nn.BatchNorm2d(4), unit(4, 4), head(4)), ["conv", "affine conv"]),
        ((nn.BatchNorm2d(4), head(4)), ["conv"]),
        ((nn.Conv2d(4, 4, 3), nn.MaxPool2d(2), nn.ReLU(), flat(192)), ["conv", "conv"]),
        ((nn.Conv2d(4, 4, 3), nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.ReLU(), head(4)), None),
        ((nn.Conv2d(4, 4, 3), nn.MaxPool2d(3, 2, 1), nn.ReLU(), head(4)), ["conv", "conv pool activation"]),
        ((nn.MaxPool2d(3, 2, ceil_mode=True), flat(252)), ["conv pool"]),
        ((nn.AvgPool2d(3, 2, 1), nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 4, 3, 2), head(4)), ["conv pool", "conv"]),
        ((nn.AvgPool2d((18, 14)), nn.Conv2d(4, 5, 1), nn.Flatten()), ["conv"]),
        ((nn.Conv2d(4, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()), ["conv"]),
        ((nn.Conv2d(4, 5, (18, 14)), nn.Flatten()), ["conv"]),
        ((Steps(lambda x: x.mean(3).mean(2)), nn.Linear(4, 5)), ["conv"]),
        ((Steps(lambda x: x.flatten(2).amax(-1)), nn.Linear(4, 5)), ["conv pool"]),
        ((Steps(squeezed), nn.Linear(4, 5)), ["conv"]),
        ((Steps(lambda x, mix: mix(x.permute(0, 2, 3, 1)).relu().permute(0, 3, 1, 2), nn.Linear(4, 6)), head(6)), None),
        ((Steps(lambda x, mix: x * mix(x.mean((2, 3))).sigmoid()[..., None, None], nn.Linear(4, 4)), head(4)), None),
        ((Steps(lambda x, *rest: x - rest[1](rest[0](x).relu()) / 2, nn.BatchNorm2d(4), unit(4, 4)), head(4)), None),
    ],
)
def test_norms_pools_and_heads(imported, parts, expected):
    backbone = imported(seeded(unit(3, 4), *parts), dynamic_axes={"x": {0: "batch"}})
    assert backbone.classifier[-1].kind == "linear"
    assert expected is None or kinds(backbone) == expected


def test_a_squeeze_of_dynamic_sides_and_a_full_pool_at_another_size(imported, saved):
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    imported(seeded(unit(3, 4), Steps(squeezed), nn.Linear(4, 5)), dynamic_axes=axes, opset_version=11)
    module, size = seeded(unit(3, 4), nn.AvgPool2d((18, 14)), flat(4)), (9, 11, 3)
    backbone, x = import_network(saved(module), preprocessing(size)), samples(size)
    assert_alike(results(backbone, x), module[2](module[0](as_torch(x)).mean((2, 3))))
    imported(seeded(unit(3, 4), nn.MaxPool2d(3, 2, ceil_mode=True), head(4)), size=size)


@pytest.mark.parametrize(
    ("first", "shape", "layout", "declared"),
    [
        ((nn.Conv1d(4, 6, 5, 2, 2), nn.BatchNorm1d(6), nn.MaxPool1d(2)), (1, 20, 4), "cw", (1, 20, 4)),
        ((Steps(lambda x: x.transpose(1, 2)), nn.Conv1d(8, 6, 4)), (1, 8, 8), "wc", (1, 8, 8)),
        ((Steps(lambda x: x.transpose(1, 2)[..., None]), nn.Conv2d(4, 6, (4, 1))), (1, 8, 4), "wc", (1, 8, 4)),
        ((Steps(lambda x: x[:, None]), nn.Conv2d(1, 2, (6, 4))), (10, 6, 1), "hw", (10, 6, 1)),
        ((nn.Conv1d(10, 6, 4, padding=1),), (10, 6, 1), "hw", (1, 6, 10)),
        ((nn.BatchNorm1d(7), nn.Linear(7, 30)), (1, 1, 7), "c", None),
        ((nn.Flatten(), nn.Linear(32, 30)), (1, 8, 4), "cw", None),
        ((nn.Flatten(), nn.Linear(756, 30)), PHOTO, "chw", PHOTO),
    ],
)
def test_sensors_sounds_and_tables(imported, saved, first, shape, layout, declared):
    module = seeded(*first, nn.ReLU(), flat(30))
    backbone = imported(module, shape, layout)
    assert declared_shape(saved(module, shape, layout)) == declared
    if shape != PHOTO:
        assert kinds(backbone) == ["affine conv"] and not backbone.quantization
        assert backbone.layers[0].ops[0].output in int8_tensors(backbone.layers)


@pytest.mark.parametrize(
    ("padding", "mean", "deviation", "expected"),
    [(1, MEAN, DEVIATION, "affine conv"), (0, MEAN, DEVIATION, "conv"), (1, (0.4,), DEVIATION, "conv")],
)
def test_scaling_is_exact_at_the_borders(saved, padding, mean, deviation, expected):
    module, x = seeded(nn.Conv2d(3, 4, 3, padding=padding), nn.ReLU()), samples(PHOTO)
    backbone = import_network(saved(module), preprocessing(PHOTO), mean, deviation)
    assert kinds(backbone) == [expected] and backbone.classifier == ()
    assert_alike(results(backbone, x), module(as_torch(x, "chw", mean, deviation)).permute(0, 2, 3, 1))


@pytest.mark.parametrize("padding", [0, 1])
def test_inputs_of_unlike_units_are_brought_to_one_range(saved, padding):
    module, shape = seeded(nn.Conv1d(4, 6, 3, padding=padding), nn.ReLU()), (1, 9, 4)
    x = samples(shape) * np.float32([1000, 1, 0.001, 0]) + np.float32([0, 5, 0, 2])
    backbone = import_network(saved(module, shape, "cw"), preprocessing(shape), samples=x)
    assert_alike(results(backbone, x)[:, 0], module(as_torch(x, "cw")).transpose(1, 2))
    peaks = np.abs(backbone.layers[0].ops[0].apply([x], backbone.parameters)).max(axis=(0, 1, 2))
    assert peaks[:3].min() > 1 and peaks.max() < 4


KERAS = """<ir_version: 7, opset_import: ["": 13]> keras ({input} x) => (float[n, 5] y) {{
    unit = Constant <value = float {{0.00392156862}}> ()
    sides = Constant <value = int64[4] {{-1, 18, 14, 3}}> ()
    rows = Constant <value = int64[2] {{-1, 80}}> ()
    real = Cast <to = 1> (x)
    scaled = Mul (real, unit)
    shaped = Reshape (scaled, sides)
    first = Transpose <perm = [0, 3, 1, 2]> (shaped)
    sums = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (first, kernel)
    bent = Relu (sums)
    pooled = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [2, 2], strides = [2, 2]> (bent)
    last = Transpose <perm = [0, 2, 3, 1]> (pooled)
    flat = Reshape (last, rows)
    product = MatMul (flat, matrix)
    scores = Add (product, bias)
    shares = Softmax (scores)
    y = Identity (shares)
}}"""


@pytest.mark.parametrize("declared", ["float[n, 18, 14, 3]", "uint8[1, 18, 14, 3]", "float[n, 756]"])
def test_a_keras_network_that_takes_bytes(tmp_path, declared):
    torch.manual_seed(0)
    weights = {"kernel": torch.randn(4, 3, 3, 3), "matrix": torch.randn(80, 5), "bias": torch.randn(5)}
    model, path, x = onnx.parser.parse_model(KERAS.format(input=declared)), tmp_path / "keras.onnx", samples(PHOTO)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each.numpy(), name) for name, each in weights.items())
    onnx.save(model, path)
    backbone = import_network(path, preprocessing(PHOTO))
    maps = F.max_pool2d(
        F.conv2d(F.pad(as_torch(x), (0, 1, 0, 1)), weights["kernel"], stride=2).relu(), 2, ceil_mode=True
    )
    assert_alike(results(backbone, x), maps.permute(0, 2, 3, 1).flatten(1) @ weights["matrix"] + weights["bias"])
    assert kinds(backbone) == ["conv pool"] and declared_shape(path) == PHOTO


def test_a_last_mean_is_a_classifier_only_before_a_softmax(saved):
    x = samples(PHOTO)
    features = seeded(unit(3, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert import_network(saved(features), preprocessing(PHOTO)).classifier == ()
    voting = import_network(saved(nn.Sequential(features, nn.LogSoftmax(1)).eval()), preprocessing(PHOTO))
    assert_alike(results(voting, x), features(as_torch(x)))


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (nn.Conv2d(4, 4, 3, dilation=2), r"Conv \(node 2, '/1/Conv'\): it is dilated"),
        (Steps(lambda x: torch.cat([x, x], 2)), r"Concat \(node 2, '/1/Concat'\)\.\nBuild the network from"),
        (nn.LeakyReLU(), "LeakyRelu"),
        (nn.MaxPool2d(3, 2, 1), "MaxPool.*negative"),
        (nn.AvgPool2d(3, 2, 1, count_include_pad=False), "AveragePool.*leaves the padding out"),
        (nn.Sequential(nn.ReflectionPad2d(1), unit(4, 4)), "Pad.*zeros"),
        (nn.ZeroPad2d(1), "padded"),
        (nn.Sequential(Steps(lambda x: x.reshape(1, 4, 14, 18)), unit(4, 4)), "reshape"),
        (Steps(lambda x: x * x), "Mul"),
        (Steps(lambda x: x + x.mean(1, keepdim=True)), "ReduceMean"),
        (Steps(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127)), "already quantised"),
    ],
)
def test_what_is_unsupported_is_named(saved, part, message):
    with pytest.raises(OptionError, match=message):
        import_network(saved(seeded(nn.Conv2d(3, 4, 3, padding=1), part, head(4))), preprocessing(PHOTO))


def test_data_and_options_that_do_not_suit(saved):
    path = saved(seeded(unit(3, 4), flat(1008)))
    for shape, scaling, message in [
        ((18, 14, 1), {}, "takes samples of 18 x 14 x 3"),
        ((20, 14, 3), {}, "Gemm.*one size"),
        (PHOTO, {"mean": (1, 2)}, "one per channel"),
        (PHOTO, {"deviation": (0,)}, "above 0"),
    ]:
        with pytest.raises(OptionError, match=message):
            import_network(path, preprocessing(shape), **scaling)
    with pytest.raises(OptionError, match="too small"):
        import_network(saved(seeded(nn.Conv2d(3, 4, 5), head(4))), preprocessing((4, 4, 3)))


def test_files_that_cannot_be_imported(saved):
    path = saved(blocks())
    whole, two_inputs, no_weights = path.read_bytes(), onnx.load(path), onnx.load(path)
    two_inputs.graph.input.add(name="mask")
    no_weights.graph.initializer[0].raw_data = b"1234"
    for content, message in [
        (whole[: len(whole) // 2], "damaged"),
        (b"", "damaged"),
        (no_weights.SerializeToString(), "damaged"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (two_inputs.SerializeToString(), "2 inputs"),
    ]:
        path.write_bytes(content)
        with pytest.raises(OptionError, match=message):
            import_network(path, preprocessing(PHOTO))


def test_a_wrong_translation_is_caught(saved, monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "HardSigmoid", TRANSLATIONS["Identity"])
    with pytest.raises(OptionError, match="does not give the original's results"):
        import_network(saved(blocks()), preprocessing(PHOTO))
