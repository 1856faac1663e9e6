"""Inference on a CPU, beside ONNX Runtime, PyTorch and, if it is installed, llama.cpp.

A language model is timed on 128 tokens after a prompt of 32, and on the first token after a prompt
of 512. Its perplexity is over 32 pieces of 256 tokens. Each side gets the same ids.
"""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from ebb_build import Build

SHORT_PROMPT, LONG_PROMPT, GENERATED = 32, 512, 128
PIECES = (32, 256)
LENGTHS = (16, 128)  # for an ONNX model that takes any

Result = dict[str, Any]
Row = tuple[str, dict[str, Result]]


def milliseconds(step: Callable[[], object], count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return 1e3 * (time.perf_counter() - start) / count


def timing_of(step: Callable[[], object], each: int = 1) -> Result:
    """As Ebb's side does: the median of five warm runs of about 0.2 s."""
    milliseconds(step, 3)
    count = max(1, int(200 / milliseconds(step, 2)))
    times = sorted(milliseconds(step, count) / each for _ in range(5))
    return {"ms": times[2], "min": times[0], "max": times[4]}


def example_input(name: str, kind: str, shape: list[int]) -> np.ndarray:
    random = np.random.default_rng(1)
    if "float" in kind:
        return random.standard_normal(shape, np.float32)
    if "position" in name:
        return np.broadcast_to(np.arange(shape[-1]), shape).copy()
    if "mask" in name or "type" in name:
        return np.full(shape, int("mask" in name))
    return random.integers(0, 1000, shape)


def language_figures(
    feed: Callable[[list[int], int], object], scores: Callable[[list[int]], Any] | None, ids: Any
) -> Result:
    """feed(ids, seen) keeps the first `seen` positions, adds the ids and picks the next token."""
    text = ids.flatten().tolist()

    def tokens() -> None:
        for seen in range(SHORT_PROMPT, SHORT_PROMPT + GENERATED):
            feed(text[seen : seen + 1], seen)

    feed(text[:SHORT_PROMPT], 0)
    result = {"token_ms": median(milliseconds(tokens) for _ in range(3)) / GENERATED}
    prompts = (milliseconds(lambda: feed(text[:LONG_PROMPT], 0)) for _ in range(3))
    result["prompt_ms"] = median(prompts)
    if scores:
        entropy = torch.nn.functional.cross_entropy
        losses = [entropy(scores(row[:-1].tolist()), torch.tensor(row[1:])).item() for row in ids]
        result["perplexity"] = math.exp(sum(losses) / len(losses))
    return result


@torch.inference_mode()
def time_transformers(folder: Path, bits: int, ids: Any) -> Result:
    from transformers import AutoModelForCausalLM, DynamicCache

    dtype = torch.float32 if bits == 32 else torch.bfloat16
    model, cache = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), DynamicCache()

    def feed(new: list[int], seen: int) -> object:
        if (extra := cache.get_seq_length() - seen) > 0:
            cache.crop(-extra)
        return model(torch.tensor([new]), past_key_values=cache, logits_to_keep=1).logits.argmax()

    def scores(row: list[int]) -> Any:
        return model(torch.tensor([row])).logits[0].float()

    return language_figures(feed, scores, ids)


def time_llama_cpp(source: Path, bits: int, ids: Any, threads: int, scratch: Path) -> Result:
    """With the faster of its two attentions. Its Q4_0 keeps a tied embedding in more bits too."""
    import llama_cpp

    path = source if bits == 32 else scratch / "model.gguf"
    if bits < 32:
        settings = llama_cpp.llama_model_quantize_default_params()
        name = {16: "BF16", 8: "Q8_0", 4: "Q4_0"}[bits]
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(path), settings) != 0:
            return {"error": f"llama.cpp cannot convert {source}"}
    options = {"n_ctx": 1024, "n_threads": threads, "n_threads_batch": threads, "verbose": False}

    def measure(flash: bool) -> Result:
        model = llama_cpp.Llama(str(path), flash_attn=flash, **options)
        every = None if flash else llama_cpp.Llama(str(path), logits_all=True, **options)

        def feed(new: list[int], seen: int) -> object:
            model.n_tokens = seen
            model.eval(new)
            last = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            return np.ctypeslib.as_array(last, (model.n_vocab(),)).argmax()

        def scores(row: list[int]) -> Any:
            assert every
            every.reset()
            every.eval(row)
            return torch.tensor(every.scores[: len(row)])

        return language_figures(feed, scores if every else None, ids)

    plain, flash = measure(False), measure(True)
    return plain | {key: min(value, plain[key]) for key, value in flash.items()}


def apart(measure: Callable[..., Result], *arguments: object) -> Result:
    """In a process of its own, so that its libraries and threads do not slow down another side."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


class Inference:
    def __init__(self, build: Build, threads: int, text: Path) -> None:
        self.build, self.threads, self.text = build, threads, text

    def ebb(self, *arguments: object) -> Result:
        flags = ["--threads", str(self.threads), *map(str, arguments)]
        return self.build.run("ebb-bench-inference", *flags)[-1]

    def rows(self, models: list[Path]) -> Iterator[Row]:
        yield "LSTM sample", {"Ebb": self.ebb("sample"), "PyTorch": self.torch_sample()}
        for path in models:
            with TemporaryDirectory() as scratch:
                yield from (self.language if path.is_dir() else self.onnx)(path, Path(scratch))

    @staticmethod
    @torch.inference_mode()
    def torch_sample() -> Result:
        cell, level, x = torch.nn.LSTMCell(1, 16), torch.nn.Linear(16, 1), torch.ones(1, 1)
        state = cell(x)
        return timing_of(lambda: level(cell(x, state)[0]).item())

    def onnx(self, path: Path, scratch: Path) -> Iterator[Row]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        inputs, first = session.get_inputs(), [session.get_outputs()[0].name]
        varies = any(not isinstance(size, int) for each in inputs for size in each.shape[1:])
        for length in LENGTHS if varies else (1,):
            feeds = {}
            for i, each in enumerate(inputs):
                free = [1] + [length] * len(each.shape)
                shape = [s if isinstance(s, int) else free[a] for a, s in enumerate(each.shape)]
                feeds[each.name] = example_input(each.name, each.type, shape)
                np.save(scratch / f"input_{i}.npy", feeds[each.name])
            ours = self.ebb("onnx", path, scratch)
            theirs = timing_of(lambda feeds=feeds: session.run(first, feeds))  # type: ignore[misc]
            if "error" not in ours:
                expected = session.run(first, feeds)[0]
                error = np.linalg.norm(np.load(scratch / "output_0.npy") - expected)
                ours["difference"] = float(error / np.linalg.norm(expected))
            yield (
                path.stem + (f", {length}" if varies else ""),
                {"Ebb": ours, "ONNX Runtime": theirs},
            )

    def language(self, folder: Path, scratch: Path) -> Iterator[Row]:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokens = tokenizer.encode(self.text.read_text()[: 20 * math.prod(PIECES)]).ids
        if len(tokens) < math.prod(PIECES):
            raise SystemExit(f"compare: {self.text} has fewer than {math.prod(PIECES)} tokens")
        ids = np.array(tokens[: math.prod(PIECES)]).reshape(PIECES)
        np.save(scratch / "ids.npy", ids.astype(np.int32))
        gguf = folder / "f32.gguf"
        for bits in 32, 16, 8, 4:
            sides = {"Ebb": self.ebb("language", folder, scratch / "ids.npy", "--bits", bits)}
            if gguf.exists() and find_spec("llama_cpp"):
                sides["llama.cpp"] = apart(time_llama_cpp, gguf, bits, ids, self.threads, scratch)
            if bits >= 16:
                sides["PyTorch"] = time_transformers(folder, bits, ids)
            yield f"{folder.name}, {bits} bits", sides


def print_row(name: str, sides: dict[str, Result]) -> None:
    """A peer's times come with Ebb's speed-up over them."""
    for side, result in sides.items():
        parts = []
        for key, value in result.items():
            ours = sides["Ebb"].get(key) if side != "Ebb" and key.endswith("ms") else None
            shown = value if isinstance(value, str) else f"{value:.4g}"
            parts.append(f"{key} {shown}" + (f" ({value / ours:.2f}x)" if ours else ""))
        print(f"{name:32} {side:13}", ", ".join(parts), flush=True)
