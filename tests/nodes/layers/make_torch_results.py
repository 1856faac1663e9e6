"""Prints torch_results.h: what PyTorch's recurrent layers give, in float64.

Usage: python make_torch_results.py > torch_results.h
"""

import math
import textwrap

import torch
from torch import nn

INPUTS, WIDTH, LENGTH = 3, 2, 3


def wave(shape, phase):
    """The same numbers as wave() in layer_checks.h."""
    steps = torch.arange(math.prod(shape), dtype=torch.float64)
    return (0.8 * torch.sin(0.37 * steps * steps + 1.7 * steps + phase)).reshape(shape)


def run(kind, layers, bidirectional, bias, batch):
    """Gives the results, then the gradient of each parameter, the input and the initial state."""
    options = {"num_layers": layers, "bidirectional": bidirectional, "bias": bias}
    if kind in ("tanh", "relu"):
        layer = nn.RNN(INPUTS, WIDTH, nonlinearity=kind, **options).double()
    else:
        layer = {"lstm": nn.LSTM, "gru": nn.GRU}[kind](INPUTS, WIDTH, **options).double()
    leaves = dict(layer.named_parameters())
    leaves["x"] = torch.empty([LENGTH, *batch, INPUTS], dtype=torch.float64, requires_grad=True)
    # A case with a batch axis also has an initial state.
    states = ["h0", "c0"][: 2 if kind == "lstm" else 1] if batch else []
    for name in states:
        shape = [layers * (1 + bidirectional), *batch, WIDTH]
        leaves[name] = torch.empty(shape, dtype=torch.float64, requires_grad=True)
    for phase, leaf in enumerate(leaves.values()):
        leaf.data.copy_(wave(leaf.shape, phase))

    initial = tuple(leaves[name] for name in states)
    outputs, final = layer(leaves["x"], initial[0] if len(initial) == 1 else initial or None)
    results = [outputs, *final] if kind == "lstm" else [outputs, final]
    sum((result * wave(result.shape, -1 - k)).sum() for k, result in enumerate(results)).backward()
    named = dict(zip(["outputs", "hidden", "memory"], results, strict=False))
    return named, {name: leaf.grad for name, leaf in leaves.items()}


def print_arrays(arrays):
    print("{")
    for name, array in arrays.items():
        shape = ", ".join(map(str, array.shape))
        values = ", ".join(f"{value:.9g}" for value in array.flatten().tolist())
        row = f'{{"{name}", {{{shape}}}, {{{values}}}}},'
        print(textwrap.fill(row, 100, initial_indent="  ", subsequent_indent="    "))
    print("},")


def main():
    version = torch.__version__.split("+")[0]
    print(f"// Results and gradients of PyTorch {version}, written by make_torch_results.py.")
    print('#pragma once\n\n#include "tests/nodes/layers/torch_case.h"\n')
    print("// clang-format off\ninline const std::vector<ebb::test::TorchCase> torch_cases{")
    for kind in "tanh", "relu", "lstm", "gru":
        plain, full = (2, False, False, []), (2, True, True, [2])
        # Relu layers this narrow, with no bias, give little but zeros.
        for layers, bidirectional, bias, batch in [full] if kind == "relu" else [plain, full]:
            options = f".layers = {layers}, .bidirectional = {bidirectional}, .bias = {bias}"
            print(f'{{"{kind}", {{{options.lower()}}},')
            for arrays in run(kind, layers, bidirectional, bias, batch):
                print_arrays(arrays)
            print("},")
    print("};")


if __name__ == "__main__":
    main()
