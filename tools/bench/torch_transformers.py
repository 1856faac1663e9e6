"""The models of transformers.cc in PyTorch. Each holds its inputs, and a call gives the loss."""

import torch
from torch import nn
from torch.nn import functional
from torch_networks import Block


def small_embedding(words: int, width: int) -> nn.Embedding:
    table = nn.Embedding(words, width)
    nn.init.normal_(table.weight, std=0.02)
    return table


class LanguageModel(nn.Module):
    """Shares its embedding with its output."""

    def __init__(self, full: bool, words: int, width: int, body: list[nn.Module]) -> None:
        super().__init__()
        self.tokens, self.body = small_embedding(words, width), nn.Sequential(*body)
        self.text = nn.Buffer(torch.randint(words, (16, 1024) if full else (1, 256)))
        self.labels = nn.Buffer(torch.randint(words, (self.text.numel(),)))

    def forward(self) -> torch.Tensor:
        scores = functional.linear(self.body(self.tokens(self.text)), self.tokens.weight)
        return functional.cross_entropy(scores.flatten(0, 1), self.labels)


class Places(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(length, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight


def gpt2(full: bool) -> nn.Module:
    blocks = [Block(768, 12) for _ in range(12)]
    body = [Places(1024 if full else 256, 768), *blocks, nn.LayerNorm(768)]
    return LanguageModel(full, 50257, 768, body)


class LlamaBlock(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.RMSNorm(576), nn.Linear(576, 15 * 64, bias=False))
        self.merge, self.norm = nn.Linear(576, 576, bias=False), nn.RMSNorm(576)
        self.gate, self.up = (nn.Linear(576, 1536, bias=False) for _ in range(2))
        self.down = nn.Linear(1536, 576, bias=False)
        angles = torch.outer(torch.arange(length), 10_000 ** -(torch.arange(32) / 32))
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def rotated(self, x: torch.Tensor, places: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        (a, b), cos, sin = x.chunk(2, -1), self.cos[places], self.sin[places]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    def heads(self, x: torch.Tensor) -> list[torch.Tensor]:
        parts = self.project(x).unflatten(-1, (15, 64)).split([9, 3, 3], -2)
        return [each.transpose(1, 2) for each in parts]

    def finish(self, x: torch.Tensor, seen: torch.Tensor) -> torch.Tensor:
        x = x + self.merge(seen.transpose(1, 2).flatten(-2))
        normed = self.norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.heads(x)
        seen = functional.scaled_dot_product_attention(
            self.rotated(query), self.rotated(key), value, is_causal=True, enable_gqa=True
        )
        return self.finish(x, seen)


def llama(full: bool) -> nn.Module:
    blocks = [LlamaBlock(1024 if full else 256) for _ in range(30)]
    return LanguageModel(full, 49152, 576, [*blocks, nn.RMSNorm(576)])


class Vit(nn.Module):
    def __init__(self, full: bool) -> None:
        super().__init__()
        self.patches, self.output = nn.Conv2d(3, 384, 16, stride=16), nn.Linear(384, 1000)
        blocks = [Block(384, 6, causal=False) for _ in range(12)]
        self.body = nn.Sequential(Places(14 * 14, 384), *blocks)
        self.images = nn.Buffer(torch.randn(128 if full else 4, 3, 224, 224))
        self.labels = nn.Buffer(torch.randint(1000, self.images.shape[:1]))

    def forward(self) -> torch.Tensor:
        pieces = self.patches(self.images).flatten(2).transpose(1, 2)
        return functional.cross_entropy(self.output(self.body(pieces).mean(1)), self.labels)


class Encoder(nn.Module):
    """Draws its sentences on the device, so that a CUDA graph has new ones in each step."""

    def __init__(self, _full: bool) -> None:
        super().__init__()
        self.tokens, self.output = nn.Embedding(10_000, 384), nn.Linear(384, 5)
        self.blocks = nn.ModuleList(Block(384, 12, causal=False) for _ in range(6))
        self.places = nn.Buffer(torch.arange(128))

    def forward(self) -> torch.Tensor:
        device = self.places.device
        is_word = self.places < torch.randint(8, 129, (32, 1, 1, 1), device=device)
        x = self.tokens(torch.randint(10_000, (32, 128), device=device))
        for block in self.blocks:
            x = block(x, is_word)
        labels = torch.randint(5, (32,), device=device)
        return functional.cross_entropy(self.output(x[:, 0]), labels)
