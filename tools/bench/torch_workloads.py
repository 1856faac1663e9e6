"""The workloads of workloads.cc in PyTorch."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional
from torch_common_models import COMMON_MODELS
from torch_generation import build_decode
from torch_networks import CharGpt, normed_conv, resnet50_layers
from torch_per_sample import (
    build_gat,
    build_gru_words,
    build_tagger,
    build_transitions,
    build_tree_lstm,
)

Step = Callable[[], object]
# Takes a device and a mode, and gives a function that does one whole step.
Build = Callable[[str, str], Step]


def build_chain(device: str, _mode: str) -> Step:
    start = nn.Parameter(torch.randn(8, device=device))

    def step() -> None:
        value = start
        for _ in range(5000):
            value = torch.tanh(value) + start
        value.sum().backward()

    return step


def training_step(
    network: nn.Module, loss: Callable[[], torch.Tensor], device: str, mode: str, large: bool
) -> Step:
    """A large network is in bf16 on a GPU."""
    gpu = device == "cuda"
    adam = torch.optim.Adam(network.parameters(), fused=True, capturable=gpu)

    def mixed_loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            return loss()

    forward = mixed_loss if large and gpu else loss
    if mode == "compile":
        forward = torch.compile(forward, dynamic=False)

    def step() -> None:
        adam.zero_grad()
        forward().backward()
        adam.step()

    return step


def classifier(
    layers: Callable[[], list[nn.Module]], shape: list[int], classes: int = 10, large: bool = False
) -> Build:
    """Trains on one fixed batch of images, or of texts."""

    def build(device: str, mode: str) -> Step:
        layout = torch.channels_last
        network = nn.Sequential(*layers()).to(device, memory_format=layout)
        if len(shape) == 4:
            inputs = torch.randn(shape, device=device).to(memory_format=layout)
            labels = torch.randint(classes, shape[:1], device=device)
        else:
            inputs = torch.randint(classes, shape, device=device)
            labels = torch.randint(classes, shape, device=device).flatten()

        def loss() -> torch.Tensor:
            return functional.cross_entropy(network(inputs), labels)

        return training_step(network, loss, device, mode, large)

    return build


def common(make: Callable[[bool], nn.Module]) -> Build:
    def build(device: str, mode: str) -> Step:
        model = make(device == "cuda").to(device, memory_format=torch.channels_last)
        return training_step(model, model, device, mode, large=True)

    return build


def build_gp(device: str, mode: str) -> Step:
    x = torch.randn(1000, 1, dtype=torch.float64, device=device)
    logs = nn.ParameterList([torch.zeros(3, device=device)])

    def loss() -> torch.Tensor:
        y, scales = x.sin(), logs[0].double().exp()
        noise = scales[2] * torch.eye(len(x), dtype=x.dtype, device=device)
        kernel = scales[0] * ((x - x.T).square() * (-0.5 / scales[1])).exp() + noise
        factor = torch.linalg.cholesky_ex(kernel).L
        return 0.5 * (y * torch.cholesky_solve(y, factor)).sum() + factor.diagonal().log().sum()

    return training_step(logs, loss, device, mode, large=False)


def mlp_layers() -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)]


def cnn_layers() -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in (1, 32), (32, 64):
        layers += [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), nn.Linear(64 * 7 * 7, 1024), nn.ReLU(), nn.Linear(1024, 10)]


def small_vgg_layers() -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, width in (3, 24), (24, 24), (24, 48), (48, 48), (48, 96):
        layers += [normed_conv(inputs, width, 3), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(2)] if inputs == width else []
    return [*layers, nn.Flatten(), nn.Linear(96 * 8 * 8, 100)]


WORKLOADS: dict[str, Build] = {
    "chain": build_chain,
    "mlp-1": classifier(mlp_layers, [1, 1, 28, 28]),
    "cnn-128": classifier(cnn_layers, [128, 1, 28, 28]),
    "tree-lstm": build_tree_lstm,
    "tagger": build_tagger,
    "gru-words": build_gru_words,
    "gat": build_gat,
    "transitions": build_transitions,
    "gp": build_gp,
    "small-vgg": classifier(small_vgg_layers, [48, 3, 32, 32], 100),
    "char-gpt": classifier(lambda: [CharGpt()], [64, 256], 65, large=True),
    "resnet50": classifier(resnet50_layers, [128, 3, 224, 224], 1000, large=True),
    **{name: common(make) for name, make in COMMON_MODELS.items()},
    "decode": build_decode,
}
