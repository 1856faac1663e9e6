"""The least work in a step of each workload, and the least time that it could take."""

import random
from dataclasses import dataclass
from statistics import mean

LAUNCH_MS, SYNC_MS = 0.005, 0.0012
# Their work is not counted.
COMMON = (
    *("gpt2", "llama", "vit", "masked", "mobilenet", "unet", "narrow-mlp", "lstm-lm"),
    *("convnext", "swin", "whisper", "ragged"),
)


@dataclass
class Work:
    """Of a direct algorithm, in products and convolutions alone. Random sizes are their means."""

    precision: str = "f32"
    flops: float = 0
    bytes: float = 0
    levels: float = 0  # products that must wait for one another

    def update(self, parameters: float) -> None:
        """Adam reads and writes each value and two moments. A gradient need not reach memory."""
        self.bytes += 24 * parameters

    def product(self, rows: float, inner: int, outer: int, first: bool = False) -> None:
        """Forward, the weights' gradient and, unless this is the first layer, the input's."""
        self.flops += 2 * rows * inner * outer * (2 if first else 3)
        self.update(inner * outer)

    def look_up(self, words: float, vocabulary: int, width: int) -> None:
        """Only the rows that are used need an update."""
        self.update(vocabulary * (1 - (1 - 1 / vocabulary) ** words) * width)


def stack(inputs: int, layers: list[tuple[int, int, int]]) -> Work:
    """A convolution has a row for each output pixel, and window times channels inner values."""
    work = Work(bytes=4 * inputs, levels=2 * len(layers))
    for index, layer in enumerate(layers):
        work.product(*layer, first=index == 0)
    return work


def tree_lstm() -> Work:
    draws = random.Random(1)

    def height(leaves: int) -> int:
        if leaves == 1:
            return 1
        split = draws.randint(1, leaves - 1)
        return 1 + max(height(split), height(leaves - split))

    tallest = mean(max(height(draws.randint(10, 30)) for _ in range(32)) for _ in range(20))
    work = Work(levels=2 * (tallest + 1))
    work.look_up(32 * 20, 10_000, 128)
    work.product(32 * 20, 128, 3 * 128)
    work.product(32 * 19, 2 * 128, 5 * 128)
    work.product(32, 128, 5)
    return work


def recurrent(
    sentences: int, lengths: range, vocabulary: int, layers: list[tuple[int, int, int]]
) -> Work:
    """A layer is its input's width, its state's, and its gates. They can run side by side."""
    longest = lengths[-1] - sum((n / len(lengths)) ** sentences for n in range(len(lengths)))
    words = sentences * mean(lengths)
    work = Work(levels=2 * (longest + 1))
    work.look_up(words, vocabulary, layers[0][0])
    for inputs, width, gates in layers:
        work.product(words, inputs, gates * width)
        work.product(words - sentences, width, gates * width)  # The first state is zero.
    return work


def tagger() -> Work:
    work = recurrent(32, range(5, 41), 10_000, [(128, 128, 4)] * 2)
    work.product(32 * 22.5, 2 * 128, 45)
    return work


def gru_words() -> Work:
    work = recurrent(20, range(8, 61), 1000, [(96, 200, 3), (200, 200, 3)])
    work.product(20 * 34, 200, 1000)
    return work


def small_vgg() -> Work:
    convs = [(32, 3, 24), (32, 24, 24), (16, 24, 48), (16, 48, 48), (8, 48, 96)]
    layers = [(48 * side**2, 9 * inputs, outputs) for side, inputs, outputs in convs]
    return stack(48 * 3 * 32**2, [*layers, (48, 96 * 8**2, 100)])


def char_gpt() -> Work:
    work = Work("bf16", levels=2 * (6 * 5 + 1))
    for inner, outer in [(384, 3 * 384), (384, 384), (384, 4 * 384), (4 * 384, 384)] * 6:
        work.product(64 * 256, inner, outer)
    work.product(64 * 256, 384, 65)
    work.update((65 + 256) * 384)
    # Attention has two products forward and four backward, over the causal half of the pairs.
    work.flops += 6 * 6 * 2 * 64 * (256 * 257 // 2) * 384
    return work


def resnet50() -> Work:
    work = Work("bf16", bytes=4 * 128 * 3 * 224**2, levels=2 * 50)
    work.product(128 * 112**2, 49 * 3, 64, first=True)
    inputs, pixels = 64, 128 * 56**2
    for blocks, width in (3, 64), (4, 128), (6, 256), (3, 512):
        for block in range(blocks):
            work.product(pixels, inputs, width)
            pixels //= 4 if block == 0 and width > 64 else 1
            work.product(pixels, 9 * width, width)
            work.product(pixels, width, 4 * width)
            if block == 0:
                work.product(pixels, inputs, 4 * width)
            inputs = 4 * width
    work.product(128, inputs, 1000)
    return work


WORK = {
    "chain": Work(),
    "mlp-1": stack(784, [(1, 784, 256), (1, 256, 10)]),
    "cnn-128": stack(
        128 * 784,
        [(128 * 28**2, 25, 32), (128 * 14**2, 25 * 32, 64), (128, 3136, 1024), (128, 1024, 10)],
    ),
    "tree-lstm": tree_lstm(),
    "tagger": tagger(),
    "gru-words": gru_words(),
    "gat": Work(),
    "transitions": Work(),
    "gp": Work(),
    "small-vgg": small_vgg(),
    "char-gpt": char_gpt(),
    "resnet50": resnet50(),
    **{name: Work("bf16") for name in COMMON},
    "decode": Work("bf16"),
}


def floor_of(work: Work, gflops: float, gbps: float, gpu: bool) -> dict[str, float | str]:
    """The three could overlap, so the floor is the longest of them."""
    times = {
        "arithmetic": work.flops / gflops / 1e6,
        "bytes": work.bytes / gbps / 1e6,
        "launches": max(LAUNCH_MS, work.levels * SYNC_MS) if gpu else 0,
    }
    bound = max(times, key=times.__getitem__)
    return {
        "ms": round(times[bound], 4),
        "bound": bound,
        "gflop": round(work.flops / 1e9, 4),
        "mb": round(work.bytes / 2**20, 1),
        "levels": round(work.levels),
    }
