"""Times in PyTorch the cases that ebb-sweep lists, and prints the ratios."""

import warnings
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch_timing import five_runs

Case = dict[str, Any]
# Milliseconds for each of five runs, on both sides.
DURATION = 4


def sparsemax(x: torch.Tensor) -> torch.Tensor:
    ordered = x.sort(descending=True).values
    sums = ordered.cumsum(-1) - 1
    count = (ordered * torch.arange(1, x.shape[-1] + 1, device=x.device) > sums).sum(-1, True)
    return (x - sums.gather(-1, (count - 1).clamp(min=0)) / count).clamp(min=0)


def rotary(x: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    places, pairs = (torch.arange(size, device=x.device) for size in a.shape[-2:])
    angles = torch.outer(places, 10_000 ** -(pairs / len(pairs)))
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


NAMES = {
    "torch": torch,
    "nn": nn,
    "F": functional,
    "attention": functional.scaled_dot_product_attention,
    "rfft": torch.fft.rfft,
    "irfft": torch.fft.irfft,
    "dominant": lambda a: (a + a.abs().sum(-1).diag_embed()).float(),
    "sparsemax": sparsemax,
    "rotary": rotary,
}


def permuted(x: torch.Tensor) -> torch.Tensor:
    """The same values, stored transposed or with their channels last."""
    if x.dim() == 4:
        return x.contiguous(memory_format=torch.channels_last)
    return x.mT.contiguous().mT if x.dim() > 1 else x


def operand(shape: list[int], kind: int, limit: int, device: str) -> torch.Tensor:
    """`kind` is a SweepOperand::Kind."""
    if kind >= 2:
        return torch.randint(limit, shape, device=device)
    return (
        torch.rand(shape, device=device) * 0.8 + 0.1 if kind else torch.randn(shape, device=device)
    )


def time_case(case: Case, device: str) -> float:
    """As in Ebb, operands and their gradients are f32, and are cast in each step."""
    dtype = torch.float32 if case["dtype"] == "f32" else torch.bfloat16
    operands = [operand(shape, kind, limit, device) for shape, kind, limit in case["operands"]]
    if case["variant"] == "permuted":
        operands[0] = permuted(operands[0])
    leaves = [x.requires_grad_() for x in operands if x.is_floating_point()]
    names = dict(NAMES)
    if case["layer"]:
        layer = names["m"] = eval(case["layer"], names).to(device, dtype)
        leaves += layer.parameters()
    code = compile(case["torch"], "sweep", "eval")

    def result() -> torch.Tensor:
        cast = (x.to(dtype) if x.is_floating_point() else x for x in operands)
        return eval(code, names, dict(zip("abcd", cast, strict=False))).to(dtype)

    weights = torch.randn(case["shape"], device=device)
    if case["variant"] == "permuted" and weights.dim() == operands[0].dim():
        weights = permuted(weights)
    if (shape := result().shape) != weights.shape:
        raise ValueError(f"the result is {list(shape)}, but Ebb's is {case['shape']}")

    def step() -> None:
        loss = (result() * weights.to(dtype)).sum()
        if loss.requires_grad:
            torch.autograd.grad(loss, leaves, allow_unused=True)

    return five_runs(step, device, DURATION)[2]


def time_cases(cases: list[Case], device: str) -> None:
    """Adds "pytorch_ms" to each, or the reason why PyTorch cannot run it."""
    warnings.simplefilter("ignore")
    for case in cases:
        try:
            case["pytorch_ms"] = round(time_case(case, device), 5)
        except (RuntimeError, NotImplementedError) as error:
            case["refused"] = str(error)[:80]


def print_cases(cases: list[Case]) -> None:
    """The worst ratio comes first."""
    timed = [case for case in cases if "pytorch_ms" in case]
    timed.sort(key=lambda case: case["pytorch_ms"] / case["ms"])
    ratios = [case["pytorch_ms"] / case["ms"] for case in timed]
    print(f"{'ratio':>7} {'Ebb ms':>9} {'PyTorch':>9}")
    for ratio, case in zip(ratios, timed, strict=True):
        title = f"{case['dtype']:4} {case['variant']:8} {case['layer'] or case['torch']}"
        print(f"{ratio:6.2f}x {case['ms']:9.4f} {case['pytorch_ms']:9.4f}  {title}")
    for case in cases:
        if "refused" in case:
            print(f"PyTorch refuses {case['dtype']} {case['torch']}: {case['refused']}")
    if ratios:
        slow, median = sum(ratio < 0.8 for ratio in ratios), ratios[len(ratios) // 2]
        print(f"-- {len(ratios)} cases, {slow} under 0.8x; the median is {median:.2f}x")
