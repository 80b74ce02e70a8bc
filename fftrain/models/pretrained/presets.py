"""The pretrained networks, as tables of blocks, without their ImageNet classifiers."""

from collections.abc import Callable
from dataclasses import dataclass

from fftrain.models.pretrained.builder import Builder


def mobilenet_v4(net: Builder) -> None:
    """MobileNetV4-conv-small. A block's `s` is a depthwise convolution at its start, and `m` one in its middle."""
    net.conv("conv_stem", "bn1", "relu", stride=2)
    for stage in 0, 1:
        for index, stride in enumerate((2, 1)):
            net.conv(f"blocks.{stage}.{index}.conv", f"blocks.{stage}.{index}.bn1", "relu", stride)
        net.end_block()
    for stage, blocks in (2, "sm m m m m s"), (3, "sm sm m m m m"):
        for index, block in enumerate(blocks.split()):
            at = f"blocks.{stage}.{index}"
            if "s" in block:
                net.conv(f"{at}.dw_start.conv", f"{at}.dw_start.bn")
            net.conv(f"{at}.pw_exp.conv", f"{at}.pw_exp.bn", "relu")
            if "m" in block:
                net.conv(f"{at}.dw_mid.conv", f"{at}.dw_mid.bn", "relu", 1 if index else 2)
            net.conv(f"{at}.pw_proj.conv", f"{at}.pw_proj.bn")
            net.end_block(residual=index > 0)
    net.conv("blocks.4.0.conv", "blocks.4.0.bn1", "relu")
    net.end_block()


def mobilenet_v2(net: Builder) -> None:
    net.conv("conv_stem", "bn1", "relu6", stride=2)
    net.conv("blocks.0.0.conv_dw", "blocks.0.0.bn1", "relu6")
    net.conv("blocks.0.0.conv_pw", "blocks.0.0.bn2")
    net.end_block()
    for stage, (count, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for index in range(count):
            at = f"blocks.{stage}.{index}"
            net.conv(f"{at}.conv_pw", f"{at}.bn1", "relu6")
            net.conv(f"{at}.conv_dw", f"{at}.bn2", "relu6", 1 if index else stride)
            net.conv(f"{at}.conv_pwl", f"{at}.bn3")
            net.end_block(residual=index > 0)
    net.conv("conv_head", "bn2", "relu6")
    net.end_block()


def resnet18(net: Builder) -> None:
    net.conv("conv1", "bn1", "relu", stride=2)
    net.max_pool()
    net.end_block()
    for stage in 1, 2, 3, 4:
        for index in 0, 1:
            at, shortcut, stride = f"layer{stage}.{index}", net.input, 2 if stage > 1 and not index else 1
            if stride > 1:
                shortcut = net.conv(f"{at}.downsample.0", f"{at}.downsample.1", stride=stride)
            net.conv(f"{at}.conv1", f"{at}.bn1", "relu", stride, source=net.input)
            net.conv(f"{at}.conv2", f"{at}.bn2")
            net.add(shortcut, "relu")
            net.end_block()


@dataclass(frozen=True)
class Preset:
    title: str
    repository: str  # on the Hugging Face hub
    build: Callable[[Builder], None]

    @property
    def notice(self) -> str:
        """What must go wherever the weights go."""
        return (
            f"This model holds weights of {self.title}, trained on ImageNet-1k by Ross Wightman and published as\n"
            f"{self.repository} on the Hugging Face hub.\n\n"
            "They are under the Apache License, Version 2.0, and come without warranty:\n"
            "https://www.apache.org/licenses/LICENSE-2.0\n"
            "When you pass the model on, include this notice and a copy of that licence.\n\n"
            "ffedge changed them: it removed the classifier, folded the norms in, rescaled the channels, and may have\n"
            "left out blocks, trained them further or rounded them to int8.\n"
        )


DEFAULT = "mobilenet"
PRETRAINED_PRESETS = {
    DEFAULT: Preset("MobileNetV4-conv-small", "timm/mobilenetv4_conv_small.e2400_r224_in1k", mobilenet_v4),
    "mobilenet-v2": Preset("MobileNetV2", "timm/mobilenetv2_100.ra_in1k", mobilenet_v2),
    "resnet18": Preset("ResNet-18", "timm/resnet18.a1_in1k", resnet18),
}
