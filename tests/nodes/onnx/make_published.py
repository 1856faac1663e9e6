"""Downloads two published models into a folder, each as NAME.onnx, and writes NAME.npz with inputs
and what ONNX Runtime computes for them, the results of each DynamicQuantizeLinear included.

Usage: make_published.py FOLDER   (needs the packages huggingface_hub, onnx and onnxruntime)
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
random = np.random.default_rng(0)


def add(name: str, repository: str, file: str, **inputs: Any) -> None:
    path = folder / f"{name}.onnx"
    shutil.copyfile(hf_hub_download(repository, file), path)
    model = onnx.load(path)
    quantizers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    wanted = {"expected": model.graph.output[0].name}
    for number, node in enumerate(quantizers):
        wanted |= {f"{number}.{k}": result for k, result in enumerate(node.output)}
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, node.output))
    options = onnxruntime.SessionOptions()
    # On some processors its products of bytes otherwise saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    values = session.run(list(wanted.values()), inputs)
    np.savez(path.with_suffix(".npz"), **dict(zip(wanted, values, strict=True)), **inputs)


tokens = random.integers(1000, 30000, (2, 16))
add(
    "minilm",
    "Xenova/all-MiniLM-L6-v2",
    "onnx/model_quantized.onnx",
    input_ids=tokens,
    attention_mask=(np.arange(16) < [[16], [11]]).astype(np.int64),
    token_type_ids=np.zeros_like(tokens),
)
add(
    "piper",
    "rhasspy/piper-voices",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    input=random.integers(14, 60, (1, 20)),
    input_lengths=np.array([20]),
    scales=np.array([0, 1, 0], np.float32),  # The first and the last scale the noise.
)
