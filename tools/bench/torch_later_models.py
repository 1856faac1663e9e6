"""The models of later_models.cc in PyTorch. Each holds its inputs, and a call gives the loss."""

import torch
from torch import nn
from torch.nn import functional
from torch_networks import Block
from torch_transformers import Places, small_embedding


def feed_forward(width: int) -> nn.Module:
    layers = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), *layers)


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.order)


class ImageClassifier(nn.Module):
    def __init__(self, full: bool, layers: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.output = nn.Sequential(*layers), nn.Linear(768, 1000)
        self.images = nn.Buffer(torch.randn(128 if full else 2, 3, 224, 224))
        self.labels = nn.Buffer(torch.randint(1000, self.images.shape[:1]))

    def forward(self) -> torch.Tensor:
        scores = self.output(self.body(self.images).mean((2, 3)))
        return functional.cross_entropy(scores, self.labels)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.feed, self.gain = feed_forward(width), nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.feed(self.mix(x).permute(0, 2, 3, 1))
        return x + (y * self.gain.to(y.dtype)).permute(0, 3, 1, 2)


def convnext(full: bool) -> nn.Module:
    def norm(width: int) -> nn.Module:
        return nn.Sequential(Permute(0, 2, 3, 1), nn.LayerNorm(width), Permute(0, 3, 1, 2))

    layers = [nn.Conv2d(3, 96, 4, stride=4), norm(96)]
    for width, depth in (96, 3), (192, 3), (384, 9), (768, 3):
        layers += [nn.Conv2d(width // 2, width, 2, stride=2)] if width > 96 else []
        layers += [*(ConvNextBlock(width) for _ in range(depth)), norm(width)]
    return ImageClassifier(full, layers)


class SwinBlock(nn.Module):
    def __init__(self, width: int, side: int, shift: int) -> None:
        super().__init__()
        self.shift, self.heads = shift, width // 32
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.merge, self.feed = nn.Linear(width, width), feed_forward(width)
        self.biases = nn.Embedding(13 * 13, self.heads)
        cells = torch.arange(49) // 7 * 13 + torch.arange(49) % 7
        self.offsets = nn.Buffer(cells[:, None] - cells + 6 * 13 + 6)
        part = (torch.arange(side) >= side - shift).long().view(-1, 7)
        regions = (2 * part[:, None, :, None] + part[:, None]).view(-1, 49)
        self.apart = nn.Buffer(-100.0 * (regions[:, :, None] != regions[:, None]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, across = len(x), x.shape[1] // 7
        mask = self.biases(self.offsets).permute(2, 0, 1)[None]
        y = self.norm(x)
        if self.shift:
            mask = (mask + self.apart[:, None]).repeat(batch, 1, 1, 1)
            y = y.roll((-self.shift, -self.shift), (1, 2))
        y = y.reshape(batch, across, 7, across, 7, -1).transpose(2, 3).flatten(0, 2).flatten(1, 2)
        query, key, value = (
            self.project(y).unflatten(-1, (3, self.heads, 32)).permute(2, 0, 3, 1, 4)
        )
        y = functional.scaled_dot_product_attention(query, key, value, mask.contiguous())
        y = self.merge(y.transpose(1, 2).flatten(-2))
        y = y.view(batch, across, across, 7, 7, -1).transpose(2, 3).reshape(x.shape)
        x = x + (y.roll((self.shift, self.shift), (1, 2)) if self.shift else y)
        return x + self.feed(x)


class MergePatches(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(
            nn.LayerNorm(2 * width), nn.Linear(2 * width, width, bias=False)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        side = x.shape[1] // 2
        return self.narrow(x.reshape(len(x), side, 2, side, 2, -1).transpose(2, 3).flatten(3))


def swin(full: bool) -> nn.Module:
    layers = [nn.Conv2d(3, 96, 4, stride=4), Permute(0, 2, 3, 1), nn.LayerNorm(96)]
    for width, side, depth in (96, 56, 2), (192, 28, 2), (384, 14, 6), (768, 7, 2):
        layers += [MergePatches(width)] if width > 96 else []
        layers += [SwinBlock(width, side, 3 if i % 2 and side > 7 else 0) for i in range(depth)]
    return ImageClassifier(full, [*layers, nn.LayerNorm(768), Permute(0, 3, 1, 2)])


class DecoderBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.own = Block(384, 6)
        self.ask = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 384))
        self.recall, self.answer = nn.Linear(384, 2 * 384), nn.Linear(384, 384)

    def forward(self, x: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
        x = self.own.attend(x, None)
        query = self.ask(x).unflatten(-1, (6, 64)).transpose(1, 2)
        key, value = self.recall(memory).unflatten(-1, (2, 6, 64)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(query, key, value)
        x = x + self.answer(seen.transpose(1, 2).flatten(-2))
        return x + self.own.feed(x)


class Whisper(nn.Module):
    def __init__(self, full: bool) -> None:
        super().__init__()
        batch, frames = (32, 3000) if full else (1, 1200)
        front = nn.Conv1d(80, 384, 3, padding=1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1), nn.GELU()
        blocks = [Block(384, 6, causal=False) for _ in range(4)]
        self.encoder = nn.Sequential(
            *front, Permute(0, 2, 1), Places(frames // 2, 384), *blocks, nn.LayerNorm(384)
        )
        self.tokens, self.places = small_embedding(51865, 384), Places(128, 384)
        self.decoder, self.norm = nn.ModuleList(DecoderBlock() for _ in range(4)), nn.LayerNorm(384)
        self.sound = nn.Buffer(torch.randn(batch, 80, frames))
        self.text = nn.Buffer(torch.randint(51865, (batch, 128)))
        self.labels = nn.Buffer(torch.randint(51865, (batch * 128,)))

    def forward(self) -> torch.Tensor:
        memory, x = self.encoder(self.sound), self.places(self.tokens(self.text))
        for block in self.decoder:
            x = block(x, memory)
        scores = functional.linear(self.norm(x), self.tokens.weight)
        return functional.cross_entropy(scores.flatten(0, 1), self.labels)
