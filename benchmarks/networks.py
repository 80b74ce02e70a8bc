"""Networks that people already have, in plain PyTorch, for the benchmarks to import.

    python benchmarks/networks.py FOLDER [--cifar10 DATA]

writes each as an ONNX file. The ImageNet weights are timm's (Apache-2.0), from the Hugging Face hub, so the modules
here carry its names. DS-CNN and MobileNetV1 have the shapes of MLPerf Tiny, and random weights.
"""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ffruntime.data import load_dataset
from fftrain.models.pretrained import PRETRAINED_PRESETS
from fftrain.models.pretrained.weights import fetch
from fftrain.training.run import split_off_validation


def named(**parts: nn.Module | None) -> nn.Sequential:
    return nn.Sequential(OrderedDict((name, part) for name, part in parts.items() if part is not None))


def conv(before: int, after: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)


def unit(before: int, after: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(before, after, kernel, stride, groups), nn.BatchNorm2d(after), nn.ReLU())


def head(width: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


class Excite(nn.Module):
    def __init__(self, width: int, few: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(width, few, 1), nn.Conv2d(few, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.hardsigmoid(self.conv_expand(self.conv_reduce(x.mean((2, 3), keepdim=True)).relu()))


class Inverted(nn.Sequential):
    """Widen, filter each channel, narrow. `few` is the width of squeeze-and-excite, if there is one."""

    def __init__(
        self, before: int, wide: int, after: int, kernel: int, stride: int, few: int = 0, bend: type = nn.ReLU6
    ) -> None:
        deep, norm, se = conv(wide, wide, kernel, stride, wide), nn.BatchNorm2d, Excite(wide, few) if few else None
        if wide == before:
            parts = named(conv_dw=deep, bn1=norm(wide), a=bend(), se=se, conv_pw=conv(wide, after), bn2=norm(after))
        else:
            parts = named(
                **{"conv_pw": conv(before, wide), "bn1": norm(wide), "a": bend()},
                **{"conv_dw": deep, "bn2": norm(wide), "b": bend(), "se": se},
                **{"conv_pwl": conv(wide, after), "bn3": norm(after)},
            )
        super().__init__(OrderedDict(parts.named_children()))
        self.skips = stride == 1 and before == after

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.skips else super().forward(x)


class Basic(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(before, after, 3, stride), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = conv(after, after, 3), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential(*((conv(before, after, 1, stride), nn.BatchNorm2d(after)) * (stride > 1)))

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def mobilenet_v2() -> nn.Module:
    stages, before = [nn.Sequential(Inverted(32, 32, 16, 3, 1))], 16
    for after, count, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        rest = (Inverted(after, 6 * after, after, 3, 1) for _ in range(count - 1))
        stages.append(nn.Sequential(Inverted(before, 6 * before, after, 3, stride), *rest))
        before = after
    return named(
        **{"conv_stem": conv(3, 32, 3, 2), "bn1": nn.BatchNorm2d(32), "a": nn.ReLU6()},
        **{"blocks": nn.Sequential(*stages), "conv_head": conv(320, 1280), "bn2": nn.BatchNorm2d(1280)},
        **{"b": nn.ReLU6(), "pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "classifier": nn.Linear(1280, 1000)},
    )


def mobilenet_v3_small() -> nn.Module:
    relu, swish = nn.ReLU, nn.Hardswish
    table = (
        [(16, 16, 16, 3, 2, 8, relu)],
        [(16, 72, 24, 3, 2, 0, relu), (24, 88, 24, 3, 1, 0, relu)],
        [(24, 96, 40, 5, 2, 24, swish), *[(40, 240, 40, 5, 1, 64, swish)] * 2],
        [(40, 120, 48, 5, 1, 32, swish), (48, 144, 48, 5, 1, 40, swish)],
        [(48, 288, 96, 5, 2, 72, swish), *[(96, 576, 96, 5, 1, 144, swish)] * 2],
    )
    stages = [nn.Sequential(*(Inverted(*row) for row in rows)) for rows in table]
    stages.append(nn.Sequential(named(conv=conv(96, 576), bn1=nn.BatchNorm2d(576), a=swish())))
    return named(
        **{"conv_stem": conv(3, 16, 3, 2), "bn1": nn.BatchNorm2d(16), "a": swish(), "blocks": nn.Sequential(*stages)},
        **{"pool": nn.AdaptiveAvgPool2d(1), "conv_head": nn.Conv2d(576, 1024, 1), "b": swish()},
        **{"flat": nn.Flatten(), "classifier": nn.Linear(1024, 1000)},
    )


def resnet18() -> nn.Module:
    table = (64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)
    return named(
        **{"conv1": conv(3, 64, 7, 2), "bn1": nn.BatchNorm2d(64), "a": nn.ReLU(), "maxpool": nn.MaxPool2d(3, 2, 1)},
        **{f"layer{n}": nn.Sequential(Basic(*row), Basic(row[1], row[1], 1)) for n, row in enumerate(table, 1)},
        **{"pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)},
    )


def separable(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(unit(before, before, 3, stride, before), unit(before, after))


def ds_cnn(classes: int = 12) -> nn.Module:
    """MLPerf Tiny feeds it 49 frames of 10 coefficients."""
    stem = nn.ZeroPad2d((1, 1, 4, 5)), nn.Conv2d(1, 64, (10, 4), 2), nn.BatchNorm2d(64), nn.ReLU()
    return nn.Sequential(*stem, *(separable(64, 64) for _ in range(4)), head(64, classes))


def mobilenet_v1_quarter(classes: int = 2) -> nn.Module:
    widths = 8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256
    strides = 1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1
    return nn.Sequential(unit(3, 8, 3, 2), *map(separable, widths, widths[1:], strides), head(256, classes))


def residual_cifar10() -> nn.Module:
    table = (24, 48, 24, 1), (24, 72, 40, 2), (40, 120, 40, 1), (40, 120, 40, 1), (40, 160, 80, 2), (80, 240, 80, 1)
    blocks = (Inverted(before, wide, after, 3, stride) for before, wide, after, stride in table)
    return nn.Sequential(unit(3, 24, 3, 2), *blocks, unit(80, 160), head(160, 10))


IMAGENET = {
    "mobilenet-v2": (mobilenet_v2, PRETRAINED_PRESETS["mobilenet-v2"].repository),
    "mobilenet-v3-small": (mobilenet_v3_small, "timm/mobilenetv3_small_100.lamb_in1k"),
    "resnet18": (resnet18, PRETRAINED_PRESETS["resnet18"].repository),
}


def pretrained(name: str) -> nn.Module:
    build, repository = IMAGENET[name]
    module = build()
    module.load_state_dict(load_file(fetch(repository)))
    return module.eval()


def backpropagate(module: nn.Module, x: np.ndarray, y: np.ndarray, epochs: int, batch: int = 128) -> nn.Module:
    """Plain training. Pixels go in as 0-1, and are mirrored at random."""
    samples, labels = torch.from_numpy(np.array(x)).permute(0, 3, 1, 2), torch.from_numpy(np.array(y)).long()
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs=epochs, steps_per_epoch=len(x) // batch)
    module.train().to(memory_format=torch.channels_last)
    for epoch in range(epochs):
        for chosen in torch.randperm(len(x))[: len(x) // batch * batch].view(-1, batch):
            some = samples[chosen]
            if some.dtype == torch.uint8:
                some = (some.flip(3) if torch.rand(()) < 0.5 else some) / 255
            loss = nn.functional.cross_entropy(module(some), labels[chosen], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
    return module.eval().to(memory_format=torch.contiguous_format)


def save(module: nn.Module, shape: tuple[int, int, int], path: Path) -> None:
    height, width, channels = shape
    sample = torch.zeros(1, channels, height, width)
    torch.onnx.export(module.eval(), (sample,), path, external_data=False, verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cifar10", metavar="DATA", help="train the residual network on it, and write only that")
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    if options.cifar10:
        train = split_off_validation(load_dataset(options.cifar10), 0)[0].train  # fftrain will validate on the rest
        module = backpropagate(residual_cifar10(), train.x, train.y, options.epochs)
        save(module, (32, 32, 3), options.folder / "residual-cifar10.onnx")
        return
    save(ds_cnn(), (49, 10, 1), options.folder / "ds-cnn.onnx")
    save(mobilenet_v1_quarter(), (96, 96, 3), options.folder / "mobilenet-v1-quarter.onnx")
    for name in IMAGENET:
        save(pretrained(name), (224, 224, 3), options.folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
