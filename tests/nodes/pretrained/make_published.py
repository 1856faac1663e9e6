#!/usr/bin/env python3
"""Writes published.json: what transformers and tokenizers give with models from the hub.

Usage: make_published.py DATA    (the folder that EBB_DATA names)
"""

import gzip
import json
import re
import sys
from pathlib import Path

import tokenizers
import torch
import transformers as hf
from make_tokenizers import TEXTS

NAMES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased",
    "google/vit-base-patch16-224",
]


def sentences(data):
    def lines(pattern):
        for path in sorted(data.glob(pattern)):
            raw = path.read_bytes()
            yield from (gzip.decompress(raw) if path.suffix == ".gz" else raw).decode().split("\n")

    for split in ("train", "dev", "test"):
        for tree in filter(None, lines(f"sst/{split}.txt*")):
            yield " ".join(re.findall(r"\(\d ([^()]+)\)", tree))
        yield from (
            line[9:]
            for line in lines(f"ud_english_ewt/*-{split}.conllu*")
            if line.startswith("# text = ")
        )


def digest(tokenizer, texts):
    value = 0
    for text in texts:
        for each in [*tokenizer.encode(text).ids, -1]:
            value = (value * 1000003 + each + 2) % 2**64
    return value


def results(name, corpus):
    model = getattr(hf, hf.AutoConfig.from_pretrained(name).architectures[0])
    found = {}
    if "vit" in name:
        given = torch.arange(3 * 224 * 224).double().mul(0.01).sin().reshape(1, 3, 224, 224)
    else:
        tokenizer = tokenizers.Tokenizer.from_pretrained(name)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        found["corpus"] = digest(tokenizer, corpus)
        found["texts"] = digest(tokenizer, [text.decode(errors="replace") for text in TEXTS])
        given = torch.tensor([tokenizer.encode(TEXTS[2].decode()).ids])
    with torch.no_grad():
        output = model.from_pretrained(name, dtype=torch.float64)(given)[0].flatten()
    return found | {"output": [round(x, 6) for x in output[:: len(output) // 64 + 1].tolist()]}


corpus = list(sentences(Path(sys.argv[1])))
everything = {name.split("/")[1]: results(name, corpus) for name in NAMES}
lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in everything.items()]
Path(__file__).with_name("published.json").write_text("{" + ",\n".join(lines) + "}\n")
print(len(corpus), "sentences")
