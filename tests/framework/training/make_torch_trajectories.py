"""Writes torch_trajectories.h to standard output: where PyTorch's optimizers take five weights.

The weights are u = (0.9, -1.2, 0.3) and v = (1.1, -0.4), and the loss is the sum of sin(3 w) + w^2.
The cases are those of trajectories.cc, in the same order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import optim
from torch.optim import lr_scheduler as rates

STEPS = 20
Make = Callable[[list[Any]], Any]


def run(
    make: Make,
    schedule: Callable[[Any], Any] | None = None,
    clip: Callable[[list[Any]], Any] | None = None,
    average: float | None = None,
) -> list[float]:
    """The weights, or their averages, after steps 1, 10 and 20."""
    starts = [[0.9, -1.2, 0.3], [1.1, -0.4]]
    model = torch.nn.ParameterList(torch.tensor(start, dtype=torch.float64) for start in starts)
    weights = list(model)
    optimizer = make(weights)
    scheduler = schedule(optimizer) if schedule else None
    shown: Any = model
    if average:
        blend = optim.swa_utils.get_ema_multi_avg_fn(average)
        shown = optim.swa_utils.AveragedModel(model, multi_avg_fn=blend)
    seen: list[float] = []
    for step in range(1, STEPS + 1):
        w = torch.cat(weights)
        (torch.sin(3 * w) + w * w).sum().backward()
        if clip:
            clip(weights)
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
        if average:
            shown.update_parameters(model)
        if step in (1, 10, STEPS):
            seen += torch.cat(list(shown.parameters())).tolist()
    return seen


def sgd(weights: list[Any]) -> Any:
    return optim.SGD(weights, 0.02, momentum=0.8)


def grouped(weights: list[Any]) -> Any:
    groups = [{"params": weights[:1]}, {"params": weights[1:], "lr": 0.005, "weight_decay": 0}]
    return optim.AdamW(groups, 0.05, weight_decay=0.5)


def warm_cosine(optimizer: Any) -> Any:
    parts = [
        rates.LinearLR(optimizer, 0.25, total_iters=5),
        rates.CosineAnnealingLR(optimizer, 15, 0.002),
    ]
    return rates.SequentialLR(optimizer, parts, [5])


CASES = {
    "SGD": run(lambda w: optim.SGD(w, 0.02, weight_decay=0.1)),
    "Nesterov": run(lambda w: optim.SGD(w, 0.02, 0.9, weight_decay=0.1, nesterov=True)),
    "Adam": run(lambda w: optim.Adam(w, 0.05)),
    "AMSGrad": run(lambda w: optim.Adam(w, 0.05, (0.8, 0.7), weight_decay=0.1, amsgrad=True)),
    "AdamW": run(lambda w: optim.AdamW(w, 0.05)),
    "AdamW with AMSGrad": run(lambda w: optim.AdamW(w, 0.05, (0.8, 0.7), amsgrad=True)),
    "Adagrad": run(optim.Adagrad),
    "Adagrad with options": run(lambda w: optim.Adagrad(w, 0.2, 0.1, 0.1, 0.5, 0.01)),
    "Adadelta": run(optim.Adadelta),
    "Adadelta with options": run(lambda w: optim.Adadelta(w, 0.5, 0.7, 0.01, 0.1)),
    "RMSProp": run(optim.RMSprop),
    "RMSProp with options": run(lambda w: optim.RMSprop(w, 0.01, 0.9, 0.01, 0.1, 0.5, True)),
    "groups": run(grouped, lambda o: rates.StepLR(o, 6, 0.5)),
    "warm-up and cosine": run(sgd, warm_cosine),
    "cyclic": run(sgd, lambda o: rates.CyclicLR(o, 0.004, 0.02, 3, 5, cycle_momentum=False)),
    "clip by norm": run(sgd, clip=lambda w: torch.nn.utils.clip_grad_norm_(w, 2.5)),
    "clip by value": run(sgd, clip=lambda w: torch.nn.utils.clip_grad_value_(w, 0.7)),
    "moving average": run(sgd, average=0.8),
}

print(f"// Written by make_torch_trajectories.py with PyTorch {torch.__version__}.")
print("#pragma once\n\n#include <map>\n#include <string>\n#include <vector>\n")
print("namespace ebb::test {\n\n// clang-format off")
print("inline std::map<std::string, std::vector<double>> torch_trajectories() {\n  return {")
for name, numbers in CASES.items():
    rows = [", ".join(f"{x:.13g}" for x in numbers[i : i + 5]) for i in range(0, len(numbers), 5)]
    print(f'    {{"{name}", {{\n      ' + ",\n      ".join(rows) + "}},")
print("  };\n}\n// clang-format on\n\n}  // namespace ebb::test")
