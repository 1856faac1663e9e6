"""The models of common_models.cc in PyTorch. Each holds its inputs, and a call gives the loss."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional
from torch_later_models import Whisper, convnext, swin
from torch_networks import normed_conv
from torch_transformers import Encoder, Vit, gpt2, llama


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, stride: int) -> None:
        super().__init__()
        widen = [normed_conv(inputs, width, 1), nn.ReLU6(inplace=True)] if width > inputs else []
        depthwise = [normed_conv(width, width, 3, stride, width), nn.ReLU6(inplace=True)]
        self.main = nn.Sequential(*widen, *depthwise, normed_conv(width, outputs, 1))
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.main(x) if self.adds else self.main(x)


class MobileNet(nn.Module):
    def __init__(self, full: bool) -> None:
        super().__init__()
        layers = [normed_conv(3, 32, 3, 2), nn.ReLU6(inplace=True), InvertedResidual(32, 32, 16, 1)]
        stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
        inputs = 16
        for outputs, blocks, stride in stages:
            for i in range(blocks):
                layers.append(InvertedResidual(inputs, 6 * inputs, outputs, 1 if i else stride))
                inputs = outputs
        self.body = nn.Sequential(*layers, normed_conv(inputs, 1280, 1), nn.ReLU6(inplace=True))
        self.output = nn.Linear(1280, 1000)
        self.images = nn.Buffer(torch.randn(128 if full else 8, 3, 224, 224))
        self.labels = nn.Buffer(torch.randint(1000, self.images.shape[:1]))

    def forward(self) -> torch.Tensor:
        scores = self.output(self.body(self.images).mean((2, 3)))
        return functional.cross_entropy(scores, self.labels)


def unet_level(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in inputs, outputs:
        layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


def beside(coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
    return torch.cat([functional.interpolate(coarse, fine.shape[-1]), fine], 1)


class UNet(nn.Module):
    def __init__(self, full: bool) -> None:
        super().__init__()
        self.down1, self.down2 = unet_level(3, 64), unet_level(64, 128)
        self.bottom = unet_level(128, 256)
        self.up2, self.up1 = unet_level(256 + 128, 128), unet_level(128 + 64, 64)
        self.output = nn.Conv2d(64, 3, 1)
        self.images = nn.Buffer(torch.randn(64 if full else 2, 3, 64, 64))

    def forward(self) -> torch.Tensor:
        fine = self.down1(self.images)
        middle = self.down2(functional.avg_pool2d(fine, 2))
        rising = self.up2(beside(self.bottom(functional.avg_pool2d(middle, 2)), middle))
        return functional.mse_loss(self.output(self.up1(beside(rising, fine))), self.images)


class NarrowMlp(nn.Module):
    def __init__(self, full: bool) -> None:
        super().__init__()
        hidden = [nn.Sequential(nn.Linear(inputs, 64), nn.ReLU()) for inputs in (32, 64, 64, 64)]
        self.body = nn.Sequential(*hidden, nn.Linear(64, 3))
        self.points = nn.Buffer(torch.randn(2**18 if full else 2**14, 32))
        self.targets = nn.Buffer(torch.randn(len(self.points), 3))

    def forward(self) -> torch.Tensor:
        return functional.mse_loss(self.body(self.points), self.targets)


class LstmLanguageModel(nn.Module):
    def __init__(self, full: bool) -> None:
        super().__init__()
        self.tokens, self.output = nn.Embedding(10_000, 650), nn.Linear(650, 10_000)
        self.lstm = nn.LSTM(650, 650, num_layers=2)
        self.text = nn.Buffer(torch.randint(10_000, (70, 64 if full else 8)))
        self.labels = nn.Buffer(torch.randint(10_000, (self.text.numel(),)))

    def forward(self) -> torch.Tensor:
        states, _ = self.lstm(self.tokens(self.text))
        return functional.cross_entropy(self.output(states).flatten(0, 1), self.labels)


# Each takes whether to use a GPU's batch.
COMMON_MODELS: dict[str, Callable[[bool], nn.Module]] = {
    "gpt2": gpt2,
    "llama": llama,
    "vit": Vit,
    "masked": Encoder,
    "mobilenet": MobileNet,
    "unet": UNet,
    "narrow-mlp": NarrowMlp,
    "lstm-lm": LstmLanguageModel,
    "convnext": convnext,
    "swin": swin,
    "whisper": Whisper,
    "ragged": Encoder,
}
