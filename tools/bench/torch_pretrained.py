#!/usr/bin/env python3
"""Times fine-tuning or tokenizing with transformers and with Ebb, on one CPU thread."""

import argparse
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers


def seconds_of(calls: int, call: Callable[[int], Any]) -> float:
    call(0)
    call(1)
    start = time.perf_counter()
    for i in range(calls):
        call(2 + i)
    return (time.perf_counter() - start) / calls


def time_tokenizer(folder: str, lines: list[str]) -> float:
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return seconds_of(3, lambda _: tokenizer.encode_batch_fast(lines))


def time_training(work: str, folder: str, text: str, size: int, compiles: bool) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    classifies = work == "classify"
    kind = "SequenceClassification" if classifies else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        folder, dtype=torch.float32
    )
    if work == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    trained = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    forward = torch.compile(model, dynamic=classifies) if compiles else model
    lines, ids = text.splitlines(), torch.tensor(tokenizer.encode(text, verbose=False))

    def step(number: int) -> None:
        first, last = number * size, (number + 1) * size
        if classifies:
            batch = tokenizer(lines[first:last], padding=True, return_tensors="pt")
            scores, labels = forward(**batch).logits, torch.arange(first, last) % 2
        else:
            scores = forward(ids[None, first:last], use_cache=False).logits[0]
            labels = ids[first + 1 : last + 1]
        torch.nn.functional.cross_entropy(scores, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return seconds_of(20 if classifies else 6, step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["tokenize", "classify", "lora", "language"])
    parser.add_argument("folder", help="the model")
    parser.add_argument("text", help="a file with a sentence on each line")
    parser.add_argument("--size", type=int, default=32, help="a step's sentences, or tokens")
    parser.add_argument("--compile", action="store_true", help="with torch.compile")
    parser.add_argument("--program", default="build/tools/bench/ebb-bench-pretrained")
    given = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    command = [given.program, given.work, given.folder, given.text, str(given.size)]
    ours = float(subprocess.check_output(command))
    text = Path(given.text).read_text("utf-8")
    if given.work == "tokenize":
        theirs = time_tokenizer(given.folder, text.splitlines())
    else:
        theirs = time_training(given.work, given.folder, text, given.size, given.compile)
    print(f"Ebb {1000 * ours:.1f} ms, Hugging Face {1000 * theirs:.1f} ms: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
