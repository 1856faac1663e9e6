#!/usr/bin/env python3
"""Writes pytorch/: small files of torch.save, and the same tensors as safetensors."""

import argparse
import os
from pathlib import Path

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).with_name("pytorch")


class Intruder:
    def __reduce__(self):
        return os.mkdir, ("ebb-ran-the-pickle",)


torch.manual_seed(0)
matrix = torch.randn(4, 6)
tensors = torch.nn.BatchNorm1d(3).state_dict() | {
    "matrix": matrix,
    "tied": torch.nn.Parameter(matrix),
    "transposed": matrix.t(),
    "window": matrix[1:3, 1::2],
    "repeated": matrix[2].expand(3, 6),
    "channels_last": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
    "empty": torch.zeros(0, 3),
    "flags": matrix > 0,
}
for name in ("float64", "float16", "bfloat16", "int32", "int16", "int8", "uint8"):
    tensors[name] = (matrix.abs() * 9).to(getattr(torch, name)).t()

FOLDER.mkdir(exist_ok=True)
plain = {name: value.detach().contiguous().clone() for name, value in tensors.items()}
save_file(plain, FOLDER / "expected.safetensors")
torch.save(tensors, FOLDER / "archive.pt")
torch.save(tensors, FOLDER / "protocol_5.pt", pickle_protocol=5)
torch.save(tensors, FOLDER / "stream.bin", _use_new_zipfile_serialization=False)
layer = {"weight": torch.tensor([[1.0, 2], [3, 4]]), "bias": torch.tensor([5.0, 6])}
others = {"epoch": 2**70, "flags": argparse.Namespace(rate=0.1), "intruder": Intruder()}
others["more"] = [matrix.to(torch.complex64), {7: torch.tensor([1.5]).to(torch.float8_e4m3fn)}]
torch.save({"model": layer} | others, FOLDER / "checkpoint.pt")
torch.save(torch.nn.Linear(2, 2), FOLDER / "module.pt")
