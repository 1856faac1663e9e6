"""Prints network_results.h: what PyTorch's norms and attention give, in float64.

Usage: python make_network_results.py > network_results.h
"""

import textwrap

import torch
from make_torch_results import wave
from torch import nn
from torch.nn import functional


def print_case(name, inputs, apply, layer=None):
    """Prints the names, the result, one weighted sum of each gradient, and then the buffers."""
    model = nn.Module()
    model.layer = layer
    for key, shape in inputs.items():
        model.register_parameter(key, nn.Parameter(torch.empty(shape)))
    model.double()
    parameters, buffers = sorted(model.named_parameters()), sorted(model.named_buffers())
    for phase, (_, parameter) in enumerate(parameters):
        parameter.data.copy_(wave(parameter.shape, phase))
    result = apply(model)
    (result * wave(result.shape, -1)).sum().backward()
    parts = [result, *[(p.grad * wave(p.shape, -2)).sum() for _, p in parameters]]
    parts += [buffer for _, buffer in buffers]
    names = " ".join(f'"{key};"' for key, _ in parameters + buffers)
    values = ", ".join(f"{value:.9g}" for part in parts for value in part.flatten().tolist())
    row = f'{{"{name}", {{{names}, {{{values}}}}}}},'
    print(textwrap.fill(row, 100, subsequent_indent="  "))


def train_then_evaluate(m):
    trained = m.layer(m.x) + m.layer(m.x * 2 + 1)
    return trained + m.layer.eval()(m.x)


def print_norms():
    images = {"x": [2, 4, 1, 3]}
    print_case("BatchNorm2d", images, train_then_evaluate, nn.BatchNorm2d(4))
    plain = nn.BatchNorm1d(3, 0.1, 0.4, affine=False)
    print_case("BatchNorm", {"x": [4, 3]}, train_then_evaluate, plain)
    print_case("GroupNorm", images, lambda m: m.layer(m.x), nn.GroupNorm(2, 4))
    print_case("LayerNorm", {"x": [2, 2, 3]}, lambda m: m.layer(m.x), nn.LayerNorm([2, 3]))
    print_case("RMSNorm", {"x": [2, 5]}, lambda m: m.layer(m.x), nn.RMSNorm(5))
    pair = {"v": [3, 2, 2], "g": [3, 1, 1]}
    print_case("weight_norm", pair, lambda m: torch._weight_norm(m.v, m.g))


def print_attention():
    attend = functional.scaled_dot_product_attention
    three = {"q": [1, 4, 3, 2], "k": [1, 2, 4, 2], "v": [1, 2, 4, 2]}
    print_case("causal", three, lambda m: attend(m.q, m.k, m.v, is_causal=True, enable_gqa=True))
    mask = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]], dtype=torch.bool)
    print_case("masked", three, lambda m: attend(m.q, m.k, m.v, mask, scale=2, enable_gqa=True))

    def multihead():
        return nn.MultiheadAttention(4, 2, batch_first=True)

    sequences = {"x": [2, 3, 4]}
    print_case("self", sequences, lambda m: m.layer(m.x, m.x, m.x)[0], multihead())
    both = {"x": [3, 4], "memory": [2, 4]}
    print_case("cross", both, lambda m: m.layer(m.x, m.memory, m.memory)[0], multihead())
    late = nn.TransformerEncoderLayer(4, 2, 6, 0, batch_first=True)
    print_case("norm last", sequences, lambda m: m.layer(m.x), late)
    early = nn.TransformerEncoderLayer(
        4, 2, 16, 0, "gelu", batch_first=True, norm_first=True, bias=False
    )
    future = torch.ones(3, 3, dtype=torch.bool).triu(1)
    print_case("norm first", sequences, lambda m: m.layer(m.x, future), early)
    decoder = nn.TransformerDecoderLayer(4, 2, 6, 0, batch_first=True)
    print_case("decoder", both, lambda m: m.layer(m.x, m.memory, future), decoder)


def main():
    version = torch.__version__.split("+")[0]
    print(f"// Results and gradients of PyTorch {version}, written by make_network_results.py.")
    print("#pragma once\n\n#include <map>\n#include <string>\n#include <vector>\n")
    print("// clang-format off")
    print("inline const std::map<std::string, std::pair<std::string, std::vector<double>>>")
    print("network_results{")
    print_norms()
    print_attention()
    print("};")


if __name__ == "__main__":
    main()
