"""The networks of networks.cc in PyTorch."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    """Calls the attention kernel directly, which nn.TransformerEncoderLayer wraps in copies."""

    def __init__(self, width: int, heads: int, causal: bool = True) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def attend(self, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        heads = self.project(x).unflatten(-1, (3 * self.heads, -1)).split(self.heads, -2)
        query, key, value = (each.transpose(1, 2) for each in heads)
        seen = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=self.causal
        )
        return x + self.merge(seen.transpose(1, 2).flatten(-2))

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        x = self.attend(x, mask)
        return x + self.feed(x)


class CharGpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(65, 384)
        self.places = nn.Parameter(torch.zeros(256, 384))
        blocks = [Block(384, 6) for _ in range(6)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(384), nn.Linear(384, 65), nn.Flatten(0, 1))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        return self.body(self.tokens(text) + self.places)


def normed_conv(
    inputs: int, outputs: int, window: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            normed_conv(inputs, width, 1),
            nn.ReLU(inplace=True),
            normed_conv(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normed_conv(width, 4 * width, 1),
        )
        same = inputs == 4 * width
        self.shortcut = nn.Identity() if same else normed_conv(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x).add_(self.shortcut(x)).relu_()


def resnet50_layers() -> list[nn.Module]:
    layers = [normed_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for blocks, width in (3, 64), (4, 128), (6, 256), (3, 512):
        for i in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if i == 0 and width > 64 else 1))
            inputs = 4 * width
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)]
