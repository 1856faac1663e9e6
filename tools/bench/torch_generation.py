"""The generation of transformers.cc in PyTorch, with caches of a fixed size so that it replays."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional
from torch_transformers import LlamaBlock, small_embedding

PROMPT, GENERATED, ROOM, WORDS = 32, 128, 256, 49152


class CachedBlock(LlamaBlock):
    def __init__(self) -> None:
        super().__init__(ROOM)
        self.keys, self.values = (nn.Buffer(torch.zeros(1, 3, ROOM, 64)) for _ in range(2))

    def attend(self, x: torch.Tensor, places: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        query, key, value = self.heads(x)
        self.keys.index_copy_(2, places, self.rotated(key, places))
        self.values.index_copy_(2, places, value)
        seen = functional.scaled_dot_product_attention(
            self.rotated(query, places), self.keys, self.values, mask, enable_gqa=True
        )
        return self.finish(x, seen)


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.norm = small_embedding(WORDS, 576), nn.RMSNorm(576)
        self.blocks = nn.ModuleList(CachedBlock() for _ in range(30))

    def forward(self, text: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """The likeliest token after the text, which is at those places."""
        x, mask = self.tokens(text), torch.arange(ROOM, device=text.device) <= places[:, None]
        for block in self.blocks:
            x = block.attend(x, places, mask)
        return functional.linear(self.norm(x[:, -1:]), self.tokens.weight).argmax(-1)


def build_decode(device: str, mode: str) -> Callable[[], object]:
    """A step generates all the tokens. On a GPU it replays each one's CUDA graph by itself."""
    gpu = device == "cuda"
    torch.set_grad_enabled(False)
    model = Generator().to(device, torch.bfloat16 if gpu else torch.float32)
    prompt = torch.randint(WORDS, (1, PROMPT), device=device)
    token, place = prompt[:, :1].clone(), torch.tensor([PROMPT], device=device)
    follow = torch.compile(model, dynamic=False) if mode == "compile" else model

    def advance() -> None:
        token.copy_(follow(token, place))
        place.add_(1)

    each_token: list[Callable[[], object]] = []

    def step() -> None:
        if not each_token:
            advance()
            each_token.append(advance)
            if gpu and mode != "eager":
                with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
                    advance()
                each_token[0] = recording.replay
        token.copy_(model(prompt, torch.arange(PROMPT, device=device)))
        place.fill_(PROMPT)
        for _ in range(GENERATED - 1):
            token.item()
            each_token[0]()
        token.item()

    return step
