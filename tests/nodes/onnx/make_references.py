"""Writes opset_N.onnx, with uses of operators that ONNX 1.12's own cases lack, and opset_N.npz with
what ONNX Runtime computes for them, or for the newest opset ONNX's own evaluator. The models have
no inputs: their operands are initializers.

Usage: make_references.py   (needs the packages onnx and onnxruntime)
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ml_dtypes import uint4
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

random = np.random.default_rng(0)


def x(*shape: int) -> Any:
    return random.standard_normal(shape).astype(np.float32)


def f(values: Any) -> Any:
    return np.array(values, np.float32)


def i(values: Any) -> Any:
    return np.array(values, np.int64)


def q(kind: Any, *shape: int) -> Any:
    return random.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def use(op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
    return op, operands, outputs, attributes


def recurrent(op: str, gates: int, *more: Any, first: int = 2, **attributes: Any) -> Any:
    weights = x(2, 2 * gates, 3), x(2, 2 * gates, 2), x(2, 4 * gates)
    lengths = np.array([first, 3], np.int32)
    attributes |= {"direction": "bidirectional", "hidden_size": 2, "outputs": 3 if more else 2}
    return use(op, x(3, 2, 3), *weights, lengths, x(2, 2, 2), *more, **attributes)


def resize(scales: Any, sizes: Any, transform: str = "half_pixel", **attributes: Any) -> Any:
    attributes |= {"coordinate_transformation_mode": transform, "axes": [2, 3]}
    return use("Resize", x(1, 1, 6, 5), None, scales, sizes, **attributes)


def pool(op: str, *shape: int, **attributes: Any) -> Any:
    return use(op, x(1, 2, *shape), kernel_shape=[3, 2, 2][: len(shape)], **attributes)


def attention(*more: Any, **attributes: Any) -> Any:
    return use("Attention", x(2, 4, 3, 2), x(2, 2, 5, 2), x(2, 2, 5, 3), *more, **attributes)


def grid_sample(image: tuple[int, ...], points: tuple[int, ...], **attributes: Any) -> Any:
    return use("GridSample", x(2, 2, *image), 1.5 * x(2, *points, len(image)), **attributes)


def suppression(*settings: Any, **attributes: Any) -> Any:
    boxes = random.uniform(0.1, 1, (2, 12, 4)).astype(np.float32)
    return use("NonMaxSuppression", boxes, x(2, 2, 12).round(), *settings, **attributes)


PADDINGS = ("zeros", "border", "reflection")
HALVES = f([-300, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 300])
REDUCTIONS = ("mean", "mul", "max", "min")
BIG = 2**62 + 1
USES = {
    10: [
        use("Resize", x(1, 1, 4, 5), f([1, 1, 0.6, 1.7])),
        use("Resize", x(1, 1, 4, 5), f([1, 1, 0.6, 1.7]), mode="linear"),
        use("Softmax", x(2, 3, 2)),
        use("Pad", x(3, 3), pads=[1, -1, 0, 2], value=2.0),
        use("TopK", x(2, 5), i([2]), outputs=2),
    ],
    18: [
        use("GroupNormalization", x(2, 4, 3), x(2), x(2), num_groups=2),
        use("ReduceMean", x(2, 3, 2), i([-1, 0]), keepdims=0),
        use("ReduceMax", x(2, 3), i([]), noop_with_empty_axes=1),
        use("ReduceL2", x(2, 3), i([])),
        use("Split", x(7, 2), num_outputs=3, outputs=3),
        use("Mish", x(5)),
    ],
    21: [
        use("GroupNormalization", x(2, 4, 3), x(4), x(4), num_groups=2),
        use("LayerNormalization", x(2, 3, 4), x(4), x(4)),
        use("LpNormalization", x(2, 3), p=1, axis=0),
        use("Gelu", x(5)),
        use("Gelu", x(5), approximate="tanh"),
        use("Pad", x(2, 3), i([2, 1]), None, i([-1]), mode="wrap"),
        use("Pad", x(3, 4), i([2, -1, 1, 2]), mode="reflect"),
        use("Slice", x(5, 4), i([-1, 1]), i([-BIG, BIG]), i([0, 1]), i([-2, 2])),
        use("Gather", x(3, 2), i([[-1, 0], [0, 1]])),
        use("ScatterND", x(3, 2), i([[2], [-3]]), x(2, 2)),
        use("Einsum", x(2, 3, 4), x(2, 2, 4), x(2), equation="bqd,bkd,k->qb"),
        use("Add", i([BIG, -BIG]), i(2)),
        use("Div", i([BIG, -7]), i(2)),
        *(use(f"Reduce{op}", i([3, -7, 5])) for op in ("Max", "Min", "Prod", "Sum")),
        use("Equal", i([BIG, BIG + 1]), i(BIG)),
        use("Conv", x(1, 2, 5), x(2, 1, 2), x(2), group=2, pads=[2, 0], dilations=[2]),
        use("Conv", x(1, 1, 3, 3, 3), x(1, 1, 2, 2, 2), auto_pad="SAME_LOWER", strides=[1, 2, 1]),
        use("ConvTranspose", x(1, 2, 3), x(2, 2, 3), x(4), group=2, strides=[2], pads=[0, 1]),
        use("ConvTranspose", x(1, 1, 3), x(1, 1, 3), strides=[2], auto_pad="SAME_LOWER"),
        pool("AveragePool", 6, 5, dilations=[2, 1], pads=[1, 0, 0, 1]),
        pool("AveragePool", 6, 5, strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
        pool("MaxPool", 6, 5, strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        pool("MaxPool", 5, 3, 2, dilations=[2, 1, 1], pads=[1] * 6, outputs=2),
        pool("MaxPool", 4, 3, storage_order=1, outputs=2),
        pool("LpPool", 5, p=3, strides=[2]),
        resize(f([1 / 3, 1.4]), None, "asymmetric", nearest_mode="floor"),
        resize(f([0.6, 1.5]), None, "half_pixel_symmetric", mode="linear"),
        resize(f([0.6, 1.5]), None, "align_corners", mode="linear"),
        resize(None, i([3, 2]), mode="linear", antialias=1),
        resize(None, i([4, 3]), mode="cubic", antialias=1, exclude_outside=1),
        resize(None, i([4, 9]), keep_aspect_ratio_policy="not_larger"),
        resize(None, i([4, 9]), keep_aspect_ratio_policy="not_smaller"),
        recurrent("RNN", 1, activations=["LeakyRelu", "Tanh"], activation_alpha=[0.3, 0.0]),
        recurrent("GRU", 3),
        recurrent("GRU", 3, linear_before_reset=1, clip=0.8),
        recurrent("LSTM", 4, x(2, 2, 2), x(2, 6)),
        recurrent("LSTM", 4, x(2, 2, 2), input_forget=1, clip=0.8),
        recurrent("RNN", 1, first=0),
        recurrent("GRU", 3, first=0),
        recurrent("LSTM", 4, x(2, 2, 2), first=0),
    ],
    29: [
        attention(is_causal=1),
        attention(x(3, 4), scale=0.3),
        attention(np.tri(3, 5, -1, bool), softcap=0.7, qk_matmul_output_mode=3, outputs=4),
        attention(None, x(2, 2, 2, 2), x(2, 2, 2, 3), is_causal=1, outputs=3),
        attention(None, None, None, i([2, 4]), is_causal=1),
        attention(x(3, 5), left_window_size=1, right_window_size=1),
        use("Attention", x(1, 3, 4), x(1, 2, 2), x(1, 2, 2), q_num_heads=2, kv_num_heads=1),
        use("RotaryEmbedding", x(1, 2, 3, 4), x(5, 2), x(5, 2), i([[4, 0, 2]]), interleaved=1),
        use("RotaryEmbedding", x(1, 3, 12), *x(2, 1, 3, 2), num_heads=2, rotary_embedding_dim=4),
        use("RMSNormalization", x(2, 3, 4), x(4)),
        use("RMSNormalization", x(2, 3, 4), x(4), axis=1, epsilon=0.1),
        use("Swish", x(5), alpha=1.5),
        use("SwiGLU", x(5), x(5)),
        use("GeGLU", x(5), x(5), approximate="tanh"),
        use("Expm1", x(5)),
        use("Log1p", abs(x(5))),
        use("Gemm", x(2, 3, 4), x(2, 3), x(2), transA=1, transB=1, beta=0.5),
        use("Gemm", x(3), x(3, 2), transA=1),
        use("MeanVarianceNormalization", x(2, 3), axes=[1], epsilon=0.5),
        use("Mod", f([5.5, -5.5, 1]), f([-2, 2, np.inf])),
        use("BitShift", i([-9, -9, 9, 9]), i([1, 64, -1, 2]), direction="RIGHT"),
        use("SpaceToDepth", x(1, 2, 2, 4), blocksize=2, mode="CRD"),
        use("Cast", f([1.5]), to=11, round_mode="up"),
        use("Pad", x(3), i([-1, 2]), f(7)),
        use("MaxUnpool", x(1, 1, 2), i([[[1, 4]]]), i([1, 1, 5]), kernel_shape=[2], strides=[2]),
        *(use("ScatterElements", x(4), i([0, 2, 0, 0, -2]), x(5), reduction=r) for r in REDUCTIONS),
        use("ScatterND", i([1, -8]), i([[1], [1]]), i([2, 2]), reduction="mean"),
        use("ScatterND", x(2, 2), i([[], []]), x(2, 2, 2), reduction="mul"),
    ],
    20: [
        *(
            grid_sample((3, 4), (2, 3), mode=mode, padding_mode=padding, align_corners=corners)
            for mode in ("linear", "cubic")
            for corners, padding in (
                (0, "zeros"),
                (1, "border"),
                (int(mode == "cubic"), "reflection"),
            )
        ),
        grid_sample((2, 3, 2), (1, 2, 2), padding_mode="reflection", align_corners=1),
        grid_sample((1, 3), (2, 2), padding_mode="reflection", mode="cubic"),
    ],
    23: [
        *(grid_sample((3, 4), (2, 3), mode="nearest", padding_mode=each) for each in PADDINGS),
        use("QuantizeLinear", HALVES, f(1), np.int8(-3)),
        use("QuantizeLinear", HALVES, f(1)),
        use("QuantizeLinear", HALVES, f(1), output_dtype=3),
        use("QuantizeLinear", x(2, 3, 2), abs(x(3)) / 50, q(np.uint8, 3)),
        use("QuantizeLinear", x(2, 5), abs(x(2, 3)) / 50, q(np.int8, 2, 3), block_size=2),
        use("DequantizeLinear", q(np.int8, 2, 3), x(2), q(np.int8, 2), axis=-2),
        use(
            "DequantizeLinear", q(np.uint8, 5, 2), x(2, 2), q(np.uint8, 2, 2), axis=0, block_size=3
        ),
        use("DequantizeLinear", q(np.int8, 2, 3), x(2, 1), block_size=4),
        use("DequantizeLinear", q(np.int8, 4), np.float16(0.3), np.int8(7)),
        use("DequantizeLinear", q(np.int32, 3), x(1)),
        use("DequantizeLinear", q(np.uint16, 3), f(0.5), np.uint16(40000)),
        use(
            "DequantizeLinear", q(np.uint8, 3, 3).astype(uint4), x(3), q(np.uint8, 3).astype(uint4)
        ),
        *(
            use("DynamicQuantizeLinear", each, outputs=3)
            for each in (x(3, 40), abs(x(4)), -abs(x(4)), f([0, 0]), f([-127.5, 0.5, 127.5]))
        ),
        use("MatMulInteger", q(np.uint8, 2, 2, 300), q(np.uint8, 300, 4), *q(np.uint8, 2)),
        use("MatMulInteger", q(np.int8, 2, 5), q(np.int8, 5, 3), None, q(np.int8, 3)),
        use("MatMulInteger", q(np.uint8, 2, 5), q(np.uint8, 2, 5, 3), None, q(np.uint8, 2, 1, 3)),
        use("Cast", q(np.uint8, 6), to=3),
        use("Mul", q(np.int8, 4), q(np.int8, 4)),
        suppression(i([2**63 - 1]), f([0.2])),
        suppression(i([3]), f([0.4]), f([0]), center_point_box=1),
        suppression(),
    ],
}

for opset, uses in USES.items():
    nodes, initializers = [], []
    for number, (op, operands, outputs, attributes) in enumerate(uses):
        names = ["" if each is None else f"{number}.{k}" for k, each in enumerate(operands)]
        initializers += [
            numpy_helper.from_array(a, n) for a, n in zip(operands, names, strict=True) if n
        ]
        results = [f"{op}{number}.{k}" for k in range(outputs)]
        nodes.append(helper.make_node(op, names, results, **attributes))
    wanted = [name for node in nodes for name in node.output]
    infos = [helper.make_empty_tensor_value_info(name) for name in wanted]
    graph = helper.make_graph(nodes, "uses", [], infos, initializers)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    path = Path(__file__).with_name(f"opset_{opset}.onnx")
    path.write_bytes(model.SerializeToString())
    runner = ReferenceEvaluator(model) if opset == 29 else onnxruntime.InferenceSession(path)
    values = runner.run(wanted, {})
    np.savez_compressed(path.with_suffix(".npz"), **dict(zip(wanted, values, strict=True)))
