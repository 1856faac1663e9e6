#!/usr/bin/env python3
"""Writes parity.txt: PyTorch's value and gradients for each case that the tests list.

Usage: tests/nodes/make_parity.py build/tests/nodes/nodes_test
"""

import json
import math
import re
import subprocess
import sys
import warnings
from pathlib import Path

import torch

# Cases in which Ebb differs on purpose, as patterns. docs/names.md lists them for users.
DIFFERENT_VALUES = (
    r"a\[:, 1:3\].* with no rows",  # a slice past the end is an error
    r"F.multi_margin_loss.* with (NaN|no rows)",  # PyTorch drops a NaN, and leaves the other unset
    r"F.binary_cross_entropy_with_logits.* with infinities",  # PyTorch gives NaN, not infinity
    r"F.ctc_loss.*zero_infinity.* with (NaN|infinities)",  # PyTorch turns a NaN loss into 0
    r"F.grid_sample.*reflection.* with infinities",  # PyTorch weighs a cell that it skips by 0
    r"torch.istft.* with infinities",  # the order of the sums decides between NaN and infinity
)
DIFFERENT_GRADIENTS = (
    r"torch.digamma.* with special values",  # PyTorch is finite at the poles
    r"a.scatter_reduce.*amin.* with ties",  # PyTorch gives a share to the element that is left out
)


def cbrt(x: torch.Tensor) -> torch.Tensor:
    return torch.copysign(x.abs() ** (1 / 3), x)


def sparsemax(x: torch.Tensor) -> torch.Tensor:
    """Finds the support by bisection, so that it shares no method with the code under test."""
    with torch.no_grad():
        high = x.amax(-1, keepdim=True)
        low = high - 1
        for _ in range(40):
            middle = (low + high) / 2
            enough = (x - middle).clamp(min=0).sum(-1, keepdim=True) > 1
            low, high = torch.where(enough, middle, low), torch.where(enough, high, middle)
        outside = (x <= high) & high.isfinite()
    total = x.masked_fill(outside, 0).sum(-1, keepdim=True)
    y = (x - (total - 1) / (~outside).sum(-1, keepdim=True)).masked_fill(outside, 0)
    return y * torch.where(high.isfinite(), 1, math.nan)


def qr_parts(a: torch.Tensor) -> torch.Tensor:
    return torch.cat([factor.flatten(-2) for factor in torch.linalg.qr(a)], -1)


def eigh_parts(a: torch.Tensor) -> torch.Tensor:
    values, vectors = torch.linalg.eigh((a + a.mT) / 2)
    return torch.cat([values.unsqueeze(-2), vectors.square()], -2)


def svd_parts(a: torch.Tensor) -> torch.Tensor:
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    return torch.cat([(u @ vh).flatten(-2), u.square().flatten(-2), s], -1)


NAMES = {
    "torch": torch,
    "F": torch.nn.functional,
    "fft": torch.fft.fft,
    "ifft": torch.fft.ifft,
    "linalg": torch.linalg,
    "pairs": torch.view_as_real,
    "qr_parts": qr_parts,
    "eigh_parts": eigh_parts,
    "svd_parts": svd_parts,
    "vector_norm": torch.linalg.vector_norm,
    "inf": math.inf,
    "cbrt": cbrt,
    "sparsemax": sparsemax,
}
TYPES = {"f64": torch.float64, "i64": torch.int64, "i32": torch.int32, "bool": torch.bool}


def operand(field: str) -> torch.Tensor:
    dtype, shape, values = field.split(";")
    x = torch.tensor([float(word) for word in values.split()], dtype=torch.float64)
    return x.reshape(json.loads(shape)).to(TYPES[dtype]).requires_grad_(dtype == "f64")


def text(x: torch.Tensor) -> str:
    return " ".join(f"{value:.11g}" for value in x.double().flatten().tolist()) or " "


def results(key: str, expression: str, operands: list[torch.Tensor]) -> list[str]:
    if re.match("|".join(DIFFERENT_VALUES), key):
        return []
    try:
        y = eval(expression, NAMES | dict(zip("abcd", operands, strict=False)))
    except (RuntimeError, IndexError, ValueError):
        if key.endswith("its operands"):
            raise
        return []
    fields = [str(list(y.shape)), text(y)]
    if not y.requires_grad or re.match("|".join(DIFFERENT_GRADIENTS), key):
        return fields
    # The weights of weighted_sum in tools/op_table/check_row.cc.
    weights = (torch.arange(y.numel()) * 37 % 61).double() / 32 - 0.703125
    floats = [x for x in operands if x.requires_grad]
    gradients = torch.autograd.grad(y, floats, weights.reshape(y.shape), materialize_grads=True)
    return fields + [text(gradient) for gradient in gradients]


def main() -> None:
    warnings.simplefilter("ignore")
    command = [sys.argv[1], "--no-skip", "--test-case=parity: list*"]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    lines = [f"# Made by make_parity.py with PyTorch {torch.__version__}."]
    for line in listing.splitlines():
        if line.startswith("case\t"):
            _, key, expression, *fields = line.split("\t")
            operands = [operand(field) for field in fields]
            lines.append("\t".join([key, *results(key, expression, operands)]))
    Path(__file__).with_name("parity.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
