"""Writes rule_trajectories.h to standard output: where Lion, Muon and L-BFGS take some weights.

Muon and L-BFGS are PyTorch's, and Lion is algorithm 2 of its paper. The problems are those of
update_rules.cc and lbfgs.cc.
"""

from typing import Any
from unittest import mock

import torch
from torch import optim

SHAPES = [(4, 3), (2, 4), (3,)]


def start(count: int) -> Any:
    return torch.sin(1.7 * torch.arange(count, dtype=torch.float64) ** 2 + 0.3)


def waves(w: Any) -> Any:
    return (torch.sin(3 * w) + w * w).sum()


def rosenbrock(w: Any) -> Any:
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def lion(rate: float, beta1: float, beta2: float, decay: float) -> list[float]:
    w, average = start(23), torch.zeros(23, dtype=torch.float64)
    for _ in range(12):
        gradient = torch.func.grad(waves)(w)
        w = w - rate * (torch.sign(beta1 * average + (1 - beta1) * gradient) + decay * w)
        average = beta2 * average + (1 - beta2) * gradient
    return list(w.tolist())


def muon(precision: Any, **options: Any) -> list[float]:
    parts = start(23).split([12, 8, 3])
    weights = [
        part.reshape(shape).requires_grad_() for part, shape in zip(parts, SHAPES, strict=True)
    ]
    shared = {name: options[name] for name in ("lr", "weight_decay")}
    optimizers = [optim.Muon(weights[:2], **options), optim.AdamW(weights[2:], **shared)]
    for _ in range(12):
        waves(torch.cat([w.flatten() for w in weights])).backward()
        for optimizer in optimizers:
            # PyTorch has no option for the type of the Newton-Schulz steps.
            with mock.patch.object(torch, "bfloat16", precision):
                optimizer.step()
            optimizer.zero_grad()
    return list(torch.cat([w.flatten() for w in weights]).tolist())


def lbfgs(function: Any, **options: Any) -> list[float]:
    """The weights after three calls, the last call's result, and the count of evaluations."""
    w = start(6).requires_grad_()
    optimizer = optim.LBFGS([w], **options)
    losses: list[Any] = []

    def closure() -> Any:
        optimizer.zero_grad()
        losses.append(function(w))
        losses[-1].backward()
        return losses[-1]

    results = [optimizer.step(closure).item() for _ in range(3)]
    return [*w.tolist(), results[-1], len(losses)]


WOLFE = {"line_search_fn": "strong_wolfe"}
CASES = {
    "Lion": lion(1e-4, 0.9, 0.99, 0),
    "Lion with options": lion(0.05, 0.6, 0.8, 0.3),
    "Muon": muon(torch.bfloat16, lr=1e-3, weight_decay=0.1),
    "Muon in f64": muon(torch.float64, lr=0.05, weight_decay=0.1),
    "Muon with options": muon(
        torch.float64,
        lr=0.05,
        weight_decay=0.3,
        momentum=0.7,
        nesterov=False,
        ns_steps=3,
        adjust_lr_fn="match_rms_adamw",
    ),
    "fixed steps": lbfgs(rosenbrock, lr=0.5, max_iter=6, history_size=4),
    "converging": lbfgs(waves),
    "Wolfe": lbfgs(rosenbrock, max_iter=10, history_size=3, **WOLFE),
    "Wolfe from short steps": lbfgs(waves, lr=1e-3, max_iter=2, max_eval=30, **WOLFE),
    "Wolfe from long steps": lbfgs(waves, lr=30, max_iter=2, max_eval=30, **WOLFE),
    "Wolfe with few evaluations": lbfgs(rosenbrock, lr=1e-2, max_eval=3, **WOLFE),
}

print(f"// Written by make_rule_trajectories.py with PyTorch {torch.__version__}.")
print("#pragma once\n\n#include <map>\n#include <string>\n#include <vector>\n")
print("namespace ebb::test {\n\n// clang-format off")
print("inline std::map<std::string, std::vector<double>> rule_trajectories() {\n  return {")
for name, numbers in CASES.items():
    rows = [", ".join(f"{x:.13g}" for x in numbers[i : i + 5]) for i in range(0, len(numbers), 5)]
    print(f'    {{"{name}", {{\n      ' + ",\n      ".join(rows) + "}},")
print("  };\n}\n// clang-format on\n\n}  // namespace ebb::test")
