"""Exports a tiny Llama, GPT-2, BERT and ResNet with both of PyTorch's exporters. Beside each
NAME.onnx, NAME.npz has its inputs, the sizes of named_parameters(), and PyTorch's output after one
step of SGD. The test "onnx" takes the folder from EBB_ONNX_EXPORTS.

Usage: make_exports.py FOLDER   (needs the packages torch, transformers and onnxscript)
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf

TEXT: dict[str, Any] = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 32,
    "use_cache": False,
}


class Wrapper(torch.nn.Module):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner
        self.register_buffer("pixel_mean", torch.rand(1, 3, 1, 1))
        self.register_buffer("pixel_std", 1 + torch.rand(1, 3, 1, 1))

    def forward(self, x: Any) -> Any:
        if x.is_floating_point():
            return self.inner((x - self.pixel_mean) / self.pixel_std).logits
        return self.inner(x, attention_mask=x > 0).logits


def build(name: str) -> Any:
    if name == "llama":
        return hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=1))
    if name == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT))
    if name == "bert":
        return hf.BertForMaskedLM(hf.BertConfig(**TEXT))
    sizes: dict[str, Any] = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    return hf.ResNetForImageClassification(hf.ResNetConfig(**sizes))


def export(name: str, dynamo: bool, folder: Path) -> None:
    torch.manual_seed(0)
    model = Wrapper(build(name)).eval()
    # BERT stays as it was made, so that the exporters merge its ones and zeros.
    for parameter in [] if name == "bert" else model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    if name == "resnet":
        # Folding would merge each batch norm into its convolution.
        x = torch.rand(2, 3, 32, 32)
        options: dict[str, Any] = {"optimize": False, "do_constant_folding": False}
    else:
        # With a fixed length, only the rows that it uses of the table of positions are exported.
        x = torch.randint(1, 50, (2, 6))
        options = {"dynamic_shapes": ({0: "batch", 1: "length"},)} if dynamo else {}
    path = folder / f"{name}_{'dynamo' if dynamo else 'script'}.onnx"
    torch.onnx.export(model, (x,), path, dynamo=dynamo, verbose=False, **options)
    model(x).sin().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    sizes = sorted(parameter.numel() for _, parameter in model.named_parameters())
    np.savez(path.with_suffix(".npz"), x=x.numpy(), y=model(x).detach().numpy(), sizes=sizes)


for each in ("llama", "gpt2", "bert", "resnet"):
    for way in (False, True):
        export(each, way, Path(sys.argv[1]))
