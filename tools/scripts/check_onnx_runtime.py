"""Runs the cases of tests/nodes/onnx/runtime_cases.cc through onnx.checker and ONNX Runtime.

Usage: check_onnx_runtime.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

# Of 1 + |expected|. A row has the op table's for f32, and a model adds the rounding of its layers.
ROW_TOLERANCE, MODEL_TOLERANCE = 4e-6, 2e-5
# Only these parts may keep a row with fixed shapes from being exported.
LACKING = (
    "cumprod",
    "weighted_cumsum",
    "erfc",
    "lgamma",
    "eliminate",
    "solve",
    "cholesky",
    "qr",
    "eigh",
    "svd",
    "rfft",
    "irfft",
    "nonzero",
    "unique",
)
OPERATORS = {
    "model-cnn": {"Conv", "Gemm", "MaxPool", "Relu"},
    "model-gpt": {"Gather", "Gelu", "LayerNormalization", "MatMul", "Softmax"},
    "model-layers": {"GRU", "LSTM", "RNN"},
    "model-resnet": {"BatchNormalization", "Conv", "Gemm", "MaxPool", "ReduceMean"},
    "model-tagger": {"Gather", "Gemm", "LSTM"},
}


def check(path: Path) -> None:
    onnx.checker.check_model(path, full_check=True)
    if missing := OPERATORS.get(path.stem, set()) - {n.op_type for n in onnx.load(path).graph.node}:
        raise ValueError(f"it has no {missing}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    runs = [np.load(data) for data in path.parent.glob(f"{path.stem}.*.npz")]
    if not runs:
        raise ValueError("it has no data")
    tolerance = MODEL_TOLERANCE if path.stem in OPERATORS else ROW_TOLERANCE
    for data in runs:
        results = session.run(None, {x.name: data[x.name] for x in session.get_inputs()})
        for output, result in zip(session.get_outputs(), results, strict=True):
            np.testing.assert_allclose(result, data[output.name], tolerance, tolerance, strict=True)


def main() -> int:
    folder = Path(sys.argv[1])
    faults = [f"{name} is missing" for name in OPERATORS if not (folder / f"{name}.onnx").exists()]
    for path in sorted(folder.glob("*.onnx")):
        try:
            check(path)
        except Exception as error:  # Each library has errors of its own.
            title = path.with_suffix(".title")
            faults.append(f"{path.stem} {title.read_text() if title.exists() else ''}: {error}")
    for path in sorted(folder.glob("fixed-*.refused")):
        refusal = path.read_text()
        print("refused:", refusal)
        if not any(part in refusal for part in LACKING):
            faults.append(f"{path.stem} should export")
    for kind in ("fixed", "dynamic", "model"):
        counts = [len(list(folder.glob(f"{kind}-*.{end}"))) for end in ("onnx", "refused")]
        print(f"{kind}: {counts[0]} exported, {counts[1]} refused")
    print(*faults, sep="\n", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
